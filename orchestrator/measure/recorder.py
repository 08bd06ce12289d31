"""What `measure` has collected in this process, until the trial hands it over."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, SupportsFloat


@dataclass
class Recorder:
    device: str | None = None
    artifacts: Path = Path("artifacts")
    # (name, clock) -> values. A phase that must not block leaves a function that gives its value later.
    series: dict[tuple[str, str | None], list[float | Callable[[], float]]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Sends a topic and a value to the trial's supervisor, and returns its answer.
    supervisor: Callable[[str, Any], Any] | None = None

    def ask(self, topic: str, value: Any = None) -> Any:
        return self.supervisor(topic, value) if self.supervisor else None

    def add(self, name: str, clock: str | None, *values: float | Callable[[], float]) -> None:
        self.series.setdefault((str(name), clock), []).extend(values)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)

    def samples(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "clock": clock, "values": [v() if callable(v) else v for v in values]}
            for (name, clock), values in self.series.items()
        ]


recorder = Recorder()


def record(name: str, value: SupportsFloat) -> None:
    """Append `value` to the series `name` in samples.parquet."""
    recorder.add(name, None, float(value))


def progress(text: str) -> None:
    """Show a line about the running trial in the sweep's terminal, and write it to the trial's log."""
    print(text, flush=True)
    recorder.ask("progress", str(text))


def artifact(name: str) -> Path:
    """A path to write a file to. The file comes back to the run folder when the trial ends."""
    if name in ("", "..") or Path(name).name != name:
        raise ValueError(f"an artifact's name must be a plain file name, not {name!r}")
    recorder.artifacts.mkdir(parents=True, exist_ok=True)
    return recorder.artifacts / name
