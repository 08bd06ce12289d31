"""Prints, as JSON, what `measure.time` makes of one framework's work. Each needs a process of its own."""

import json
import sys
import timeit
import traceback

from orchestrator import measure
from orchestrator.measure.recorder import recorder

LONG_S = 0.005  # beside this, the time in which JAX launches work and learns of its end is small
found = {}


def timed(name, fn, **how):
    recorder.warnings.clear()
    recorder.series.clear()
    try:
        us = 1e3 * measure.time(fn, name=name, max_seconds=0.15, **how)
        found[name] = {"us": us, "method": recorder.samples()[0]["clock"]}
    except Exception as error:
        traceback.print_exc()
        found[name] = {"error": str(error)}
    found[name]["warned"] = any('mode="kernel"' in warning for warning in recorder.warnings)
    print(name, found[name], file=sys.stderr, flush=True)


def both_modes(name, fn):
    timed(f"{name} call", fn)
    timed(f"{name} kernel", fn, mode="kernel")


def with_torch():
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def double(values):
        where = values + tl.arange(0, 1024)
        tl.store(where, 2 * tl.load(where))

    small, cached = torch.randn(1024, device="cuda"), torch.randn(2**22, device="cuda")
    large, side = torch.randn(4096, 4096, dtype=torch.bfloat16, device="cuda"), torch.cuda.Stream()

    def on_side():
        with torch.cuda.stream(side):
            large @ large

    def twenty():
        for _ in range(20):
            small.neg()

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        twenty()
    both_modes("small", small.neg)
    timed("small fixed", small.neg, warmup=1, samples=20)
    both_modes("large", lambda: large @ large)
    both_modes("side", on_side)
    both_modes("twenty", twenty)
    both_modes("graph", graph.replay)
    both_modes("small waiting", lambda: small.sum().item())
    both_modes("large waiting", lambda: (large @ large)[0, 0].item())
    both_modes("host", lambda: sum(range(100)))
    both_modes("triton", lambda: double[(1,)](small))
    timed("warm", cached.neg, mode="kernel")
    timed("cold", cached.neg, mode="kernel", flush_l2=True)
    timed("small cold", small.neg, mode="kernel", flush_l2=True)
    timed("many", lambda: [small.neg_() for _ in range(10_000)], mode="kernel", warmup=1, samples=3)

    for name in ("profiled", "profiled again"):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            timed("under profiler", lambda: large @ large, mode="kernel", warmup=0, samples=5)
        found[name] = {"us": sum(event.self_device_time_total for event in profiler.key_averages()) / 5}
        print(name, found[name], file=sys.stderr, flush=True)
        timed("after profiler", lambda: large @ large, mode="kernel")


def with_cupy():
    import cupy

    source = 'extern "C" __global__ void twice(float* x) { x[blockIdx.x * 1024 + threadIdx.x] *= 2; }'
    twice, values = cupy.RawKernel(source, "twice"), cupy.empty(2**22, dtype=cupy.float32)
    both_modes("small", lambda: twice((1,), (1024,), (values,)))
    timed("warm", lambda: twice((4096,), (1024,), (values,)), mode="kernel")
    timed("cold", lambda: twice((4096,), (1024,), (values,)), mode="kernel", flush_l2=True)
    timed("cold call", lambda: twice((4096,), (1024,), (values,)), flush_l2=True)


def with_jax():
    import jax

    @jax.tree_util.register_pytree_node_class
    class Box:
        def __init__(self, value):
            self.value = value

        def tree_flatten(self):
            return [self.value], None

        @classmethod
        def tree_unflatten(cls, _, children):
            return cls(*children)

    negate, square = jax.jit(lambda x: -x), jax.jit(lambda x: x @ x)
    small, large = jax.numpy.ones(1024), jax.numpy.ones((4096, 4096), jax.numpy.bfloat16)

    def seconds(matrix):
        return min(timeit.repeat(lambda: square(matrix).block_until_ready(), number=1, repeat=3))

    while seconds(large) < LONG_S:
        large = jax.numpy.ones((2 * len(large), 2 * len(large)), large.dtype)
    both_modes("small", lambda: negate(small))
    both_modes("large", lambda: square(large))
    timed("nest", lambda: {"out": [Box(square(large))]})


if __name__ == "__main__":
    {"torch": with_torch, "cupy": with_cupy, "jax": with_jax}[sys.argv[1]]()
    print(json.dumps(found))
