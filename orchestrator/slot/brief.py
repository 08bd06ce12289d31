"""What the driver tells slots."""

from dataclasses import dataclass

from orchestrator.plan.grid import Config
from orchestrator.plan.needs import Runtime, Shape
from orchestrator.plan.source import Source
from orchestrator.plan.work import Block


@dataclass(frozen=True)
class Brief:
    """The same for the whole sweep. It may hold secrets, so it is never written to a file."""

    version: str
    source: Source
    runtimes: list[Runtime]
    setup: str | None
    preparations: dict[Runtime, list[Config]]
    forwarded: dict[str, str]
    cwd: str
    driver_on_gpus: dict[str, set[int]]  # its pid, under the UUID of each GPU that it uses itself
    timeout: float
    grows: list[str]
    keep_contaminated: bool


@dataclass(frozen=True)
class Order:
    """One block, with what a slot needs to run it. Tune writes it to disk, so it holds no secret."""

    block: Block
    configs: dict[str, Config]
    runtimes: dict[str, int]  # each config's position in the brief's list
    reserved: Shape  # what is really held: on a cluster with no GPU, cores
    hardware: str | None  # the model that earlier trials of this kind ran on
    set_aside: list[str]  # places that must not run anything
