"""The hardware, versions and command behind a run."""

import json
import shlex
from collections import Counter, defaultdict
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.answer import and_more, plural
from orchestrator.analysis.evidence import Evidence
from orchestrator.plan.model import Plan, label
from orchestrator.report.text import short

FIRST_VERSIONS = ("raysweep", "python", "torch", "paddle", "jax", "transformers", "triton")


def trials(evidence: Evidence) -> pa.Table:
    """The trials that the results rest on, failed ones included."""
    table = evidence.tables.trials
    ours = pc.is_in(table["config__id"], pa.array(list(evidence.plan.configs), pa.string()))
    return table.filter(pc.and_(ours, pc.is_null(table["trial__excluded"])))


def distinct(table: pa.Table, column: str) -> list[str]:
    return sorted(filter(None, pc.unique(table[column]).to_pylist()))


def hardware(evidence: Evidence) -> str:
    table = trials(evidence)
    return ", ".join(distinct(table, "gpu__name") or distinct(table, "cpu__name"))


def one_line(evidence: Evidence) -> str:
    state = "" if evidence.finished else "unfinished"
    return short(" · ".join(filter(None, [evidence.plan.name, hardware(evidence), state, "raysweep"])), 125)


def command(evidence: Evidence) -> str | None:
    """What to type. `sys.argv` lacks the interpreter, and holds the full path of an installed command."""
    written = evidence.folder.command() or ""
    first, _, rest = written.partition("' " if written.startswith("'") else " ")
    program = PurePath(first.strip("'"))
    if program.name == "raysweep" or program.parts[-2:] == ("orchestrator", "__main__.py"):
        return f"raysweep {rest}"
    if program.suffix == ".py" and program.name not in ("ipykernel_launcher.py", "__main__.py"):
        return f"python {shlex.quote(str(program))} {rest}".strip()
    return None  # a notebook, a prompt or a test runner, whose arguments say nothing about the sweep


def facts(evidence: Evidence) -> dict[str, str]:
    plan, table = evidence.plan, trials(evidence)
    gpus = {uuid for several in distinct(table, "gpu__uuid") for uuid in several.split(",")}
    began, ended = pc.min(table["trial__started"]).as_py(), pc.max(table["trial__ended"]).as_py()
    left_out = Counter(filter(None, evidence.tables.trials["trial__excluded"].to_pylist()))
    found = {
        "GPU": ", ".join(distinct(table, "gpu__name")) + (f" ({len(gpus)} used)" if gpus else ""),
        "CPU": ", ".join(distinct(table, "cpu__name")),
        "Device": ", ".join(distinct(table, "trial__device")),
        "Threads per trial": ", ".join(distinct(table, "cpu__threads")),
        "Hosts": and_more(distinct(table, "trial__host"), 8),
        "Ran": f"{began:%Y-%m-%d %H:%M} to {ended:%Y-%m-%d %H:%M} UTC" if began and ended else "",
        "Task": plan.task + "".join(f", code {digest}" for digest in distinct(table, "trial__code")),
        "Processes started by": ", ".join(distinct(table, "trial__start")),
        "Repeats": repeats(plan),
        "Trials not counted": and_more([f"{n:,}: {why}" for why, n in left_out.most_common()], 5),
        "Fixed axes": fixed_axes(plan),
    }
    return {name: text for name, text in found.items() if text}


def repeats(plan: Plan) -> str:
    rule = plan.rule
    if rule.repeats:
        return f"{plural(rule.repeats, 'repeat')} of each config"
    return f"{rule.fewest} to {rule.max_repeats} of each config, aiming at ±{100 * rule.precision:g}%"


def fixed_axes(plan: Plan) -> str:
    first = next(iter(plan.configs.values()))
    fixed = [axis for axis in plan.axes if axis not in plan.varying and first[axis] is not None]
    return label(first, fixed) if fixed else ""


def versions(evidence: Evidence) -> dict[str, str]:
    found = defaultdict(set)
    for text in distinct(trials(evidence), "trial__versions"):
        for name, version in json.loads(text).items():
            found[name].add(version)
    names = [*(name for name in FIRST_VERSIONS if name in found), *sorted(found, key=str.lower)]
    return {name: " and ".join(sorted(found[name])) for name in names}
