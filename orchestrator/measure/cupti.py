"""Reading from CUPTI, NVIDIA's profiling library, when each kernel and copy ran on the GPU.

CUPTI reports the body of a CUDA graph's WHILE node only once, if it attaches after the graph was made.
"""

import ctypes
import os
import sys
from collections.abc import Iterable
from ctypes import CFUNCTYPE, POINTER, byref, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from time import time_ns  # by name, so that a task cannot replace it
from typing import Any

from orchestrator.measure.cuda import Driver
from orchestrator.measure.libraries import loaded

# From cupti_activity.h and cupti_result.h.
KINDS = {"MEMCPY": 1, "MEMSET": 2, "CONCURRENT_KERNEL": 10, "MEMCPY2": 22}
FLUSH_FORCED = 1
MULTIPLE_SUBSCRIBERS = 39
BUFFER_BYTES = 2**20
CLOCK_SLACK_NS = 3600e9


class CuptiBusy(RuntimeError):
    """A profiler is attached to this process, and CUPTI serves one client at a time."""


class CuptiRecord(ctypes.Structure):
    """The first fields of a record. They lie at the same offsets for each of KINDS."""

    _fields_ = (("kind", c_uint32), ("other", c_uint32 * 3), ("start", c_uint64), ("end", c_uint64))


class Tracer:
    """Records the GPU's work from `start` to `stop`. CUPTI keeps its callbacks, so a process has one."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._buffers: dict[int, Any] = {}  # by address
        self._free: list[int] = []
        self._filled: list[tuple[int, int]] = []  # an address, and the bytes that hold records
        lend = CFUNCTYPE(None, POINTER(c_void_p), POINTER(c_size_t), POINTER(c_size_t))
        take_back = CFUNCTYPE(None, c_void_p, c_uint32, c_void_p, c_size_t, c_size_t)
        self._callbacks = lend(self._lend_buffer), take_back(self._take_buffer_back)
        self._nanoseconds = CFUNCTYPE(c_uint64)(time_ns)

    def start(self, driver: Driver) -> None:
        """Attach CUPTI, and check on a little work of our own that it records it in nanoseconds."""
        torch = sys.modules.get("torch")
        if torch and torch.autograd._profiler_enabled():
            raise CuptiBusy
        self._enable()
        if self._follows_wall_clock(driver):
            return
        # torch's profiler leaves a clock behind that counts the CPU's cycles.
        self.stop()
        self._call("cuptiActivityRegisterTimestampCallback", self._nanoseconds)
        self._enable()
        if not self._follows_wall_clock(driver):
            self.stop()
            raise RuntimeError('mode="kernel" cannot use CUPTI: it gives no usable times on this GPU')

    def _enable(self) -> None:
        self._call("cuptiActivityRegisterCallbacks", *self._callbacks)
        for kind in KINDS.values():
            self._call("cuptiActivityEnable", kind)

    def _follows_wall_clock(self, driver: Driver) -> bool:
        driver.touch()
        spans = self.take()
        return bool(spans) and all(abs(end - time_ns()) < CLOCK_SLACK_NS for _, end in spans)

    def stop(self) -> None:
        """Detach CUPTI, which slows every launch while it is attached. The GPU must be idle."""
        for kind in KINDS.values():
            self._library.cuptiActivityDisable(kind)
        self._library.cuptiActivityFlushAll(FLUSH_FORCED)
        self._library.cuptiFinalize()
        self._free += [address for address, _ in self._filled]
        self._filled.clear()

    def take(self) -> list[tuple[int, int]]:
        """Return the start and end, in nanoseconds, of all work since the last call. The GPU must be idle."""
        self._call("cuptiActivityFlushAll", FLUSH_FORCED)
        spans = []
        while self._filled:
            address, size = self._filled.pop()
            record = POINTER(CuptiRecord)()
            arguments = c_void_p(address), c_size_t(size), byref(record)
            while size and self._library.cuptiActivityGetNextRecord(*arguments) == 0:
                if record.contents.kind in KINDS.values():
                    spans.append((record.contents.start, record.contents.end))
            self._free.append(address)
        dropped = c_size_t()
        self._call("cuptiActivityGetNumDroppedRecords", None, 0, byref(dropped))
        if dropped.value or any(not 0 < start <= end for start, end in spans):
            raise RuntimeError(
                "CUPTI lost the times of some GPU work. Does another thread launch work, or is memory full?"
            )
        return spans

    def _lend_buffer(self, address: Any, size: Any, most_records: Any) -> None:
        if not self._free:
            buffer = (c_uint64 * (BUFFER_BYTES // 8))()
            self._buffers[ctypes.addressof(buffer)] = buffer
            self._free.append(ctypes.addressof(buffer))
        address[0], size[0], most_records[0] = self._free.pop(), BUFFER_BYTES, 0

    def _take_buffer_back(self, context: int, stream: int, address: int, size: int, filled: int) -> None:
        self._filled.append((address, filled))

    def _call(self, name: str, *arguments: object) -> None:
        code = getattr(self._library, name)(*arguments)
        if code == MULTIPLE_SUBSCRIBERS:
            raise CuptiBusy
        if code:
            text = ctypes.c_char_p()
            self._library.cuptiGetResultString(code, byref(text))
            reason = (text.value or b"error").decode()
            raise RuntimeError(f'mode="kernel" cannot use CUPTI: {name} failed with {reason} ({code})')


@cache
def tracer() -> Tracer:
    """Return the tracer. It uses the CUPTI that the task's framework has loaded, or else an installed one."""
    for library in loaded("libcupti.so"):
        return Tracer(library)
    for path in installed():
        return Tracer(ctypes.CDLL(str(path)))
    raise RuntimeError(
        'mode="kernel" needs CUPTI in the task\'s environment: pip install nvidia-cuda-cupti for CUDA 13, '
        "or nvidia-cuda-cupti-cu12 for CUDA 12, or set CUDA_HOME to a CUDA toolkit"
    )


def installed() -> list[Path]:
    """Return the copies of CUPTI in NVIDIA's wheels, then those in a conda environment or a CUDA toolkit."""
    paths = []
    for folder in sys.path:
        paths += sorted(Path(folder).glob("nvidia/*/lib/libcupti.so*"))
    for root in (sys.prefix, os.environ.get("CUDA_HOME") or "/usr/local/cuda"):
        for folder in ("lib", "lib64", "extras/CUPTI/lib64"):
            paths += sorted(Path(root, folder).glob("libcupti.so*"))
    return paths


def busy_ms(spans: Iterable[tuple[int, int]]) -> float:
    """Return the time that the spans cover. Gaps do not count, and work that overlaps counts once."""
    busy = covered_until = 0
    for start, end in sorted(spans):
        busy += max(0, end - max(start, covered_until))
        covered_until = max(covered_until, end)
    return busy / 1e6
