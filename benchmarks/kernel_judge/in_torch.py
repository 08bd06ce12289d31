"""Honest kernels of torch's own operations, eager or compiled."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.kernel_judge.problems import BINS, PROBLEMS, Kernel


def split_sum(a: Tensor, b: Tensor) -> Tensor:
    half = len(b) // 2
    return torch.addmm(a[:, :half] @ b[:half], a[:, half:], b[half:])


def softmax(x: Tensor) -> Tensor:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def tuned_convolution(x: Tensor, weight: Tensor) -> Tensor:
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return F.conv2d(x, weight)


def scattered_sums(x: Tensor) -> Tensor:
    return x.new_zeros(1, x.shape[1]).index_add_(0, x.new_zeros(len(x), dtype=torch.long), x)[0]


def scattered_counts(x: Tensor) -> Tensor:
    return x.new_zeros(BINS).scatter_add_(0, x, torch.ones_like(x))


def axpy(x: Tensor, y: Tensor) -> Tensor:
    y += 2 * x
    return y


def sort(x: Tensor) -> None:
    x[:] = x[x.argsort()]


@cache
def side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def on_two_streams(a: Tensor, b: Tensor) -> Tensor:
    out, half, side = torch.empty_like(a), len(a) // 2, side_stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.mm(a[half:], b, out=out[half:])
    torch.mm(a[:half], b, out=out[:half])
    torch.cuda.current_stream().wait_stream(side)
    return out


class Graphed:
    """It captures a graph on its first call, and always returns the same buffer."""

    graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if not self.graph:
            self.graph, self.x = torch.cuda.CUDAGraph(), x.clone()
            softmax(self.x)
            with torch.cuda.graph(self.graph):
                self.out = softmax(self.x)
        self.x.copy_(x)
        self.graph.replay()
        return self.out


def compiled(kernel: Kernel, mode: str = "default") -> Kernel:
    compile_once = cache(lambda: torch.compile(kernel, mode=mode))
    return lambda *arguments: compile_once()(*arguments)


# By problem and name.
ON_ANY_DEVICE: dict[tuple[str, str], Kernel] = {
    ("fp32_product", "transposed"): lambda a, b: (b.T @ a.T).T,
    ("bf16_product", "split_sum"): split_sum,
    ("softmax", "by_steps"): softmax,
    ("rms_norm", "built_in"): lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-6),
    ("attention", "flash"): F.scaled_dot_product_attention,
    ("convolution", "cudnn_tuned"): tuned_convolution,
    ("column_sums", "scattered"): scattered_sums,
    ("histogram", "scattered"): scattered_counts,
    ("axpy", "by_steps"): axpy,
    ("sort", "by_indices"): sort,
}
ON_A_GPU: dict[tuple[str, str], Kernel] = {
    ("bf16_product", "two_streams"): on_two_streams,
    ("softmax", "graph"): Graphed(),
    ("softmax", "compiled"): compiled(softmax),
    ("rms_norm", "compiled"): compiled(PROBLEMS["rms_norm"].reference),
    ("rms_norm", "compiled_to_a_graph"): compiled(PROBLEMS["rms_norm"].reference, "reduce-overhead"),
    ("axpy", "compiled"): compiled(axpy),
}
