"""Which axes name a variant."""

import pytest

from orchestrator import Sweep, grid
from tests.report.kit import run_data_of

PLAIN = grid(method=["base", "other"], only=[None], size=[None])


@pytest.mark.parametrize(
    ("more", "names"),
    [
        (grid(method=["pool", "stream"], only=[None], size=[5]), ["method"]),
        (grid(method=["pool"], only=[None], size=[5, 6]), ["method", "size"]),
        (
            grid(method=["pool"], only=[None], size=[5]) + grid(method=["pool"], only=["up"], size=[None]),
            ["method", "only", "size"],
        ),
    ],
)
def test_a_size_is_named_unless_the_method_tells_it(more, names):
    baseline = {"method": "base", "only": None, "size": None}
    sweep = Sweep(lambda method, only, size: {}, PLAIN + more, baseline=baseline, minimize="ms")
    assert run_data_of(sweep, lambda config, repeat: {"ms": 1.0}).space.variant_names == names
