from collections import Counter

import pytest

from orchestrator import BadInput
from orchestrator.model.capacity import Capacity, Node, reserve
from orchestrator.model.needs import Resources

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


CARDS = {
    "NVIDIA RTX A6000": "RTX-A6000",
    "NVIDIA RTX 6000 Ada Generation": "RTX-6000",
    "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTX-PRO-6000",
    "NVIDIA GeForce RTX 4070": "GeForce-RTX-4070",
    "NVIDIA GeForce RTX 4070 Ti": "GeForce-RTX-4070-Ti",
    "NVIDIA A10": "A10",
    "NVIDIA A100-SXM4-80GB": "A100",
    "Tesla T4": "T4",
}


@pytest.mark.parametrize("earlier", CARDS)
def test_a_resumed_run_stays_with_its_card_although_others_are_more(earlier):
    nodes = [Node(1 if name == earlier else 8, 16, model) for name, model in CARDS.items()]
    assert held(Resources(), nodes, earlier=earlier).accelerator == CARDS[earlier]


@pytest.mark.parametrize(("cpus", "ray_cpus", "slots"), [(1, 2, 8), (4, 8, 2), (12, 16, 1), (16, 16, 1)])
def test_a_cores_other_hyperthread_is_held_too(cpus, ray_cpus, slots):
    capacity, demand = Capacity(Counter([HEAD]), cpus_per_core=2), Resources(0, cpus)
    assert reserve([demand], capacity, None)[demand] == demand
    assert (capacity.ray_cpus(demand), capacity.slots(demand)) == (ray_cpus, slots)
