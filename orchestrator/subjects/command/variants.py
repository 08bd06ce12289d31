"""Several commands as one subject, for `raysweep ab`. The axis `variant` says which of them runs."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from orchestrator.model.config import Config
from orchestrator.model.plan import VARIANT, Plan
from orchestrator.plan import source
from orchestrator.plan.axes import Axis
from orchestrator.plan.source import IsRevised, Source
from orchestrator.plan.subject import GridAxes, Subject
from orchestrator.subjects.command import checked_output, child, stopwatch, template
from orchestrator.subjects.command.program import WALL_TIME, Program
from orchestrator.subjects.command.subject import Command, CommandSubject

TRIAL_S = 0.1  # a shorter program runs several times in one trial
LONGEST_NAME = 50


@dataclass(frozen=True)
class Variants:
    commands: dict[str, Command]  # by their values of `variant`
    may_repeat: bool  # whether a trial's second run would meet what its first did, as far as raysweep goes


@dataclass(frozen=True)
class QuietProgram(Program):
    """A program whose output is read and kept only if something asks for it."""

    may_repeat: bool = False

    def _start(self, words: list[str], folder: str, env: Mapping[str, str]) -> child.Ended:
        asked = {name for name in {*self.reading.needed, *self.reading.take} if "__" not in name}
        if self.patterns or self.results or asked - {WALL_TIME}:
            return child.run(words, folder, env)
        if self.check_output == checked_output.STDOUT:
            return child.run(words, folder, env, logs_stdout=False)
        return stopwatch.run(words, folder, env, "run_s", TRIAL_S if self.may_repeat else 0)


@dataclass(frozen=True)
class Choice:
    """What a trial calls."""

    programs: dict[str, Program]

    def check(self) -> None:
        for program in self.programs.values():
            program.check()

    def __call__(self, /, **config: Any) -> dict[str, Any]:
        return self.programs[config.pop(VARIANT)](**config)


class VariantsSubject(Subject):
    function: Choice
    name, takes_any = "ab", True

    def __init__(self, variants: Variants, grid: GridAxes, folder: Path, objective: str | None) -> None:
        self._parts = {
            name: CommandSubject(command, grid, folder, objective, QuietProgram)
            for name, command in variants.commands.items()
        }
        parts = list(self._parts.values())
        self._first, self.function = parts[0], Choice({n: part.function for n, part in self._parts.items()})
        axes = {axis.name: axis for part in parts for axis in part.axes}
        self.axes = [Axis(VARIANT, str), *axes.values()]
        self.program, self.rank_axis = self._first.program, self._first.rank_axis
        self.words = tuple(word for part in parts for word in part.words)
        self.assigned = tuple(text for part in parts for text in part.assigned)
        self.shared_file = self._first.shared_file
        self.declaration = replace(self._first.declaration, prepare=self.function.check, takes_all_cores=True)
        named = {name for part in parts for name in part.function.template.names}
        self._may_repeat = variants.may_repeat and named.isdisjoint(template.OF_TRIAL)

    def declare(self, plan: Plan) -> Plan:
        lines = list(dict.fromkeys(config[VARIANT] for config in plan.configs.values()))
        names = {json.dumps(line): name for line, name in zip(lines, shortened(lines), strict=True)}
        are_long = max(map(len, lines)) > LONGEST_NAME
        return replace(
            self._first.declare(plan), is_ab=True, names=plan.names | ({VARIANT: names} if are_long else {})
        )

    def arguments(self, config: Config) -> Config:
        typed = {axis: text for part in self._parts.values() for axis, text in part.arguments(config).items()}
        return {VARIANT: config[VARIANT]} | typed

    def normalize(self, config: Config) -> Config:
        return self._parts[config[VARIANT]].normalize(config)

    def variables(self, config: Config) -> dict[str, str]:
        return self._parts[config[VARIANT]].variables(config)

    def files(self, config: Config, is_revised: IsRevised) -> Collection[Path]:
        return self._parts[config[VARIANT]].files(config, is_revised)

    def pack(self, plan: Plan, configs: Collection[Config], is_revised: IsRevised) -> Source:
        packed = [
            part.pack(plan, [config for config in configs if config[VARIANT] == name], is_revised)
            for name, part in self._parts.items()
        ]
        asked: dict[str, Any] = {name: part.asked(plan) for name, part in self._parts.items()}
        choice = Choice({name: replace(one, may_repeat=self._may_repeat) for name, one in asked.items()})
        return Source(
            home=packed[0].home,
            beside={name: content for one in packed for name, content in one.beside.items()},
            task=source.pickled(choice),
            code={
                f"{fact} ({n})": text for n, one in enumerate(packed, 1) for fact, text in one.code.items()
            },
            inputs=frozenset().union(*(one.inputs for one in packed)),
            prepare=source.pickled(choice.check),
            warnings=[warning for one in packed for warning in one.warnings],
        )


def shortened(lines: list[str]) -> list[str]:
    """Return the words in which the lines differ, with one before them."""

    def shared(lists: list[list[str]]) -> int:
        return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*lists, strict=False))))

    words = [line.split(" ") for line in lines]
    start = max(0, shared(words) - 1)
    end = shared([own[:start:-1] for own in words])
    return ["… " * bool(start) + " ".join(own[start : len(own) - end]) + " …" * bool(end) for own in words]
