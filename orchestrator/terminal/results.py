"""A run's results on the terminal."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from orchestrator.analysis import answer, effects, ranking
from orchestrator.analysis.answer import number, plural, speedup
from orchestrator.analysis.evidence import Evidence
from orchestrator.plan.model import Objective, label
from orchestrator.store.columns import Row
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


def config_columns(evidence: Evidence, lead: Sequence[str]) -> tuple[list[Column], list[Column]]:
    """The columns that must be shown, and those that are if there is room."""
    plan = evidence.plan
    others = plan.show or [name for name in evidence.metrics if name not in lead][:MOST_METRICS]
    extra = [estimate(name) if not lead else field(name) for name in others if name not in lead]
    columns = [*map(axis, plan.varying), field("status"), field("repeats"), *map(estimate, lead)]
    return [*columns, ("speedup", speedup), field("verdict")], extra


def failures(out: Console, evidence: Evidence, rows: Sequence[Row], limit: int | None) -> None:
    causes = defaultdict(list)
    for row in rows:
        if row["status"] not in ("ok", "pending"):
            # Messages about memory differ in their numbers alone.
            causes[row["status"], "" if row["status"] == "oom" else row["error"]].append(row)
    logs = evidence.failure_logs() if causes else {}
    for (status, _), (first, *others) in list(causes.items())[: limit and 10]:
        more = f" and {len(others)} more" if others else ""
        say(out, f"{status}: {one_line(evidence.plan.label(first))}{more}: {one_line(first['error'], 400)}")
        if status != "unsupported" and (log := logs.get(first["config__id"])):
            say(out, f"  log: {evidence.folder.path / log}", "dim")


def along_axes(out: Console, evidence: Evidence, rows: Sequence[Row], limit: int | None) -> None:
    compared = [row for row in rows if row.get("verdict")]
    if slower := effects.slower(compared):
        say(out, "\nSlower than their baseline", "bold")
        table(out, slower, [*map(axis, evidence.plan.varying), ("speedup", speedup)], limit)
    summary = effects.by_axis(compared, evidence.plan.varying)
    if any(row["cases"] > 1 for row in summary):
        say(out, "\nAlong each axis", "bold")
        columns = [
            *map(axis, ["axis", "value"]),
            *map(field, ["cases", "faster", "slower", "same", "unclear"]),
        ]
        share: Column = ("beneficial", lambda row: f"{row['beneficial_share']:.0%}")
        mean: Column = ("geometric_mean", lambda row: f"{row['geometric_mean_speedup']:.3f}×")
        table(out, summary, [*columns, share, mean], limit)


def title(evidence: Evidence) -> str:
    hardware = evidence.environment.get("gpu__name") or evidence.environment.get("cpu__name")
    on = f", on {', '.join(sorted(hardware))}" if hardware else ""
    return f"{evidence.plan.name}: {answer.tally(evidence)}{on}"


def goals_or_own(evidence: Evidence, goals: Sequence[Objective]) -> Sequence[Objective]:
    own = evidence.plan.objective
    return goals or ([own] if own and own.metric in evidence.numeric else [])


def conclusions(evidence: Evidence, goals: Sequence[Objective], where: str | None) -> list[str]:
    rankable = len(goals) == 1 and (where or evidence.rows(status="ok"))
    best = answer.winner(evidence, goals[0], where) if rankable else []
    return [*best, *answer.against_baselines(evidence, where)]


def heading(out: Console, evidence: Evidence) -> None:
    plan = evidence.plan
    say(out, title(evidence), "bold")
    first = next(iter(plan.configs.values()))
    if fixed := [name for name in plan.axes if name not in plan.varying and first[name] is not None]:
        say(out, one_line(label(first, fixed), 1000), "dim")
    out.print()


def show(
    out: Console,
    evidence: Evidence,
    goals: Sequence[Objective] = (),
    where: str | None = None,
    limit: int | None = None,
) -> None:
    """With one goal it names the best config, and with several the Pareto front."""
    goals = goals_or_own(evidence, goals)
    rows, lead = evidence.rows(where), [goal.metric for goal in goals]
    good = [row for row in rows if row["status"] == "ok"]
    heading(out, evidence)
    main, extra = config_columns(evidence, lead)
    table(out, rows, [*main, *extra], limit, spare=len(extra))
    along_axes(out, evidence, good, limit)
    if len(goals) > 1:
        say(out, f"\nPareto front of {', '.join(lead)}", "bold")
        table(
            out, ranking.pareto(good, goals), [*map(axis, evidence.plan.varying), *map(estimate, lead)], limit
        )
    out.print()
    failures(out, evidence, rows, limit)
    for line in conclusions(evidence, goals, where):
        say(out, line)
    for line in answer.caveats(evidence):
        say(out, f"Note: {line}", "yellow")
    if evidence.summary and not where:
        say(out, f"\n{evidence.summary}")


def preview(out: Console, evidence: Evidence, limit: int) -> None:
    plan, rows = evidence.plan, evidence.rows()
    heading(out, evidence)
    role: Column = ("role", lambda row: "baseline" if row["config__id"] in plan.baselines_in_use else "")
    table(out, rows[:limit], [*map(axis, plan.varying), role, field("status")], None)
    if len(rows) > limit:
        say(out, f"… and {len(rows) - limit:,} more")
    missing = sum(plan.rule.fewest - row["repeats"] for row in rows if row["status"] == "pending")
    adapts = (
        "" if plan.rule.repeats else f", then up to {plan.rule.max_repeats} repeats where they are needed"
    )
    say(out, f"\nWould run {plural(missing, 'trial')}{adapts}, into {evidence.folder.path}")
