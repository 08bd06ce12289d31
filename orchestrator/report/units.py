"""The unit of each column, where it is known. None is guessed."""

from orchestrator.model.columns import TELEMETRY
from orchestrator.model.plan import Plan

ENGINES = {name: "GiB" for name in TELEMETRY if name.endswith("_gb")} | {
    "gpu__energy_j": "J",
    "gpu__temperature_c": "°C",
}


def units_of(plan: Plan) -> dict[str, str]:
    """Return the units to print beside names. One that a name already says is left out."""
    return {name: unit for name, unit in (ENGINES | plan.units).items() if unit and not says(name, unit)}


def says(name: str, unit: str) -> bool:
    """Return whether a name ends in its unit, as `time_ms` and `tokens_per_s` do."""
    return f"_{name.lower()}".endswith("_" + unit.lower().replace("/", "_per_"))


def with_unit(plan: Plan, name: str) -> str:
    unit = units_of(plan).get(name)
    return f"{name} ({unit})" if unit else name
