"""A running sweep on the terminal: a bar with the time left, or plain lines when piped."""

import time
from collections.abc import Callable
from datetime import timedelta

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text
from typing_extensions import Self

from orchestrator.model.plan import Plan
from orchestrator.model.trial import Exclusion, Trial
from orchestrator.terminal.text import console, one_line, say

PIPED_EVERY_S = 15.0
MOST_FAILURES, MOST_RUNNING = 20, 8


class Progress:
    def __init__(self, plan: Plan) -> None:
        self.plan, self._console = plan, console(stderr=True)
        self._live: Live | None = None
        self._done = self._failures = 0
        self._remaining: int | None = None
        self._first_start: float | None = None
        self._last_end = self._next_count = self._usual_s = 0.0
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
        self._last_end = time.monotonic()
        self._first_start = self._first_start or self._last_end - (trial.columns.get("trial__wall_s") or 0)
        self._done += not exclusion
        if trial.status == "ok":
            self._usual_s = trial.columns["trial__wall_s"]
        if not exclusion and self._remaining:
            self._remaining -= 1
        if exclusion or trial.status.is_failure:
            self._failures += 1
            what = "not counted" if exclusion else trial.status
            if self._failures <= MOST_FAILURES:
                config = one_line(self.plan.label(trial.config))
                self.notice(f"{what}: {config}: {one_line(exclusion.reason if exclusion else trial.error)}")

    def update(self, count_remaining: Callable[[], int]) -> None:
        if (now := time.monotonic()) >= self._next_count:
            self._remaining = count_remaining()
            # Counting visits every config, so in a large sweep it is done less often.
            self._next_count = now + max(0.5, 50 * (time.monotonic() - now))
        if not self._live and now >= self._next_line and self._done:
            self._next_line = now + PIPED_EVERY_S
            self.notice(self._status())

    def _status(self) -> str:
        if self._remaining is None:
            return "starting"
        text = f"{self._done:,}/{self._done + self._remaining:,} trials"
        if not self._done or not self._first_start:
            return text
        pace = (self._last_end - self._first_start) / self._done
        since = time.monotonic() - self._last_end
        # The pace comes from parallel trials, and the last one takes a whole trial's time.
        left = max(pace * self._remaining - min(pace, since), self._usual_s - since)
        if left < 1 or not self._remaining:
            return text
        bound = "about" if self.plan.policy.repeats else "at least"  # adaptive repeats may ask for more
        return f"{text}, {bound} {timedelta(seconds=round(left))} left"

    def _render(self) -> Group:
        total = None if self._remaining is None else self._done + self._remaining
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            Text(one_line(self.plan.name)), ProgressBar(total, self._done, width=30), Text(self._status())
        )
        lines = list(self._running.values())[:MOST_RUNNING]
        return Group(*(Text(line, style="dim", no_wrap=True, overflow="ellipsis") for line in lines), bar)
