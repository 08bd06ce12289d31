"""Where compilers keep their work on disk, and how a trial stood to those caches."""

import getpass
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from string import Template

from orchestrator.model.status import TextEnum

CACHE = "trial__cache"  # the column that holds a `CacheState`
STARTS_AGAIN = "starts again"  # what a load asks before it measures, since a warm-up need not
JAX, FLASHINFER = "JAX_COMPILATION_CACHE_DIR", "FLASHINFER_WORKSPACE_BASE"
# Each cache's variable, and its folder without that.
DEFAULTS = {
    "TRITON_CACHE_DIR": "$TRITON_HOME/.triton/cache",
    "TORCHINDUCTOR_CACHE_DIR": "$TMPDIR/torchinductor_$USER",
    "TORCH_EXTENSIONS_DIR": "$XDG_CACHE_HOME/torch_extensions",
    "PYTORCH_KERNEL_CACHE_PATH": "$XDG_CACHE_HOME/torch/kernels",
    JAX: None,  # it is off
    "CUPY_CACHE_DIR": "$HOME/.cupy/kernel_cache",
    "CUDA_CACHE_PATH": "$HOME/.nv/ComputeCache",
    "NUMBA_CACHE_DIR": None,  # it is in each __pycache__
    "VLLM_CACHE_ROOT": "$XDG_CACHE_HOME/vllm",
    "SGLANG_CACHE_DIR": "$HOME/.cache/sglang",
    "SGLANG_DG_CACHE_DIR": "$HOME/.cache/deep_gemm",
    "DG_JIT_CACHE_DIR": "$HOME/.deep_gemm",
    FLASHINFER: "$HOME",
    "TILELANG_CACHE_DIR": "$HOME/.tilelang/cache",
    "TVM_FFI_CACHE_DIR": "$HOME/.cache/tvm-ffi",
}


class CacheState(TextEnum):
    """Of a trial's several nodes, the one whose state comes last here decides."""

    WARM = "warm"  # it has a cache, which held all that it needed
    COLD = "cold"  # under --cold
    FILLED = "filled"  # a cache changed, and the task warms itself up
    CHANGED = "changed"  # a cache changed, though its config had had its warm-up
    OVERTAKEN = "overtaken"  # it started cold, and another slot's trial became its config's warm-up
    WARM_UP = "warm-up"


def chosen(env: Mapping[str, str], cwd: str) -> dict[str, str]:
    """Return the folder of each cache whose variable is set."""
    values = {name: env[name] for name in DEFAULTS if env.get(name) and "://" not in env[name]}
    return {name: folder_of(name, value, cwd) for name, value in values.items()}


def usual(env: Mapping[str, str]) -> dict[str, str]:
    """Return the folder that each cache has while its variable is not set."""
    home, user = env.get("HOME") or os.path.expanduser("~"), f"uid_{os.getuid()}"
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = re.sub(r'[\\/:*?"<>|]', "_", getpass.getuser())
    bases = {"HOME": home, "TRITON_HOME": home, "XDG_CACHE_HOME": f"{home}/.cache", "TMPDIR": "/tmp"}
    bases = {name: env.get(name) or default for name, default in bases.items()} | {"USER": user}
    return {
        name: folder_of(name, Template(text).substitute(bases), home)
        for name, text in DEFAULTS.items()
        if text
    }


def folder_of(name: str, value: str, cwd: str) -> str:
    below = ".cache/flashinfer" if name == FLASHINFER else ""
    return os.path.abspath(os.path.join(cwd, os.path.expanduser(value), below))
