"""Format 2: format 1, with the verdict rule, the question that the sweep asks, and its seed."""

from dataclasses import replace

from orchestrator.model.plan import Better, Plan, VerdictRule
from orchestrator.store import format1
from orchestrator.store.format1 import Json


def read_plan(data: Json) -> Plan:
    plan, rule = format1.read_plan(data), data["rule"]
    return replace(
        plan,
        policy=replace(plan.policy, rule=VerdictRule(rule["verdicts"]), race=rule["race"]),
        require=data["require"],
        where=data["where"],
        costs={name: Better(better) if better else None for name, better in data["costs"].items()},
        units=data["units"],
        seed=data["seed"],
    )


def write_plan(plan: Plan) -> Json:
    data = format1.write_plan(plan)
    data["rule"] |= {"verdicts": plan.policy.rule.value, "race": plan.policy.race}
    return data | {
        "require": plan.require,
        "where": plan.where,
        "costs": {name: better.value if better else None for name, better in plan.costs.items()},
        "units": plan.units,
        "seed": plan.seed,
    }
