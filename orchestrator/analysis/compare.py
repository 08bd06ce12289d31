"""Comparing two runs, config by config."""

from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput
from orchestrator.model.columns import Row
from orchestrator.model.status import BROKEN
from orchestrator.stats.verdict import ErrorBudget, is_ratio, unpaired


def compare(
    old: RunData, new: RunData, minimize: str | None, maximize: str | None, tolerance: float | None = None
) -> list[Row]:
    """A row for each config of either run. `speedup` is above 1 where the new run is better."""
    before, after = ({row["config__id"]: row for row in run.rows()} for run in (old, new))
    if before.keys().isdisjoint(after):
        raise BadInput(f"the runs share no config; their axes are {old.plan.axes} and {new.plan.axes}")
    # By the old run's columns: if all of the new one failed, it has none of the metrics.
    named = old.plan.objective or minimize or maximize
    objective = (old if named else new).objective(minimize, maximize)
    values_before, values_after = old.repeats(objective.metric), new.repeats(objective.metric)
    both = {key for key in before.keys() & after if before[key]["status"] == after[key]["status"] == "ok"}
    budget = ErrorBudget(
        comparisons=len(both),
        tolerance=new.plan.policy.tolerance if tolerance is None else tolerance,
        sequential=old.plan.policy.sequential or new.plan.policy.sequential,
    )

    rows = []
    for key, config in (new.plan.configs | old.plan.configs).items():
        was, now = before.get(key, {}), after.get(key, {})
        row = config | dict.fromkeys(["speedup", "speedup__low", "speedup__high", "verdict", "speedup__note"])
        row |= {"config__id": key, "compare__metric": objective.metric}
        for side, source in (("old", was), ("new", now)):
            row |= {f"{side}__status": source.get("status"), f"{side}__value": source.get(objective.metric)}
        sides = values_after.get(key, []), values_before.get(key, [])
        if key in both and all(side and all(map(is_ratio, side)) for side in sides):
            found = unpaired(*sides, objective.maximize, budget)
            row["speedup__low"], row["speedup__high"] = found.interval
            row |= {"speedup": found.speedup, "verdict": found.verdict}
            if (models := [r["gpu__name"] or r["cpu__name"] for r in (was, now)])[0] != models[1]:
                row["speedup__note"] = f"ran on {models[0]}, and now on {models[1]}"
        elif key in both:
            row["speedup__note"] = f"{objective.metric} is not a positive number in every repeat of both runs"
        broke = was.get("status") == "ok" and now.get("status") in (*BROKEN, "oom", "skipped", "unsupported")
        rows.append(row | {"compare__regression": broke or row["verdict"] == "slower"})
    return rows


def differences(old: RunData, new: RunData) -> dict[str, tuple[str, str]]:
    """What differs in hardware, code and versions."""
    names = sorted(old.environment.keys() | new.environment.keys())
    both = {n: [", ".join(sorted(run.environment.get(n, ["-"]))) for run in (old, new)] for n in names}
    return {name: (was, now) for name, (was, now) in both.items() if was != now}
