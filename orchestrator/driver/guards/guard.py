"""`Guard`: sees a sweep's trials as they come, and says what to do about them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from orchestrator.analysis.run_data import RunData
from orchestrator.driver.cluster_state import AssignedBlock, ClusterState
from orchestrator.driver.interruption import Interruption
from orchestrator.model.output import OutputCheck
from orchestrator.model.trial import Trial
from orchestrator.plan.options import Options
from orchestrator.results.state import RunState
from orchestrator.slot.events import Event, SlotLoss


@dataclass
class Rerun:
    """Exclude these trials, so that their repeats are wanted again."""

    trials: Sequence[Trial]
    reason: str


@dataclass
class SetAside:
    """Run nothing more in a place, which is a host and its GPUs."""

    place: str
    reason: str


@dataclass
class Rest:
    """Close a place for a while, or open it again."""

    place: str
    is_on: bool


@dataclass
class Serialise:
    """Run one trial at a time, or stop asking for that."""

    is_on: bool


@dataclass
class TakeTurns:
    """From now on, run no two trials of one config side by side on a node."""


@dataclass
class Record:
    """Save what no slot will report."""

    entry: Trial | OutputCheck


@dataclass
class Notify:
    text: str


@dataclass
class Stop:
    """End the sweep, and keep its trials."""

    error: Exception | None = None


Actions = Iterable[Rerun | SetAside | Rest | Serialise | TakeTurns | Record | Notify | Stop]


@dataclass(eq=False)
class Guard:
    """A subclass overrides the methods that it needs, and changes none of these fields.

    Each action is carried out as it is yielded, so the guard then sees its effect.
    """

    state: RunState
    cluster: ClusterState
    options: Options
    interruption: Interruption
    results_so_far: Callable[[], RunData]  # with the columns from the sweep's `derive`

    def __post_init__(self) -> None:
        """Set up what the guard remembers."""

    def arriving(self, trial: Trial) -> Actions:
        """A trial is about to be saved. If it is to be rerun, it never counts, even after a crash."""
        return ()

    def counted(self, trial: Trial) -> Actions:
        """A trial has been saved, and counts."""
        return ()

    def heard(self, event: Event) -> Actions:
        """A slot has sent something, which has been saved."""
        return ()

    def ended(self, assignment: AssignedBlock, loss: SlotLoss | None) -> Actions:
        """A block runs no further."""
        return ()

    def stalled(self) -> Actions:
        """There is work, and only closed places could run it."""
        return ()

    def polled(self) -> Actions:
        """Time has passed. This is called at each of the driver's steps, so it must be quick."""
        return ()
