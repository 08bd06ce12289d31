"""What a cluster has or can add, and what each trial will hold of it."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import accumulate

from orchestrator.errors import BadInput
from orchestrator.model.needs import Resources


@dataclass(frozen=True)
class Node:
    gpus: int
    cpus: int
    accelerator: str | None = None

    def slots(self, resources: Resources) -> int:
        if resources.accelerator not in (None, self.accelerator):
            return 0
        return min(
            have // need for have, need in ((self.gpus, resources.gpus), (self.cpus, resources.cpus)) if need
        )


@dataclass(frozen=True)
class Capacity:
    alive: Counter[Node]
    addable: Counter[Node] = field(default_factory=Counter)  # by an autoscaler
    joining: int = 0  # machines that are expected, and whose size is not known yet
    cpus_per_core: int = 1  # Ray counts each hyperthread as a CPU
    untried: Counter[Node] = field(
        default_factory=Counter
    )  # to ask of an autoscaler whose limits are unknown

    def ray_cpus(self, resources: Resources) -> int:
        """Return the CPUs to hold so that a trial's cores are whole, with their other hyperthreads idle.

        That is never more than a node has which could run the trial on hyperthreads.
        """
        fitting = [node.cpus for node in self.alive + self.addable if node.slots(resources)]
        return min([(resources.cpus or 0) * self.cpus_per_core, *fitting])

    def slots(self, resources: Resources) -> int:
        """Return how many trials can run at once on the nodes that are alive."""
        return self._slots_on(self.alive, resources)

    def possible(self, resources: Resources) -> int:
        """Return how many can once the autoscaler has added all that it may."""
        return self._slots_on(self.alive + self.addable + self.untried, resources)

    def _slots_on(self, nodes: Counter[Node], resources: Resources) -> int:
        parts = [replace(part, cpus=self.ray_cpus(part)) for part in resources.on_nodes()]
        if len(parts) == 1:
            return sum(node.slots(parts[0]) * count for node, count in nodes.items())
        # The first k parts are the largest, and each trial needs k nodes that have room for the kth.
        hosts = [sum(count for node, count in nodes.items() if node.slots(part)) for part in parts]
        return min(count // k for k, count in enumerate(hosts, 1))

    def layout(self, each: Resources, ranks: int) -> tuple[int, ...]:
        """Return the number of ranks on each of as few nodes as can hold them, as evenly as they can.

        It is empty if the cluster is too small. Ranks get whole cores if there are enough.
        """
        for cpus_per_core in (self.cpus_per_core, 1):
            held = replace(each, cpus=each.cpus and each.cpus * cpus_per_core)
            nodes = (self.alive + self.addable).elements()
            rooms = sorted((node.slots(held) for node in nodes), reverse=True)
            count = next((k for k, total in enumerate(accumulate(rooms), 1) if total >= ranks), 0)
            shares: list[int] = []
            for room in reversed(rooms[:count]):
                shares.append(min(room, (ranks - sum(shares)) // (count - len(shares))))
            if shares:
                return tuple(sorted(shares, reverse=True))
        return ()

    def share(self, resources: Resources) -> float:
        """Return the part of the cluster's GPUs that a trial holds, or else of its cores."""
        parts, nodes = resources.on_nodes(), self.alive.items()
        if resources.gpus:
            return sum(part.gpus for part in parts) / max(1, sum(node.gpus * count for node, count in nodes))
        return sum(map(self.ray_cpus, parts)) / max(1, sum(node.cpus * count for node, count in nodes))

    def places(self, resources: Resources) -> int:
        """How many independent places could run a trial: GPUs, or else machines."""
        return (
            self.slots(resources)
            if resources.gpus
            else sum(n for node, n in self.alive.items() if node.slots(resources))
        )

    @property
    def has_gpu(self) -> bool:
        return any(node.gpus for node in self.alive + self.addable)

    @property
    def accelerators(self) -> set[str]:
        return {node.accelerator for node in self.alive + self.addable if node.gpus and node.accelerator}

    def __str__(self) -> str:
        def listed(nodes: Counter[Node]) -> str:
            sizes = (
                (Resources(node.gpus, node.cpus, node.accelerator), count) for node, count in nodes.items()
            )
            return "; ".join(f"{count} node{'s' * (count > 1)} with {size}" for size, count in sizes)

        text = listed(self.alive) + (f", and can add {listed(self.addable)}" if self.addable else "")
        return text + (", and an autoscaler may add more" if self.untried else "")


def reserve(
    demands: Collection[Resources], capacity: Capacity, earlier_gpu: str | None
) -> dict[Resources, Resources]:
    """Return what a trial will really hold, by demand. `earlier_gpu` is the model that the run has used."""
    model = one_model([s for s in demands if s.gpus and not s.accelerator], capacity, earlier_gpu)
    # A quarter of a machine: enough for a library's threads to matter, while several trials run at once.
    smallest = min((node.cpus for node in capacity.alive + capacity.addable if node.cpus), default=1)
    cores = max(1, smallest // max([4, *(resources.ranks or 1 for resources in demands)]))
    reserved = {}
    for resources in demands:
        if not resources.gpus or (resources.may_use_cpu and not capacity.has_gpu):
            is_alone = resources.takes_all_cores and not resources.ranks
            share = max(1, smallest // capacity.cpus_per_core) if is_alone else cores
            reserved[resources] = Resources(0, resources.cpus or share, ranks=resources.ranks)
        else:
            reserved[resources] = replace(resources, accelerator=resources.accelerator or model)
        if resources.ranks:
            layout = capacity.layout(reserved[resources], resources.ranks)
            if not layout:
                raise BadInput(f"a trial needs {reserved[resources]}, and the cluster has {capacity}")
            reserved[resources] = replace(reserved[resources], layout=layout)
        if not capacity.possible(reserved[resources]):
            raise BadInput(f"a trial needs {reserved[resources]} on one node, and the cluster has {capacity}")
        reserved[resources] = with_client(reserved[resources], resources.client_cpus, capacity)
    return reserved


def with_client(tested: Resources, cores: int, capacity: Capacity) -> Resources:
    """Add cores for the trial beside a set-up, if a node has room for both."""
    if not cores or not tested.cpus:  # without a count, the slot divides its share of the node
        return tested
    both = replace(tested, cpus=tested.cpus + cores, client_cpus=cores)
    return both if capacity.possible(both) else replace(tested, client_cpus=0)


def one_model(demands: Iterable[Resources], capacity: Capacity, earlier_gpu: str | None) -> str | None:
    """On a cluster with several models of GPU, the one to use: times from two must not be pooled."""
    if len(capacity.accelerators) < 2:
        return None

    def merit(model: str) -> tuple[int, bool, int]:
        slots = [
            capacity.possible(replace(resources, accelerator=model)) // (resources.ranks or 1)
            for resources in demands
        ]
        return shared_words(model, earlier_gpu or ""), all(slots), sum(slots)

    return max(sorted(capacity.accelerators), key=merit)


def shared_words(model: str, gpu_name: str) -> int:
    """Return how many words Ray's name of a model has, if NVML's `gpu_name` holds them in a row. Else 0.

    Ray calls the "NVIDIA RTX A6000" RTX-A6000. Of GeForce-RTX-4070 and GeForce-RTX-4070-Ti, the longer match
    is the right one.
    """
    words = model.replace("-", " ").split()
    name = " ".join(gpu_name.replace("-", " ").split())
    return len(words) if f" {' '.join(words)} " in f" {name} " else 0
