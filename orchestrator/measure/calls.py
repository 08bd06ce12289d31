"""The calls that `measure.time` makes: of a function as it is, or each with fresh arguments."""

import random
import secrets
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from orchestrator.measure import pending, seeding, team
from orchestrator.measure.checked_calls import Arguments, CallLog
from orchestrator.measure.poison import Allocation, allocations, poison
from orchestrator.measure.recorder import recorder
from orchestrator.measure.roofline import ArrayFacts, first_array

NEAR_THE_END = 0.05  # of the timed calls


class Calls:
    """Calls of a function that takes no arguments. Nothing is done between them."""

    has_inputs = False
    checked = 0  # how many of them are
    array: ArrayFacts | None = None  # the first among the arguments, or else in an untimed call's result

    def __init__(self, fn: Callable[..., object]) -> None:
        self._fn = fn

    def next(self) -> Callable[[], object]:
        """Return the next call, ready to be timed."""
        return self._fn

    def finish(self, work: list[Any]) -> None:
        """Wait for the work that a call has returned unfinished."""
        pending.finish(work)

    def late_ms(self, wait: Callable[[], float]) -> float:
        """Return the time of any GPU work that another thread launches after the call, as `wait` finds it."""
        return 0.0

    def ended(self, result: object) -> None:
        """Take a call's result, as soon as its clock has stopped."""

    def call(self) -> object:
        """Make a call that is not timed."""
        result = self.next()()
        self.finish(pending.find(result))
        self.ended(result)
        self.array = self.array or first_array(result)
        return result

    def check_among(self, count: int) -> None:
        """Choose the checked ones of the next `count` calls."""

    def close(self) -> None:
        """Hand over the checked calls."""


class FreshCalls(Calls):
    """Calls that each get what `make` returns. With a `log`, that is seeded, and some are checked."""

    has_inputs = True

    def __init__(self, fn: Callable[..., object], make: Callable[[], Arguments], log: CallLog | None) -> None:
        super().__init__(fn)
        self._make, self._log = make, log
        self._arguments: Arguments = ()
        self._finished: dict[int, Any] = {}
        self._of_arguments: dict[int, Allocation] = {}
        self._of_result: list[Allocation] = []
        self._seeds: dict[int, int] = {}  # by the place of each checked call
        self._place = -1  # of the latest call, among those that count
        self._late_ms = 0.0
        if log:
            self.checked = len(log.seeds)
            # Ranks must have the same inputs and places, and no function may know them beforehand.
            others, secret = team.current(), secrets.randbits(48)
            self._secret = random.Random(others.most(secret) if others else secret)
            self._made(log.seeds[-1])  # which shows what memory to poison for the others
            for seed in log.seeds:
                log.add_inputs(self._made(seed))
            log.find_leftovers(self._made(log.seeds[0]))

    def _made(self, seed: int | None) -> Arguments:
        self._arguments = ()
        poison(self._of_arguments.values())
        if seed is not None:
            seeding.seed_inputs(seed, recorder.device == "cuda")
        arguments = self._make()
        if not isinstance(arguments, tuple):
            raise TypeError(
                f"inputs= must return a tuple of arguments, not a {type(arguments).__name__}. "
                "Write one argument as (x,)"
            )
        if jax := sys.modules.get("jax"):
            jax.block_until_ready(arguments)
        self.array = self.array or first_array(arguments)
        self._of_arguments = allocations(pending.arrays_in(arguments))
        return arguments

    def next(self) -> Callable[[], object]:
        self._place += 1
        seed = self._seeds.get(self._place, self._secret.getrandbits(32)) if self._log else None
        self._arguments = self._made(seed)
        poison(self._of_result)
        return partial(self._fn, *self._arguments)

    def finish(self, work: list[Any]) -> None:
        pending.finish(work, self._finished)

    def late_ms(self, wait: Callable[[], float]) -> float:
        """A checked call is read at once, and is charged what the call before it was.

        So work that starts in time for the reading is timed, and any that starts later leaves it wrong.
        """
        uses_gpu = any(one.is_on_gpu for one in (*self._of_arguments.values(), *self._of_result))
        if uses_gpu and self._place not in self._seeds:
            self._late_ms = wait()
        return self._late_ms

    def ended(self, result: object) -> None:
        if self._log and self._place in self._seeds:
            self._log.add_call(self._place, self._arguments, result, self._finished)
        own = allocations(pending.arrays_in([result, *self._finished.values()]))
        self._of_result = [one for owner, one in own.items() if owner not in self._of_arguments]
        self._arguments, self._finished = (), {}

    def check_among(self, count: int) -> None:
        """One is near the end, and each of the others is in its own stretch of the calls before that."""
        if not self._log:
            return
        checked = self.checked
        last = count - 1 - self._secret.randrange(min(count - checked, max(2, int(NEAR_THE_END * count))) + 1)
        bounds = [stretch * last // max(1, checked - 1) for stretch in range(checked)]
        places = [*map(self._secret.randrange, bounds, bounds[1:]), last]
        self._seeds, self._place = dict(zip(places, self._log.seeds, strict=True)), -1

    def close(self) -> None:
        """The generators are left as on the other side, which made another number of calls."""
        if not (log := self._log):
            return
        self._seeds, arguments = {}, self._made(log.seeds[0])
        others, has_leftovers = team.current(), log.find_leftovers(arguments)
        if others.most(has_leftovers) if others else has_leftovers:
            result = self._fn(*arguments)
            self.finish(pending.find(result))
            log.add_repetition(arguments, result, self._finished)
        log.close()
        seeding.seed_inputs(log.seed_afterwards, recorder.device == "cuda")
