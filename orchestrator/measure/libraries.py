"""Native libraries that this process has already loaded. Nothing here loads a new one."""

import ctypes
from pathlib import Path


def loaded(prefix: str) -> list[ctypes.CDLL]:
    """Every mapped library whose file name starts with `prefix`. Empty where there is no /proc."""
    try:
        lines = Path("/proc/self/maps").read_text(errors="replace").splitlines()
    except OSError:
        return []
    paths = {line[line.index("/") :] for line in lines if f"/{prefix}" in line}
    return [ctypes.CDLL(path) for path in sorted(paths) if Path(path).is_file()]


def cuda_driver() -> ctypes.CDLL | None:
    """The CUDA driver, if anything in this process has initialised it."""
    for driver in loaded("libcuda.so"):
        if driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0:
            return driver
    return None
