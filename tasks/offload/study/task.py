"""The offload task. The driver loads this file, so torch comes in only with a call."""

from typing import Any, Literal

from orchestrator import task
from tasks.common.dtypes import Dtype
from tasks.offload.study.config import Config, normalize


def prepare(workload: str, seq_len: int, only: str | None) -> None:
    from tasks.offload.study.workloads import check

    check(workload, seq_len, only)


@task(
    preload="tasks.offload.study.preload",
    setup="raysweep[torch]",
    grows=["seq_len", "batch_size"],
    normalize=normalize,
    prepare=prepare,
)
def offload(
    workload: str = "linear",
    method: Literal["resident", "concatenate", "chunked", "stream", "pool"] = "resident",
    transfers: Literal["async", "blocking"] | None = "async",
    seq_len: int = 4096,
    batch_size: int = 1,
    in_features: int | None = 4096,
    out_features: int | None = 12244,
    chunk_size: int | None = 512,
    pool_tensors: int | None = None,
    pool_mib: float | None = None,
    only: str | None = None,
    dtype: Dtype = "fp16",
    profile: bool = True,
    graph: bool | None = True,
) -> dict[str, Any]:
    """One forward pass, offloaded or not; measure its time, peak GPU memory, error and transfers.

    workload: `linear`; `mlp`, eight such layers; or a causal language model: a Hugging Face name or a folder,
        with `random:` before it for random weights, or `random:qwen2.5-0.5b`.
    method: `resident` keeps everything on the GPU. `concatenate` and `chunked` compute the linear layer in
        chunks there, and join the outputs or write them in place. `stream` computes it from host to host.
        `pool` offloads the weights.
    transfers: for `stream` and `pool`.
    in_features, out_features: of `linear` and `mlp`.
    pool_tensors, pool_mib: the pool's limits. `pool` needs at least one.
    only: offload just the parameters whose names contain this.
    profile: count kernels, copies and synchronisations in one more pass, and keep its trace.
    graph: on a GPU, replay the pass of `mlp` or a model as a CUDA graph, unless it waits for the GPU.
    """
    config = Config(**normalize(dict(locals())))
    from tasks.offload.study import trial

    return trial.run(config)
