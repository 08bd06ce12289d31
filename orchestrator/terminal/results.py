"""A run's results on the terminal: the table first, and the answer last."""

import shlex
from collections.abc import Sequence

from rich.console import Console

from orchestrator.analysis import conclude, effects
from orchestrator.analysis.caveats import caveats
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.study_summary import blocks
from orchestrator.analysis.words import plural
from orchestrator.model.config import grouped
from orchestrator.model.question import Objective
from orchestrator.model.status import Status
from orchestrator.model.trial import without_numbers
from orchestrator.results.config_result import ConfigResult
from orchestrator.terminal import columns
from orchestrator.terminal.table import Column, print_table
from orchestrator.terminal.text import one_line, say, say_wrapped

MOST_CAUSES = 10
FEWEST_AFTER_SCREENING = 8  # rows, where the table is cut to the configs that got repeats
MOST_LISTED = 20  # lines of the answer's lists, where the output is cut


def title(run_data: RunData) -> str:
    hardware = run_data.environment.get("gpu__name") or run_data.environment.get("cpu__name")
    on = f", on {', '.join(sorted(hardware))}" if hardware else ""
    return f"{run_data.plan.name}: {run_data.tally()}{on}"


def heading(out: Console, run_data: RunData) -> None:
    say_wrapped(out, title(run_data), "bold")
    if fixed := run_data.plan.held_fixed:
        say_wrapped(out, one_line(fixed, 1000), "dim")
    out.print()


def show_command(run_data: RunData) -> str:
    return f"raysweep show {shlex.quote(str(run_data.folder.path))}"


def lead_metrics(run_data: RunData, goals: Sequence[Objective]) -> list[str]:
    """Return the metrics that were asked for, or else the sweep's own."""
    own = run_data.plan.question.objective
    if goals:
        return [goal.metric for goal in goals]
    is_metric = own and own.metric in run_data.numeric and own.metric not in run_data.plan.axes
    return [own.metric] if own and is_metric else []


def details(
    out: Console,
    run_data: RunData,
    goals: Sequence[Objective] = (),
    where: str | None = None,
    limit: int | None = None,
) -> None:
    """Print all that comes before the answer. With several goals that includes their Pareto front."""
    results, lead = run_data.matching(where), lead_metrics(run_data, goals)
    if any(result.is_screened for result in results) and not run_data.plan.question.largest:
        results = best_first(run_data, results)
        measured = sum(result.repeats > 0 and not (result.is_screened or result.error) for result in results)
        limit = limit and min(limit, max(measured, FEWEST_AFTER_SCREENING))
    heading(out, run_data)
    left_out = print_table(out, columns.config_columns(run_data, results[:limit], lead))
    if limit and len(results) > limit:
        say(out, f"… and {plural(len(results) - limit, 'more row')}; `{show_command(run_data)}` prints all.")
    if left_out:
        say_wrapped(out, f"No room for {', '.join(left_out)}; `raysweep show --format csv` has all.", "dim")
    if not limit and not run_data.plan.is_search and not any(result.is_screened for result in results):
        along_axes(out, run_data, results)
    if len(goals) > 1:
        say(out, f"\nPareto front of {', '.join(lead)}", "bold")
        rows = [result.values for result in conclude.fronts(run_data, where, goals)]
        axes = [columns.axis(rows, name) for name in run_data.plan.varying]
        print_table(out, [*axes, *(columns.estimates(rows, name) for name in lead)])
    failures(out, run_data, results, MOST_CAUSES if limit else None)
    if run_data.summary and not where:
        study_summary(out, run_data.summary)
    notes(out, run_data)


def study_summary(out: Console, summary: str) -> None:
    for block in blocks(summary):
        (say if block.is_aligned else say_wrapped)(out, f"\n{block.text}", "bold" if block.header else None)
        if block.header:
            print_table(out, table_columns(block.header, block.rows), longest=None)


def best_first(run_data: RunData, results: Sequence[ConfigResult]) -> list[ConfigResult]:
    """Return the configs that got repeats, then the screened ones by the objective, then the failures."""
    objective = run_data.objective()

    def place(result: ConfigResult) -> tuple[object, ...]:
        value = (result.number(objective.metric) or 0) * (-1 if objective.maximize else 1)
        group = run_data.plan.rivalry_of(result.key)
        return bool(result.error) or not result.repeats, result.is_screened, bool(result.unmet), group, value

    return sorted(results, key=place)


def winners(out: Console, run_data: RunData, conclusion: Conclusion, goals: Sequence[Objective]) -> None:
    """Print the winners' rows, in place of `details`."""
    heading(out, run_data)
    print_table(out, columns.config_columns(run_data, conclusion.winners, lead_metrics(run_data, goals)))
    notes(out, run_data)


def notes(out: Console, run_data: RunData) -> None:
    if found := caveats(run_data)[1]:
        out.print()
        for note in found:
            say_wrapped(out, f"Note: {note}", "yellow")


def failures(out: Console, run_data: RunData, results: Sequence[ConfigResult], limit: int | None) -> None:
    failed = [result for result in results if result.status.is_failure]

    def cause(result: ConfigResult) -> str | None:
        """Messages about memory differ in their numbers alone, and so do many among thousands of configs."""
        return without_numbers(result.error) if run_data.plan.policy.screens else result.error

    causes = grouped(failed, lambda r: (r.status, "" if r.status is Status.OOM else cause(r)))
    if not causes:
        return
    out.print()
    logs = run_data.failure_logs()
    for first, *others in list(causes.values())[:limit]:
        names = one_line(run_data.plan.label(first.config)) + (f" and {len(others)} more" if others else "")
        say(out, f"{first.status}: {names}: {one_line(first.error, 400)}")
        if first.status is not Status.UNSUPPORTED and logs.get(first.key):
            say(out, f"  log: {run_data.folder.path / logs[first.key]}", "dim")


def along_axes(out: Console, run_data: RunData, results: Sequence[ConfigResult]) -> None:
    """Print the verdicts for each value of each axis, if there are several workloads to sum over."""
    good = [result for result in results if result.status is Status.OK]
    rows = [row for row in effects.by_axis(good, run_data.plan.varying) if row["value"] is not None]
    summed = {row["axis"] for row in rows if row["cases"] > 1}  # any other would repeat the main table
    rows = [row for row in rows if row["axis"] in summed]
    if len(run_data.plan.workloads) < 2 or not rows:
        return
    say(out, "\nAlong each axis", "bold")
    values = [run_data.plan.shown({row["axis"]: row["value"]})[row["axis"]] for row in rows]
    names = [Column("axis", [row["axis"] for row in rows]), Column("value", list(map(str, values)))]
    counts = [columns.plain(rows, str(name)) for name in ("cases", *effects.COLUMN_ORDER)]
    share = Column("beneficial", [f"{row['beneficial_share']:.0%}" for row in rows], is_spare=True)
    mean = Column("geometric_mean", [f"{row['geometric_mean_speedup']:.3f}×" for row in rows])
    print_table(out, [*names, *counts, share, mean])


def answer(
    out: Console,
    run_data: RunData,
    conclusion: Conclusion,
    is_cut: bool = False,
    is_provisional: bool = False,
) -> None:
    """Print the conclusion. With `is_cut`, a long list of workloads ends with a pointer to the whole."""
    described, limit = describe(conclusion, run_data), MOST_LISTED if is_cut else None
    say_wrapped(out, f"\n{'Provisional: ' if is_provisional else ''}{described.headline}.", "bold")
    for header, rows in described.tables:
        print_table(out, table_columns(header, rows[:limit]), longest=None)
        if limit and len(rows) > limit:
            say(out, f"… and {len(rows) - limit:,} more; `{show_command(run_data)}` prints all.")
    for sentences in described.parts.values():
        say_wrapped(out, " ".join(sentences))
    for caveat in caveats(run_data)[0]:
        say_wrapped(out, f"Note: {caveat}", "yellow")


def table_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[Column]:
    return [Column(title, cells) for title, *cells in zip(header, *rows, strict=True)]


def preview(out: Console, run_data: RunData, limit: int) -> None:
    """Print what `--dry-run` would run."""
    plan, results = run_data.plan, run_data.results
    heading(out, run_data)
    rows = [result.values for result in results[:limit]]
    roles = Column("role", ["baseline" if r.key in plan.baselines_in_use else "" for r in results[:limit]])
    print_table(
        out, [*(columns.axis(rows, name) for name in plan.varying), roles, columns.plain(rows, "status")]
    )
    if len(results) > limit:
        say(out, f"… and {len(results) - limit:,} more")
    done = {plan.process_of(r.key): r.repeats for r in results if r.status is Status.PENDING}
    missing = sum(1 if plan.is_screened(key) else plan.policy.fewest - count for key, count in done.items())
    if plan.reads_results and not plan.apart:
        say(out, "Each config becomes a row for each case in its results, once a trial has given them.")
    adapts = (
        "" if plan.policy.repeats else f", then up to {plan.policy.max_repeats} repeats where they are needed"
    )
    say(out, f"\nWould run {plural(missing, 'trial')}{adapts}, into {run_data.folder.path}")
