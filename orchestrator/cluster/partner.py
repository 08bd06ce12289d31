"""The actors that run a trial's ranks on the nodes other than its slot's own."""

import shutil
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from orchestrator.cluster.inventory import Assignment
from orchestrator.model.trial import TrialSpec
from orchestrator.outputs.saved import Saved
from orchestrator.slot.comparer import Comparer
from orchestrator.slot.events import Refusal
from orchestrator.slot.output_checks import Compared, Interrupted
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.pool import CANNOT_LOAD
from orchestrator.slot.ranks import Part, PartDone
from orchestrator.slot.runner import Launch, Runner
from orchestrator.slot.settings import BlockRequest, SlotSettings


class PartnerActor:
    """It ends with its slot, and then the watchdogs end its launchers."""

    def __init__(self, settings: SlotSettings) -> None:
        self._settings, self._assigned = settings, Assignment()
        self._runner: Runner | None = None
        self._comparer: Comparer | None = None
        self._threads = 0

    def _runner_for(self, block_request: BlockRequest) -> Runner:
        threads = self._assigned.threads(block_request.reserved)
        if self._runner and threads == self._threads:
            return self._runner
        if self._runner and self._comparer:
            self._runner.close()
            self._comparer.scratch.close()
        self._runner, self._threads = Runner(self._settings, self._assigned.visible, threads), threads
        self._comparer = Comparer(self._runner, self._settings)
        return self._runner

    def name(self) -> str:
        return self._assigned.name

    def refusal(self, block_request: BlockRequest, place: str) -> Refusal | None:
        return self._runner_for(block_request).refusal(block_request, place)

    def load(self, block_request: BlockRequest, spec: TrialSpec) -> Exception | None:
        try:
            self._runner_for(block_request).load(block_request, spec)
        except CANNOT_LOAD as error:
            error.args = (f"on {self._assigned.name}: {error}",)
            return error
        return None

    def hold_off_builds(self) -> None:
        assert self._runner
        self._runner.hold_off_builds(gives_way=False)

    def run(
        self, block_request: BlockRequest, spec: TrialSpec, seed: int, part: Part, keeps_files: bool
    ) -> PartDone:
        runner = self._runner_for(block_request)
        assert self._comparer
        outputs = TrialOutputs(self._comparer.scratch if keeps_files else None, runner.secrets)
        finished, ending = runner.run(Launch(block_request, spec, self._assigned.name, seed, outputs, part))
        return finished, ending, outputs.files, outputs.folder

    def compare(self, *arguments: Any) -> Compared | None:
        """Return None if the comparison was interrupted."""
        assert self._comparer
        try:
            return self._comparer.compare(*arguments)
        except Interrupted:
            return None

    def delete(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)


class RayPartner:
    """The slot's handle on a `PartnerActor`."""

    def __init__(self, actor: Any) -> None:
        self._actor = actor

    def name(self) -> str:
        return str(ray.get(self._actor.name.remote()))

    def refusal(self, block_request: BlockRequest, place: str) -> "Future[Refusal | None]":
        return self._actor.refusal.remote(block_request, place).future()

    def load(self, block_request: BlockRequest, spec: TrialSpec) -> "Future[Exception | None]":
        return self._actor.load.remote(block_request, spec).future()

    def hold_off_builds(self) -> "Future[None]":
        return self._actor.hold_off_builds.remote().future()

    def run(
        self, block_request: BlockRequest, spec: TrialSpec, seed: int, part: Part, keeps_files: bool
    ) -> "Future[PartDone]":
        return self._actor.run.remote(block_request, spec, seed, part, keeps_files).future()

    def compare(
        self, block_request: BlockRequest, spec: TrialSpec, node: int, name: str, ours: Saved, theirs: Saved
    ) -> Compared:
        found: Compared | None = ray.get(
            self._actor.compare.remote(block_request, spec, node, name, ours, theirs)
        )
        if not found:
            raise Interrupted
        return found

    def delete(self, folder: Path) -> None:
        self._actor.delete.remote(folder)

    def kill(self) -> None:
        ray.kill(self._actor)


def start_partners(settings: SlotSettings) -> list[RayPartner]:
    """Start a partner in each bundle of this slot's placement group but the first, which is the slot's."""
    group, partners = ray.util.get_current_placement_group(), []
    for index, bundle in list(enumerate(group.bundle_specs if group else ()))[1:]:
        where = PlacementGroupSchedulingStrategy(group, placement_group_bundle_index=index)
        held = {"num_gpus": bundle.get("GPU", 0), "num_cpus": bundle.get("CPU", 0)}
        actor: Any = ray.remote(PartnerActor)
        partners.append(RayPartner(actor.options(scheduling_strategy=where, **held).remote(settings)))
    return partners
