"""Choosing one config of a run by `AXIS=VALUE` arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import and_more
from orchestrator.cli.arguments import overrides
from orchestrator.errors import BadInput, unknown
from orchestrator.model.config import grouped
from orchestrator.model.revisions import COMMIT
from orchestrator.plan.axes import Text, readings
from orchestrator.results.config_result import ConfigResult


def one_config(
    run_data: RunData,
    arguments: Sequence[str],
    allowed: Sequence[ConfigResult],
    why_not: str,
    same: Callable[[str], str] = str,
) -> ConfigResult:
    """Return the one of the `allowed` configs that has these values. `why_not` is said of any other.

    Configs count as one if `same` gives one result for their ids.
    """
    plan, matching = run_data.plan, run_data.results
    for axis, texts in overrides(arguments).items():
        if axis not in plan.axes:
            raise unknown("axis", axis, plan.axes)
        having = [r for r in run_data.results if any(has_value(run_data, r, axis, text) for text in texts)]
        if not having:
            values = dict.fromkeys(str(plan.shown(result.config)[axis]) for result in run_data.results)
            raise unknown(f"value of {axis}", texts[0], values)
        keys = {result.key for result in having}
        matching = [result for result in matching if result.key in keys]
    keys = {result.key for result in allowed}
    found = [result for result in matching if result.key in keys]
    found = [alike[0] for alike in grouped(found, lambda result: same(result.key)).values()]
    if not matching:
        raise BadInput(f"no config has all of {' '.join(arguments)}")
    if not found:
        raise BadInput(f"{plan.label(matching[0].config)} {why_not}")
    if len(found) > 1:
        raise BadInput(
            f"that leaves {len(found)} configs; name one: {and_more([plan.label(r.config) for r in found])}"
        )
    return found[0]


def has_value(run_data: RunData, result: ConfigResult, axis: str, text: str) -> bool:
    value: Any = result.config[axis]
    if axis == COMMIT and (revision := run_data.plan.revisions.get(value)):
        return text in (value, revision.name) or revision.commit.startswith(text)
    return value in readings(text) or Text(text).unquoted == str(run_data.plan.shown(result.config)[axis])
