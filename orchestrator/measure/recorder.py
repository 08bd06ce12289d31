"""What `measure` has collected in this process, until the trial hands it over."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat

from orchestrator.measure.children import Parent


@dataclass
class Recorder:
    device: str | None = None
    artifacts: Path = Path("artifacts")
    # (name, clock) -> values. A phase that must not block leaves a function that gives its value later.
    series: dict[tuple[str, str | None], list[float | Callable[[], float]]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    work: list[dict[str, Any]] = field(default_factory=list)  # each `Work`, as plain data
    timed: set[str] = field(default_factory=set)  # the names given to `measure.time`
    timed_without_inputs: list[str] = field(default_factory=list)
    asked: list[str] = field(default_factory=list)  # the columns that the sweep's answer rests on
    outputs: list[str] = field(default_factory=list)  # their names
    # Sends a topic and a value to the trial's supervisor, and returns its answer.
    supervisor: Callable[[str, Any], Any] | None = None
    trial: Parent | None = None
    readout: dict[str, Any] | None = None  # a command's `Readout`, as plain data
    warm_ms: list[float] = field(default_factory=list)  # what `measure.time` has given after a warm-up
    is_warmed_up: bool = False

    def join(self, trial: Parent | None) -> None:
        """Record for `trial`, which is this process or an ancestor of it."""
        if trial:
            self.trial, self.device, self.artifacts = trial, trial.device, Path(trial.artifacts)

    def ask(self, topic: str, value: Any = None) -> Any:
        return self.supervisor(topic, value) if self.supervisor else None

    def add(self, name: str, clock: str | None, *values: float | Callable[[], float]) -> None:
        self.series.setdefault((str(name), clock), []).extend(values)
        if self.trial and self.trial.pid != os.getpid():
            known = [value for value in values if not callable(value)]
            if known:
                self.trial.send({"name": str(name), "clock": clock, "values": known})
            if len(known) < len(values):
                self.warn(f"the phase {name} was not kept, since wait=False does not work in a child process")

    def add_work(self, work: dict[str, Any]) -> None:
        self.work.append(work)
        if self.trial and self.trial.pid != os.getpid():
            self.trial.send({"work": work})

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            if self.trial and self.trial.pid != os.getpid():
                self.trial.send({"warning": message})

    def _hear_children(self) -> None:
        if not self.trial or self.trial.pid != os.getpid():
            return
        for message in self.trial.received():
            if "warning" in message:
                self.warn(message["warning"])
            elif "work" in message:
                self.add_work(message["work"])
            else:
                self.add(message["name"], message["clock"], *message["values"])

    def samples(self) -> list[dict[str, Any]]:
        """Return every series, with what child processes have recorded after this process's own values."""
        self._hear_children()
        return [
            {"name": name, "clock": clock, "values": [v() if callable(v) else v for v in values]}
            for (name, clock), values in self.series.items()
        ]


recorder = Recorder()
recorder.join(Parent.inherited())


def record(name: str, value: SupportsFloat) -> None:
    """Append `value` to the series `name` in samples.parquet."""
    recorder.add(name, None, float(value))


def progress(text: str) -> None:
    """Show a line about the running trial in the sweep's terminal, and write it to the trial's log."""
    print(text, flush=True)
    recorder.ask("progress", str(text))


def warmed_up() -> None:
    """Say that the task warms itself up, so that its trial counts even if it fills a compiler cache."""
    recorder.is_warmed_up = True


def artifact(name: str) -> Path:
    """A path to write a file to. The file comes back to the run folder when the trial ends."""
    if name in ("", "..") or Path(name).name != name:
        raise ValueError(f"an artifact's name must be a plain file name, not {name!r}")
    recorder.artifacts.mkdir(parents=True, exist_ok=True)
    return recorder.artifacts / name
