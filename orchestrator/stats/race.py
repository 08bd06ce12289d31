"""One round of a race: which configs can still beat the leader by enough to matter."""

import math
from collections.abc import Mapping, Sequence

from orchestrator.stats.difference import Scale, at_least_rounding
from orchestrator.stats.intervals import estimate, quantile

# The chance, in one round, that some config is dropped although it beats the leader by the margin.
ROUND_RISK = 0.01


def survivors(
    values: Mapping[str, Sequence[float]], maximize: bool, tolerance: float, entrants: int
) -> list[str]:
    """Return the leader, then each config that may yet beat it by half the tolerance.

    `values` holds the same repeats of each config, in the same order.
    """
    scale = Scale([value for series in values.values() for value in series], maximize)
    scores = {key: [scale.score(value) for value in series] for key, series in values.items()}
    leader, *others = sorted(scores, key=lambda key: -sum(scores[key]))
    margin = math.log1p(tolerance / 2)
    kept = [leader]
    for key in others:
        gain = estimate([ours - theirs for ours, theirs in zip(scores[key], scores[leader], strict=True)])
        gain = at_least_rounding(gain, scale.rounding(values[key], values[leader]), len(scores[key]))
        best_case = gain.mean + quantile(2 * ROUND_RISK / max(1, entrants - 1), gain.degrees) * gain.error
        if best_case > margin:
            kept.append(key)
    return kept
