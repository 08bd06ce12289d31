"""The answer for a sweep with no comparison against a baseline: all configs against each other."""

from orchestrator.analysis import answer, ranking
from orchestrator.analysis.answer import and_more, number, plural, ratio
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, Space, groups
from orchestrator.model.plan import Objective


class Race:
    def __init__(self, run_data: RunData, space: Space, objective: Objective) -> None:
        self.space, self.objective, self.plan = space, objective, run_data.plan
        self.metric, self.repeats = objective.metric, run_data.repeats(objective.metric)
        self.ranked = [point for point in space.points if point.value(self.metric) is not None]
        self.ranked.sort(key=lambda point: point.row[self.metric], reverse=objective.maximize)
        self.top, *self.ties = self._level(self.ranked)
        self.goal = f"{'highest' if objective.maximize else 'lowest'} {self.metric}"

    def _level(self, points: list[Point], questions: int = 1) -> list[Point]:
        rows = [point.row for point in points]
        found = ranking.best(rows, self.objective, self.repeats, self.plan.policy.sequential, questions)
        return [self.space.by_id[row["config__id"]] for row in found]

    def _name(self, point: Point) -> str:
        return point.label(self.plan.varying) or "The only config"

    def headline(self) -> str:
        value = number(self.top.row[self.metric])
        if len(self.ranked) == 1:
            return f"{self._name(self.top)} gives {self.metric} = {value}"
        if self.ties:
            return f"No clear winner: {len(self.ties) + 1:,} configs could have the {self.goal}"
        return f"{self._name(self.top)} has the {self.goal}, {value}"

    def winner(self) -> list[str]:
        lead = "The best measured is " if self.ties else ""
        lines = [f"{lead}{self._name(self.top)}, at {answer.with_interval(self.top.row, self.metric)}."]
        if self.ties:
            lines.append(f"The data cannot tell it from {and_more(list(map(self._name, self.ties)))}.")
        return lines

    def margin(self) -> list[str]:
        level = {self.top, *self.ties}
        if not (behind := [point for point in self.ranked if point not in level]):
            return ["No gap is proven." if self.ties else "No other config has a result to compare with."]
        lines = [f"It leads the best config that is clearly behind, {self._gap(self.top, behind[0])}."]
        if len(behind) > 1:
            lines.append(f"It leads the last, {self._gap(self.top, behind[-1])}.")
        return lines

    def _gap(self, ahead: Point, behind: Point) -> str:
        low, high = sorted([ahead.row[self.metric], behind.row[self.metric]])
        gap = ratio(high / low) if low > 0 else number(high - low)
        return f"{self._name(behind)} ({number(behind.row[self.metric])}), by {gap}"

    def certainty(self) -> list[str]:
        lines = [answer.effort([point.row for point in self.ranked])]
        if others := len(self.ranked) - 1:
            apart = others - len(self.ties)
            lines.append(
                f"It is apart from {apart:,} of {plural(others, 'other config')}, with 95% confidence."
            )
        if self.plan.baselines:
            lines.append("No config could be compared with its baseline, so there are no speedups.")
        return lines

    def losses(self) -> list[str]:
        """Numeric axes count as sizes, and the others as choices: does one choice win at each size?"""
        sizes = self.space.numeric
        choices = [axis for axis in self.plan.varying if axis not in sizes]
        if not sizes or not choices:
            return [f"Only {self.metric} was ranked; other metrics may favour other configs."]
        ours, cases = self.top.key(choices), groups(self.space.points, sizes)
        lost, failed = [], []
        for points in cases:
            own = next((point for point in points if point.key(choices) == ours), None)
            level = self._level([p for p in points if p.value(self.metric) is not None], len(cases))
            if not own or not level or own.row["status"] == "pending":
                continue
            if own.row["status"] != "ok":
                failed.append(f"{own.label(sizes)} ({own.row['status']})")
            elif own.value(self.metric) is not None and own not in level:
                values = f"{number(level[0].row[self.metric])} against {number(own.row[self.metric])}"
                lost.append(f"{level[0].label(choices)} at {own.label(sizes)} ({values})")
        name, where = self.top.label(choices), " or ".join(sizes)
        lines = [
            f"{name} loses to {and_more(lost, 2)}."
            if lost
            else f"{name} is not shown to lose at any {where}."
        ]
        return lines + ([f"It has no result at {and_more(failed, 2)}."] if failed else [])
