"""A config against its eager baseline: whether it learns the same, and when compiling has paid for itself."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from tasks.cinn.config import WARMUP_STEPS

Row = Mapping[str, Any]
Curves = Mapping[int, Sequence[float]]  # by repeat
MEASURED = ("ok", "wrong")  # the statuses of rows that have their numbers


@dataclass(frozen=True)
class Gap:
    size: float
    step: int


def against_eager(row: Row, run: Any) -> dict[str, Any]:
    """The metrics of a row of `run` that need its baseline. Eager itself is compared across its repeats."""
    found: dict[str, Any] = dict.fromkeys(
        ["break_even_step", "loss_gap", "loss_gap_step", "losses_agree", "loss_note"]
    )
    if row["status"] not in MEASURED:
        return found
    rows = run.rows("status==ok")
    eager = next((other for other in rows if other["config__id"] == row.get("config__baseline")), None)
    if eager is None:
        return found | {"loss_note": "there is no eager result"}
    found["break_even_step"] = break_even_step(row, eager)
    if note := why_incomparable(row, eager):
        return found | {"loss_note": note}
    ours, theirs = loss_curves(run, row["config__id"]), loss_curves(run, eager["config__id"])
    if row["config__id"] == eager["config__id"]:
        pairs = list(combinations(ours.values(), 2))
    else:  # the pairs that the engine has compared
        pairs = [(ours[repeat], theirs[repeat]) for repeat in ours if repeat in theirs]
    if not pairs:
        return found | {"loss_note": "no repeat ran beside one of eager's"}
    gap = largest_gap(pairs)
    # The engine compares neither eager's own repeats, nor trials from before it checked outputs.
    agree = row["status"] == "ok" and gap.size <= row["loss_tolerance"]
    return found | {"loss_gap": gap.size, "loss_gap_step": gap.step, "losses_agree": agree}


def loss_curves(run: Any, config_id: str) -> Curves:
    """Return the curve of each counted trial of a config."""
    import pyarrow.compute as pc  # Paddle's interpreter imports this module too, and never gets here

    wanted = (pc.field("config__id") == config_id) & (pc.field("sample__name") == "loss")
    samples = run.samples.filter(wanted & pc.field("trial__excluded").is_null()).sort_by("sample__step")
    curves = defaultdict(list)
    for sample in samples.select(["trial__repeat", "sample__value"]).to_pylist():
        curves[sample["trial__repeat"]].append(sample["sample__value"])
    return dict(curves)


def largest_gap(pairs: Sequence[tuple[Sequence[float], Sequence[float]]]) -> Gap:
    """Return the largest difference within any pair of curves. A mean would hide a repeat that strays."""
    by_pair = [[abs(a - b) for a, b in zip(*pair, strict=True)] for pair in pairs]
    gaps = [max(at_step) for at_step in zip(*by_pair, strict=True)]
    return Gap(max(gaps), gaps.index(max(gaps)) + 1)


def why_incomparable(row: Row, eager: Row) -> str | None:
    if row["dropout"]:
        return "dropout is on"
    # The engine joins texts that differ between repeats with a bar.
    if row["start_digest"] != eager["start_digest"] or "|" in row["start_digest"]:
        return "the trials did not all start from the same weights and batch"
    if row["config__id"] == eager["config__id"] and row["repeats"] < 2:
        return "one repeat has nothing to differ from"
    return None


def break_even_step(row: Row, eager: Row) -> int | None:
    """The first step, from the warm-up's end on, by which `row` has taken no longer in all than eager.

    None unless it is proven faster: dividing by a difference that is only noise gives any number at all.
    """
    saved_ms = eager["mean_ms"] - row["mean_ms"]
    if row.get("verdict") != "faster" or saved_ms <= 0:
        return None
    behind_ms = 1e3 * (row["compile_s"] + row["warmup_s"] - eager["compile_s"] - eager["warmup_s"])
    return WARMUP_STEPS + max(0, math.ceil(behind_ms / saved_ms))
