"""Functions, commands and servers agree on what is `oom`."""

import pytest

from orchestrator.slot.server import cause
from orchestrator.subjects.command.program import failure
from orchestrator.trial.outcome import raised

MESSAGES = [
    "CUDA out of memory. Tried to allocate 2.00 GiB",
    "CUDA error: out of memory",
    "NCCL error in: NCCLUtils.hpp:268, unhandled cuda error\nLast error:\nCuda failure 2 'out of memory'",
    "node:7:7 [0] include/alloc.h:103 NCCL WARN Cuda failure 'out of memory'",
    "Loaded weights leave no GPU memory for the KV cache under --mem-fraction-static=0.7",
    "No available memory for the cache blocks. Try increasing `gpu_memory_utilization`",
    "ggml_gallocr_reserve_n: failed to allocate CUDA0 buffer of size 1073741824",
    "CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes",
    "[Errno 12] Cannot allocate memory",
    "terminate called after throwing an instance of 'std::bad_alloc'",
]
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
FRAME = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n'


def statuses(output):
    server = "oom" if cause.out_of_memory(output.encode()) else "error"
    return {server, *(raised(failure(1, *both, ""))["status"] for both in ((output, ""), ("", output)))}


@pytest.mark.parametrize("message", MESSAGES)
def test_each_message_is_oom_wherever_it_turns_up(message):
    assert statuses(message) | {raised(RuntimeError(message))["status"]} == {"oom"}


@pytest.mark.parametrize(
    "output",
    [
        f"{FRAME}    x = [0] * n\nMemoryError",
        f"{FRAME}MemoryError",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate 7.28 TiB",
        "E       MemoryError\nFAILED test_a.py::test_large - MemoryError",
        f"[rank1]: {OOM}\n[rank0]: RuntimeError: Connection closed by peer\n"
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:",
        f"(EngineCore pid=7) ERROR 01-02 10:00:00 [core.py:9] {OOM}\n"
        "(APIServer pid=6) RuntimeError: Engine core initialization failed. See root cause above.",
        f"{OOM}\nThe above exception was the direct cause of the following exception:\n"
        f"{FRAME}    load()\nValueError: no model",
        f"ImportError: an optional module\n{OOM}",
    ],
)
def test_what_follows_from_a_lack_of_memory_does_not_hide_it(output):
    assert statuses(output) == {"oom"}


@pytest.mark.parametrize(
    "output",
    [
        "test_handles_MemoryError PASSED\nAssertionError",
        "running test_handles_MemoryError",
        "FAILED test_a.py::test_errors[MemoryError]",
        "test_a.py::test_message[CUDA out of memory] PASSED\n1 failed",
        "AssertionError: 'CUDA out of memory' not in log",
        "AttributeError: module 'torch' has no attribute 'OutOfMemoryError'",
        f"{FRAME}    check('CUDA out of memory')\nbye",
        "    except torch.OutOfMemoryError: pass\nbye",
        "CUDA out of memory, retrying with batch 4\nthe accuracy is too low",
        f"{OOM}\nbatch 4 fits\n{FRAME}    load()\nFileNotFoundError: data.bin",
        f"{OOM}\nerror: unknown option --fast",
        "warning: failed to mlock 4096-byte buffer: Cannot allocate memory\nbad template",
        "NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory",
        "NCCL WARN Cuda failure 101 'invalid device ordinal'",
        "ResourceExhaustedError: quota of requests exceeded",
    ],
)
def test_a_mention_or_a_lack_that_was_survived_is_an_error(output):
    assert statuses(output) == {"error"}


def test_an_exception_that_only_quotes_the_message_is_an_error():
    assert raised(AssertionError("expected CUDA out of memory"))["status"] == "error"
    assert raised(RuntimeError("CUDA out of memory, and no retry is left"))["status"] == "oom"
