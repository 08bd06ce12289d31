"""Turning a model into a static graph, and proving what is in that graph before anything is timed."""

from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import paddle

from orchestrator import Unsupported
from tasks.cinn import build, precision

# CINN replaces each group of operators that it has compiled with one of these.
CINN_KERNEL = "cinn_runtime.jit_kernel"
TENSOR_TYPES = {"bf16": "xbf16>", "fp16": "xf16>"}


@dataclass(frozen=True)
class Graph:
    seconds: float
    forward: list[str]  # the names of the operators
    backward: list[str]

    @property
    def kernels(self) -> int:
        return (self.forward + self.backward).count(CINN_KERNEL)


def compile_model(model: Any, tokens: Any, mode: str, dtype: str) -> Graph:
    """Make `model` run as one graph, and build that graph's forward and backward programs."""
    began = perf_counter()
    # Without full_graph, Paddle runs whatever it cannot trace eagerly.
    paddle.jit.to_static(model, backend="CINN" if mode == "cinn" else None, full_graph=True)
    with precision.autocast(dtype):
        program = model.forward.get_concrete_program(tokens)[1].train_program  # CINN compiles in here
        forward, backward = program.forward_program, program.backward_program
    seconds = perf_counter() - began
    graph = Graph(seconds, [*operators(forward.global_block())], [*operators(backward.global_block())])
    require_mode(graph, mode)
    if dtype in TENSOR_TYPES and TENSOR_TYPES[dtype] not in str(forward):
        raise Unsupported(f"Paddle traced the graph without {dtype}")
    return graph


def operators(block: Any) -> Iterator[str]:
    for operator in block.ops:
        yield operator.name()
        for inner in operator.blocks():  # the bodies of branches and loops
            yield from operators(inner)


def require_mode(graph: Graph, mode: str) -> None:
    if mode == "cinn" and not graph.kernels:
        raise Unsupported(
            f"Paddle fell back to a plain static graph: none of its {len(graph.forward + graph.backward)} "
            f"operators is a CINN kernel. Check the trial's flags ({build.flags()}). {build.REMEDY}"
        )
    if mode == "static" and graph.kernels:
        raise Unsupported(f"Paddle used CINN in static mode too; unset FLAGS_use_cinn ({build.flags()})")


def require_same_graph(model: Any) -> None:
    if model.forward.get_traced_count() != 1:
        raise Unsupported(
            "Paddle traced the model again, so the steps did not run the graph that was checked"
        )
