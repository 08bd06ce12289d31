"""Running blocks as the trials of a Tune `Tuner`."""

import logging
import math
import os
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Protocol

import ray
from ray import tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from typing_extensions import Self

from orchestrator.cluster import compat
from orchestrator.cluster.actor import SlotActor
from orchestrator.cluster.settings_ref import SettingsRef
from orchestrator.model.scratch import scratch_folder
from orchestrator.model.status import Status
from orchestrator.model.trial import Activity, Trial
from orchestrator.slot.events import Event, Finished, FreeLanes, SlotLoss
from orchestrator.slot.settings import BlockRequest, SlotSettings

SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # the journal resumes a sweep, not Tune
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),  # the searcher holds back by itself
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_RESULT_BUFFER_LENGTH": "1",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "10",
    "RAY_AIR_NEW_OUTPUT": "0",
}


class BlockSource(Protocol):
    """The driver's side. `block` is a block's id."""

    def next_request(self) -> BlockRequest | None: ...
    def started(self, block: str) -> None: ...
    def heard(self, block: str, place: str, event: Event | None) -> bool: ...
    def extension(self, block: str, count: int) -> BlockRequest | None: ...
    def left_s(self, block: str) -> float: ...
    def doing(self, block: str, place: str, activity: Activity | None) -> None: ...
    def gives_way(self, block: str) -> bool: ...
    def saved(self, trial_id: str) -> Trial: ...
    def ended(self, block: str, loss: SlotLoss | None) -> None: ...
    def is_over(self) -> bool: ...


class Unsaved:
    """Tune copies its hooks and pickles them to disk, and must take nothing of the driver's along."""

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class Collected(Unsaved):
    """A block's trials, as its result. Tune's own files need no copy of their samples."""

    def __init__(self) -> None:
        self.trials: list[Trial] = []


class Link(Unsaved):
    """What Tune's hooks share."""

    def __init__(self, dispatcher: BlockSource) -> None:
        self.dispatcher = dispatcher
        self.blocks: dict[str, str] = {}  # by Tune's trial id
        self.collected: dict[str, Collected] = {}
        self.running: dict[str, TuneTrial] = {}
        self.failure: BaseException | None = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would turn the driver's own exception into a failed trial, or into text."""
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error

    def is_over(self) -> bool:
        with self.guarded():
            return bool(self.failure) or self.dispatcher.is_over()
        return True


class Feed(Searcher):
    def __init__(self, link: Link) -> None:
        super().__init__()
        self.link = link

    def suggest(self, trial_id: str) -> Any:
        with self.link.guarded():
            if not self.link.failure and (block_request := self.link.dispatcher.next_request()):
                self.link.blocks[trial_id], self.link.collected[trial_id] = (
                    block_request.block.id,
                    Collected(),
                )
                return {"block_request": block_request}
        return Searcher.FINISHED if not self.link.blocks and self.link.is_over() else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """The callback hears of it too, and knows the error."""


class Receiver(tune.Stopper):
    """A stopper sees each result first, and can end its block."""

    def __init__(self, link: Link) -> None:
        self.link = link

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        link, event = self.link, result.pop("event", None)  # logs and artifacts need not stay in memory
        with link.guarded():
            if link.failure:
                return True
            link.dispatcher.doing(link.blocks[trial_id], result["place"], result.pop("activity", None))
            go_on = link.dispatcher.heard(link.blocks[trial_id], result["place"], event)
            if isinstance(event, Finished):
                link.collected[trial_id].trials.append(link.dispatcher.saved(event.trial.id))
            if isinstance(event, FreeLanes) and (
                more := link.dispatcher.extension(link.blocks[trial_id], event.count)
            ):
                compat.actor_of(link.running[trial_id]).extend.remote(more)
            is_heartbeat = not event and not result.get("done")
            if is_heartbeat and (left_s := link.dispatcher.left_s(link.blocks[trial_id])) < math.inf:
                compat.actor_of(link.running[trial_id]).end_in.remote(left_s)
            result["collected"] = link.collected[trial_id]
            if go_on and isinstance(event, Finished) and link.dispatcher.gives_way(link.blocks[trial_id]):
                compat.kill_actor(link.running[trial_id])  # Tune would keep an idle actor, with its GPUs
            return not go_on
        return True

    def stop_all(self) -> bool:
        if over := self.link.is_over():
            for trial in self.link.running.values():
                with suppress(Exception):
                    compat.kill_actor(trial)
            self.link.running.clear()
        return over


class Lifecycle(tune.Callback):
    def __init__(self, link: Link) -> None:
        self.link = link

    def on_trial_start(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self.link.running[trial.trial_id] = trial
        with self.link.guarded():
            self.link.dispatcher.started(self.link.blocks[trial.trial_id])

    def on_trial_complete(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self._end(trial, None)

    def on_trial_error(self, iteration: int, trials: Any, trial: TuneTrial, **info: Any) -> None:
        self._end(trial, loss_of(trial))

    def _end(self, trial: TuneTrial, loss: SlotLoss | None) -> None:
        self.link.running.pop(trial.trial_id, None)
        if block := self.link.blocks.pop(trial.trial_id, None):
            with self.link.guarded():
                self.link.dispatcher.ended(block, loss)


class InOrder(FIFOScheduler):
    """Tune's own looks through every finished trial at every step."""

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        return None


def loss_of(trial: TuneTrial) -> SlotLoss:
    """Return why Tune's trial failed, which it does only when its slot has died."""
    with suppress(Exception):
        error = trial.get_pickled_error() or trial.get_error()
        if isinstance(error, ray.exceptions.OutOfMemoryError):
            return SlotLoss(Status.OOM, "Ray killed its slot: the node ran out of memory")
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        cause = next((line for line in reversed(lines) if "Error: " in line), lines[-1])
        return SlotLoss(Status.CRASHED, cause[:500])
    return SlotLoss(Status.CRASHED, "its slot was lost")


def fit(dispatcher: BlockSource, settings: SlotSettings, joined: bool, verbose: bool) -> list[Trial]:
    """Run until the dispatcher says that it is over. Returns the trials in Tune's result grid."""
    link = Link(dispatcher)
    with tune_folder(verbose) as storage:
        # It has this name in `ps` and in Ray's dashboard.
        trainable = type(SlotActor.__name__, (SlotActor,), {"settings_ref": SettingsRef(settings, joined)})
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=Feed(link),
                scheduler=InOrder(),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=os.path.basename(storage),
                storage_path=storage,
                stop=Receiver(link),
                callbacks=[Lifecycle(link)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=int(verbose),
            ),
        )
        grid = tuner.fit()
        blocks = [(result.metrics or {}).get("collected") for result in grid]
    if link.failure:
        raise link.failure
    return [trial for block in blocks if block for trial in block.trials]


@contextmanager
def tune_folder(verbose: bool) -> Iterator[str]:
    """A folder for Tune's own files, with raysweep's settings in force."""
    with ExitStack() as stack:
        storage = stack.enter_context(scratch_folder("raysweep-tune-"))
        stack.enter_context(compat.variables_set(SETTINGS))
        stack.enter_context(compat.plain_tune())
        if not verbose:
            stack.enter_context(silence())
        yield storage


@contextmanager
def silence() -> Iterator[None]:
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train", "ray.air")]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
