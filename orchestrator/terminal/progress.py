"""A running sweep on the terminal: a bar with the time left, or plain lines when piped."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
from typing_extensions import Self

from orchestrator.analysis.words import plural
from orchestrator.model.plan import Plan
from orchestrator.model.trial import Exclusion, Trial
from orchestrator.terminal.text import console, one_line, say

PIPED_EVERY_S = 15.0
MOST_FAILURES, MOST_RUNNING = 20, 8


@dataclass(frozen=True)
class Remaining:
    trials: int
    seconds: float | None
    may_be_more: bool  # as when repeats adapt


def duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def outlook(plan: Plan, trials: int, seconds: float | None, is_lower_bound: bool, is_guess: bool) -> str:
    """Return what a dry run can say about the time of the trials that are missing."""
    if seconds is None:
        return (
            f"No trial has been timed yet. Each second of a trial adds {duration(trials)} on one GPU; "
            "after a few trials in this folder, --dry-run gives the time."
        )
    bound = "at least" if is_lower_bound else "about"
    text = f"{plural(trials, 'trial')} should take {bound} {duration(seconds)} on one GPU"
    if is_guess:
        text += ", by the task's own guess"
    if plan.policy.repeats:
        return f"{text}."
    return f"{text}. Adaptive repeats often double that; --budget limits them."


class Progress:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._console = plan, console(stderr=True)
        self._live: Live | None = None
        self._done = self._failures = 0
        self._remaining: Remaining | None = None
        self._done_at_count = 0
        self._next_count = 0.0
        self._next_line = time.monotonic() + PIPED_EVERY_S
        self._running: dict[str, str] = {}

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
        self._live = None

    def notice(self, text: str) -> None:
        say(self._console, text)

    def running(self, block: str, progress: tuple[str, str] | None) -> None:
        """`progress` is a config's identity, and what its trial last said."""
        if not progress:
            self._running.pop(block, None)
            return
        line = one_line(f"{self.plan.label(self.plan.configs[progress[0]])}: {progress[1]}", 400)
        if not self._live and self._running.get(block) != line:
            self.notice(line)
        self._running[block] = line

    def finished(self, trial: Trial, exclusion: Exclusion | None = None) -> None:
        self._done += not exclusion
        if exclusion or trial.status.is_failure:
            self._failures += 1
            what = "not counted" if exclusion else trial.status
            if self._failures <= MOST_FAILURES:
                config = one_line(self.plan.label(trial.config))
                self.notice(f"{what}: {config}: {one_line(exclusion.reason if exclusion else trial.error)}")

    def update(self, count_remaining: Callable[[], Remaining]) -> None:
        if (now := time.monotonic()) >= self._next_count:
            self._remaining, self._done_at_count = count_remaining(), self._done
            # Counting visits every config, so in a large sweep it is done less often.
            self._next_count = now + max(0.5, 50 * (time.monotonic() - now))
        if not self._live and now >= self._next_line and self._done:
            self._next_line = now + PIPED_EVERY_S
            self.notice(self._status())

    def _total(self) -> int | None:
        if not self._remaining:
            return None
        return max(self._done, self._done_at_count + self._remaining.trials)

    def _status(self) -> str:
        remaining = self._remaining
        if not remaining:
            return "starting"
        text = f"{self._done:,}/{self._total():,} trials"
        if not remaining.seconds or remaining.seconds < 1:
            return text
        return (
            f"{text}, {'at least' if remaining.may_be_more else 'about'} {duration(remaining.seconds)} left"
        )

    def _render(self) -> Group:
        total = self._total()
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            Text(one_line(self.plan.name)), ProgressBar(total, self._done, width=30), Text(self._status())
        )
        lines = list(self._running.values())[:MOST_RUNNING]
        return Group(*(Text(line, style="dim", no_wrap=True, overflow="ellipsis") for line in lines), bar)
