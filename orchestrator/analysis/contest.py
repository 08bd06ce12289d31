"""The answer for a sweep with a baseline: its variants against it."""

from collections import Counter

from orchestrator.analysis import answer, ranking
from orchestrator.analysis.answer import and_more, number, plural, ratio
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, Space, telling
from orchestrator.analysis.variants import VERDICTS, is_compared, records
from orchestrator.model.plan import Objective

NO_ROOM = ("oom", "skipped")


class Contest:
    def __init__(self, run_data: RunData, space: Space, objective: Objective) -> None:
        self.run_data, self.space, self.objective = run_data, space, objective
        self.axes = telling(space.points, space.variant)
        self.workloads = telling(space.points, space.workload)
        self.compared = sorted(filter(is_compared, space.points), key=lambda point: -point.row["speedup"])
        self.verdicts = Counter(point.row["verdict"] for point in self.compared)
        # The largest gain that is proven, or else the largest that was measured.
        self.top = next((p for p in self.compared if p.row["verdict"] == "faster"), self.compared[0])
        self.won = self.top.row["verdict"] == "faster"
        self.base = space.by_id[self.top.row["config__baseline"]]
        self.records = records(space)
        self.record = next(record for record in self.records if self.top in record.compared)
        self.repeats = run_data.repeats(objective.metric)
        self.ties = self._ties()

    def _ties(self) -> list[Point]:
        """The variants that cannot be told from the best one on the same workload."""
        rivals = [point.row for point in self.compared if self.space.baseline(point) is self.base]
        level = ranking.best(rivals, self.objective, self.repeats, self.run_data.plan.policy.sequential)
        return [point for row in level if (point := self.space.by_id[row["config__id"]]) is not self.top]

    def _at(self, point: Point) -> str:
        return f" at {point.label(self.workloads)}" if self.workloads else ""

    def _case(self, point: Point) -> str:
        return point.label(self.axes) + self._at(point)

    def headline(self) -> str:
        base, metric = self.base.label(self.axes), self.objective.metric
        if self.won:
            by = f"{'up to ' * (len(self.record.compared) > 1)}{ratio(self.top.row['speedup'])}"
            text = f"{self.record.label} beats {base} by {by} in {metric}"
            # "Up to" alone would flatter a variant that also loses.
            if lost := self.record.verdicts["slower"]:
                return f"{text}, but loses in {lost:,} of {len(self.record.compared):,} workloads"
            if len(self.ties) == 1:
                return f"{text}, with no clear lead over {self.ties[0].label(self.axes)}"
            return text + (f", with no clear lead over {len(self.ties):,} others" if self.ties else "")
        if self.verdicts["slower"] == len(self.compared):
            return f"{base} beats every variant that was compared with it in {metric}"
        if self.verdicts["same"] == len(self.compared):
            return f"No variant differs from {base} by more than {self._tolerance} in {metric}"
        return f"No variant is shown to beat {base} in {metric}"

    @property
    def _tolerance(self) -> str:
        return f"{100 * self.run_data.plan.policy.tolerance:g}%"

    def winner(self) -> list[str]:
        if not self.won:
            unclear = self.verdicts["unclear"]
            lines = [f"The baseline, {self.base.label(self.axes)}, stands{' so far' * bool(unclear)}."]
        else:
            lines = [f"The largest proven gain is {self._case(self.top)}."]
            if self.ties:
                names = and_more([point.label(self.axes) for point in self.ties])
                lines.append(f"There the data cannot tell it from {names}.")
        if self.workloads and self.objective.maximize:  # the lowest time is just the smallest workload's
            lines.append(self._overall())
        fits = [p for p in self.space.points if p.row["status"] == "ok" and self._base_status(p) in NO_ROOM]
        if fits:
            names = and_more(list(map(self._case, fits)), 2)
            lines.append(f"Fitting in memory where the baseline does not: {names}.")
        return lines

    def _overall(self) -> str:
        metric, rows = self.objective.metric, [p.row for p in self.space.points if p.row["status"] == "ok"]
        first, *ties = ranking.best(rows, self.objective, self.repeats, self.run_data.plan.policy.sequential)
        level = f", with no clear lead over {plural(len(ties), 'other config')}" if ties else ""
        name = self._case(self.space.by_id[first["config__id"]])
        return f"The highest {metric} of all, {number(first[metric])}, is from {name}{level}."

    def _base_status(self, point: Point) -> str | None:
        base = self.space.baseline(point)
        return base.row["status"] if base else None

    def margin(self) -> list[str]:
        metric, record = self.objective.metric, self.record
        lead = "" if self.won else f"The best measured is {self._case(self.top)}, at "
        values = f"{number(self.top.row[metric])} against {number(self.base.row[metric])}"
        lines = [f"{lead}{with_interval(self.top)}: the mean {metric} is {values}."]
        if len(record.compared) > 1:
            lines.append(
                f"Over its {len(record.compared):,} workloads it averages {ratio(record.mean)} "
                f"(geometric mean): {tally(record.verdicts)}."
            )
        best = self.records[0]
        alike = [{point.key(self.space.workload) for point in r.compared} for r in (best, record)]
        if alike[0] == alike[1] and len(alike[0]) > 1 and ratio(best.mean) != ratio(record.mean):
            lines.append(f"{best.label} has the highest average over them, {ratio(best.mean)}.")
        return lines

    def certainty(self) -> list[str]:
        rows = [point.row for point in self.compared]
        lines = [f"{plural(len(rows), 'comparison')}: {tally(self.verdicts)}.", answer.effort(rows)]
        if len(rows) > 1:
            lines.append("All verdicts share one 5% risk of error, which is stricter than each 95% interval.")
        if self.verdicts["same"]:
            lines.append(f"“Same” means within {self._tolerance}.")
        return lines + answer.outlook(rows)

    def losses(self) -> list[str]:
        lines, ours = [], self.top.key(self.space.variant)
        slower = [point for point in reversed(self.compared) if point.row["verdict"] == "slower"]
        if self.won:
            lines.append(self._own_losses([p for p in slower if p.key(self.space.variant) == ours]))
            slower = [point for point in slower if point.key(self.space.variant) != ours]
        if slower:
            who = "Other variants" if self.won else "Variants"
            lines.append(
                f"{who} lose in {plural(len(slower), 'comparison')}; "
                f"the worst is {self._case(slower[0])}, at {with_interval(slower[0])}."
            )
        lines = lines or ["No variant is shown to be slower than its baseline."]
        failed = [p for p in self.space.points if p.row["status"] not in ("ok", "pending")]
        failed = [point for point in failed if self._base_status(point) == "ok"]
        failed.sort(key=lambda point: point.key(self.space.variant) != ours)
        if failed:
            names = and_more([f"{self._case(point)} ({point.row['status']})" for point in failed], 2)
            lines.append(f"No result where the baseline has one: {names}.")
        return lines

    def _own_losses(self, slower: list[Point]) -> str:
        label = self.record.label
        if slower:
            return (
                f"{label} is slower in {plural(len(slower), 'workload')}, "
                f"worst{self._at(slower[0])}: {with_interval(slower[0])}."
            )
        text = f"{label} is nowhere shown to be slower than its baseline"
        if not (unclear := [point for point in self.record.compared if point.row["verdict"] == "unclear"]):
            return f"{text}."
        worst = min(unclear, key=lambda point: point.row["speedup"])
        return f"{text}. Its lowest unclear result is {ratio(worst.row['speedup'])},{self._at(worst)}."


def with_interval(point: Point) -> str:
    low, high = point.row["speedup__low"], point.row["speedup__high"]
    if low is None:
        return f"{ratio(point.row['speedup'])} (one repeat, no interval)"
    values = point.row["speedup"], low, high
    texts = list(map(ratio, values))
    if low != high and len(set(texts)) < len(texts):  # rounding would hide the interval
        texts = [f"{value:#.4g}×" for value in values]
    return "{} (95% interval {} to {})".format(*texts)


def tally(verdicts: dict[str, int]) -> str:
    return ", ".join(f"{verdicts[name]:,} {name}" for name in VERDICTS if verdicts[name])
