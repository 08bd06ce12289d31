"""A slot: runs the blocks that it is given on its GPUs, one fresh process after another."""

import secrets
import socket
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from orchestrator.environments.cache import BuildFailed
from orchestrator.measure.team import Meeting
from orchestrator.model.compile_caches import CACHE, CacheState
from orchestrator.model.config import Config, at_least_as_large
from orchestrator.model.installation import setup_command
from orchestrator.model.revisions import COMMIT
from orchestrator.model.status import Status
from orchestrator.model.trial import Activity, Exclusion, TrialSpec
from orchestrator.slot import ranks
from orchestrator.slot.comparer import Comparer
from orchestrator.slot.events import Event, Finished, Refusal
from orchestrator.slot.launcher import CannotImport
from orchestrator.slot.output_checks import BlockChecks, Compared, Interrupted, TrialWithOutputs
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.peaks import PeakMeter
from orchestrator.slot.pool import CANNOT_LOAD, CannotPrepare, waiting
from orchestrator.slot.ranks import Partner
from orchestrator.slot.runner import Launch, Runner, TakesTurns
from orchestrator.slot.screening.screener import Screener
from orchestrator.slot.settings import BlockRequest, SlotSettings
from orchestrator.slot.supervise import Ending
from orchestrator.trial import own

CONTAMINATED_ATTEMPTS, KILLED_ATTEMPTS = 3, 4
WARM_UP = "a warm-up, as a compiler cache was filled while it ran"


class TooLate(Exception):
    """The time for a block's screenings is over, and the rest of them are dropped."""


class Slot:
    def __init__(
        self,
        settings: SlotSettings,
        visible: str,
        threads: int,
        partners: Sequence[Partner] = (),
        address: str = "127.0.0.1",
    ) -> None:
        """The first three are the `Runner`'s. `partners` reach this node at `address`."""
        self._settings, self._partners, self._address = settings, partners, address
        self._runner = Runner(settings, visible, threads)
        self.stop = self._runner.stop
        self._comparer = Comparer(self._runner, settings)
        self._scratch = self._comparer.scratch
        self._peaks = PeakMeter(self._runner, settings)
        self._screener = Screener(self._runner, self._comparer, self._peaks, settings)
        self.extend, self.end_in = self._screener.extend, self._screener.end_in
        self._failed_references: dict[str, str] = {}  # why each of these baselines cannot run here

    def activity(self) -> Activity | None:
        return self._runner.activity()

    def close(self) -> None:
        self._runner.close()
        self._scratch.close()
        self._peaks.close()

    def run(self, block_request: BlockRequest, place: str) -> Generator[Event]:
        refusals = [partner.refusal(block_request, place).result() for partner in self._partners]
        if refusal := self._runner.refusal(block_request, place) or next(filter(None, refusals), None):
            yield refusal
            return
        alone = partial(self._run_alone, block_request, place)
        try:
            if block_request.screening:
                yield from self._screener.run(block_request, place, alone)
            else:
                yield from alone(block_request.block.specs, False)
        finally:
            self._runner.stages.clear()
        yield from self._runner.stages.take_disturbed()

    def _run_alone(
        self, block_request: BlockRequest, place: str, specs: Sequence[TrialSpec], as_pilots: bool
    ) -> Iterator[Event]:
        """Run these trials of a block one after another. Pilots end once one calls `measure.time`."""
        block_request = replace(block_request, block=replace(block_request.block, specs=list(specs)))
        checks = BlockChecks(
            block_request,
            partial(self._run_reference, block_request, place),
            partial(self._compare, block_request),
        )
        with closing(checks), suppress(TakesTurns, TooLate):
            yield from self._run_trials(block_request, place, checks, as_pilots)

    def _run_trials(
        self, block_request: BlockRequest, place: str, checks: BlockChecks, as_pilots: bool
    ) -> Iterator[Event]:
        too_large: list[Config] = []
        for spec in block_request.block.specs:
            config = block_request.configs[spec.key]
            if any(at_least_as_large(config, other, self._settings.grows) for other in too_large):
                yield from checks.after(spec, None)
                continue
            outputs = TrialOutputs(self._scratch if checks.needs_files(spec) else None, self._runner.secrets)
            try:
                seed = block_request.pairings[spec].seed
                launch = Launch(block_request, spec, place, seed, outputs, is_pilot=as_pilots)
                if block_request.screening:
                    launch = replace(launch, must_end=self._screener.is_late)
                for finished in self._attempts(launch):
                    yield finished
            except (TakesTurns, TooLate):
                outputs.clear()
                raise
            except CANNOT_LOAD as error:
                message = self._runner.secrets.mask_output(str(error))
                if isinstance(error, CannotImport) and (install := self._settings.task.install):
                    message += f". On {socket.gethostname()}, run: {setup_command(install)}"
                is_sweeps_fault = (
                    isinstance(error, CannotPrepare) or len(self._settings.task.environments) == 1
                )
                if is_sweeps_fault and not isinstance(error, BuildFailed) and COMMIT not in config:
                    yield Refusal(place, message, bad_input=True)
                    return
                # With one interpreter or revision of several, it is a failure of the configs that chose it.
                output = error.output if isinstance(error, BuildFailed) else ""
                failed = self._runner.bare_trial(block_request, spec, place, Status.ERROR, message)
                finished = Finished(failed, f"{output}{message}".encode())
                yield finished
            if finished.trial.status is Status.OOM and not finished.exclusion:
                too_large.append(config)
            yield from checks.after(spec, TrialWithOutputs(finished.trial, outputs))

    def _run_reference(
        self, block_request: BlockRequest, place: str, spec: TrialSpec, seed: int
    ) -> TrialWithOutputs | str:
        """Run a baseline that is not in the block, only for its outputs. Return why not, if that fails."""
        if spec.key in self._failed_references:
            return self._failed_references[spec.key]
        count = block_request.ranks.get(spec.key) or 0
        layout = ranks.layout_within(block_request.reserved, count)
        if layout is None:
            return f"its baseline could not run beside it (it needs GPUs for {count} ranks)"
        outputs = TrialOutputs(self._scratch, self._runner.secrets)
        try:
            launch = Launch(block_request, spec, place, seed, outputs, is_measured=False)
            finished, ending = self._once(launch, layout)
        except CANNOT_LOAD as error:
            reason = self._runner.secrets.mask_output(str(error))
        else:
            if finished.trial.status is Status.OK:
                return TrialWithOutputs(finished.trial, outputs)
            outputs.clear()
            if ending.killed:
                raise Interrupted
            reason = f"{finished.trial.status}: {finished.trial.error}"
        self._failed_references[spec.key] = f"its baseline could not run beside it ({reason})"
        return self._failed_references[spec.key]

    def _compare(
        self, block_request: BlockRequest, name: str, variant: TrialWithOutputs, baseline: TrialWithOutputs
    ) -> Compared:
        """Compare one output, on the node that has both of its files."""
        spec, node = TrialSpec(variant.trial.key, variant.trial.repeat), variant.outputs.nodes.get(name, 0)
        files = variant.outputs.files[name], baseline.outputs.files[name]
        if not node:
            return self._comparer.compare(block_request, spec, node, name, *files)
        return self._partners[node - 1].compare(block_request, spec, node, name, *files)

    def _attempts(self, launch: Launch) -> Iterator[Finished]:
        """Run a trial again after a warm-up, and a few times if it was disturbed or killed."""
        contaminated, killed, block_request = 0, 0, launch.block_request
        while True:
            if launch.must_end():
                raise TooLate
            launch.outputs.clear()
            finished, ending = self._once(launch, block_request.reserved.layout)
            if not ending.result and launch.must_end():
                raise TooLate
            trial, exclusion = finished.trial, None
            if trial.columns.get(CACHE) == CacheState.OVERTAKEN:  # it should have waited, and now has
                continue
            contamination = trial.columns.get("gpu__contamination")
            disturbed = contamination and trial.status is not Status.UNSUPPORTED
            killed += ending.killed
            if trial.columns.get(CACHE) == CacheState.WARM_UP and trial.status is Status.OK:
                exclusion = Exclusion(WARM_UP)
            elif ending.killed and killed < KILLED_ATTEMPTS:
                exclusion = Exclusion(str(trial.error))
            elif disturbed and not self._settings.keep_contaminated:
                contaminated += 1
                exclusion = Exclusion(str(contamination), gave_up=contaminated >= CONTAMINATED_ATTEMPTS)
            trial = trial if exclusion else self._peaks.rated(block_request, trial)
            yield replace(finished, trial=trial, exclusion=exclusion)
            if not exclusion or exclusion.gave_up:
                return

    def _once(self, launch: Launch, layout: tuple[int, ...]) -> tuple[Finished, Ending]:
        """Run one attempt at a trial, on all of its nodes."""
        runner, is_alone = self._runner, launch.block_request.repeats_take_turns
        turn = runner.warm_ups.turn(launch.spec.key, is_alone, waiting(runner.say, self.stop))
        with runner.working_on(launch.spec), turn:
            finished, ending = self._with_ranks(launch, layout) if layout else runner.run(launch)
            if finished.trial.columns.get(CACHE) == CacheState.WARM_UP:
                runner.warm_ups.expect_more()
        return finished, ending

    def _with_ranks(self, launch: Launch, layout: tuple[int, ...]) -> tuple[Finished, Ending]:
        block_request, spec, partners = launch.block_request, launch.spec, self._partners[: len(layout) - 1]
        loading = [partner.load(block_request, spec) for partner in partners]
        self._runner.load(block_request, spec)
        for future in loading:
            if error := future.result():
                raise error
        if launch.must_end():  # if this node ended before they met, the others would wait for it
            raise TooLate
        # Giving way to builds that wait could leave two such trials waiting for each other's nodes.
        holding = [partner.hold_off_builds() for partner in partners]
        self._runner.hold_off_builds(gives_way=not partners)
        for held in holding:
            held.result()
        with own.free_port() as port, own.free_port() as master_port:
            meeting = Meeting(self._address, port, master_port, secrets.token_hex(16))
            first, *others = (ranks.Part(meeting, layout, node) for node in range(len(layout)))
            running = [
                partner.run(block_request, spec, launch.seed, part, bool(launch.outputs.scratch))
                for partner, part in zip(partners, others, strict=True)
            ]

            def must_end() -> bool:
                """The other nodes end by themselves when this one does."""
                has_lost_a_node = any(future.done() and future.exception() for future in running)
                return has_lost_a_node or launch.must_end()

            ours = self._runner.run(replace(launch, part=first, must_end=must_end))
            nodes = [ours]
            for node, (partner, done) in enumerate(zip(partners, running, strict=True), 1):
                finished, ending, files, folder = done.result()
                nodes.append((finished, ending))
                if folder:
                    launch.outputs.add_node(node, files, partial(partner.delete, folder))
            return ranks.of_trial(nodes, sum(layout))
