"""The hardware, versions and command behind a run."""

import shlex
from collections import Counter
from pathlib import PurePath

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.analysis.run_data import RunData, libraries
from orchestrator.analysis.words import and_more, plural
from orchestrator.model.columns import CUDA_BUILDS
from orchestrator.model.plan import Plan
from orchestrator.report.text import short

FIRST_VERSIONS = ("raysweep", "python", "torch", "paddle", "jax", "transformers", "triton")


def distinct(table: pa.Table, column: str) -> list[str]:
    return sorted(filter(None, pc.unique(table[column]).to_pylist()))


def hardware(run_data: RunData) -> str:
    table = run_data.counted_trials
    return ", ".join(distinct(table, "gpu__name") or distinct(table, "cpu__name"))


def one_line(run_data: RunData) -> str:
    state = "" if run_data.finished else "unfinished"
    return short(" · ".join(filter(None, [run_data.plan.name, hardware(run_data), state, "raysweep"])), 125)


def command(run_data: RunData) -> str | None:
    """What to type. `sys.argv` lacks the interpreter, and holds the full path of an installed command."""
    written = run_data.folder.read_manifest().command or ""
    first, _, rest = written.partition("' " if written.startswith("'") else " ")
    program = PurePath(first.strip("'"))
    if program.name == "raysweep" or program.parts[-2:] == ("orchestrator", "__main__.py"):
        return f"raysweep {rest}"
    if program.suffix == ".py" and program.name not in ("ipykernel_launcher.py", "__main__.py"):
        return f"python {shlex.quote(str(program))} {rest}".strip()
    return None  # a notebook, a prompt or a test runner, whose arguments say nothing about the sweep


def facts(run_data: RunData) -> dict[str, str]:
    plan, table = run_data.plan, run_data.counted_trials
    gpus = {uuid for several in distinct(table, "gpu__uuid") for uuid in several.split(",")}
    began, ended = pc.min(table["trial__started"]).as_py(), pc.max(table["trial__ended"]).as_py()
    left_out = Counter(filter(None, run_data.tables.trials["trial__excluded"].to_pylist()))
    found = {
        "GPU": ", ".join(distinct(table, "gpu__name")) + (f" ({len(gpus)} used)" if gpus else ""),
        "CUDA": cuda(run_data) if distinct(table, "gpu__name") else "",
        "CPU": ", ".join(distinct(table, "cpu__name")),
        "Device": ", ".join(distinct(table, "trial__device")),
        "Threads per trial": ", ".join(distinct(table, "cpu__threads")),
        "Hosts": and_more(distinct(table, "trial__host"), 8),
        "Ran": f"{began:%Y-%m-%d %H:%M} to {ended:%Y-%m-%d %H:%M} UTC" if began and ended else "",
        "Commit": commit(plan),
        "Task": plan.task + "".join(f", code {digest}" for digest in distinct(table, "trial__code")),
        "Processes started by": ", ".join(distinct(table, "trial__start")),
        "Repeats": repeats(plan),
        "Verdicts": f"the {plan.policy.rule} rule, with a tolerance of {100 * plan.policy.tolerance:g}%",
        "Trials not counted": and_more([f"{n:,}: {why}" for why, n in left_out.most_common()], 5),
        "Fixed axes": plan.held_fixed,
    }
    return {name: text for name, text in found.items() if text}


def commit(plan: Plan) -> str:
    """Return the commit that was checked out where the run last started."""
    if not plan.commit:
        return "not recorded: the run started outside a git repository, or in an older raysweep"
    return plan.commit + (", with changes that were not committed" if plan.is_dirty else "")


def cuda(run_data: RunData) -> str:
    """Return the CUDA that the framework was built for, and the driver with the newest that it supports."""
    found = versions(run_data)
    parts = [f"{found[name]} in {name.removesuffix('-cuda')}" for name in CUDA_BUILDS if name in found]
    parts = parts or ["the task's version was not recorded"]
    if driver := found.get("nvidia-driver"):
        supported = found.get("nvidia-driver-cuda")
        parts.append(f"driver {driver}" + (f", for CUDA up to {supported}" if supported else ""))
    return "; ".join(parts)


def repeats(plan: Plan) -> str:
    policy = plan.policy
    if policy.repeats:
        return f"{plural(policy.repeats, 'repeat')} of each config"
    if policy.race:
        return f"a race of {policy.fewest} to {policy.max_repeats}, and then fresh repeats of the winner"
    return f"{policy.fewest} to {policy.max_repeats} of each config, aiming at ±{100 * policy.precision:g}%"


def versions(run_data: RunData) -> dict[str, str]:
    found = libraries(distinct(run_data.counted_trials, "trial__versions"))
    names = [*(name for name in FIRST_VERSIONS if name in found), *sorted(found, key=str.lower)]
    return {name: " and ".join(sorted(found[name])) for name in names}
