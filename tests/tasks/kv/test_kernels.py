"""The Triton kernels against plain torch. Without a GPU they need Triton and TRITON_INTERPRET=1."""

import os

import pytest
import torch

from tasks.kv.engines import fp8, torch_ops
from tasks.kv.engines.cache import CacheLayer, Rotations

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
pytestmark = pytest.mark.skipif(not (torch.cuda.is_available() or INTERPRETED), reason="needs a GPU")
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3} | ({} if INTERPRETED else {torch.bfloat16: 2e-2})
FP8_TOLERANCE = 2e-3  # a few values that lie half way may round the other way


@pytest.fixture
def ops():
    return pytest.importorskip("tasks.kv.engines.triton_ops")


@pytest.fixture(params=TOLERANCE, ids=str)
def draw(request, device):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape, device=device).to(request.param)


def assert_close(actual, expected, dtype=None):
    assert actual.shape == expected.shape
    tolerance = FP8_TOLERANCE if dtype == fp8.DTYPE else TOLERANCE[dtype or actual.dtype]
    assert (actual.float() - expected.float()).norm() / expected.float().norm() < tolerance


@pytest.mark.parametrize("width", [576, 4096])
def test_norm(ops, draw, width):
    residual, x, weight = draw(2, 3, width), draw(2, 3, width), draw(width)
    for added in (None, x):
        ours, theirs = residual.clone(), residual.clone()
        assert_close(ops.add_norm(ours, added, weight, 1e-5), torch_ops.add_norm(theirs, added, weight, 1e-5))
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("rows", "width", "has_bias"), [((2, 3), 1500, True), ((128,), 11008, False), ((5, 13), 14336, False)]
)
def test_gated_product(ops, draw, rows, width, has_bias):
    x, weight, bias = draw(*rows, 192), draw(192, 2 * width).T / 14, draw(2 * width) if has_bias else None
    assert_close(ops.gated_product(x, weight, bias), torch_ops.gated_product(x, weight, bias))


@pytest.mark.parametrize(
    ("rows", "tokens", "kv_heads", "group", "dim", "normed"),
    [(1, 1, 2, 1, 128, False), (3, 37, 2, 4, 64, True), (2, 32, 1, 7, 80, True)],
)
def test_prompts_are_split_and_rotated(ops, draw, rows, tokens, kv_heads, group, dim, normed):
    qkv, cos, sin = draw(rows, tokens, kv_heads * (group + 2) * dim), draw(tokens, dim), draw(tokens, dim)
    norms = (draw(dim), draw(dim)) if normed else None
    wide_norms = norms and (norms[0].float(), norms[1].float())
    expected = torch_ops.rotate_prompts(qkv.float(), cos.float(), sin.float(), kv_heads, wide_norms, 1e-6)
    for ours, theirs in zip(ops.rotate_prompts(qkv, cos, sin, kv_heads, norms, 1e-6), expected, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("rows", "tokens", "kv_heads", "group", "dim"),
    [(1, 1, 2, 1, 128), (3, 129, 2, 4, 64), (2, 700, 3, 1, 128), (1, 256, 1, 3, 128), (2, 50, 1, 7, 80)],
)
def test_causal_attention(ops, draw, rows, tokens, kv_heads, group, dim):
    queries = 3 * draw(rows, tokens, kv_heads * group, dim).transpose(1, 2)
    inputs = queries, draw(rows, kv_heads, tokens, dim), draw(rows, kv_heads, tokens, dim)
    expected = torch_ops.attend_causally(*(x.float() for x in inputs), dim**-0.5)
    for ours, theirs in zip(ops.attend_causally(*inputs, dim**-0.5), expected, strict=True):
        assert_close(ours, theirs)
        assert_close(ours[-1], theirs[-1])


@pytest.mark.skipif(INTERPRETED, reason="the interpreter drops a carry when it rounds to FP8")
@pytest.mark.parametrize(("tokens", "dim"), [(1, 128), (717, 128), (33, 80)])
def test_a_prompt_is_rounded_to_fp8(ops, draw, tokens, dim):
    keys, values = draw(2, 3, tokens + 5, dim)[:, :, :tokens], draw(2, 3, tokens, dim)
    keys[0, 1], keys[1, 0, -1, -1], values[0, 0, 0, 0] = 0, -1024, 31.875
    values[1] *= 2.0**-12
    for ours, theirs in zip(ops.to_fp8(keys, values), fp8.to_fp8(keys, values), strict=True):
        assert ours.dtype == theirs.dtype and torch.equal(ours.float(), theirs.float())


def random_cache(draw, lengths, kv_heads, dim, spare, page_tokens, is_fp8):
    """A cache whose unfilled slots are NaN, so that reading one must show."""
    rows, device = len(lengths), draw(1).device
    width = -(-(max(lengths) + spare) // page_tokens) if page_tokens else 1
    stored = draw(2, rows, kv_heads, width * page_tokens or max(lengths) + spare, dim)
    scales = pages = None
    if is_fp8:
        scales = 2.0 ** torch.randint(-5, -1, (rows, kv_heads, 2), device=device)
        stored = torch.stack([x.float() for x in fp8.quantize(*stored, scales)])
    for row, length in enumerate(lengths):
        stored[:, row, :, length:] = torch.nan
    if page_tokens:
        order = torch.randperm(rows * width, device=device)
        stored = (
            stored.unflatten(3, (width, page_tokens)).transpose(2, 3).flatten(1, 2)[:, order].contiguous()
        )
        pages = order.argsort().view(rows, width).int()
    stored = stored.to(fp8.DTYPE) if is_fp8 else stored
    return CacheLayer(*stored, torch.tensor(lengths, dtype=torch.int32, device=device), pages, scales)


def widened(cache):
    """A copy for the reference, which computes in float32."""
    keys, values = (x.clone() if cache.scales is not None else x.float().clone() for x in cache[:2])
    return cache._replace(keys=keys, values=values)


@pytest.mark.parametrize(
    ("lengths", "kv_heads", "group", "dim", "normed", "page_tokens", "is_fp8"),
    [
        ([300], 2, 1, 128, False, 0, False),
        ([1, 1], 3, 3, 64, True, 0, False),
        ([127], 1, 7, 80, True, 0, False),
        (300 * [61], 2, 1, 128, False, 0, False),
        ([300, 300], 2, 4, 128, False, 0, True),
        ([0, 700, 31, 62, 255], 2, 3, 64, True, 32, False),
        (60 * [600, 0, 29], 2, 1, 128, False, 32, True),
    ],
    ids=lambda value: f"{len(value)}rows" if isinstance(value, list) else None,
)
def test_append_then_attend(ops, draw, device, lengths, kv_heads, group, dim, normed, page_tokens, is_fp8):
    lengths, spare = lengths[:9] if INTERPRETED else lengths, 6
    ours = random_cache(draw, lengths, kv_heads, dim, spare, page_tokens, is_fp8)
    theirs = widened(ours)
    cos, sin, norms = draw(20, dim), draw(20, dim), (draw(dim), draw(dim)) if normed else None
    wide_norms = norms and (norms[0].float(), norms[1].float())
    for _ in range(spare):
        qkv = draw(len(lengths), kv_heads * (group + 2) * dim)
        qkv[0, -1] = 1000 if is_fp8 else 1  # beyond the range of FP8, so it must saturate
        positions = torch.randint(20, (len(lengths),), dtype=torch.int32, device=device)
        queries = ops.rotate_and_append(qkv, ours, Rotations(cos, sin, positions), norms, 1e-6)
        wide_rotations = Rotations(cos.float(), sin.float(), positions)
        assert_close(
            queries, torch_ops.rotate_and_append(qkv.float(), theirs, wide_rotations, wide_norms, 1e-6)
        )
        assert_close(
            ops.attend(queries, ours, dim**-0.5), torch_ops.attend(queries.float(), widened(ours), dim**-0.5)
        )
        ours.lengths.add_(1)
    for stored, expected in zip(ours[:2], theirs[:2], strict=True):
        assert torch.equal(stored.float().isnan(), expected.float().isnan())
        assert_close(stored.float().nan_to_num(), expected.float().nan_to_num(), stored.dtype)
