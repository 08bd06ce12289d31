"""The options of one run. The command's flags and `Sweep.run` both come from this table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import Self

from orchestrator.errors import BadInput, unknown

MOST_CONFIGS = 1_000_000
MOST_SEARCHED = 10_000  # Optuna's time for a suggestion grows with the number before it
ADAPTIVE = {"max_repeats", "budget", "precision"}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    overrides: dict[str, Any] = {}
    out: Path | None = Field(None, title="DIR", description="run folder (default: runs/<sweep file's name>)")
    quick: bool = Field(False, description="run the study's small preset, 3 repeats of each config")
    dry_run: bool = Field(False, description="print the plan and run nothing")
    sample: int | None = Field(
        None, ge=1, le=MOST_CONFIGS, title="N", description="run N random configs of the grid"
    )
    search: int | None = Field(
        None, ge=1, le=MOST_SEARCHED, title="N", description="run N configs of the grid, chosen by Optuna"
    )
    seed: int = Field(0, ge=0, lt=2**32, title="N", description="seed of --sample and --search")
    repeats: int | None = Field(
        None, ge=1, title="N", description="exactly N processes per config (default: as many as needed)"
    )
    max_repeats: int = Field(20, ge=3, title="N", description="cap on adaptive repeats")
    budget: float | None = Field(
        None, gt=0, title="SECONDS", description="add no more repeats once the sweep has run this long"
    )
    precision: float = Field(
        0.05, gt=0, lt=1, title="SHARE", description="repeat until the interval is within this share"
    )
    tolerance: float = Field(
        0.02, ge=0, lt=1, title="SHARE", description="a smaller difference counts as the same"
    )
    timeout: float = Field(3600, gt=0, title="SECONDS", description="time limit of one trial")
    retry_failed: bool = Field(False, description="run the failed configs again")
    no_skip: bool = Field(False, description="run configs even if a smaller one ran out of memory")
    keep_contaminated: bool = Field(False, description="count trials on a shared or overheated GPU")
    allow_changes: bool = Field(False, description="add to a run made with other code or library versions")
    address: str | None = Field(
        None, title="HOST:PORT", description="Ray cluster to join, or 'local' for a private one"
    )
    forward_env: list[str] = Field([], title="NAME", description="pass this variable on to trials")
    verbose: bool = Field(False, description="show Ray's own output")

    @classmethod
    def checked(cls, **given: Any) -> Self:
        for name in given:
            if name not in cls.model_fields:
                raise unknown("option", name, cls.model_fields)
        try:
            options = cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise BadInput(f"{flag(str(first['loc'][0]))} {first['input']}: {first['msg']}") from None
        if options.repeats and (clash := ADAPTIVE & set(given) - ({"budget"} if options.search else set())):
            raise BadInput(f"--repeats fixes the repeats, so {flag(min(clash))} would have no effect")
        if options.sample and options.search:
            raise BadInput("give either --sample or --search, not both")
        if "seed" in given and not (options.sample or options.search):
            raise BadInput("--seed is for --sample and --search; to set an axis called seed, write seed=N")
        return options


def over(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep file's options under those of the command line, which also displace their opposites."""
    displaced: set[str] = set()
    for one, other in (({"repeats"}, ADAPTIVE), ({"sample"}, {"search"})):
        displaced |= (other if one & given.keys() else set()) | (one if other & given.keys() else set())
    return {name: value for name, value in defaults.items() if name not in displaced} | dict(given)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")
