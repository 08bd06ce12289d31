"""Giving a trial's losses to the engine, which compares them with its baseline's."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from orchestrator import Unsupported, measure
from tasks.cinn.config import Config


def output_losses(config: Config, start_digest: str, losses: Sequence[float]) -> None:
    recipe = [config.steps, config.learning_rate, config.weight_decay]
    value = {"start": start_digest, "recipe": repr(recipe), "dropout": config.dropout, "losses": list(losses)}
    measure.output(value, "loss", check=partial(check_losses, tolerance=config.loss_tolerance))


def check_losses(ours: dict[str, Any], baseline: dict[str, Any], tolerance: float) -> None:
    if ours["dropout"] or baseline["dropout"]:
        raise Unsupported("dropout is on")
    if (ours["start"], ours["recipe"]) != (baseline["start"], baseline["recipe"]):
        raise Unsupported("its baseline trains other weights, on another batch or with other settings")
    gaps = [abs(one - other) for one, other in zip(ours["losses"], baseline["losses"], strict=True)]
    if max(gaps) > tolerance:
        step = gaps.index(max(gaps)) + 1
        raise AssertionError(
            f"at step {step} it is off by {max(gaps):.2g}, past loss_tolerance={tolerance:g}"
        )
