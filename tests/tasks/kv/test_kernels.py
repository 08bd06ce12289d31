"""The Triton kernels against plain torch. Without a GPU they need Triton and TRITON_INTERPRET=1."""

import os

import pytest
import torch

from tasks.kv.engines import torch_ops

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = pytest.mark.skipif(not (torch.cuda.is_available() or INTERPRETED), reason="needs a GPU")
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3} | ({} if INTERPRETED else {torch.bfloat16: 2e-2})


@pytest.fixture
def ops():
    return pytest.importorskip("tasks.kv.engines.triton_ops")


@pytest.fixture(params=TOLERANCE, ids=str)
def draw(request, device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device).to(request.param)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert (actual.float() - expected.float()).norm() / expected.float().norm() < TOLERANCE[actual.dtype]


@pytest.mark.parametrize("width", [576, 4096])
def test_norm_and_gate(ops, draw, width):
    residual, x, weight, gate_up = draw(3, width), draw(3, width), draw(width), draw(3, 2 * width)
    for added in (None, x):
        ours, theirs = residual.clone(), residual.clone()
        assert_close(ops.add_norm(ours, added, weight, 1e-5), torch_ops.add_norm(theirs, added, weight, 1e-5))
        assert_close(ours, theirs)
    assert_close(ops.gate(gate_up), torch_ops.gate(gate_up))


@pytest.mark.parametrize(
    ("batch", "kv_heads", "group", "dim", "kept", "normed"),
    [
        (1, 2, 1, 128, 300, False),
        (2, 3, 3, 64, 1, True),
        (1, 1, 7, 80, 127, True),
        (300, 2, 1, 128, 61, False),
    ],
)
def test_append_then_attend(ops, draw, device, batch, kv_heads, group, dim, kept, normed):
    batch, spare = min(batch, 9) if INTERPRETED else batch, 6
    cache = draw(2, batch, kv_heads, kept + spare, dim)
    cache[..., kept:, :] = torch.nan  # reading a slot that is not yet filled must show
    ours, theirs = cache, cache.float().clone()
    cos, sin, norms = draw(spare, dim), draw(spare, dim), (draw(dim), draw(dim)) if normed else None
    wide_norms = norms and (norms[0].float(), norms[1].float())
    for index in range(spare):
        qkv = draw(batch, kv_heads * (group + 2) * dim)
        step = torch.tensor(index, dtype=torch.int32, device=device)
        queries = ops.rotate_and_append(qkv, *ours, kept, step, cos, sin, norms, 1e-6)
        expected = torch_ops.rotate_and_append(
            qkv.float(), *theirs, kept, step, cos.float(), sin.float(), wide_norms, 1e-6
        )
        assert_close(queries, expected)
        assert_close(
            ops.attend(queries, *ours, kept, step, dim**-0.5),
            torch_ops.attend(queries.float(), *ours.float(), kept, step, dim**-0.5),
        )
    assert_close(ours, theirs)
