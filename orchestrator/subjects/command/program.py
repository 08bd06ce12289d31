"""What a command's trial does: it runs the program, and reads its metrics."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.measure import team
from orchestrator.measure.recorder import recorder
from orchestrator.model import variables
from orchestrator.model.config import Config
from orchestrator.model.readout import Readout
from orchestrator.plan.code import SCRIPTS
from orchestrator.subjects.command import checked_output, child, gathering, metrics, printed_json
from orchestrator.subjects.command.readers.parts import Unreadable, numbers
from orchestrator.subjects.command.reading import EVERY, NeedsChoice, NotPrinted, Reading, series_among
from orchestrator.subjects.command.result_file import Results, Watch
from orchestrator.subjects.command.template import Template
from orchestrator.trial import loading, no_memory, own
from orchestrator.trial.outcome import LacksObjective

WALL_TIME = "wall_s"


class CommandFailed(Exception):
    """The program exited with a status other than 0."""


@dataclass(frozen=True)
class Program:
    """It is called with each axis's value as the text that was typed."""

    template: Template
    folder: str
    patterns: Mapping[str, re.Pattern[str]]
    objective: str | None
    check_output: str | None
    results: Results | None
    reading: Reading
    is_compared: bool = False  # whether the sweep has other configs
    may_be_zero: frozenset[str] = frozenset()  # the times for which `require` allows that
    units: Mapping[str, str] = field(default_factory=dict)  # those that the sweep declares

    def environment(self, config: Config) -> dict[str, str]:
        """Return this process's variables, with those that name the trial's folder or port."""
        return os.environ | variables.expand(self.template.assignments(config, of_trial=True), os.environ)

    def _run(self, config: Config) -> child.Ended:
        for name, value in self.template.stored.items():
            for needed in set(variables.names(value)) - {name, *os.environ}:
                recorder.warn(f"${needed} is not set where it ran, so {name} lacks it. See --forward-env")
        return self._start(
            self.template.arguments(config), loading.home or self.folder, self.environment(config)
        )

    def _start(self, words: list[str], folder: str, env: Mapping[str, str]) -> child.Ended:
        return child.run(words, folder, env)

    def check(self) -> None:
        """A program or a script that is missing would fail every trial."""
        program, *rest = (os.path.expanduser(word) for word in self.template.words)
        folder = loading.home or self.folder
        if not self.template.axes_in(program) and not shutil.which(
            os.path.join(folder, program) if "/" in program else program
        ):
            raise FileNotFoundError(f"{program} is not a program that can be run here")
        for script in rest[:1]:
            if (
                script.endswith(SCRIPTS)
                and not self.template.axes_in(script)
                and not Path(folder, script).exists()
            ):
                raise FileNotFoundError(f"there is no file {script} in {self.folder}")

    def __call__(self, /, **config: Any) -> dict[str, Any]:
        with own.values(set(self.template.names) - config.keys()) as trials:  # a set-up gives its port
            config |= trials
            file = self._file(self.check_output, config)
            results = None if team.rank() else self.results
            watch = Watch(results, self._file(results.source, config)) if results else None
            before = checked_output.last_change(file) if file else None
            ended = self._run(config)
        stdout, stderr = metrics.plain(ended.stdout), metrics.plain(ended.stderr)
        if watch:
            watch.keep(ended.stdout)
        if ended.code:
            raise failure(ended.code, stdout, stderr, self._hint_at_flags(config))
        if team.rank():  # the metrics are rank 0's
            self._record_output(ended.stdout, file, before)
            return {}
        try:
            found = self._metrics(ended, stdout, stderr, watch)
        except NeedsChoice as error:
            recorder.readout = asdict(Readout(open_choice=str(error)))
            raise
        self._record_output(ended.stdout, file, before)
        return found

    def _record_output(self, stdout: bytes, file: Path | None, before: tuple[int, int] | None) -> None:
        if file:
            checked_output.record_file(file, before)
        elif self.check_output:
            checked_output.record_stdout(stdout, self.patterns, self.objective or WALL_TIME)

    def _metrics(self, ended: child.Ended, stdout: str, stderr: str, watch: Watch | None) -> dict[str, Any]:
        matched, units = metrics.read(stdout, stderr, self.patterns, self.reading.decimal)
        try:
            readout = watch.read(ended.stdout, self.reading) if watch else Readout()
        except Unreadable as error:
            raise LacksObjective(str(error), {WALL_TIME: ended.seconds}) from None
        first = next((case for case in readout.cases if not case.error), None)
        if first and self.is_compared and not (self.objective or readout.objective):
            # A benchmark's harness may well run longer for the faster program.
            raise NeedsChoice(
                "the results have no main metric. Name the one that decides with --minimize or --maximize "
                f"(metrics: {', '.join([*numbers(first.metrics), *matched, WALL_TIME])})"
            )
        reading = replace(self.reading, needed=self.reading.needed.union(matched))
        columns = without_wall_time({} if watch else printed_json.columns(stdout, reading)) | matched
        for name, values in series_among(columns).items():
            recorder.add(name, None, *values)
            if ended.is_cut and reading.way(name) not in (None, "last"):
                raise NotPrinted(
                    f"the output is too long to keep, so the {reading.way(name)} of {name} is not known. "
                    "Have the command print less, or write a file for --results"
                )
        found = reading.taken(columns) | {WALL_TIME: ended.seconds}
        if lost := [name for name in series_among(columns) if name not in found]:
            recorder.warn(f"only samples.parquet has {', '.join(lost)}, which differ by line. See --take")
        given = {*found, *(name for case in readout.cases for name in case.metrics)}
        for name in sorted(reading.take.keys() - given - {EVERY}):
            recorder.warn(f"--take names {name}, which the command did not give")
        cases = [replace(case, metrics=without_wall_time(case.metrics)) for case in readout.cases]
        readout = replace(readout, cases=cases, units=readout.units | units)
        written = {name: unit for name, one in self.patterns.items() if (unit := metrics.unit_in(one))}
        ranked = gathering.Ranked.of(readout, self.objective, {**self.units, **written}, self.may_be_zero)
        return gathering.hand_over(found, readout, ranked, reading.skip)

    def _hint_at_flags(self, config: Config) -> str:
        """Say how to pass no argument or several, if a value looks as if that was meant."""
        for axis in self.template.axes:
            value = config.get(axis)
            is_likely = isinstance(value, str) and re.fullmatch(r"|-\S+ .*", value)
            if is_likely and f"{{{axis}}}" in self.template.words:
                return f" ({{{axis}}} is always one argument. For none or several, write {{{axis}...}})"
        return ""

    def _file(self, path: str | None, config: Mapping[str, Any]) -> Path | None:
        if not path or path == checked_output.STDOUT:
            return None
        return Path(loading.home or self.folder, self.template.filled(path, config))


def without_wall_time(found: Mapping[str, Any]) -> dict[str, Any]:
    """Rename a program's own wall_s, as that name is raysweep's."""
    return {f"reported_{name}" if name == WALL_TIME else name: value for name, value in found.items()}


def failure(code: int, stdout: str, stderr: str, hint: str) -> Exception:
    lines = [line.strip() for text in (stdout, stderr) for line in text[-20_000:].split("\n") if line.strip()]
    if about_memory := no_memory.cause(lines):
        return MemoryError(about_memory)
    if code < 0 and loading.home:  # under --debug this process is the user's own
        child.die_of(-code)
    return CommandFailed(f"exit status {code}" + (f": {lines[-1]}" if lines else "") + hint)
