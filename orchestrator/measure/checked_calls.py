"""Saving what the checked calls of a `measure.time` were given and what they did, as one of its outputs."""

import ctypes
import hashlib
import random
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.measure import outputs, pending
from orchestrator.model.output import Output
from orchestrator.outputs import arrays
from orchestrator.outputs.call_writers import (
    LARGEST_WHOLE,
    SAMPLED,
    ArgumentWriter,
    FingerprintWriter,
    ResultWriter,
    SampleWriter,
)
from orchestrator.outputs.calls import CheckedCall, CheckedCalls, Given, argument_name, part_name
from orchestrator.outputs.saved import Saved
from orchestrator.outputs.writing import write

Arguments = tuple[Any, ...]
NO_INPUTS = tuple  # as `inputs`, it has a function without arguments checked, whose result may well be fixed


class CallLog:
    """The inputs are read before any call and made again for it, so nothing marks a call that is checked."""

    def __init__(self, name: str, maker: str, trial_seed: int, limits: outputs.Tolerance, count: int) -> None:
        self._name, self._limits = outputs.unused_name(f"the timed calls of {name}"), limits
        self._saved = outputs.begin(self._name, limits.check)
        seeds = random.Random(f"{trial_seed} {self._name}")
        self.seeds, self.seed_afterwards = (
            [seeds.getrandbits(32) for _ in range(count)],
            seeds.getrandbits(32),
        )
        self._record = CheckedCalls(maker, [])
        self._layout, self._is_partial = "nothing", False
        self._fault: str | None = None

    def _part(self, *name: Any) -> Saved | None:
        return self._saved and self._saved.part(part_name(*name))

    def add_inputs(self, arguments: Arguments) -> None:
        """Keep the inputs of the next seed."""
        call, given = len(self._record.calls), []
        for index, value in enumerate(arguments):
            whole = write(value, argument_name(index), None, FingerprintWriter)
            sample = write(value, argument_name(index), self._part(call, "given", index), SampleWriter)
            given.append(Given(whole.digest, sample.digest, whole.on_gpu))
        self._record.calls.append(CheckedCall(given))

    def find_leftovers(self, arguments: Arguments) -> bool:
        """Take the first seed's inputs, made again. Return whether the seed has ever failed to decide one."""
        self._record.leftovers = sorted({*self._record.leftovers, *self._unlike_given(0, arguments)})
        return bool(self._record.leftovers)

    def _unlike_given(self, call: int, arguments: Arguments) -> list[int]:
        given = self._record.calls[call].given
        if len(arguments) != len(given):
            raise ValueError(f"inputs={self._record.maker} must always give the same number of arguments")
        now = [
            write(value, argument_name(i), None, FingerprintWriter).digest
            for i, value in enumerate(arguments)
        ]
        return [index for index, one in enumerate(given) if one.fingerprint != now[index]]

    def add_call(self, place: int, arguments: Arguments, result: Any, finished: dict[int, Any]) -> None:
        """Keep what the call on the next seed did, as soon as its clock has stopped."""
        values = result, [*finished.values()], arguments
        at_once = glance(values)
        call = len(self._record.places)
        self._record.places.append(place)
        self._record.calls[call], fault = self._outcome(call, arguments, result, finished, is_saved=True)
        if glance(values) != at_once:
            fault = "its values changed after the clock had stopped, by a thread or on being read"
        self._fault = self._fault or (fault and f"in timed call {place + 1}, {fault}")

    def add_repetition(self, arguments: Arguments, result: Any, finished: dict[int, Any]) -> None:
        """Take one more call on the first seed, which shows whether leftovers in the inputs matter."""
        again, _ = self._outcome(0, arguments, result, finished, is_saved=False)
        self._record.ignores_leftovers = again == self._record.calls[0]

    def _outcome(
        self, call: int, arguments: Arguments, result: Any, finished: dict[int, Any], is_saved: bool
    ) -> tuple[CheckedCall, str | None]:
        part = None if self._limits.check else call  # a task's own test gets whole arrays

        def saved(value: Any, path: str, writer: Callable[..., Any], *name: Any) -> Any:
            place, limits = self._part(call, *name) if is_saved else None, self._limits
            written = write(value, path, place, partial(writer, part=part), limits.rtol, limits.atol)
            self._is_partial |= written.is_partial
            return written

        gave = saved(result, "result", partial(ResultWriter, finished=finished), "result")
        changed: list[str | None] = [None] * len(arguments)
        for index in self._unlike_given(call, arguments):
            changed[index] = saved(
                arguments[index], argument_name(index), ArgumentWriter, "changed", index
            ).digest
        summary = gave.summary()
        self._layout = summary.layout
        outcome = replace(
            self._record.calls[call],
            result=summary.digest,
            has_result=finished.get(id(result), result) is not None,
            changed=changed,
            returned=[id(value) in gave.ids for value in arguments],
            classes=gave.classes,
        )
        return outcome, summary.fault and f"{summary.fault}, as is memory that a call never wrote to"

    def close(self) -> None:
        """Hand the calls over, to be compared."""
        if self._saved:
            self._record.write(self._saved)
        digest = hashlib.sha256(repr(self._record.calls).encode()).hexdigest()[:32]
        outputs.end(self._name, Output(digest, self._layout, self._fault, gap=self._gap()))

    def _gap(self) -> str | None:
        calls, maker = self._record.calls, self._record.maker
        if not any(call.has_result or any(call.changed) for call in calls):
            return "the timed function returns nothing and changes no argument, so nothing was compared"
        if maker != NO_INPUTS.__name__ and all(call.given == calls[0].given for call in calls):
            return f"inputs={maker} gave the same values for every call, so a replayed result would pass"
        if self._is_partial:
            return (
                f"of an array of over {LARGEST_WHOLE:,} values, each checked call had another eighth compared"
            )
        return None


def glance(values: object) -> tuple[list[bytes], str]:
    """Return a few of the values in a nest, quickly enough to tell whether they are still being written."""
    return list(map(bytes_on_host, pending.arrays_in(values))), write(values, "", None, SampleWriter).digest


def bytes_on_host(array: Any) -> bytes:
    """Return some bytes of an array in the host's memory. It keeps the GIL, so no thread starts meanwhile."""
    library = arrays.library_of(array)
    if library == "numpy":
        return array.flat[:: array.size // SAMPLED + 1].tobytes()
    if library != "torch" or not array.is_cpu or str(array.layout) != "torch.strided" or not array.data_ptr():
        return b""
    room = array.untyped_storage().nbytes() - array.storage_offset() * array.element_size()
    size = min(room, array.numel() * array.element_size())
    return (ctypes.c_char * size).from_address(array.data_ptr())[:: -(size // SAMPLED | 1)]
