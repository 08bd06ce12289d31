from collections import Counter

import pytest

from orchestrator import BadInput
from orchestrator.plan.needs import Shape
from orchestrator.steer.capacity import Capacity, Node, reserve

HEAD, H100, A100 = Node(0, 16), Node(8, 96, "H100"), Node(4, 48, "A100")


def held(shape, alive, addable=(), earlier=None):
    return reserve([shape], Capacity(Counter(alive), Counter(addable)), earlier)[shape]


def test_without_a_gpu_a_trial_gets_cores():
    assert held(Shape(), [HEAD]) == Shape(0, 4)


def test_it_does_not_fall_back_where_a_gpu_can_be_added():
    assert held(Shape(), [HEAD], addable=[H100]) == Shape(1)


@pytest.mark.parametrize(
    ("shape", "alive"),
    [(Shape(16), [H100, H100]), (Shape(2), [HEAD]), (Shape(1, None, "B200"), [H100]), (Shape(0, 97), [H100])],
)
def test_what_no_node_can_meet_is_refused_with_what_there_is(shape, alive):
    with pytest.raises(BadInput, match=r"the cluster has \d nodes? with .*CPU cores"):
        held(shape, alive)


def test_a_mixed_cluster_uses_one_model_and_stays_with_it():
    assert held(Shape(), [H100, A100]).accelerator == "H100"
    assert held(Shape(), [H100, A100], earlier="NVIDIA A100-SXM4-80GB").accelerator == "A100"
