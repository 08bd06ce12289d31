"""What the driver knows of a trial's outputs. The values themselves never leave the slot."""

from dataclasses import dataclass, field

from orchestrator.model.status import TextEnum


@dataclass(frozen=True)
class Output:
    """A summary of one value that a task gave to `measure.output`."""

    digest: str  # equal for values with equal structure, shapes, dtypes and bytes
    layout: str  # such as "float32[8, 128]"
    fault: str | None = None  # why it is wrong whatever the baseline gives, such as a NaN


Outputs = dict[str, Output]  # by name


class Agreement(TextEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"  # it could not be compared


@dataclass(frozen=True)
class OutputCheck:
    """How a trial's outputs compare with those of its baseline on the same seed."""

    trial: str  # the variant's trial id
    baseline: str  # the baseline's config id
    agreement: Agreement
    reason: str | None = None  # by how much they differ, or why they were not compared


@dataclass(frozen=True)
class Pairing:
    """What ties a trial to its baseline's trial in the same repeat."""

    seed: int
    baseline: str | None = None  # for a variant, its baseline's config id
    known: Outputs = field(default_factory=dict)  # the baseline's outputs on this seed, if it has run
    obstacle: str | None = None  # why the baseline must not be run again for a reference


def describe_missing(ours: Outputs, baseline: Outputs) -> str | None:
    """Return a message if the baseline has an output that the variant lacks."""
    for name, output in baseline.items():
        if name not in ours:
            return f"{name} is missing; the baseline gave {output.layout}"
    return None


def first_fault(outputs: Outputs) -> str | None:
    return next((output.fault for output in outputs.values() if output.fault), None)
