from collections import Counter

import pytest

from orchestrator import BadInput
from orchestrator.model.needs import Resources
from orchestrator.steer.capacity import Capacity, Node, reserve

HEAD, H100, A100 = Node(0, 16), Node(8, 96, "H100"), Node(4, 48, "A100")


def held(resources, alive, addable=(), earlier=None):
    return reserve([resources], Capacity(Counter(alive), Counter(addable)), earlier)[resources]


def test_without_a_gpu_a_trial_gets_cores():
    assert held(Resources(), [HEAD]) == Resources(0, 4)


def test_it_does_not_fall_back_where_a_gpu_can_be_added():
    assert held(Resources(), [HEAD], addable=[H100]) == Resources(1)


@pytest.mark.parametrize(
    ("resources", "alive"),
    [
        (Resources(16), [H100, H100]),
        (Resources(2), [HEAD]),
        (Resources(1, None, "B200"), [H100]),
        (Resources(0, 97), [H100]),
    ],
)
def test_what_no_node_can_meet_is_refused_with_what_there_is(resources, alive):
    with pytest.raises(BadInput, match=r"the cluster has \d nodes? with .*CPU cores"):
        held(resources, alive)


def test_a_mixed_cluster_uses_one_model_and_stays_with_it():
    assert held(Resources(), [H100, A100]).accelerator == "H100"
    assert held(Resources(), [H100, A100], earlier="NVIDIA A100-SXM4-80GB").accelerator == "A100"
