"""Comparing the outputs of a block's variants with their baselines', as soon as both are on the slot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from orchestrator.model.output import (
    Agreement,
    OutputCheck,
    Outputs,
    comparable,
    describe_missing,
    first_fault,
    on_rank,
    rank_count,
)
from orchestrator.model.status import Status
from orchestrator.model.trial import Trial, TrialSpec
from orchestrator.slot.output_files import TrialOutputs
from orchestrator.slot.settings import BlockRequest

Compared = tuple[Agreement, str | None]


class Interrupted(Exception):
    """Something outside ended a comparison. The driver hears of no check, so it runs the trial again."""


@dataclass(frozen=True)
class TrialWithOutputs:
    """A trial, with its outputs' files."""

    trial: Trial
    outputs: TrialOutputs


Compare = Callable[[str, TrialWithOutputs, TrialWithOutputs], Compared]  # an output, a variant, a baseline


class BlockChecks:
    """Holds each trial's files for as long as a comparison needs them."""

    def __init__(
        self,
        block_request: BlockRequest,
        run_reference: Callable[[TrialSpec, int], TrialWithOutputs | str],
        compare: Compare,
    ) -> None:
        """`run_reference` runs a baseline on a seed, or says why it cannot."""
        self._pairings, self._run_reference, self._compare = block_request.pairings, run_reference, compare
        self._to_come = set(block_request.block.specs)
        # These three go by the baseline's spec.
        self._variants_to_come = Counter(filter(None, map(self._baseline_of, self._to_come)))
        self._waiting: dict[TrialSpec, list[TrialWithOutputs]] = defaultdict(list)
        self._baselines: dict[TrialSpec, TrialWithOutputs | str] = {}  # or why there is none

    def _baseline_of(self, spec: TrialSpec) -> TrialSpec | None:
        baseline = self._pairings[spec].baseline
        return TrialSpec(baseline, spec.repeat) if baseline else None

    def needs_files(self, spec: TrialSpec) -> bool:
        """Return whether the trial's outputs may be compared in this block."""
        return bool(self._baseline_of(spec)) or spec in self._variants_to_come

    def after(self, spec: TrialSpec, attempt: TrialWithOutputs | None) -> Iterator[OutputCheck]:
        """Take a trial of the block, or None if it was skipped, and make every check that is now possible."""
        self._to_come.discard(spec)
        baseline = self._baseline_of(spec)
        if baseline:
            self._variants_to_come[baseline] -= 1
            if attempt and needs_check(attempt.trial):
                self._waiting[baseline].append(attempt)
            elif attempt:
                attempt.outputs.clear()
        else:
            baseline = spec
            if attempt:
                self._baselines[baseline] = attempt
        if baseline in self._to_come:
            return

        while self._waiting[baseline]:
            variant = self._waiting[baseline].pop()
            try:
                finding = self._check(variant, baseline)
            except Interrupted:
                continue
            finally:
                variant.outputs.clear()
            yield OutputCheck(variant.trial.id, baseline.key, *finding)
        if not self._variants_to_come[baseline]:
            delete_files(self._baselines.pop(baseline, None))

    def close(self) -> None:
        for attempts in (self._baselines.values(), *self._waiting.values()):
            for attempt in attempts:
                delete_files(attempt)

    def _check(self, variant: TrialWithOutputs, spec: TrialSpec) -> Compared:
        ours = variant.trial.outputs
        if spec not in self._baselines:
            pairing = self._pairings[TrialSpec(variant.trial.key, spec.repeat)]
            if pairing.known and (finding := by_summaries(ours, pairing.known)):
                return finding
            self._baselines[spec] = pairing.obstacle or self._run_reference(spec, pairing.seed)
        baseline = self._baselines[spec]
        if isinstance(baseline, str):
            return Agreement.UNCHECKED, baseline
        return against(variant, baseline, self._compare)


def against(variant: TrialWithOutputs, baseline: TrialWithOutputs, compare: Compare) -> Compared:
    """Return how a variant's outputs agree with its baseline's."""
    if baseline.trial.status is not Status.OK:
        return Agreement.UNCHECKED, f"its baseline ended with the status {baseline.trial.status}"
    ours, theirs = variant.trial.outputs, baseline.trial.outputs
    if finding := by_summaries(ours, theirs):
        return finding
    result = without_differences(ours, theirs)
    for name in unequal(ours, theirs):
        agreement, reason = compare(name, variant, baseline)
        if agreement is not Agreement.AGREES:
            result = agreement, reason and on_rank(ours[name], reason)
        if agreement.is_fault:
            break
    return result


def needs_check(trial: Trial) -> bool:
    return trial.status is Status.OK and bool(trial.outputs) and not first_fault(trial.outputs)


def delete_files(attempt: TrialWithOutputs | str | None) -> None:
    if isinstance(attempt, TrialWithOutputs):
        attempt.outputs.clear()


def unequal(ours: Outputs, theirs: Outputs) -> list[str]:
    """Return the outputs that only a look at their values can judge."""
    ours, theirs = comparable(ours, theirs)
    usable = [name for name in ours if name in theirs and not theirs[name].fault]
    return [name for name in usable if ours[name].digest != theirs[name].digest]


def by_summaries(ours: Outputs, theirs: Outputs) -> Compared | None:
    """Return the finding, if the summaries alone settle it."""
    if missing := describe_missing(ours, theirs):
        return Agreement.DIFFERS, missing
    return None if unequal(ours, theirs) else without_differences(ours, theirs)


def without_differences(ours: Outputs, theirs: Outputs) -> Compared:
    """Return the finding, given that every output that can be compared agrees."""
    if fault := first_fault(theirs):
        return Agreement.UNCHECKED, f"its baseline is wrong ({fault})"
    if extra := [name for name in comparable(ours, theirs)[0] if name not in theirs]:
        return Agreement.UNCHECKED, f"its baseline gave no output named {extra[0]!r}"
    if rank_count(ours) != rank_count(theirs):
        counts = f"{rank_count(ours)} against its baseline's {rank_count(theirs)}"
        agreement = Agreement.AGREES if comparable(ours, theirs)[0] else Agreement.UNCHECKED
        return agreement, f"only rank 0's output is compared, as the numbers of ranks differ ({counts})"
    return Agreement.AGREES, None
