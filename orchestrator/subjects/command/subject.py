"""A command as the subject."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from operator import itemgetter
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.model import constraint, placeholders
from orchestrator.model.config import Config
from orchestrator.model.plan import Plan
from orchestrator.model.question import Objective
from orchestrator.model.task import HARDWARE, Declaration
from orchestrator.model.values import number_of, table_values
from orchestrator.plan import code, source
from orchestrator.plan.axes import REQUIRED, Axis
from orchestrator.plan.source import IsRevised, Source
from orchestrator.plan.subject import GridAxes, Subject
from orchestrator.subjects.command import checked_output, metrics, scripts, template
from orchestrator.subjects.command.program import WALL_TIME, Program
from orchestrator.subjects.command.reading import Reading
from orchestrator.subjects.command.result_file import Results


@dataclass(frozen=True)
class Command:
    """A command, as the flags of `raysweep cmd` and the keys of a YAML file give it."""

    line: str
    _: KW_ONLY
    metrics: Mapping[str, str] = field(default_factory=dict)  # the pattern of each
    check_output: str | None = None  # "stdout" or a file's path, to be compared with the baseline's
    results: Results | None = None
    reading: Reading = field(default_factory=Reading)
    # Each of these is a value, or the name of an axis.
    gpus: int | str | None = None
    cpus: int | str | None = None
    accelerator: str | None = None
    ranks: int | str | None = None


class CommandSubject(Subject):
    function: Program
    role = "the command"  # in a recipe
    takes_any = True

    def __init__(
        self,
        command: Command,
        grid: GridAxes,
        folder: Path,
        objective: str | None,
        kind: type[Program] = Program,
    ) -> None:
        """Without an `objective`, the results choose the metric, or the wall time if there are none."""
        self._command, self._folder = command, folder
        self._template = line = template.parse(command.line, grid.texts, grid.optional)
        patterns = {name: metrics.pattern(name, text) for name, text in command.metrics.items()}
        reading = replace(command.reading, needed=frozenset(filter(None, [objective])))
        self.function = kind(
            line, str(folder), patterns, objective, command.check_output, command.results, reading
        )
        self.name, self.program, self.words = short_name(line), line.words[0], tuple(line.words)
        self.assigned = tuple(line.stored.values())

        wanted = {name: str(value) for name in HARDWARE if (value := getattr(command, name)) is not None}
        named = {name: placeholders.alone(text) or text for name, text in wanted.items()}
        names = dict.fromkeys([*line.axes, *(axis for axis in named.values() if axis in grid.texts)])
        self.axes = [self._axis(name, grid) for name in names]
        self._spellings = {axis.name: axis.spellings() for axis in self.axes}
        self.rank_axis = named["ranks"] if named.get("ranks") in names else None
        hardware: dict[str, Any] = {
            n: itemgetter(named[n]) if named[n] in names else count(n, wanted[n]) for n in wanted
        }
        self.declaration = Declaration(prepare=self.function.check, **hardware)
        self._check_files(objective)
        self._finder = scripts.NameFinder(folder)

    def _axis(self, name: str, grid: GridAxes) -> Axis:
        texts: dict[str, Any] = {}
        for together in grid.texts.get(name, ()):
            texts |= table_values(name, together)
        return Axis(name, default=None if name in grid.optional else REQUIRED, texts=texts)

    def _check_files(self, objective: str | None) -> None:
        command, line = self._command, self._template
        results = command.results.source if command.results else None
        if WALL_TIME in command.metrics:
            raise BadInput(f"{WALL_TIME} is the command's own wall time; give that metric another name")
        if command.check_output == "":
            raise BadInput("the output to check is stdout or a file's name, and cannot be empty")
        for what, path in (("the output to check", command.check_output), ("the result file", results)):
            for axis in (axis for axis in line.axes_in(path or "") if axis not in line.names):
                if axis in template.OF_TRIAL:
                    raise BadInput(f"{what} names {{{axis}}}, so the command must name it too")
                raise BadInput(f"{what} names {{{axis}}}: {unknown('axis', axis, line.axes)}")
            if path and path != checked_output.STDOUT and placeholders.FOLDER not in line.axes_in(path):
                self.shared_file = what
        if results and results == command.check_output:
            raise BadInput(f"{results} holds the results, which differ in every run, so it cannot be checked")
        if command.results and command.results.key and not objective:
            raise BadInput("name the field of the results that decides, with minimize or maximize")

    def declare(self, plan: Plan) -> Plan:
        question, reads_results = plan.question, bool(self._command.results)
        if not question.objective:
            wall_time = Objective(WALL_TIME, maximize=False)
            question = replace(question, objective=wall_time, is_objective_default=reads_results)
        return replace(plan, question=question, reads_results=reads_results)

    def arguments(self, config: Config) -> Config:
        """A program gets each value as it was typed."""
        return {
            name: own.get(str(config[name]), str(config[name]))
            if type(config[name]) in (int, float)
            else config[name]
            for name, own in self._spellings.items()
            if name in config
        }

    def normalize(self, config: Config) -> Config:
        self._template.arguments(self.arguments(config))
        return config

    def variables(self, config: Config) -> dict[str, str]:
        return self._template.assignments(self.arguments(config))

    def _found(self, config: Config | None) -> scripts.Found:
        """Return what a config's line names, or with None what the words without an axis name."""
        return self._finder.find(*self._template.visible(None if config is None else self.arguments(config)))

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        return self._found(config).paths(is_revised) - self._found(None).paths(is_revised)

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        home, command, line = self._folder, self._command, self._template
        fixed = self._found(None)
        files = {file for found in {fixed, *map(self._found, configs)} for file in found.code}
        ours = [f for f in files if f.is_relative_to(home) and f.stat().st_size <= source.LARGEST_BUNDLE // 2]
        packages = {home / f.relative_to(home).parts[0] for f in ours if f.with_name("__init__.py").exists()}
        assignments = [f"{name}={value}" for name, value in line.stored.items()]
        facts = {self.role: shlex.join([*assignments, *line.words])}
        facts |= {f"the pattern of {name}": text for name, text in command.metrics.items()}
        facts |= {"the output to check": command.check_output} if command.check_output else {}
        facts |= command.reading.facts()
        if results := command.results:
            facts["the results"] = " ".join(filter(None, [results.source, results.rows, *results.key]))
        for file, name in (fixed.modules | {file: code.name_of(file, home) for file in fixed.code}).items():
            if not is_revised(file):
                facts[f"the task's code in {name}"] = code.module_digest(file)
        return Source(
            home=str(home),
            beside=source.read({*ours, *(f for top in packages for f in source.tree(top))}, home, is_revised),
            task=source.pickled(self.asked(plan)),
            code=facts,
            inputs=frozenset(fixed.paths(is_revised) - fixed.code - fixed.modules.keys()),
            prepare=source.pickled(self.function.check),
            warnings=line.warnings,
        )

    def asked(self, plan: Plan) -> Program:
        """Return the program, told which metrics the answer rests on."""
        require, reading = plan.question.require, self.function.reading
        clauses = constraint.parse(require, may_name_baseline=True).clauses if require else ()
        needed = reading.needed.union(plan.question.costs, (clause.column for clause in clauses))
        floors = [(c.column, number_of(c.values[0])) for c in clauses if c.sign in (">", ">=")]
        zeros = frozenset(name for name, floor in floors if floor is not None and floor <= 0)
        return replace(
            self.function,
            reading=replace(reading, needed=needed),
            is_compared=len(plan.configs) > 1 or plan.is_search,
            may_be_zero=zeros,
            units=plan.units,
        )


def count(name: str, text: str) -> int | str:
    """Read what was given for a kind of hardware, when it is no axis."""
    if name == "accelerator":
        return text
    if type(number := number_of(text)) is not int:
        raise BadInput(f"{name} takes a whole number or an axis of the command, not {text!r}")
    return number


def short_name(line: template.Template) -> str:
    """Return the script's name, the Python module's or else the program's."""
    words = line.words
    fixed = [word for word in words if not line.axes_in(word)]
    stems = [Path(word).stem for word in fixed if word.endswith(code.SCRIPTS)]
    modules = [word for word in words[2:3] if "python" in words[0] and words[1] == "-m" and word in fixed]
    program = Path(words[0]).name if words[0] in fixed else "command"
    return re.sub(r"[^\w.-]+", "_", [*stems, *modules, program][0]).strip(".") or "command"
