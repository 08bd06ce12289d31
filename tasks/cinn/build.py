"""What this build of Paddle can do here. Asked for more, Paddle does something else and says nothing."""

import os
import platform

import paddle

from orchestrator import Unsupported
from tasks.cinn.environment import SETUP

REMEDY = f"`{SETUP} --gpu` installs paddlepaddle-gpu, which has CINN; it needs Linux and an NVIDIA GPU"
# Besides its FLAGS_, these change what Paddle runs.
SWITCHES = ("FLAGS_", "NVIDIA_TF32_OVERRIDE", "ENABLE_CINN_IN_DY2ST")


def use_device(device: str) -> None:
    if device == "cuda" and not paddle.is_compiled_with_cuda():
        raise Unsupported(f"the trial has a GPU, but this build of Paddle is for the CPU. {REMEDY}")
    paddle.set_device("gpu:0" if device == "cuda" else "cpu")


def require_cinn(device: str) -> None:
    if not paddle.is_compiled_with_cinn():
        raise Unsupported(f"this build of Paddle ({describe()}) would run a plain static graph. {REMEDY}")
    if device != "cuda" or platform.system() != "Linux":
        raise Unsupported("this build has CINN, but Paddle uses it only on Linux with an NVIDIA GPU")


def describe() -> str:
    hardware = f"CUDA {paddle.version.cuda()}" if paddle.is_compiled_with_cuda() else "CPU"
    return f"{paddle.__version__}, {hardware}, {'with' if paddle.is_compiled_with_cinn() else 'no'} CINN"


def flags() -> str:
    return " ".join(
        sorted(f"{name}={text}" for name, text in os.environ.items() if name.startswith(SWITCHES))
    )


def reset_peak_memory(device: str) -> None:
    if device == "cuda":
        paddle.device.cuda.reset_max_memory_allocated()
    else:
        paddle.base.core.host_memory_stat_reset_peak_value("Allocated", 0)


def peak_memory_gb(device: str) -> float:
    if device == "cuda":
        return paddle.device.cuda.max_memory_allocated() / 2**30
    return paddle.base.core.host_memory_stat_peak_value("Allocated", 0) / 2**30
