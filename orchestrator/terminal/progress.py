"""A running sweep on the terminal: a bar with the time left, or plain lines when piped."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
from typing_extensions import Self

from orchestrator.analysis.words import plural
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Activity, Exclusion, Trial, TrialSpec, without_numbers
from orchestrator.plan.python_words import for_caller
from orchestrator.store.running import RunningTrial, Snapshot
from orchestrator.terminal.text import console, one_line, say

PIPED_EVERY_S = 15.0
MOST_FAILURES, MOST_ALIKE, MOST_RUNNING = 20, 3, 8


@dataclass(frozen=True)
class Remaining:
    done: int  # trials, with those of earlier starts
    trials: int
    seconds: float | None
    may_be_more: bool  # as when repeats adapt


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def tally(snapshot: Snapshot) -> str:
    """Return "3/24 trials, about 0:01:10 left"."""
    if snapshot.total is None:
        return "starting"
    text = f"{snapshot.done:,}/{snapshot.total:,} trials"
    # The time left is estimated less often than trials are counted, so it can outlast the last trial.
    if snapshot.done == snapshot.total or not snapshot.seconds_left or snapshot.seconds_left < 1:
        return text
    return f"{text}, {'at least' if snapshot.may_be_more else 'about'} {duration(snapshot.seconds_left)} left"


def outlook(plan: Plan, trials: int, seconds: float | None, is_lower_bound: bool, is_guess: bool) -> str:
    """Return what a dry run can say about the time of the trials that are missing."""
    if seconds is None:
        return (
            f"No trial has been timed yet. Each second of a trial adds {duration(trials)}, "
            "if they run one at a time; after a few trials in this folder, --dry-run gives the time."
        )
    bound = "at least" if is_lower_bound else "about"
    text = f"{plural(trials, 'trial')} should take {bound} {duration(seconds)}, one at a time"
    if is_guess:
        text += ", by the task's own guess"
    if plan.policy.repeats:
        return f"{text}."
    return f"{text}. Adaptive repeats often double that; --budget limits them."


class Progress:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._console = plan, console(stderr=True)
        self._live: Live | None = None
        self._done = self._told = 0
        self._failures: Counter[tuple[str, str]] = Counter()  # by their kind
        self._counted: tuple[Remaining, int] | None = None  # with what `_done` was then
        self._next_count = 0.0
        self._next_line = time.monotonic() + PIPED_EVERY_S
        self._running: dict[str, RunningTrial] = {}  # by block
        self._notice: str | None = None
        self._is_ending = False

    def __enter__(self) -> Self:
        if self._console.is_terminal and not self._console.is_dumb_terminal:
            self._live = Live(
                console=self._console, transient=True, get_renderable=self._render, refresh_per_second=2
            )
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()
        self._live, self._running, self._notice, self._is_ending = None, {}, None, True

    def notice(self, text: str) -> None:
        self._notice = text
        say(self._console, for_caller(text))

    def running(self, block: str, place: str, activity: Activity | None) -> None:
        if not activity:
            self.ended(block)
            return
        spec, earlier = activity.spec, self._running.get(block)
        trial = self._running[block] = RunningTrial(
            key=spec.key,
            name=self.plan.label(self.plan.configs[spec.key]) if self.plan.varying else self.plan.name,
            repeat=spec.repeat,
            place=place,
            began=time.time() - activity.seconds,
            said=activity.said,
            log=activity.log.decode(errors="replace"),
        )
        if trial.said and not self._live and not (earlier and saying(earlier) == saying(trial)):
            self.notice(saying(trial))
        self._notice = None

    def ended(self, block: str) -> None:
        self._running.pop(block, None)

    def seconds_so_far(self, specs: Iterable[TrialSpec]) -> list[tuple[str, float]]:
        """Return the key of each of `specs` that is running, with how long it has run."""
        began = {(trial.key, trial.repeat): trial.began for trial in self._running.values()}
        running = (spec for spec in specs if (spec.key, spec.repeat) in began)
        return [(spec.key, time.time() - began[spec.key, spec.repeat]) for spec in running]

    def finished(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        self._done += not exclusion
        if (exclusion and trial.columns.get(CACHE) != CacheState.WARM_UP) or trial.status.is_failure:
            what, why = ("not counted", exclusion.reason) if exclusion else (trial.status, trial.error)
            kind = what, without_numbers(why)
            self._failures[kind] += 1
            if self._failures[kind] <= MOST_ALIKE and self._told < MOST_FAILURES:
                self._told += 1
                self.notice(f"{what}: {one_line(self.plan.label(trial.config))}: {one_line(why)}")

    def update(self, count_remaining: Callable[[], Remaining]) -> None:
        if (now := time.monotonic()) >= self._next_count:
            self._counted = count_remaining(), self._done
            # Counting visits every config, so in a large sweep it is done less often.
            self._next_count = now + max(0.5, 50 * (time.monotonic() - now))
        if not self._live and now >= self._next_line and self._done:
            self._next_line = now + PIPED_EVERY_S
            say(self._console, tally(self.snapshot()))

    def snapshot(self) -> Snapshot:
        """Return where the sweep stands. Other threads call this too."""
        now = Snapshot(0, None, None, True, list(self._running.values()), self._notice, self._is_ending)
        if not self._counted:
            return now
        remaining, done_then = self._counted
        done = remaining.done + self._done - done_then
        total = max(done, remaining.done + remaining.trials)
        return replace(
            now, done=done, total=total, seconds_left=remaining.seconds, may_be_more=remaining.may_be_more
        )

    def _render(self) -> Group:
        now = self.snapshot()
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            Text(one_line(self.plan.name)), ProgressBar(now.total, now.done, width=30), Text(tally(now))
        )
        lines = [saying(trial) for trial in now.trials if trial.said][:MOST_RUNNING]
        return Group(*(Text(line, style="dim", no_wrap=True, overflow="ellipsis") for line in lines), bar)


def saying(trial: RunningTrial) -> str:
    return one_line(f"{trial.name}: {trial.said}", 400)
