"""From what released versions wrote to today's format. No other module knows of an older one.

Each function maps parsed JSON to parsed JSON. It happens in memory: the tables' stamp hashes run.json, so
a folder that was rewritten would be judged again, and lose the columns from its sweep's `derive`.
"""

import shlex
from typing import Any

Json = dict[str, Any]


def manifest(data: Json) -> Json:
    """Return run.json in today's format."""
    for step in (to_format_2, to_format_3)[data["raysweep_format"] - 1 :]:
        data = step(data)
    return data


def judged_plan(data: Json) -> Json:
    """Return the plan that results.parquet has in its metadata. Format 2 was the first to write one."""
    return data if "question" in data else plan_to_format_3(data)


def line(data: Json) -> Json:
    """Return a line of the journal in today's format. Formats 1 and 2 did not name themselves there."""
    if "raysweep_format" in data or "check" in data:
        return data
    if "exclude" in data:
        return {"exclude": data["exclude"], "exclusion": {"reason": data["reason"]}}
    trial = data["trial"]
    columns = dict(trial["columns"])
    new = {"environment": trial["runtime"], "warnings": warnings(columns.pop("trial__warnings", None))}
    exclusion = trial["excluded"] and {"reason": trial["excluded"], "gave_up": trial["gave_up"]}
    return {"trial": trial | new | {"columns": columns}, "exclusion": exclusion}


def warnings(text: str | None) -> list[str]:
    """Return a trial's warnings from `trial__warnings`, which is all that formats 1 and 2 kept of them."""
    parts = (text or "").replace("; raise max_seconds", "\0").split("; ")  # one warning had a semicolon
    return [part.replace("\0", "; raise max_seconds") for part in parts if part]


def to_format_2(data: Json) -> Json:
    plan = data["plan"]
    # `show` is the nearest that format 1 has to costs. Only for a peak of memory is the direction plain.
    is_peak = {name: "peak" in name and name.endswith(("_gb", "_mib")) for name in plan["show"]}
    added = {
        "rule": plan["rule"] | {"verdicts": "strict", "race": False},
        "costs": {name: "lower" if is_peak[name] else None for name in is_peak},
        "require": None,
        "where": None,
        "units": {},
        "seed": 0,
        "enum_names": {},
    }
    program, *words = shlex.split(data.get("command") or "") or [""]
    arguments = words if words[:1] in (["run"], ["cmd"]) else ["run", program] * program.endswith(".py")
    return data | {"start": {"folder": None, "arguments": arguments}, "plan": plan | added}


def to_format_3(data: Json) -> Json:
    plan, start = data["plan"], data.get("start") or {"folder": None, "arguments": []}
    words = start["arguments"][1:] if start["arguments"][:1] == ["run"] else []
    files = [word for word in words if word.endswith((".py", ".yaml", ".yml")) and "=" not in word]
    options = {name: plan[name] for name in ("build", "fixed", "packages") if plan.get(name)}
    return data | {
        "raysweep_format": 3,
        "start": {"folder": start["folder"], "file": next(iter(files + words), None), "options": options},
        "plan": plan_to_format_3(plan),
    }


def plan_to_format_3(plan: Json) -> Json:
    """Keys that today's plan lacks are ignored when it is read, and missing ones get their defaults."""
    rule = plan["rule"]
    question = {name: plan[name] for name in ("objective", "require", "where", "costs")}
    revisions = plan.get("revisions", {})
    return plan | {
        "question": question | {"is_objective_default": plan.get("default_objective", False)},
        "policy": rule | {"rule": "fdr" if rule["verdicts"] == "fdr" else "strict"},
        "metrics": {name: {"name": name, "unit": unit} for name, unit in plan["units"].items()},
        "names": plan["enum_names"],
        "setup_axes": plan.get("server_axes"),
        "is_dirty": plan.get("dirty", False),
        "revisions": {key: one | {"is_working_tree": one["working_tree"]} for key, one in revisions.items()},
        "bisection": plan.get("bisection") and bisection_to_format_3(plan["bisection"]),
    }


def bisection_to_format_3(bisection: Json) -> Json:
    if not (finding := bisection["finding"]):
        return bisection
    losses = [
        loss | {"step": loss | {"number": loss["step"]}, "is_spread": loss["spread"]}
        for loss in finding["losses"]
    ]
    return bisection | {"finding": finding | {"losses": losses}}
