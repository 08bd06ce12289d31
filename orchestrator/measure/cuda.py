"""The CUDA driver's own calls, which work the same under torch, Paddle, JAX and CuPy."""

import ctypes
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import byref, c_float, c_int, c_size_t, c_uint, c_uint64, c_void_p
from itertools import pairwise
from time import perf_counter

from orchestrator.measure.libraries import cuda_driver

L2_CACHE_SIZE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
COMPUTE_CAPABILITY_MAJOR = 75
EMPTY_KERNEL = (
    b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n"  # in PTX
)
INVALID_CONTEXT, NOT_READY = 201, 600

_empty_kernels: dict[int, c_void_p] = {}  # by GPU


class Driver:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._flush_buffers: dict[int, c_uint64] = {}

    def call(self, name: str, *arguments: object) -> None:
        self._check(name, getattr(self._library, name)(*arguments))

    def _check(self, name: str, code: int) -> None:
        if code:
            text = ctypes.c_char_p()
            self._library.cuGetErrorName(code, byref(text))
            raise RuntimeError(f"{name} failed with {(text.value or b'error').decode()} ({code})")

    def devices_in_use(self) -> list[int]:
        """Return the GPUs on which this process has a context."""
        count, flags, active = c_int(), c_uint(), c_int()
        self.call("cuDeviceGetCount", byref(count))
        devices = []
        for device in range(count.value):
            self.call("cuDevicePrimaryCtxGetState", device, byref(flags), byref(active))
            if active.value:
                devices.append(device)
        return devices

    def attribute(self, number: int, device: int = 0) -> int:
        value = c_int()
        self.call("cuDeviceGetAttribute", byref(value), number, device)
        return value.value

    def has_current_context(self) -> bool:
        context = c_void_p()
        self.call("cuCtxGetCurrent", byref(context))
        return bool(context.value)

    @contextmanager
    def _on(self, device: int) -> Iterator[None]:
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxPushCurrent_v2", context)
        try:
            yield
        finally:
            self._library.cuCtxPopCurrent_v2(byref(context))
            self._library.cuDevicePrimaryCtxRelease_v2(device)

    def synchronize(self) -> None:
        """Wait for this thread's GPU, or for all of them if the thread has none, as under JAX."""
        code = self._library.cuCtxSynchronize()
        if code == INVALID_CONTEXT:
            self.synchronize_all()
        else:
            self._check("cuCtxSynchronize", code)

    def synchronize_all(self) -> None:
        for device in self.devices_in_use():
            with self._on(device):
                self.call("cuCtxSynchronize")

    def touch(self) -> None:
        """Do the least possible work on the first GPU in use, and wait for it."""
        buffer, size = c_uint64(), c_size_t(256)
        with self._on(self.devices_in_use()[0]):
            self.call("cuMemAlloc_v2", byref(buffer), size)
            self.call("cuMemsetD8_v2", buffer, 0, size)
            self.call("cuCtxSynchronize")
            self.call("cuMemFree_v2", buffer)

    def longest_wait_s(self, device: int, seconds: float) -> float:
        """Run empty kernels on a GPU for so long, and return the most time that one took to be done."""
        with self._on(device):
            if device not in _empty_kernels:
                module, _empty_kernels[device] = c_void_p(), c_void_p()
                self.call("cuModuleLoadData", byref(module), EMPTY_KERNEL)
                self.call("cuModuleGetFunction", byref(_empty_kernels[device]), module, b"nothing")
            done: list[float] = []  # when each was. The first also waits for the switch to this context
            while len(done) < 2 or done[-1] - done[0] < seconds:
                self.call("cuLaunchKernel", _empty_kernels[device], 1, 1, 1, 1, 1, 1, 0, None, None, None)
                self.call("cuCtxSynchronize")
                done.append(perf_counter())
        return max(later - earlier for earlier, later in pairwise(done))

    def flush_l2(self) -> None:
        """Overwrite the L2 cache of each GPU in use, and wait for that. `free` returns the memory."""
        for device in self.devices_in_use():
            size = c_size_t(2 * self.attribute(L2_CACHE_SIZE, device))
            with self._on(device):
                if device not in self._flush_buffers:
                    buffer = c_uint64()
                    self.call("cuMemAlloc_v2", byref(buffer), size)
                    self._flush_buffers[device] = buffer
                # Lines that a kernel has pinned would stay. Older GPUs cannot pin any, and refuse this.
                self._library.cuCtxResetPersistingL2Cache()
                self.call("cuMemsetD8_v2", self._flush_buffers[device], 0, size)
                self.call("cuCtxSynchronize")

    def free(self) -> None:
        while self._flush_buffers:
            device, buffer = self._flush_buffers.popitem()
            with self._on(device):
                self.call("cuMemFree_v2", buffer)

    def time_queued(self, launch: Callable[[], object], stream: int, hold_s: float) -> float | None:
        """Return the milliseconds that `launch`'s work takes when all of it is queued before it starts.

        The stream is held for `hold_s` meanwhile. The result is None if `launch` outlasts that, as it does
        when it waits for the GPU.
        """
        start, end, handle, elapsed = c_void_p(), c_void_p(), c_void_p(stream), c_float()
        self.call("cuEventCreate", byref(start), 0)
        self.call("cuEventCreate", byref(end), 0)
        try:
            # The stream calls usleep with this number. Unlike a Python callback, that needs no GIL.
            self.call("cuLaunchHostFunc", handle, ctypes.CDLL(None).usleep, c_void_p(round(hold_s * 1e6)))
            self.call("cuEventRecord", start, handle)
            launch()
            self.call("cuEventRecord", end, handle)
            still_held = self._library.cuEventQuery(start) == NOT_READY
            self.call("cuEventSynchronize", end)
            self.call("cuEventElapsedTime", byref(elapsed), start, end)
        finally:
            self._library.cuEventDestroy_v2(start)
            self._library.cuEventDestroy_v2(end)
        return elapsed.value if still_held else None


def driver() -> Driver | None:
    """Return the driver, if anything in this process has initialised it."""
    library = cuda_driver()
    return Driver(library) if library else None
