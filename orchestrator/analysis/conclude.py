"""Drawing the conclusion: who may win, and who does."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from orchestrator.analysis.conclusion import Conclusion, Disqualified, GroupOutcome
from orchestrator.analysis.effects import variant_summaries
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.space import Point, Space, groups
from orchestrator.errors import BadInput, unknown
from orchestrator.model import constraint
from orchestrator.model.question import Better, Objective
from orchestrator.model.roofline import NOT_DONE
from orchestrator.model.serving import CAPACITY
from orchestrator.model.status import Status
from orchestrator.results.config_result import ConfigResult
from orchestrator.results.ranking import MetricOrder, front, why_unranked
from orchestrator.stats.verdict import Verdict

NEARLY_AS_CHEAP = 0.1  # of the largest saving, which a config may lack and still be named for it


def conclude(
    run_data: RunData,
    objective: Objective | None = None,
    where: str | None = None,
    costs: Mapping[str, Better | None] | None = None,
    each: Sequence[str] | None = None,
) -> Conclusion:
    """Answer the sweep's own question, with whatever is given here in place of the sweep's.

    Where nobody has said what a workload is, an objective or a `where` also asks for the best of all.
    """
    plan = run_data.plan
    space = run_data.space if each is None else Space(plan, run_data.results, each)
    asked = Conclusion(
        objective=objective or plan.question.objective,
        require=plan.question.require,
        where=where or plan.question.where,
        costs=dict(plan.question.costs if costs is None else costs),
        units=plan.units,
        policy=plan.policy,
    )
    finished = [result for result in run_data.results if result.status is not Status.PENDING]
    if not any(r.status in (Status.OK, Status.WRONG) or r.repeats > r.failed_repeats for r in finished):
        return asked
    if problem := why_unanswerable(run_data, asked):
        return replace(asked, problem=problem)
    if not asked.objective:
        return asked

    picker = WinnerPicker(run_data, space, asked)
    variants = variant_summaries(space, [p for p in space.points if not picker.objection(p.result)])
    if space.each is not None:
        workloads = picker.by_workload()
        overall = workloads[0] if not space.each and len(workloads) == 1 else None
        return replace(asked, workloads=workloads, overall=overall, variants=variants)
    if not plan.baselines and plan.benchmarks == 1:
        return replace(asked, overall=picker.standing(space.points, []), sizes=picker.by_size())
    wants_overall = objective or asked.where or plan.is_search
    return replace(
        asked,
        workloads=picker.by_workload(),
        overall=picker.overall() if wants_overall else None,
        operating_points=picker.by_variant(),
        variants=variants,
    )


def why_unanswerable(run_data: RunData, asked: Conclusion) -> str | None:
    """Return what is wrong with the question, given the columns that the run turned out to have."""
    late = "" if run_data.finished else " (columns from derive= appear when the sweep ends)"
    for name, text in (("require", asked.require), ("--where", asked.where)):
        try:
            if text:
                wanted = constraint.parse(text, may_name_baseline=name == "require", columns=run_data.kinds)
                wanted.check(run_data.kinds)
        except BadInput as error:
            return f"{name} {text!r} cannot be evaluated: {error}{late}"
    if asked.objective and not any(r.number(asked.objective.metric) is not None for r in run_data.results):
        if asked.objective.metric == CAPACITY and run_data.plan.is_load and CAPACITY in run_data.kinds:
            return "no config has a capacity, since even the lowest rate that its search tried failed"
        numeric = [name for name in run_data.metrics if name in run_data.numeric]
        hint = (
            ""
            if asked.objective.metric in numeric
            else f": {unknown('metric', asked.objective.metric, numeric)}"
        )
        return f"no config has a number for {asked.objective.metric}{hint}{late}"
    return None


def candidates(run_data: RunData, where: str | None, metrics: Sequence[str]) -> list[ConfigResult]:
    """Return the configs that may win by all of these metrics."""
    allowed = [
        result for result in run_data.matching(where) if result.status is Status.OK and not result.unmet
    ]
    return [r for r in allowed if not any(why_unranked(r, metric, run_data.repeats) for metric in metrics)]


def best(run_data: RunData, objective: Objective, where: str | None) -> list[ConfigResult]:
    """Return the best config and then its ties: of each workload if `each` names them, and else of all."""
    found = []
    for results in filter(None, run_data.space.split(candidates(run_data, where, [objective.metric]))):
        order = MetricOrder(results, objective, run_data.plan, run_data.repeats)
        found += [order.leader, *order.ties]
    return found


def fronts(run_data: RunData, where: str | None, goals: Sequence[Objective]) -> list[ConfigResult]:
    """Return the Pareto front: of each workload if `each` names them, and else of all."""
    allowed = candidates(run_data, where, [goal.metric for goal in goals])
    return [one for results in run_data.space.split(allowed) for one in pareto(run_data, results, goals)]


def pareto(
    run_data: RunData, results: Sequence[ConfigResult], goals: Sequence[Objective]
) -> list[ConfigResult]:
    """Return the Pareto front among configs that have every one of the metrics."""
    if not results:
        return []
    return front(results, [MetricOrder(results, goal, run_data.plan, run_data.repeats) for goal in goals])


class WinnerPicker:
    """Holds one question, and ranks any set of the run's configs by it."""

    def __init__(self, run_data: RunData, space: Space, asked: Conclusion) -> None:
        assert asked.objective
        self._run_data, self._space = run_data, space
        self._asked, self._objective = asked, asked.objective
        self._where = constraint.parse(asked.where, columns=run_data.kinds) if asked.where else None

    def objection(self, result: ConfigResult) -> str | None:
        """Return why a config may not win, or None if it may."""
        if result.status is Status.PENDING:
            return "it has not finished"
        if result.status is Status.WRONG:
            return f"its {'rate' if NOT_DONE in str(result.error) else 'output'} is wrong: {result.error}"
        if result.status.is_failure and not result.failed_repeats:
            return str(result.error)
        if result.status.is_failure:
            return f"{result.failed_repeats} of its {result.repeats} repeats failed ({result.status})"
        return (
            result.unmet
            or (self._where.why_not(result.values) if self._where else None)
            or why_unranked(result, self._objective.metric, self._run_data.repeats)
        )

    def by_workload(self) -> list[GroupOutcome]:
        space = self._space
        workloads = sorted(space.workloads.values(), key=lambda points: points[0].key(space.workload))
        axes = space.workload_names if space.each is None else [*space.each, *space.plan.apart]
        return [
            self.standing(own, axes, space.baseline(own[0]) if space.is_by_baseline else None)
            for own in workloads
        ]

    def overall(self) -> GroupOutcome | None:
        """Rank the configs of all workloads, unless that would set one benchmark against another."""
        points, plan = self._space.points, self._space.plan
        if plan.benchmarks == 1:
            return self.standing(points, [])
        unnamed = {p for p in points if any(p.config[axis] is None for axis in plan.apart)}
        wanted = [p for p in points if not (self._where and self._where.why_not(p.result.values))]
        names = {point.key(plan.apart) for point in wanted if point not in unnamed}
        if len(names) != 1:
            return None
        return self.standing([p for p in points if p in unnamed or p.key(plan.apart) in names], [])

    def by_variant(self) -> list[GroupOutcome]:
        """Return each variant's best config, if `require` allows a variant only some of its workloads."""
        if self._space.plan.benchmarks > 1:
            return []
        variants = groups(self._space.points, self._space.variant)

        def is_split(points: list[Point]) -> bool:
            return len({bool(point.result.unmet) for point in points if point.status is Status.OK}) == 2

        if not any(is_split(points) for points in variants):
            return []
        return [self.standing(points, self._space.variant_names) for points in variants]

    def by_size(self) -> list[GroupOutcome]:
        """Take the numeric axes as sizes and the others as choices, and rank the choices at each size."""
        sizes = self._space.numeric
        if not sizes or len(sizes) == len(self._run_data.plan.varying):
            return []
        return [self.standing(points, sizes) for points in groups(self._space.points, sizes)]

    def standing(
        self, points: Sequence[Point], axes: Sequence[str], baseline: Point | None = None
    ) -> GroupOutcome:
        """Rank these configs. `axes` are those whose values they share."""
        metric = self._objective.metric
        allowed, objections, failed = [], [], []
        screened = [point.result for point in points if point.result.is_screened]
        for result in (point.result for point in points if not point.result.is_screened):
            objection = self.objection(result)
            if not objection:
                allowed.append(result)
            elif result.status.is_failure and result.number(metric) is None:
                failed.append(result)
            elif result.status is not Status.PENDING:
                objections.append((result, objection))

        named = (baseline or points[0]).config | {a: points[0].config[a] for a in self._space.plan.apart}
        scope = {axis: named[axis] for axis in axes if named[axis] is not None}
        rivals, smaller = self._largest(allowed)
        ranking = self._ranking(rivals, self._objective) if allowed else None
        winner = ranking.leader if ranking else None
        to_beat = self._merit(winner) if winner else -math.inf
        disqualified = [
            Disqualified(result, why, self._merit(result) > to_beat) for result, why in objections
        ]
        disqualified.sort(key=lambda one: self._merit(one.result), reverse=True)
        base = baseline.result if baseline else None
        standing = GroupOutcome(
            scope, base, winner, screened=screened, disqualified=disqualified, failed=failed
        )
        if not ranking:
            return standing
        dropped = [*ranking.dropped, *smaller]
        standing = replace(
            standing, ties=ranking.ties, beaten=ranking.beaten, dropped=dropped, leads=ranking.leads
        )
        if base in rivals:
            assert base
            variants = [result for result in rivals if result is not base]
            standing = replace(standing, speedups={one.key: ranking.speedup(one, base) for one in variants})
        return self._with_costs(standing, rivals)

    def _largest(self, allowed: list[ConfigResult]) -> tuple[list[ConfigResult], list[ConfigResult]]:
        """Return the configs that may win under `--largest`, and the smaller ones."""
        question = self._space.plan.question
        if not allowed or not (axis := question.largest) or self._objective != question.objective:
            return allowed, []
        most = max(result.config[axis] for result in allowed)
        return [r for r in allowed if r.config[axis] == most], [r for r in allowed if r.config[axis] < most]

    def _ranking(self, results: Sequence[ConfigResult], objective: Objective) -> MetricOrder:
        return MetricOrder(results, objective, self._run_data.plan, self._run_data.repeats)

    def _merit(self, result: ConfigResult) -> float:
        """Return the config's figure, signed so that more is better."""
        value = result.number(self._objective.metric)
        if value is None:
            return -math.inf
        return value if self._objective.maximize else -value

    def _with_costs(self, standing: GroupOutcome, allowed: list[ConfigResult]) -> GroupOutcome:
        """Add the front, and what the winner gives up."""
        winner = standing.winner
        assert winner
        baseline = self._space.by_id.get(winner.workload)
        goals, worse, better_ones, cheapest, bargains = [self._objective], [], [], {}, {}
        on_every_metric = allowed
        for name, better in self._asked.costs.items():
            if not better or name == self._objective.metric:
                continue
            goal, has_it = Objective(name, better is Better.HIGHER), self._has(name)
            # A config that lacks a cost which others have could be arbitrarily bad in it.
            if measured := list(filter(has_it, on_every_metric)):
                goals.append(goal)
                on_every_metric = measured
            if not has_it(winner):
                continue
            rivals = list(filter(has_it, allowed))
            ranking = self._ranking(rivals, goal)
            if ranking.leader is not winner and ranking.outcome(ranking.leader, winner) is Verdict.FASTER:
                cheapest[name] = ranking.leader
                bargains[name] = self._bargain(rivals, ranking, winner, name)
            outcome = self._outcome(winner, baseline.result, goal) if baseline else None
            worse += [name] * (outcome is Verdict.SLOWER)
            better_ones += [name] * (outcome is Verdict.FASTER)
        on_front = pareto(self._run_data, on_every_metric, goals) if goals[1:] else [winner, *standing.ties]
        return replace(
            standing,
            front=on_front,
            worse_costs=worse,
            better_costs=better_ones,
            cheapest=cheapest,
            bargains=bargains,
        )

    def _bargain(
        self, rivals: list[ConfigResult], ranking: MetricOrder, winner: ConfigResult, cost: str
    ) -> ConfigResult:
        """Return the best config that is shown to beat the winner in a cost, by nearly as much as any."""
        least = ranking.leader.values[cost]
        slack = NEARLY_AS_CHEAP * abs(winner.values[cost] - least)
        near = [one for one in rivals if one is not winner and abs(one.values[cost] - least) <= slack]
        near.sort(key=self._merit, reverse=True)
        return next(one for one in near if ranking.outcome(one, winner) is Verdict.FASTER)

    def _outcome(self, ours: ConfigResult, theirs: ConfigResult, goal: Objective) -> Verdict | None:
        if ours is theirs or not self._has(goal.metric)(theirs):
            return None
        return self._ranking([ours, theirs], goal).outcome(ours, theirs)

    def _has(self, metric: str) -> Callable[[ConfigResult], bool]:
        return lambda result: not why_unranked(result, metric, self._run_data.repeats)
