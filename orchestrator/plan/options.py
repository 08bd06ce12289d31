"""The options of one run. The command's flags and `Sweep.run` both come from this table.

It imports pydantic only to check a value, since `--help` reads it too.
"""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any

from orchestrator.errors import BadInput, unknown

MOST_CONFIGS = 1_000_000
MOST_SEARCHED = 10_000  # the plan is written again for each one
ADAPTIVE = {"max_repeats", "budget", "precision", "best"}
HOW_TRIALS_RUN = {"quick", "timeout", "max_parallel", "build", "fixed", "packages", "address", "forward_env"}
HOW_TRIALS_RUN |= {"cold", "keep_contaminated"}  # run.json keeps these, for `explain`
NOT_IN_A_BISECTION = {"repeats", "budget", "best", "sample", "search", "fail_if_slower", "fail_if_unclear"}
NOT_IN_A_BISECTION |= {"tune", "largest"}
# Options that a flag displaces from a sweep's file, and the other way round.
OPPOSITES = (
    ({"repeats"}, ADAPTIVE),
    ({"sample"}, {"search", "tune"}),
    ({"tune"}, {"repeats", "budget"}),
    ({"largest"}, {"best", "sample", "search", "tune"}),
    ({"bisect"}, NOT_IN_A_BISECTION),
)


def option(default: Any, takes: str | None, text: str, **bounds: float) -> Any:
    return field(default=default, metadata={"takes": takes, "help": text, "bounds": bounds})


def switch(text: str) -> Any:
    return option(False, None, text)


@dataclass(frozen=True)
class Options:
    given: frozenset[str] = frozenset()  # the names of those that were set
    overrides: dict[str, Any] = field(default_factory=dict)
    profiled: bool = field(default=False)  # for `raysweep explain`
    out: Path | None = option(None, "DIR", "run folder (default: one in runs/)")
    spent_s: float = field(default=0.0)  # by the command before the sweep began, which `--tune` counts
    quick: bool = switch("run the study's small preset, 3 repeats of each config")
    dry_run: bool = switch("print the plan and run nothing")
    sample: int | None = option(None, "N", "run N random configs of the grid", ge=1, le=MOST_CONFIGS)
    search: int | None = option(None, "N", "run up to N configs, chosen by a model", ge=1, le=MOST_SEARCHED)
    tune: float | None = option(None, "SECONDS", "find and confirm the best config within this time", gt=0)
    largest: str | None = option(None, "AXIS", "find the largest value that runs and meets --require")
    seed: int = option(0, "N", "seed of --sample, --search and --tune", ge=0, lt=2**32)
    repeats: int | None = option(None, "N", "exactly N processes per config (default: as needed)", ge=1)
    max_repeats: int = option(20, "N", "cap on adaptive repeats", ge=3)
    budget: float | None = option(None, "SECONDS", "add no more repeats after this long", gt=0)
    precision: float = option(0.05, "SHARE", "repeat until the interval is within this share", gt=0, lt=1)
    tolerance: float | None = option(
        None, "SHARE", "the bound that `same` proves (default: 0.04, or 0.02 with --strict)", ge=0, lt=1
    )
    strict: bool = switch("limit the chance of any false verdict, in place of their share")
    best: bool = switch("race: drop configs that cannot win, and measure the winner again")
    each: tuple[str, ...] | None = option(
        None, "AXIS,...", "name a winner for each value of these axes; '' asks for one winner"
    )
    require: str | None = option(None, "CONSTRAINT", "a config that fails this never wins")
    where: str | None = option(None, "CONSTRAINT", "end with the best config of all that meets this")
    fail_if_slower: bool = switch("exit 3 if a config is slower than its baseline")
    fail_if_unclear: bool = switch("exit 3 if a config gets no verdict")
    timeout: float = option(3600, "SECONDS", "time limit of one trial", gt=0)
    max_parallel: int | None = option(None, "N", "run at most N trials at once", ge=1)
    git: str | tuple[str, ...] | None = option(
        None, "A,B|OLD..NEW", "compare these revisions with the first; `.` is the working tree"
    )
    bisect: bool = switch("with --git GOOD..BAD, find the first commit that is slower")
    build: str | None = option(None, "COMMAND", "with --git, build each revision with this shell command")
    fixed: tuple[str, ...] = option(
        (), "PATH", "with --git, take this from the working tree in every revision"
    )
    packages: tuple[str, ...] = option(
        (), "REQUIREMENT", "install this for trials, such as 'numpy=={version}'"
    )
    cold: bool = switch("start every trial with empty compiler caches")
    retry_failed: bool = switch("run the failed configs again")
    no_skip: bool = switch("run configs even if a smaller one ran out of memory")
    keep_contaminated: bool = switch("count trials on a shared or throttled GPU")
    allow_changes: bool = switch("add to a run made with other code, files, hardware or libraries")
    address: str | None = option(None, "HOST:PORT", "Ray cluster to join, or 'local' for a private one")
    forward_env: tuple[str, ...] = option((), "NAME", "pass this variable on to trials")
    verbose: bool = switch("show Ray's own output")

    @staticmethod
    def checked(**given: Any) -> "Options":
        values = {name: valid(name, value) for name, value in given.items()}
        options = Options(frozenset(name for name in values if values[name] is not False), **values)
        for name in ("build", "fixed"):
            if values.get(name) and options.git is None:
                raise BadInput(f"{flag(name)} is for revisions; add --git")
        return options


FIELDS: dict[str, Field[Any]] = {one.name: one for one in fields(Options) if one.name != "given"}


def valid(name: str, value: Any) -> Any:
    import pydantic

    if name not in FIELDS:
        raise unknown("option", name, FIELDS)
    if name == "each" and isinstance(value, str):
        value = value.split(",")
    if FIELDS[name].default == () and isinstance(value, str):
        value = [value]
    kind: Any = Annotated[FIELDS[name].type, pydantic.Field(**FIELDS[name].metadata.get("bounds", {}))]
    try:
        return pydantic.TypeAdapter(kind, config={"allow_inf_nan": False}).validate_python(value)
    except pydantic.ValidationError as error:
        raise BadInput(f"{flag(name)} {value}: {error.errors()[0]['msg']}") from None


def over(defaults: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """A sweep file's options under those of the command line, which also displace their opposites."""
    displaced: set[str] = set()
    for one, other in OPPOSITES:
        displaced |= (other if one & given.keys() else set()) | (one if other & given.keys() else set())
    return {name: value for name, value in defaults.items() if name not in displaced} | dict(given)


def flag(name: str) -> str:
    return "--with" if name == "packages" else "--" + name.replace("_", "-")
