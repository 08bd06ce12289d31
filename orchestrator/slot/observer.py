"""Watching one trial: its GPUs, its cores and its memory, and answering what it asks."""

from collections.abc import Callable
from typing import Any

from orchestrator.measure import outputs as output_topics
from orchestrator.slot.host import HostWatch, kill_trial
from orchestrator.slot.memory import MemoryWatch
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.stages import Say, Stage
from orchestrator.slot.supervise import Observer


class TrialObserver(Observer):
    """With a set-up, the cores and the memory that it watches are the set-up's."""

    def __init__(
        self, launcher: int, stage: Stage, say: Say, outputs: TrialOutputs, must_end: Callable[[], bool]
    ) -> None:
        """The trial is ended as soon as it `must_end`."""
        self._is_in_vain = must_end
        self._launcher, self._stage, self._say, self._outputs = launcher, stage, say, outputs
        setup = stage.setup_launcher
        self._launchers = [launcher, setup] if setup else [launcher]
        self.memory = MemoryWatch(setup or launcher)
        if setup and stage.setup_pinning:
            shares_cores = stage.setup_pinning.cpus == stage.pinning.cpus
            self.host = HostWatch(setup, stage.setup_pinning, True, launcher if shares_cores else None)
        else:
            self.host = HostWatch(launcher, stage.pinning)

    def poll(self) -> None:
        self._stage.telemetry.poll(*self._launchers)
        self.host.poll()
        self.memory.poll()
        # It might wait for ever for a set-up or a node that is gone.
        if self._is_in_vain() or self._stage.has_ended():
            kill_trial(self._launcher)

    def returned(self) -> None:
        self.memory.look()

    def answer(self, topic: str, value: Any) -> Any:
        if topic == output_topics.BEGIN:
            return self._outputs.begin(value)
        if topic == output_topics.END:
            return self._outputs.end(value)
        return self._stage.telemetry.energy_counter_j() if topic == "energy" else self._say(value)
