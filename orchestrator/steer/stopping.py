"""The stopping rule: how many repeats a config should have, given those that it has."""

import math

from orchestrator.results.state import RunState
from orchestrator.stats.intervals import estimate, interval_alpha


def target(state: RunState, key: str, ahead: bool = False) -> int:
    """One more than now while its question is open. A baseline also follows its variants; see the planner.

    `ahead` asks for the repeats that will very likely be needed too, for GPUs that would idle.
    """
    policy, done = state.plan.policy, len(state.counted(key))
    if policy.repeats or done < policy.fewest:
        return policy.fewest
    if done >= policy.max_repeats or (policy.budget and state.elapsed >= policy.budget):
        return done
    needed = projected(state, key, done, far=ahead)
    # A projection from a few repeats is rough, so it is followed only part of the way.
    return min(needed, policy.max_repeats, done + (1 + done // 3 if ahead else 1))


def projected(state: RunState, key: str, done: int, far: bool) -> int:
    plan, alpha = state.plan, interval_alpha(sequential=True)
    if comparison := state.comparison(key):
        if comparison.n < done:  # its baseline has yet to catch up, or cannot
            return done
        if comparison.verdict == "unclear":
            return (comparison.repeats_needed() or plan.policy.max_repeats) if far else done + 1
        width = comparison.gain.half_width(alpha) / math.log1p(plan.policy.precision)
    elif len(values := state.values(key)) == done and key not in plan.baselines_in_use:
        own = estimate(list(values.values()))
        width = own.half_width(alpha) / own.mean / plan.policy.precision
    else:
        return done
    return done if width <= 1 else max(done + 1, math.floor(done * min(width, 10)))
