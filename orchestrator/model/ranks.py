"""The names under which a trial keeps what each of its ranks measured."""

import re

RANKS = "trial__ranks"  # how many there were
NODES = "trial__nodes"
DETAILS = "trial__rank_details"  # JSON: where each ran, its memory and its GPU's readings
STRAGGLER = "trial__straggler"
SCALING_AXIS = "scaling__axis"  # along which the efficiencies were judged
EFFICIENCY = "scaling__efficiency"  # for a rate of all ranks together, or the time for a fixed total of work
WEAK_EFFICIENCY = "scaling__weak_efficiency"  # for the time in which each rank does a fixed amount
UNTIL_COLLECTIVE = (
    "__until_collective"  # ends the name of a series: when in each call a rank reached the first
)


def of_rank(series: str, rank: int) -> str:
    """Return the name of one rank's own series or output."""
    return f"{series}__rank{rank}"


def split_rank(name: str) -> tuple[str, int | None]:
    """Undo `of_rank`. The rank is None for a series of the whole trial."""
    match = re.fullmatch(r"(.*)__rank(\d+)", name, re.DOTALL)
    return (match[1], int(match[2])) if match else (name, None)
