"""An explanation as text."""

from collections.abc import Sequence

from rich.console import Console

from orchestrator.analysis.changes import MetricWords
from orchestrator.analysis.explanation import Region
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import number
from orchestrator.model.config import differing
from orchestrator.results.config_result import ConfigResult
from orchestrator.terminal.table import Column, print_table
from orchestrator.terminal.text import one_line, say_wrapped

MOST_REGIONS = 3


def show(out: Console, run_data: RunData, result: ConfigResult, regions: Sequence[Region]) -> None:
    plan = run_data.plan
    ours, theirs = differing(plan.shown(result.config), plan.shown(plan.configs[plan.pairs[result.key]]))
    change = MetricWords(plan, run_data.objective())
    verdict = change.known(result.speedup) if result.speedup else "is without a verdict"
    say_wrapped(out, f"Against {theirs}, {plan.label(result.config) or ours} {verdict}.", "bold")
    for region in regions[:MOST_REGIONS]:
        show_region(out, region)
    if others := [region.name for region in regions[MOST_REGIONS:]]:
        say_wrapped(out, f"\nIt also timed {', '.join(others)}; --region NAME shows one.", "dim")


def show_region(out: Console, region: Region) -> None:
    baseline, variant, parts = region.baseline, region.variant, region.parts()
    profiled = f"{number(baseline.profile.wall_ms)} → {number(variant.profile.wall_ms)} ms"
    title = f"{region.name}: {profiled} under the profiler"
    if baseline.measured_ms and variant.measured_ms:
        title += f", and {number(baseline.measured_ms)} → {number(variant.measured_ms)} ms in the sweep"
    say_wrapped(out, f"\n{title}", "bold")
    calls = [" → ".join(map(number, part.calls)) if any(part.calls) else "" for part in parts]
    table = [
        Column(str(variant.profile.kind), [one_line(short_name(part.name)) for part in parts]),
        Column("baseline ms", [number(part.ms[0]) for part in parts]),
        Column("variant ms", [number(part.ms[1]) for part in parts]),
        Column("change", [number(part.change_ms) for part in parts]),
        Column("calls", calls),
    ]
    print_table(out, table)
    for finding in region.findings():
        say_wrapped(out, finding)


def short_name(kernel: str) -> str:
    """Return a kernel's name without the words that most of torch's begin with."""
    for noise in ("void ", "at::native::", "(anonymous namespace)::"):
        kernel = kernel.replace(noise, "")
    return kernel
