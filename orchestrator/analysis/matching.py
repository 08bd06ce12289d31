"""Finding the same config in several runs. It goes by the values, however each run spelled or stored them."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more, listed
from orchestrator.errors import BadInput, unknown
from orchestrator.model.config import Config, grouped, identity
from orchestrator.model.status import Status
from orchestrator.model.values import table_values
from orchestrator.results.config_result import ConfigResult

Pair = tuple[ConfigResult | None, ConfigResult | None]  # a config in the old run and in the new


def comparable(
    runs: Sequence[RunData], ignore: Collection[str], optional: Collection[str] = ()
) -> list[dict[str, Config]]:
    """Return each run's configs by id, in a form that is equal where they mean the same.

    Raise `BadInput` if a run lacks an axis that another uses, unless that is ignored or `optional`.
    """
    axes = dict.fromkeys(axis for run in runs for axis in run.plan.axes)
    for axis in ignore:
        if axis not in axes:
            raise unknown("axis", axis, axes)
    used = {
        a for run in runs for config in run.plan.configs.values() for a in config if config[a] is not None
    }
    for run in runs:
        if lacking := sorted(used.difference(run.plan.axes, ignore, optional)):
            flags = " ".join(f"--ignore {axis}" for axis in lacking)
            raise BadInput(
                f"{run.folder.path} has no axis {listed(lacking)}; to match without it, add {flags}"
            )
    found: list[dict[str, Config]] = [{key: {} for key in run.plan.configs} for run in runs]
    for axis in (axis for axis in axes if axis not in ignore):
        meant = [meanings(run, axis) for run in runs]
        texts = {value for own in meant for value in own.values() if isinstance(value, str)}
        for run, own, configs in zip(runs, meant, found, strict=True):
            for point in run.space.points:
                typed = point.config.get(axis)  # it decides where another run has kept it as text
                value = typed if isinstance(typed, str) and typed in texts else own[point.result.key]
                configs[point.result.key][axis] = value
    return found


def meanings(run: RunData, axis: str) -> dict[str, Any]:
    """Return each config's value on an axis, as a number wherever that loses nothing."""
    values = {key: config.get(axis) for key, config in run.plan.configs.items()}
    distinct = {repr(value): value for value in values.values()}
    spelled = table_values(axis, [value for value in distinct.values() if isinstance(value, str)])
    plain = {name: whole(spelled[v] if isinstance(v, str) else v) for name, v in distinct.items()}
    counts = Counter(map(repr, plain.values()))  # a run that has both 2 and 2.0 tells them apart
    plain |= {name: value for name, value in distinct.items() if counts[repr(plain[name])] > 1}
    return {key: plain[repr(value)] for key, value in values.items()}


def whole(value: Any) -> Any:
    """Return a value with 2 in place of each 2.0."""
    if isinstance(value, list):
        return list(map(whole, value))
    if isinstance(value, dict):
        return {name: whole(one) for name, one in value.items()}
    return int(value) if isinstance(value, float) and value.is_integer() else value


def by_values(run: RunData, configs: dict[str, Config]) -> dict[str, list[ConfigResult]]:
    """Group a run's results by the id of their comparable configs."""
    return grouped(run.results, lambda result: identity(configs[result.key]))


def only_one(run: RunData, alike: Sequence[ConfigResult]) -> ConfigResult:
    """Return the one config of a run that matches. Raise `BadInput` if `--ignore` has left several."""
    if len(alike) > 1:
        names = and_more([run.plan.label(result.config) for result in alike])
        raise BadInput(
            f"with --ignore, {len(alike)} configs of {run.folder.path} match the same one: {names}"
        )
    return alike[0]


def matched(old: RunData, new: RunData, ignore: Collection[str]) -> list[Pair]:
    """Return each config of either run with its like in the other, or with None.

    A config that failed before it gave any benchmark stands for each that it has in the other run.
    """
    configs = comparable([old, new], ignore)
    unnamed = dict.fromkeys({*old.plan.apart, *new.plan.apart}.difference(ignore))

    def partners(ours: RunData, own: dict[str, Config], theirs: RunData, other: dict[str, Config]) -> dict:
        index, found = by_values(theirs, other), {}
        for result in ours.results:
            failed = [
                r for r in index.get(identity(own[result.key] | unnamed), ()) if r.status is not Status.OK
            ]
            if alike := index.get(identity(own[result.key])) or failed:
                found[result] = only_one(theirs, alike)
        return found

    earlier, later = partners(new, configs[1], old, configs[0]), partners(old, configs[0], new, configs[1])
    standing_in = {*earlier.values(), *later.values()}
    pairs: list[Pair] = [(earlier.get(r), r) for r in new.results if r in earlier or r not in standing_in]
    pairs += [(r, later.get(r)) for r in old.results if r in later or r not in standing_in]
    return list(dict.fromkeys(pairs))
