"""Replaying a bisection from its trials: it has either ended, or needs another repeat of one step.

Nothing else holds its progress, so a resumed sweep goes on where it was.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from orchestrator.model.bisection import STEP, Finding, Loss, Purpose, Step
from orchestrator.model.plan import Plan
from orchestrator.model.readout import CASE
from orchestrator.model.revisions import COMMIT, fork_point, line_between
from orchestrator.results.cases import by_case
from orchestrator.results.judge import Judge
from orchestrator.results.state import RunState
from orchestrator.stats.difference import Difference
from orchestrator.stats.intervals import interval_alpha
from orchestrator.stats.verdict import Verdict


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


class Follower:
    """Follows a run's state, and replays its bisection when that has changed."""

    def __init__(self, state: RunState) -> None:
        self.state, self._judge = state, Judge(state)
        self._last: tuple[Plan, int, Finding | Step] | None = None  # with the plan and the number of changes

    def progress(self) -> Finding | Step:
        """Return what the bisection has found, or else the step that it is at."""
        state = self.state
        if not self._last or self._last[0] is not state.plan or self._last[1] != len(state.changes):
            self._last = state.plan, len(state.changes), self._replay()
        return self._last[2]

    def _replay(self) -> Finding | Step:
        cases = by_case(self.state)
        try:
            return Replay(self.state, self._judge if cases is self.state else Judge(cases)).finding()
        except Unfinished as unfinished:
            return unfinished.step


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

    def finding(self) -> Finding:
        bisection = self._processes.plan.bisection
        assert bisection
        try:
            ends = self._step(Purpose.ENDS, bisection.good, bisection.bad)
            total = self._compare_ends(ends)
            losses = self._losses(ends, total) if total else []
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
