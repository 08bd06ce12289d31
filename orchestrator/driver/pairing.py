"""Pairing a block's trials with their baselines, and seeing that no output goes uncompared."""

from collections import Counter
from collections.abc import Iterable

from orchestrator.driver.run_writer import RunWriter
from orchestrator.model.output import Agreement, OutputCheck, Pairing
from orchestrator.model.trial import Block, Trial, TrialSpec
from orchestrator.results.state import RunState

NEVER_COMPARED = "run again, as it was stopped before its output was compared"
ATTEMPTS = 3  # at a trial and its comparison; then it is the comparison that takes the slot down


def pairings(state: RunState, specs: Iterable[TrialSpec]) -> dict[TrialSpec, Pairing]:
    return {spec: pairing(state, spec) for spec in specs}


def pairing(state: RunState, spec: TrialSpec) -> Pairing:
    seed, baseline = state.plan.seed_of(spec.key, spec.repeat), state.plan.pairs.get(spec.key)
    if not baseline:
        return Pairing(seed)
    earlier = state.measured(baseline).get(spec.repeat)
    known = earlier.outputs if earlier and earlier.columns.get("trial__seed") == seed else {}
    status, _ = state.status(baseline)
    has_failed = status.is_failure and state.halted(baseline) and not known
    return Pairing(
        seed, baseline, known, f"its baseline ended with the status {status}" if has_failed else None
    )


def awaiting_comparison(state: RunState, keys: Iterable[str]) -> list[Trial]:
    found = []
    for key in keys:
        findings = state.output_findings(key)
        found += [state.counted(key)[repeat] for repeat, finding in findings.items() if finding.is_awaited]
    return found


class LooseEnds:
    """Deals with the trials whose block has ended before their outputs were compared."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._attempts: Counter[TrialSpec] = Counter()

    def tie_up(self, block: Block) -> None:
        """Stop counting those trials, so that they run again."""
        state = self._writer.state
        for trial in awaiting_comparison(state, {spec.key for spec in block.specs}):
            if trial.block != block.id:
                continue
            # Repeats beyond the first ones count as one, since each new attempt takes a new number.
            spec = TrialSpec(trial.key, min(trial.repeat, state.plan.policy.fewest))
            self._attempts[spec] += 1
            if self._attempts[spec] < ATTEMPTS:
                self._writer.exclude([trial], NEVER_COMPARED)
            else:
                baseline, reason = (
                    state.plan.pairs[trial.key],
                    f"the comparison was cut short {ATTEMPTS} times",
                )
                self._writer.check(OutputCheck(trial.id, baseline, Agreement.UNCHECKED, reason))
