"""What a new start takes over from the plan that last ran in its folder."""

from dataclasses import replace

from orchestrator.errors import BadInput
from orchestrator.model.plan import Plan, VerdictRule
from orchestrator.plan.options import Options


def continued(plan: Plan, earlier: Plan | None, options: Options) -> Plan:
    """Return the plan with the folder's seed and verdict rule."""
    if not earlier:
        return plan
    if earlier.task != plan.task:
        raise BadInput(
            f"that folder holds a sweep of {earlier.task}, not of {plan.task}; choose another --out"
        )
    policy, before = plan.policy, earlier.policy

    if before.rule is not VerdictRule.FDR:
        tolerance = before.rule.default_tolerance if options.tolerance is None else options.tolerance
        policy = replace(policy, rule=before.rule, tolerance=tolerance)
    # Whoever comes back for more repeats has looked at the results.
    has_looked = before.sequential or before.repeats != policy.repeats
    if has_looked and not earlier.configs.keys().isdisjoint(plan.configs):
        policy = replace(policy, sequential=True)
    return replace(plan, policy=policy, seed=earlier.seed or plan.seed)


def joined_by_a_revision(plan: Plan, earlier: Plan | None) -> list[str]:
    """Return the configs of each workload that has a revision which the last start lacked."""
    if not earlier or len(plan.revisions) < 2 or plan.bisection or plan.is_search:
        return []
    changed = [keys for keys in plan.workloads.values() if any(key not in earlier.configs for key in keys)]
    return [key for keys in changed for key in keys]
