"""Giving finished rows to the user's Tune callbacks.

The sweep's own Tune trials are blocks of processes, which would mean nothing in a tracker. So the rows go
through a Tuner of their own, in which each is one trial.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ray import tune
from ray.tune.experiment import Trial
from ray.tune.result import DONE, TRAINING_ITERATION
from ray.tune.search import BasicVariantGenerator

from orchestrator.cluster.tuner import Unsaved, tune_folder
from orchestrator.errors import BadInput

Entry = tuple[str, dict[str, Any], dict[str, Any]]  # a trial's name, its config and its result


class RowSender(tune.Trainable):
    def reset_config(self, new_config: dict[str, Any]) -> bool:
        return True

    def step(self) -> dict[str, Any]:
        return {DONE: True}


class Relay(Unsaved, tune.Callback):
    """It comes first, and puts the row in place of what Tune has measured of the replay."""

    def __init__(self, entries: Mapping[str, Entry]) -> None:
        self.entries = entries

    def on_trial_start(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        key = trial.config["config__id"]
        trial.config = {"config__id": key} | self.entries[key][1]

    def on_trial_result(self, iteration: int, trials: Any, trial: Trial, result: Any, **info: Any) -> None:
        result.clear()
        result |= {TRAINING_ITERATION: 1} | self.entries[trial.config["config__id"]][2]


class Receipt(Unsaved, tune.Callback):
    """It comes last, so it hears of a row only if every callback has taken it."""

    def __init__(self, delivered: Callable[[str], None]) -> None:
        self.delivered = delivered

    def on_trial_complete(self, iteration: int, trials: Any, trial: Trial, **info: Any) -> None:
        self.delivered(trial.config["config__id"])


def check(callbacks: Sequence[Any]) -> None:
    if not isinstance(callbacks, list | tuple) or not all(
        isinstance(one, tune.Callback) for one in callbacks
    ):
        raise BadInput(f"callbacks= takes a list of ray.tune.Callback objects, not {callbacks!r}")


def deliver(
    callback: Any, name: str, entries: Mapping[str, Entry], delivered: Callable[[str], None], verbose: bool
) -> None:
    with tune_folder(verbose) as storage:
        tune.Tuner(
            tune.with_resources(RowSender, {"cpu": 0.01}),
            param_space={"config__id": tune.grid_search(list(entries))},
            tune_config=tune.TuneConfig(
                search_alg=BasicVariantGenerator(max_concurrent=1),
                reuse_actors=True,
                trial_name_creator=lambda trial: entries[trial.config["config__id"]][0],
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name=name,
                storage_path=storage,
                callbacks=[Relay(entries), callback, Receipt(delivered)],
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=int(verbose),
            ),
        ).fit()
