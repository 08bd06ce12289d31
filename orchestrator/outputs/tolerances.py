"""How far an output may be from its baseline's, if the task does not say."""

from orchestrator.outputs.saved import PYTHON, Leaf

# The default rtol. Each is about 15 steps of its dtype's rounding, but for the wide dtypes, which also
# have to allow for long sums in another order.
BY_DTYPE = {
    "bfloat16": 0.1,
    "float16": 0.015,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float64": 1e-9,
    "complex128": 1e-9,
}
FLOAT8 = 0.5
# Rounding puts only a few values near the limit. So in a leaf of at least MANY values, the differences'
# norm may be no more than this share of the default rtol, relative to the baseline's norm.
NORM_SHARE, MANY = 0.3, 100
MASKED = -9_900  # a value below this is taken for a mask, as in attention scores, and sets no scale


def default_rtol(leaf: Leaf) -> float:
    if leaf.library == PYTHON and leaf.dtype == "float64":  # it has often come from a tensor's item()
        return BY_DTYPE["float32"]
    return FLOAT8 if leaf.dtype.startswith("float8") else BY_DTYPE.get(leaf.dtype, 0.0)
