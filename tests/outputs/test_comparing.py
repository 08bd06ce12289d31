"""Saving and comparing values, in this process."""

import math
from collections import namedtuple
from dataclasses import dataclass
from itertools import count

import cloudpickle
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator import Unsupported, measure
from orchestrator.outputs import arrays, comparing
from orchestrator.outputs.compare import compare
from orchestrator.outputs.saved import Manifest, Saved
from orchestrator.outputs.writing import Writer

Pair = namedtuple("Pair", "first second")
numbers = count()


@dataclass
class Box:
    content: object


@pytest.fixture(scope="module")
def save(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")

    def write(value, rtol=None, atol=None, check=None):
        saved = Saved(str(folder / str(next(numbers))))
        with saved.data.open("wb") as file:
            writer = Writer(file)
            nest = writer.add(value, "y")
        saved.write_manifest(Manifest(writer.leaves, nest, rtol, atol))
        if check:
            saved.check.write_bytes(cloudpickle.dumps(check))
        return saved

    return write


@pytest.fixture(scope="module")
def differs(save):
    return lambda ours, theirs, **how: compare("y", save(ours, **how).stem, save(theirs).stem)["difference"]


def summary(value):
    writer = Writer(None)
    writer.add(value, "y")
    return writer.summary()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_honest_rounding_passes(differs, dtype):
    torch.manual_seed(0)
    a, b = torch.randn(2, 256, 256, dtype=torch.float64)
    assert differs(a.to(dtype) @ b.to(dtype), a @ b) is None
    assert differs(a @ b, a.to(dtype) @ b.to(dtype)) is None
    layer = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)
    network = torch.nn.Sequential(torch.nn.TransformerEncoder(layer, 4), torch.nn.Linear(64, 50)).double()
    inputs = torch.randn(4, 32, 64, dtype=torch.float64)
    expected = network(inputs)
    found = network.to(dtype)(inputs.to(dtype))
    for then in (torch.clone, torch.relu, torch.nn.functional.gelu, lambda y: y.softmax(-1)):
        assert differs(then(found), then(expected)) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_one_wrong_row_among_a_million(differs, dtype):
    torch.manual_seed(0)
    a, b = torch.randn(1_000_000, 16), torch.randn(16, 4)
    found = a.to(dtype) @ b.to(dtype)
    assert differs(found, a @ b) is None
    found[777_777] = found[5]
    message = differs(found, a @ b)
    assert message.startswith("y[777777, ") and " of 4,000,000 values are off" in message


def test_a_small_error_everywhere_fails(differs):
    values = torch.linspace(1, 2, 1000)
    assert "as a whole differs by 5" in differs((1.055 * values).bfloat16(), values)
    assert "the default for float32" in differs(1.001 * values, values)


def test_a_mask_does_not_widen_the_tolerance(differs):
    scores = torch.tensor([1.0, 2.0, -math.inf, *[torch.finfo().min] * 9])
    assert differs(scores.clone(), scores) is None
    assert "y[0] is 1.5 where the baseline has 1," in differs(scores + 0.5, scores)


@pytest.mark.parametrize(
    ("ours", "theirs", "words"),
    [
        (np.zeros((2, 3)), np.zeros((3, 2)), "y is float64[2, 3] where the baseline has float64[3, 2]"),
        (np.zeros(1), np.zeros(5), "float64[1] where"),
        ({"a": 1}, {"a": 1, "b": 2}, "y['b'] is missing"),
        ({"a": 1, "b": 2}, {"a": 1}, "y['b'] is there"),
        ([], [1.0], "int64[0] where"),
        (None, 1.0, "constant where"),
        ("1", 1, "text where"),
        (2**62 + 1, 2**62, f"is {2**62 + 1} where"),
        (2**70 + 1, 2**70, "differs from byte"),
        ([True, False], [True, True], "y[1] is False"),
        (math.inf, 1.0, "is inf where"),
        (1.0, math.inf, "has inf"),
        (1 + 2j, 1 + 3j, "a difference of 1"),
        ("one\ntwo\n", "one\ntoo\n", "in line 2"),
        ("one", "one more", "byte 3"),
        (Box([Pair(1, "a")]), Box([Pair(1, "b")]), "y['content'][0]['second'] differs"),
    ],
)
def test_what_differs_is_named(differs, ours, theirs, words):
    assert words in differs(ours, theirs)
    assert summary(ours).digest != summary(theirs).digest
    assert differs(ours, ours) is None


def test_libraries_and_containers_can_be_mixed(differs):
    assert differs([[1.0, 2.0], [3.0, 4.0]], torch.tensor([[1, 2], [3, 4]])) is None
    assert differs({"b": (1, 2), "a": np.float32(0.1)}, {"a": 0.1, "b": np.array([1, 2])}) is None
    assert differs(np.array(["a", "b"]), ["a", "b"]) is None
    assert summary({"a": 1, "b": {"x", "y"}}).digest == summary({"b": {"y", "x"}, "a": 1}).digest


@pytest.mark.parametrize(
    "value",
    [
        [1.0, 2.0, math.nan],
        *(
            sign * torch.tensor([math.inf, -math.inf, math.nan], dtype=dtype)
            for dtype in (torch.bfloat16, torch.float16, torch.float32)
            for sign in (1, -1)
        ),
    ],
)
def test_nan_is_found(value, monkeypatch):
    monkeypatch.setattr(arrays, "PIECE", 2)
    assert summary({"x": value}).fault == "y['x'][2] is NaN"


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 5), max_size=4), st.floats(0, 0.2), st.floats(0, 0.2), st.integers(0, 999))
def test_given_tolerances_mean_what_they_do_in_numpy(differs, shape, rtol, atol, seed):
    rng = np.random.default_rng(seed)
    expected = np.asarray(rng.normal(size=shape))
    found = np.asarray(expected + rng.normal(0, 0.1, shape), order="F")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arrays, "PIECE", 7)
        assert all(len(piece) <= 7 for piece in arrays.pieces(found, "numpy"))
        message = differs(found, expected, rtol=rtol, atol=atol)
    outside = np.count_nonzero(~np.isclose(found, expected, rtol, atol))
    assert bool(message) == bool(outside)
    assert not outside or found.size == 1 or f"; {outside:,} of " in message


def test_a_value_comes_back_as_it_was_given(save):
    tensor = torch.arange(6).reshape(2, 3).bfloat16().T.requires_grad_()
    plain = {"n": [[1, 2], [3, 4]], 5: ("é", b"x", None, True, 2**70), "p": Pair(1.5, [])}
    back = comparing.value_of(save([plain, Box(tensor), np.ones(2, "float16")]))
    assert back[0] == plain and back[0]["p"].first == 1.5
    assert back[1].content.dtype is torch.bfloat16 and back[1].content.equal(tensor)
    assert back[2].dtype == np.float16


def test_a_tasks_own_test(differs):
    def cosine(ours, theirs):
        return torch.cosine_similarity(ours, theirs, dim=0) > 0.99

    def refuse(ours, theirs):
        raise Unsupported("why not")

    values = torch.tensor([1.0, 2.0])
    assert differs(3 * values, values, check=cosine) is None
    assert "fails its check. Compared exactly, y[1] is -2" in differs(-values, values, check=cosine)
    assert "float32[1] where" in differs(values[:1], values, check=lambda a, b: True)
    assert differs(values + 1e-7, values, check=torch.testing.assert_close) is None
    assert "not close" in differs(values + 1, values, check=torch.testing.assert_close)
    assert "must return True or False" in differs(values, values, check=lambda a, b: 0.3)
    with pytest.raises(Unsupported):
        differs(1, 2, check=refuse)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        ({"value": [object()]}, r"output\[0\] is a object"),
        ({"value": 1, "rtol": -1}, "rtol must be"),
        ({"value": 1, "atol": math.nan}, "atol must be"),
        ({"value": 1, "atol": 1, "check": max}, "one or the other"),
        ({"value": "name", "name": 1}, "the value comes first"),
    ],
)
def test_bad_input(how, words):
    with pytest.raises((TypeError, ValueError), match=words):
        measure.output(**how)
