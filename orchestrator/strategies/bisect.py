"""`--bisect`: a plan that grows by one step at a time, until it has the first slower commit.

The bisection is replayed from its trials: it has either ended, or needs another repeat of one step.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, pairwise

from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.run_data import RunData
from orchestrator.errors import BadInput, SweepStopped
from orchestrator.model.bisection import STEP, Bisection, Finding, Loss, Purpose, Step
from orchestrator.model.config import Config, identity, label
from orchestrator.model.plan import Plan
from orchestrator.model.readout import CASE
from orchestrator.model.revisions import COMMIT, fork_point, line_between
from orchestrator.model.trial import TrialSpec
from orchestrator.plan.definition import SweepDefinition
from orchestrator.plan.expand import Expansion, policy
from orchestrator.plan.options import NOT_IN_A_BISECTION, Options, flag
from orchestrator.plan.revisions import Revisions, in_range, names_of, repository_of
from orchestrator.results.cases import by_case
from orchestrator.results.judge import Judge
from orchestrator.results.state import RunState
from orchestrator.stats.difference import Difference
from orchestrator.stats.intervals import interval_alpha
from orchestrator.stats.verdict import Verdict
from orchestrator.strategies.strategy import Strategy, first_repeats


@dataclass(frozen=True)
class Narrowing:
    """How to narrow a range. That proves nothing, so it can be quick: a wrong turn fails the confirmation."""

    errors: float  # the standard errors by which a commit must lie to one side of half the loss
    most_repeats: int
    takes_any_loss: bool  # whether a clear loss of less than half counts too, as the first of several steps


ATTEMPTS = (Narrowing(2.0, 8, takes_any_loss=True), Narrowing(3.0, 16, takes_any_loss=False))
CLEAR_ERRORS = 3.0
FEWEST_TO_PROVE = 5  # repeats; the noise that fewer show is a poor guide for the steps that follow
GIVE_UP_ERRORS = 2.0


class Unfinished(Exception):
    """The step needs another repeat."""

    def __init__(self, step: Step) -> None:
        self.step = step


class NoResult(Exception):
    """The commit does not build or run, or lacks the metric."""

    def __init__(self, commit: str) -> None:
        self.commit = commit


class BisectStrategy(Strategy):
    adds_configs = True
    dry_run_note = "More steps would follow, until the commit is found."

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._key: Callable[[Config], str] = identity
        self._last: tuple[Plan, int, Finding | Step] | None = None  # with the plan and the number of changes

    def check_options(self) -> None:
        super().check_options()
        if self.options.git is None:
            raise BadInput("--bisect is for revisions; add --git")
        if clash := NOT_IN_A_BISECTION & self.options.given:
            raise BadInput(
                f"--bisect has its own configs, repeats and answer, so it takes no {flag(min(clash))}"
            )

    def revisions(self, sweep: SweepDefinition) -> Revisions:
        name, *others = names_of(self.options)
        if others or ".." not in name:
            raise BadInput("--bisect needs a range, such as --git v1.0..HEAD")
        repository = repository_of(sweep)
        commits, good, bad = in_range(repository, name)
        repository.check_whole(commits[good], commits[bad])
        self._ends = Bisection(good, bad)
        return Revisions(commits, {COMMIT: [good, bad], STEP: [self._ends.first_step.name]})

    def first_plan(self, expansion: Expansion, earlier: Plan | None) -> Plan:
        plan, self._key = expansion.plan(), expansion.key
        if len(plan.configs) > 2:
            example = label(next(iter(plan.configs.values())), [a for a in plan.varying if a != COMMIT])
            raise BadInput(f"--bisect follows one config; choose it, as with {example}")
        if earlier and earlier.bisection and plan.configs.keys() <= earlier.configs.keys():
            plan = replace(plan, configs=earlier.configs, baselines=earlier.baselines)
        return replace(
            plan, bisection=self._ends, policy=policy(replace(self.options, strict=True, quick=False))
        )

    def announcement(self, plan: Plan) -> str:
        return f"Bisecting {self._ends.good}..{self._ends.bad}"

    def wanted(self, keys: Sequence[str], running: Collection[TrialSpec], ahead: bool) -> list[TrialSpec]:
        """Repeats go to the step that the bisection is at, one pair at a time after the first ones."""
        state = self.state
        if any(map(state.halted, keys)):
            return []
        first = first_repeats(state, keys, running)
        if first or running:
            return first
        step = self._progress()
        if not isinstance(step, Step) or step.name != state.plan.configs[keys[0]][STEP]:
            return []
        repeat = next(n for n in count() if any(n not in state.counted(key) for key in keys))
        return [TrialSpec(key, repeat) for key in keys if repeat not in state.counted(key)]

    def configs_left(self) -> int:
        return len(self._missing())

    def grown(self, can_run: Callable[[Mapping[str, Config]], bool]) -> Plan | None:
        if not (configs := self._missing()):
            return None
        if not can_run(configs):
            raise SweepStopped("a bisection's commits must all need the same hardware and variables")
        plan, new = self.state.plan, list(configs.values())
        self.notice(f"Step {new[0][STEP]}: {new[-1][COMMIT]} against {new[0][COMMIT]}.")
        baselines = dict.fromkeys(configs, next(iter(configs)))
        return replace(plan, configs=plan.configs | configs, baselines=plan.baselines | baselines)

    def concluded(self) -> Plan:
        progress, plan = self._progress(), self.state.plan
        assert plan.bisection
        finding = progress if isinstance(progress, Finding) else None
        return replace(plan, bisection=replace(plan.bisection, finding=finding))

    def has_answered(self, run_data: RunData, conclusion: Conclusion) -> bool:
        """Commits that it stepped over are no fault of the sweep."""
        bisection = run_data.plan.bisection
        return bool(bisection and bisection.finding and not bisection.finding.failed)

    def _missing(self) -> dict[str, Config]:
        """Return the configs of the step that it is at, unless the plan has them."""
        step, known = self._progress(), self.state.plan.configs
        configs = step.configs(next(iter(known.values()))) if isinstance(step, Step) else []
        return {key: config for config in configs if (key := self._key(config)) not in known}

    def _progress(self) -> Finding | Step:
        """Return what it has found, or else the step that it is at."""
        state = self.state
        if not self._last or self._last[0] is not state.plan or self._last[1] != len(state.changes):
            cases = by_case(state)
            replay = Replay(state, self.judge if cases is state else Judge(cases))
            self._last = state.plan, len(state.changes), replay.progress()
        return self._last[2]


def loss_of(difference: Difference) -> float:
    return -difference.gain.mean


class Replay:
    def __init__(self, state: RunState, judge: Judge) -> None:
        """`judge` has the same state, by case."""
        self._processes, self._judge = state, judge
        self._revisions, self._policy = state.plan.revisions, state.plan.policy
        self._tolerance = math.log1p(self._policy.tolerance)
        self._steps = 0
        self._skipped: list[str] = []
        self._case: str | None = None
        plan = self._judge.state.plan
        self._rows: dict[tuple[str, str], dict[str | None, str]] = {}  # by step and commit, then by case
        for key, config in plan.configs.items():
            self._rows.setdefault((config[STEP], config[COMMIT]), {})[config.get(CASE)] = key

    def progress(self) -> Finding | Step:
        bisection = self._processes.plan.bisection
        assert bisection
        try:
            ends = self._step(Purpose.ENDS, bisection.good, bisection.bad)
            total = self._compare_ends(ends)
            losses = self._losses(ends, total) if total else []
        except Unfinished as unfinished:
            return unfinished.step
        except NoResult as failure:
            return Finding((), tuple(self._skipped), self._case, failure.commit)
        return Finding(tuple(losses), tuple(self._skipped), self._case)

    def _compare_ends(self, ends: Step) -> Difference | None:
        """Return the loss between the ends, if proven. Of several cases, follow the one that lost most."""
        differences = self._differences(ends)
        slower = [case for case, difference in differences.items() if self._is_slower(difference)]
        self._case = max(slower or differences, key=lambda case: loss_of(differences[case]))
        if slower:
            return self._proven_loss(ends, 0.0)
        if any(self._is_open(difference, 0.0) for difference in differences.values()):
            self._repeat(ends)
        return None

    def _losses(self, whole: Step, total: Difference) -> list[Loss]:
        """Return where the loss arose that the step `whole` has proven."""
        line = line_between(self._revisions, whole.old, whole.new)
        for attempt in ATTEMPTS:
            fast, slow = self._narrow(line, total, attempt)
            step = self._step(Purpose.CONFIRM, line[fast], line[slow])
            if cost := self._proven_loss(step, self._tolerance):
                break
        else:
            return [Loss(whole, tuple(line[1:]), is_spread=True)]
        found = self._in_branch(step, cost) or [Loss(step, tuple(line[fast + 1 : slow + 1]))]
        rest = loss_of(total) - loss_of(cost)
        if rest <= self._tolerance:
            return found
        return [*self._rest(whole.old, step.old, rest), *found, *self._rest(step.new, whole.new, rest)]

    def _narrow(self, line: Sequence[str], total: Difference, attempt: Narrowing) -> tuple[int, int]:
        """Return the positions of the last fast commit and the first slow one. Those between do not run."""
        fast, slow = 0, len(line) - 1
        while (middle := self._probe(line, fast, slow)) is not None:
            try:
                is_slow = self._is_slow(self._step(Purpose.NARROW, line[0], line[middle]), total, attempt)
            except NoResult as failure:
                if failure.commit != line[middle]:
                    raise
                self._skipped.append(failure.commit)
                continue
            fast, slow = (fast, middle) if is_slow else (middle, slow)
        return fast, slow

    def _probe(self, line: Sequence[str], fast: int, slow: int) -> int | None:
        """Return the middle of the longest stretch of untried commits, since broken ones come in runs."""
        tried = [fast, *(at for at in range(fast + 1, slow) if line[at] in self._skipped), slow]
        before, after = max(pairwise(tried), key=lambda pair: pair[1] - pair[0])
        return (before + after) // 2 if after - before > 1 else None

    def _is_slow(self, step: Step, total: Difference, attempt: Narrowing) -> bool:
        """Return whether a commit lies on the slow side of the range."""
        difference = self._difference(step)
        excess = loss_of(difference) - loss_of(total) / 2
        error = max(difference.gain.error, total.with_repeats(difference.repeats).gain.error)
        if attempt.takes_any_loss and loss_of(difference) > max(self._tolerance, CLEAR_ERRORS * error):
            return True
        if abs(excess) < attempt.errors * error and difference.repeats < attempt.most_repeats:
            self._repeat(step)
        return excess > 0

    def _in_branch(self, merge: Step, cost: Difference) -> list[Loss]:
        """If the step's newer commit is a merge, return the losses in the branch that it brought in."""
        parents = self._revisions[merge.new].parents
        for tip in parents if merge.old in parents else ():
            base = fork_point(self._revisions, merge.old, tip)
            if base == tip:
                continue
            step = self._step(Purpose.BRANCH, base, tip)
            try:
                total = self._proven_loss(step, loss_of(cost) / 2)
                losses = self._losses(step, total) if total and loss_of(total) > loss_of(cost) / 2 else []
            except NoResult as failure:
                self._skipped.append(failure.commit)
                continue
            if not all(loss.is_spread for loss in losses):
                return [replace(loss, merge=merge.new) for loss in losses]
        return []

    def _rest(self, old: str, new: str, missing: float) -> list[Loss]:
        """Return the losses between two commits, where a `missing` part of the total may lie."""
        if old == new:
            return []
        step = self._step(Purpose.REST, old, new)
        total = self._proven_loss(step, max(self._tolerance, missing / 2))
        return self._losses(step, total) if total else []

    def _proven_loss(self, step: Step, smallest: float) -> Difference | None:
        """Return the step's difference if it is `slower`. A loss below `smallest` is not pursued."""
        difference = self._difference(step)
        if not self._is_slower(difference):
            if self._is_open(difference, smallest):
                self._repeat(step)
            return None
        is_vague = difference.gain.half_width(interval_alpha(True)) > math.log1p(self._policy.precision)
        if difference.repeats < FEWEST_TO_PROVE or (is_vague and not difference.is_noiseless):
            self._repeat(step)
        return difference

    def _is_slower(self, difference: Difference) -> bool:
        return self._judge.budget().verdict(difference) is Verdict.SLOWER

    def _is_open(self, difference: Difference, smallest: float) -> bool:
        """Return whether more repeats might prove a loss of at least `smallest`."""
        at_most = loss_of(difference) + GIVE_UP_ERRORS * difference.gain.error
        is_too_small = difference.repeats >= FEWEST_TO_PROVE and at_most < smallest
        return self._judge.budget().verdict(difference) is Verdict.UNCLEAR and not is_too_small

    def _step(self, purpose: Purpose, old: str, new: str) -> Step:
        self._steps += 1
        return Step(self._steps, purpose, old, new)

    def _repeat(self, step: Step) -> None:
        """Ask for another repeat of a step, unless it has had the most."""
        if self._repeats(step) < self._policy.max_repeats:
            raise Unfinished(step)

    def _repeats(self, step: Step) -> int:
        return min(len(self._processes.counted(self._process(step, one))) for one in (step.old, step.new))

    def _process(self, step: Step, commit: str) -> str:
        """Return the id of the config that runs one of a step's commits."""
        if (step.name, commit) not in self._rows:
            raise Unfinished(step)
        return self._judge.state.plan.process_of(next(iter(self._rows[step.name, commit].values())))

    def _differences(self, step: Step) -> dict[str | None, Difference]:
        """Return the step's difference in each case that both commits give."""
        for commit in (step.old, step.new):
            if self._processes.halted(self._process(step, commit)):
                raise NoResult(commit)
        if self._repeats(step) < self._policy.fewest:
            raise Unfinished(step)
        rows = self._rows[step.name, step.new]
        found = {
            case: difference for case, key in rows.items() if (difference := self._judge.difference(key))
        }
        if not found:
            raise NoResult(step.new)
        return found

    def _difference(self, step: Step) -> Difference:
        differences = self._differences(step)
        if self._case not in differences:
            raise NoResult(step.new)
        return differences[self._case]
