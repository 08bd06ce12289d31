"""Building a saved output again, for a task's own test."""

import array
import ast
import math
from collections import namedtuple
from types import SimpleNamespace
from typing import Any

from orchestrator.outputs import arrays
from orchestrator.outputs.saved import BYTES, CONSTANT, PYTHON, TEXT, Leaf, Saved
from orchestrator.outputs.writing import TYPECODES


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
