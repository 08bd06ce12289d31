"""From what released versions wrote to today's format. No other module knows of an older one.

Each step maps parsed JSON to parsed JSON, and infers from the journal what its format did not declare. It
happens in memory: the tables' stamp hashes run.json, so a folder that was rewritten would be judged again,
and lose the columns from its sweep's `derive`.
"""

import json
import math
import shlex
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from statistics import fmean
from typing import Any

from orchestrator.model.config import grouped, identity

Json = dict[str, Any]
OF_EVERY_LOAD = {"capacity_per_s", "goodput_per_s", "failed_requests", "mean_output_tokens"}
SAME_LENGTH = 1.1  # the ratio within which the loads along one line agree in their token counts


def manifest(data: Json, journal: Path) -> Json:
    """Return run.json in today's format."""
    if data["raysweep_format"] < 2:
        data = to_format_2(data)
    return to_format_3(data, journal) if data["raysweep_format"] < 3 else data


def judged_plan(data: Json, journal: Path) -> Json:
    """Return the plan that results.parquet has in its metadata. Format 2 was the first to write one."""
    return data if "question" in data else plan_to_format_3(data, journal)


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


def to_format_3(data: Json, journal: Path) -> Json:
    plan, start = data["plan"], data.get("start") or {"folder": None, "arguments": []}
    words = start["arguments"][1:] if start["arguments"][:1] == ["run"] else []
    files = [word for word in words if word.endswith((".py", ".yaml", ".yml")) and "=" not in word]
    options = {name: plan[name] for name in ("build", "fixed", "packages") if plan.get(name)}
    return data | {
        "raysweep_format": 3,
        # A task could choose its configs' ids, and that of 1e-4 came from 0.0001.
        "ids": {
            identity(config): key
            for key, config in plan["configs"].items()
            if key != identity(config) or float in map(type, config.values())
        },
        "start": {"folder": start["folder"], "file": next(iter(files + words), None), "options": options},
        "plan": plan_to_format_3(plan, journal),
    }


def plan_to_format_3(plan: Json, journal: Path) -> Json:
    """Keys that today's plan lacks are ignored when it is read, and missing ones get their defaults."""
    rule = plan["rule"]
    question = {name: plan[name] for name in ("objective", "require", "where", "costs")}
    revisions = plan.get("revisions", {})
    metrics = {name: {"name": name, "unit": unit} for name, unit in plan["units"].items()}
    is_load = plan.get("server_axes") is not None and metrics.keys() >= OF_EVERY_LOAD
    if is_load:
        question["implied"] = ["failed_requests==0"]
        metrics["capacity_per_s"]["resolution"] = math.log(2) / 16
    return plan | {
        "is_load": is_load,
        "load_axis": load_axis(plan, good_trials(plan, journal, "goodput_per_s")) if is_load else None,
        "rank_axis": rank_axis(plan, good_trials(plan, journal, "trial__ranks")),
        "question": question | {"is_objective_default": plan.get("default_objective", False)},
        "policy": rule | {"rule": "fdr" if rule["verdicts"] == "fdr" else "strict"},
        "metrics": metrics,
        "names": plan["enum_names"],
        "setup_axes": plan.get("server_axes"),
        "is_dirty": plan.get("dirty", False),
        "revisions": {key: one | {"is_working_tree": one["working_tree"]} for key, one in revisions.items()},
        "bisection": plan.get("bisection") and bisection_to_format_3(plan["bisection"]),
    }


def good_trials(plan: Json, journal: Path, column: str) -> list[Json]:
    """Return the config, metrics and columns of each good trial of the plan that has this column."""
    keys, found = {*plan["configs"], *plan.get("processes", {}).values()}, []
    with suppress(FileNotFoundError), journal.open("rb") as file:
        for text in (text for text in file if f'"{column}"'.encode() in text):
            with suppress(ValueError, KeyError):  # the journal's own reader reports damage
                trial = json.loads(text)["trial"]
                values = trial["config"] | trial["metrics"] | trial["columns"]
                if trial["status"] == "ok" and trial["key"] in keys and column in values:
                    found.append(values | {"config__id": trial["key"]})
    return found


def sizes(plan: Json, trials: list[Json]) -> dict[str, int]:
    """Return the axes of numbers, with how many values each has, if that is several."""
    found = {}
    for axis in (axis for axis in plan["axes"] if axis not in plan["enum_names"]):
        values = [trial.get(axis) for trial in trials]
        if all(type(value) in (int, float, type(None)) for value in values) and len(set(values)) > 1:
            found[axis] = len(set(values))
    return found


def along(plan: Json, trials: list[Json], moving: list[str], column: str) -> list[list[float]]:
    """Return each config's mean of a column, grouped by the configs that differ only in `moving`."""
    lines = grouped(trials, lambda trial: repr([trial.get(a) for a in plan["axes"] if a not in moving]))
    by_config = [
        grouped((t for t in line if t.get(column)), itemgetter("config__id")) for line in lines.values()
    ]
    return [[fmean(t[column] for t in own) for own in line.values()] for line in by_config if line]


def rank_axis(plan: Json, trials: list[Json]) -> str | None:
    """Return the first axis along which the number of ranks always changed."""
    for axis in sizes(plan, trials):
        lines = [ranks for ranks in along(plan, trials, [axis], "trial__ranks") if len(ranks) > 1]
        if lines and all(len(set(ranks)) == len(ranks) for ranks in lines):
            return axis
    return None


def load_axis(plan: Json, trials: list[Json]) -> str | None:
    """Return the client's axis along which the requests kept their lengths. A search had none."""
    if any("capacity_per_s" in trial for trial in trials):
        return None
    counts = sizes(plan, trials)
    for axis in sorted((a for a in counts if a not in plan["server_axes"]), key=lambda a: -counts[a]):
        zipped = [
            a for a in counts if counts[a] == counts[axis] == len({(t.get(a), t.get(axis)) for t in trials})
        ]
        lines = [
            one for side in ("input", "output") for one in along(plan, trials, zipped, f"mean_{side}_tokens")
        ]
        if all(max(lengths) <= SAME_LENGTH * min(lengths) for lengths in lines):
            return axis
    return None


def bisection_to_format_3(bisection: Json) -> Json:
    if not (finding := bisection["finding"]):
        return bisection
    losses = [
        loss | {"step": loss | {"number": loss["step"]}, "is_spread": loss["spread"]}
        for loss in finding["losses"]
    ]
    return bisection | {"finding": finding | {"losses": losses}}
