"""Comparing a saved value with its baseline's."""

import array
import ast
import importlib.util
import math
import pickle
import traceback
from collections import namedtuple
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from orchestrator.errors import Unsupported
from orchestrator.outputs import arrays
from orchestrator.outputs.saved import BYTES, CONSTANT, PYTHON, TEXT, Leaf, Manifest, Saved
from orchestrator.outputs.writing import TYPECODES

LONGEST_REASON = 400


def by_path(manifest: Manifest) -> dict[str, Leaf]:
    return {leaf.path: leaf for leaf in manifest.leaves}


def other_layout(ours: Leaf, theirs: Leaf) -> str:
    return f"{ours.path} is {ours.layout} where the baseline has {theirs.layout}"


def structure_difference(ours: dict[str, Leaf], theirs: dict[str, Leaf]) -> str | None:
    for path, expected in theirs.items():
        if path not in ours:
            return f"{path} is missing; the baseline has {expected.layout} there"
        leaf = ours[path]
        is_same_kind = leaf.dtype == expected.dtype or (leaf.is_numeric and expected.is_numeric)
        if leaf.shape != expected.shape or not is_same_kind:
            return other_layout(leaf, expected)
    extra = next((path for path in ours if path not in theirs), None)
    return extra and f"{extra} is there, and the baseline has no such part"


def by_tolerance(variant: Saved, baseline: Saved, exactly: bool = False) -> str | None:
    """Return how the variant differs, by the limits that were saved with it."""
    from orchestrator.outputs.differences import Side, difference

    manifest = variant.read_manifest()
    rtol, atol = (0.0, 0.0) if exactly else (manifest.rtol, manifest.atol)
    ours, theirs = by_path(manifest), by_path(baseline.read_manifest())
    if found := structure_difference(ours, theirs):
        return found
    for path, leaf in ours.items():
        if found := difference(Side(variant, leaf), Side(baseline, theirs[path]), rtol, atol):
            return found
    return None


def by_own_test(pickled: Path, name: str, variant: Saved, baseline: Saved) -> str | None:
    """Return how the variant fails the task's own test. Raise `Unsupported` if the test does."""
    theirs = by_path(baseline.read_manifest())
    for leaf in variant.read_manifest().leaves:  # broadcasting would hide a wrong shape from the test
        expected = theirs.get(leaf.path)
        if expected and PYTHON not in (leaf.library, expected.library) and leaf.shape != expected.shape:
            return other_layout(leaf, expected)

    check = pickle.loads(pickled.read_bytes())
    values = value_of(variant), value_of(baseline)
    try:
        if passes(check(*values)):
            return None
    except Unsupported:
        raise
    except Exception as error:
        is_explained = isinstance(error, AssertionError) and str(error)
        text = str(error) if is_explained else "".join(traceback.format_exception_only(error))
        words = text.split()
        while len(" ".join(words)) > LONGEST_REASON:  # between words: half a secret could not be masked
            words = words[: min(len(words) - 1, LONGEST_REASON)]
        return f"{name} fails its check: {' '.join(words)}"
    largest = by_tolerance(variant, baseline, exactly=True) if importlib.util.find_spec("numpy") else None
    return f"{name} fails its check" + (f". Compared exactly, {largest}" if largest else "")


def passes(answer: Any) -> bool:
    """Read what a task's test returned. One that asserts returns None."""
    if answer is None or isinstance(answer, bool):
        return answer is not False
    if arrays.library_of(answer) and arrays.dtype_of(answer) == "bool":
        return bool(answer.all())
    raise TypeError(f"check= must return True or False, not a {type(answer).__name__}")


def value_of(saved: Saved) -> Any:
    manifest = saved.read_manifest()

    def build(nest: Any) -> Any:
        if isinstance(nest, int):
            return leaf_value(saved, manifest.leaves[nest])
        kind, pairs = nest
        items = {key: build(item) for key, item in pairs}
        if kind == "dict":
            return items
        if kind == "fields":
            return SimpleNamespace(**items)
        if kind == "namedtuple":
            return namedtuple("Output", items, rename=True)(*items.values())
        return {"list": list, "tuple": tuple, "set": list}[kind](items.values())

    return build(manifest.nest)


def leaf_value(saved: Saved, leaf: Leaf) -> Any:
    data = saved.read(leaf)
    if leaf.dtype == TEXT:
        return data.decode(errors="surrogatepass")
    if leaf.dtype == BYTES:
        return bytes(data)
    if leaf.dtype == CONSTANT:
        return ast.literal_eval(data.decode())
    if leaf.library == PYTHON:
        numbers: list[Any] = array.array(TYPECODES[leaf.dtype], data).tolist()
        return nested([bool(bit) for bit in numbers] if leaf.dtype == "bool" else numbers, leaf.shape)
    import numpy as np

    stored = np.frombuffer(data, arrays.stored_as(leaf.dtype)).reshape(leaf.shape)
    return arrays.rebuilt(stored, leaf.dtype, leaf.library)


def nested(numbers: list[Any], shape: list[int]) -> Any:
    if len(shape) <= 1:
        return numbers if shape else numbers[0]
    step = math.prod(shape[1:])
    return [nested(numbers[row * step : (row + 1) * step], shape[1:]) for row in range(shape[0])]
