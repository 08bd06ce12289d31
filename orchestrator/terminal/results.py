"""A run's results on the terminal."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis import answer, effects, ranking
from orchestrator.analysis.answer import number, plural, speedup
from orchestrator.analysis.run_data import RunData
from orchestrator.model.columns import Row
from orchestrator.model.config import label
from orchestrator.model.plan import Objective
from orchestrator.terminal.text import one_line, say

Column = tuple[str, Callable[[Row], object]]
MOST_METRICS = 4
STYLES = {"faster": "green", "slower": "red", "unclear": "yellow", "oom": "yellow"}
STYLES |= dict.fromkeys(["timeout", "crashed", "error"], "red")


def field(name: str, title: str | None = None) -> Column:
    return title or name, lambda row: number(row.get(name))


def axis(name: str) -> Column:
    return name, lambda row: "" if row.get(name) is None else row[name]


def estimate(name: str) -> Column:
    def cell(row: Row) -> str:
        value, high = row.get(name), row.get(f"{name}__high")
        if not value or high is None or high == value:
            return number(value)
        percent = 100 * (high - value) / abs(value)
        return f"{number(value)} ±{percent:{'.1g' if percent < 0.1 else '.1f'}}%"  # never ±0.0%

    return name, cell


def are_numbers(texts: Sequence[str]) -> bool:
    return all(text[0] in "-0123456789" for text in texts if text)


def table(
    out: Console, rows: Sequence[Row], columns: Sequence[Column], limit: int | None, spare: int = 0
) -> None:
    """The last `spare` columns are left out if the terminal is too narrow for them."""
    cells = [(title, [one_line(cell(row), 60) for row in rows[:limit]]) for title, cell in columns]
    shown = [(index, one_line(title), texts) for index, (title, texts) in enumerate(cells) if any(texts)]

    def width(title: str, texts: list[str]) -> int:
        return max(*map(len, texts), *map(len, title.split("_")))

    while (
        shown and shown[-1][0] >= len(columns) - spare and sum(width(*c[1:]) + 2 for c in shown) > out.width
    ):
        shown.pop()
    roomy = sum(max(len(title), width(title, texts)) + 2 for _, title, texts in shown) <= out.width
    grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for _, title, texts in shown:
        heading = title if roomy or len(title) <= width(title, texts) else title.replace("_", "\n")
        grid.add_column(Text(heading), justify="right" if are_numbers(texts) else "left", overflow="fold")
    for line in zip(*(texts for _, _, texts in shown), strict=True):
        grid.add_row(*(Text(text, STYLES.get(text, "")) for text in line))
    out.print(grid)
    if limit and len(rows) > limit:
        say(out, f"… and {len(rows) - limit:,} more rows; `raysweep show` prints all.")


def config_columns(run_data: RunData, lead: Sequence[str]) -> tuple[list[Column], list[Column]]:
    """The columns that must be shown, and those that are if there is room."""
    plan = run_data.plan
    others = plan.show or [name for name in run_data.metrics if name not in lead][:MOST_METRICS]
    extra = [estimate(name) if not lead else field(name) for name in others if name not in lead]
    columns = [*map(axis, plan.varying), field("status"), field("repeats"), *map(estimate, lead)]
    return [*columns, ("speedup", speedup), field("verdict")], extra


def failures(out: Console, run_data: RunData, rows: Sequence[Row], limit: int | None) -> None:
    causes = defaultdict(list)
    for row in rows:
        if row["status"] not in ("ok", "pending"):
            # Messages about memory differ in their numbers alone.
            causes[row["status"], "" if row["status"] == "oom" else row["error"]].append(row)
    logs = run_data.failure_logs() if causes else {}
    for (status, _), (first, *others) in list(causes.items())[: limit and 10]:
        more = f" and {len(others)} more" if others else ""
        say(out, f"{status}: {one_line(run_data.plan.label(first))}{more}: {one_line(first['error'], 400)}")
        if status != "unsupported" and (log := logs.get(first["config__id"])):
            say(out, f"  log: {run_data.folder.path / log}", "dim")


def along_axes(out: Console, run_data: RunData, rows: Sequence[Row], limit: int | None) -> None:
    compared = [row for row in rows if row.get("verdict")]
    if slower := effects.slower(compared):
        say(out, "\nSlower than their baseline", "bold")
        table(out, slower, [*map(axis, run_data.plan.varying), ("speedup", speedup)], limit)
    summary = effects.by_axis(compared, run_data.plan.varying)
    if any(row["cases"] > 1 for row in summary):
        say(out, "\nAlong each axis", "bold")
        columns = [
            *map(axis, ["axis", "value"]),
            *map(field, ["cases", "faster", "slower", "same", "unclear"]),
        ]
        share: Column = ("beneficial", lambda row: f"{row['beneficial_share']:.0%}")
        mean: Column = ("geometric_mean", lambda row: f"{row['geometric_mean_speedup']:.3f}×")
        table(out, summary, [*columns, share, mean], limit)


def title(run_data: RunData) -> str:
    hardware = run_data.environment.get("gpu__name") or run_data.environment.get("cpu__name")
    on = f", on {', '.join(sorted(hardware))}" if hardware else ""
    return f"{run_data.plan.name}: {answer.tally(run_data)}{on}"


def goals_or_own(run_data: RunData, goals: Sequence[Objective]) -> Sequence[Objective]:
    own = run_data.plan.objective
    return goals or ([own] if own and own.metric in run_data.numeric else [])


def conclusions(run_data: RunData, goals: Sequence[Objective], where: str | None) -> list[str]:
    rankable = len(goals) == 1 and (where or run_data.rows(status="ok"))
    best = answer.winner(run_data, goals[0], where) if rankable else []
    return [*best, *answer.against_baselines(run_data, where)]


def heading(out: Console, run_data: RunData) -> None:
    plan = run_data.plan
    say(out, title(run_data), "bold")
    first = next(iter(plan.configs.values()))
    if fixed := [name for name in plan.axes if name not in plan.varying and first[name] is not None]:
        say(out, one_line(label(first, fixed), 1000), "dim")
    out.print()


def show(
    out: Console,
    run_data: RunData,
    goals: Sequence[Objective] = (),
    where: str | None = None,
    limit: int | None = None,
) -> None:
    """With one goal it names the best config, and with several the Pareto front."""
    goals = goals_or_own(run_data, goals)
    rows, lead = run_data.rows(where), [goal.metric for goal in goals]
    good = [row for row in rows if row["status"] == "ok"]
    heading(out, run_data)
    main, extra = config_columns(run_data, lead)
    table(out, rows, [*main, *extra], limit, spare=len(extra))
    along_axes(out, run_data, good, limit)
    if len(goals) > 1:
        say(out, f"\nPareto front of {', '.join(lead)}", "bold")
        table(
            out, ranking.pareto(good, goals), [*map(axis, run_data.plan.varying), *map(estimate, lead)], limit
        )
    out.print()
    failures(out, run_data, rows, limit)
    for line in conclusions(run_data, goals, where):
        say(out, line)
    for line in answer.caveats(run_data):
        say(out, f"Note: {line}", "yellow")
    if run_data.summary and not where:
        say(out, f"\n{run_data.summary}")


def preview(out: Console, run_data: RunData, limit: int) -> None:
    plan, rows = run_data.plan, run_data.rows()
    heading(out, run_data)
    role: Column = ("role", lambda row: "baseline" if row["config__id"] in plan.baselines_in_use else "")
    table(out, rows[:limit], [*map(axis, plan.varying), role, field("status")], None)
    if len(rows) > limit:
        say(out, f"… and {len(rows) - limit:,} more")
    missing = sum(plan.policy.fewest - row["repeats"] for row in rows if row["status"] == "pending")
    adapts = (
        "" if plan.policy.repeats else f", then up to {plan.policy.max_repeats} repeats where they are needed"
    )
    say(out, f"\nWould run {plural(missing, 'trial')}{adapts}, into {run_data.folder.path}")
