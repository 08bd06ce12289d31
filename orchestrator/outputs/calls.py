"""What a trial keeps of the timed calls that are checked, and how that compares with its baseline's."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any

from orchestrator.outputs.comparing import by_own_test, by_tolerance
from orchestrator.outputs.saved import Saved

CHECKED = 8  # calls of each `measure.time`


@dataclass(frozen=True)
class Given:
    """One argument, as `inputs=` made it."""

    fingerprint: str  # of all its values
    sample: str  # the digest of a few of them, which are saved
    on_gpu: bool  # it gets another fingerprint there


@dataclass
class CheckedCall:
    """One timed call on seeded inputs. Its values are saved as parts, named by `part_name`."""

    given: list[Given]
    result: str = ""  # its digest
    has_result: bool = False  # it is not None
    changed: list[str | None] = field(default_factory=list)  # each argument's digest, if the call changed it
    returned: list[bool] = field(default_factory=list)  # whether each argument is also in the result
    classes: dict[str, str] = field(default_factory=dict)  # by path: those that may compute when read


@dataclass
class CheckedCalls:
    maker: str  # the name of the function that made the inputs
    calls: list[CheckedCall]
    leftovers: list[int] = field(default_factory=list)  # the arguments that their seed does not decide
    ignores_leftovers: bool = False  # the function gave the same again, whatever those held
    places: list[int] = field(default_factory=list)  # of the calls, among the timed ones

    def write(self, saved: Saved) -> None:
        saved.data.write_text(json.dumps(asdict(self)))

    @staticmethod
    def read(saved: Saved) -> "CheckedCalls":
        found = json.loads(saved.data.read_text())
        calls = [CheckedCall(**one | {"given": [Given(**g) for g in one["given"]]}) for one in found["calls"]]
        return CheckedCalls(**found | {"calls": calls})


def argument_name(index: int) -> str:
    return f"inputs[{index}]"


def part_name(call: int, what: str, argument: int | None = None) -> str:
    return f"{call}-{what}-{argument}"


def compare_calls(variant: Saved, baseline: Saved) -> dict[str, Any]:
    """Return under "difference" how the calls differ, and under "unlike_inputs" whether their inputs did."""
    pair = Pair(variant, baseline)
    ours, theirs = pair.ours, pair.theirs
    if (count := len(ours.calls[0].given)) != len(theirs.calls[0].given):
        return unlike_inputs(ours, f"{count} arguments, and its baseline {len(theirs.calls[0].given)}")
    # numpy lets the threads run side by side. A task's own test may not be ready for that.
    with ThreadPoolExecutor(1 if variant.check.exists() else len(os.sched_getaffinity(0))) as threads:
        differences = list(threads.map(pair.difference, range(len(ours.calls))))
    call, difference = next(((call, text) for call, text in enumerate(differences) if text), (0, None))

    # An argument that is only written to, such as one from `empty`, may hold anything.
    unlike = [index for index in range(count) if pair.is_unlike(index, exactly=bool(difference))]
    if not difference:
        unlike = [index for index in unlike if not pair.is_overwritten(index)]
    elif theirs.ignores_leftovers:
        unlike = [index for index in unlike if index not in theirs.leftovers]
    else:
        unlike += theirs.leftovers
    if unlike:
        return unlike_inputs(ours, f"other values than its baseline in {argument_name(unlike[0])}")
    return {"difference": difference and f"in timed call {ours.places[call] + 1}, {difference}"}


def unlike_inputs(ours: CheckedCalls, what: str) -> dict[str, Any]:
    advice = (
        "Draw them from the global generators of random, numpy or torch, in one dtype and on one device, "
        "and make anew whatever a call changes"
    )
    return {"difference": f"inputs={ours.maker} gave it {what}. {advice}", "unlike_inputs": True}


class Pair:
    """The checked calls of a variant and of its baseline."""

    def __init__(self, variant: Saved, baseline: Saved) -> None:
        self._variant, self._baseline = variant, baseline
        self.ours, self.theirs = CheckedCalls.read(variant), CheckedCalls.read(baseline)

    def _parts(self, *name: Any) -> tuple[Saved, Saved]:
        return self._variant.part(part_name(*name)), self._baseline.part(part_name(*name))

    def difference(self, call: int) -> str | None:
        """Return how one call's result, or its arguments afterwards, differ."""
        ours, theirs = self.ours.calls[call], self.theirs.calls[call]
        for path, name in ours.classes.items():
            if theirs.classes.get(path) != name:
                return (
                    f"{path} is a {name}, which could do its work when it is read, after the clock has "
                    "stopped. Return plain tensors or arrays, as the baseline does"
                )
        changed = list(enumerate(zip(ours.changed, theirs.changed, strict=True)))
        for index, (own, other) in changed:
            if own and not other:
                return f"it changed {argument_name(index)}, and the baseline does not"
            if other and not own:
                return f"it left {argument_name(index)} as it was, and the baseline changes it"

        if ours.result != theirs.result:
            is_comparable = ours.has_result and theirs.has_result
            if found := self._compared("result", is_comparable, self._parts(call, "result")):
                return found
        for index, (own, other) in changed:
            if own == other or (ours.returned[index] and theirs.returned[index]):
                continue
            # A task's own test is for what the function gives: its result, or else what it changes.
            if found := self._compared(
                argument_name(index), not theirs.has_result, self._parts(call, "changed", index)
            ):
                return found
        return None

    def _compared(self, name: str, suits_test: bool, parts: tuple[Saved, Saved]) -> str | None:
        check = self._variant.check
        return by_own_test(check, name, *parts) if suits_test and check.exists() else by_tolerance(*parts)

    def is_unlike(self, index: int, exactly: bool) -> bool:
        """Return whether the two were given different values. Another dtype's rounding never counts."""
        for call, (ours, theirs) in enumerate(zip(self.ours.calls, self.theirs.calls, strict=True)):
            own, other = ours.given[index], theirs.given[index]
            if own.sample != other.sample:
                if by_tolerance(*self._parts(call, "given", index)):
                    return True
            elif exactly and own.on_gpu == other.on_gpu and own.fingerprint != other.fingerprint:
                return True
        return False

    def is_overwritten(self, index: int) -> bool:
        return all(call.changed[index] for call in self.theirs.calls)
