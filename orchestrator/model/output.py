"""What the driver knows of a trial's outputs. The values themselves never leave the slot."""

from dataclasses import dataclass, field

from orchestrator.model.status import TextEnum


@dataclass(frozen=True)
class Output:
    """A summary of a value that was given to `measure.output`, or of a `measure.time`'s checked calls."""

    digest: str  # equal for values with equal structure, shapes, dtypes and bytes
    layout: str  # such as "float32[8, 128]"
    fault: str | None = None  # why it is wrong whatever the baseline gives, such as a NaN
    rank: int = 0  # that gave it
    ranks: int = 1  # of its trial
    gap: str | None = None  # what agreeing with the baseline does not show


Outputs = dict[str, Output]  # by name, which for a rank other than 0 is as `of_rank` gives it


class Agreement(TextEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"  # it could not be compared
    UNLIKE_INPUTS = "unlike inputs"  # the task gave the two different values, which is its error

    @property
    def is_fault(self) -> bool:
        return self in (Agreement.DIFFERS, Agreement.UNLIKE_INPUTS)


@dataclass(frozen=True)
class OutputCheck:
    """How a trial's outputs compare with those of its baseline on the same seed."""

    trial: str  # the variant's trial id
    baseline: str  # the baseline's config id
    agreement: Agreement
    reason: str | None = None  # by how much they differ, or why some or all were not compared


@dataclass(frozen=True)
class Pairing:
    """What ties a trial to its baseline's trial in the same repeat."""

    seed: int
    baseline: str | None = None  # for a variant, its baseline's config id
    known: Outputs = field(default_factory=dict)  # the baseline's outputs on this seed, if it has run
    obstacle: str | None = None  # why the baseline must not be run again for a reference


def rank_count(outputs: Outputs) -> int:
    return max((output.ranks for output in outputs.values()), default=0)


def comparable(ours: Outputs, baseline: Outputs) -> tuple[Outputs, Outputs]:
    """Return the outputs to compare: every rank's, or only rank 0's if the numbers of ranks differ."""
    if rank_count(ours) == rank_count(baseline):
        return ours, baseline
    ours, baseline = ({name: one for name, one in side.items() if not one.rank} for side in (ours, baseline))
    return ours, baseline


def describe_missing(ours: Outputs, baseline: Outputs) -> str | None:
    """Return a message if the baseline has an output that the variant lacks."""
    for name, output in (comparable(ours, baseline)[1] if ours else baseline).items():
        if name not in ours:
            return f"{name} is missing; the baseline gave {output.layout}"
    return None


def first_fault(outputs: Outputs) -> str | None:
    return next((on_rank(one, one.fault) for one in outputs.values() if one.fault), None)


def on_rank(output: Output, finding: str) -> str:
    """Return a finding about an output, with its rank if there are several."""
    return f"rank {output.rank}: {finding}" if output.ranks > 1 else finding
