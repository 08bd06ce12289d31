"""The stopping rule: how many repeats a config should have, given those that it has."""

import math

from orchestrator.stats.intervals import estimate, interval_alpha
from orchestrator.steer.ledger import Ledger


def target(ledger: Ledger, key: str, ahead: bool = False) -> int:
    """One more than now while its question is open. A baseline also follows its variants; see the planner.

    `ahead` asks for the repeats that will very likely be needed too, for GPUs that would idle.
    """
    rule, done = ledger.plan.rule, len(ledger.counted(key))
    if rule.repeats or done < rule.fewest:
        return rule.fewest
    if done >= rule.max_repeats or (rule.budget and ledger.elapsed >= rule.budget):
        return done
    needed = projected(ledger, key, done, far=ahead)
    # A projection from a few repeats is rough, so it is followed only part of the way.
    return min(needed, rule.max_repeats, done + (1 + done // 3 if ahead else 1))


def projected(ledger: Ledger, key: str, done: int, far: bool) -> int:
    plan, alpha = ledger.plan, interval_alpha(sequential=True)
    if comparison := ledger.comparison(key):
        if comparison.n < done:  # its baseline has yet to catch up, or cannot
            return done
        if comparison.verdict == "unclear":
            return (comparison.repeats_needed() or plan.rule.max_repeats) if far else done + 1
        width = comparison.gain.half_width(alpha) / math.log1p(plan.rule.precision)
    elif len(values := ledger.values(key)) == done and key not in plan.baselines_in_use:
        own = estimate(list(values.values()))
        width = own.half_width(alpha) / own.mean / plan.rule.precision
    else:
        return done
    return done if width <= 1 else max(done + 1, math.floor(done * min(width, 10)))
