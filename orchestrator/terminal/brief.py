"""The answer of `ab`: a row for each variant, and a sentence."""

import os

from rich.console import Console

from orchestrator.analysis.caveats import all_caveats
from orchestrator.analysis.conclusion import Conclusion
from orchestrator.analysis.describe import describe
from orchestrator.analysis.run_data import RunData
from orchestrator.analysis.words import in_handy_unit
from orchestrator.model.plan import AB_TIMES
from orchestrator.model.status import Status
from orchestrator.model.units import convert, time_unit
from orchestrator.terminal import columns, results
from orchestrator.terminal.table import Column, print_table
from orchestrator.terminal.text import say, say_wrapped


def show(out: Console, run_data: RunData, conclusion: Conclusion) -> None:
    lead = results.lead_metrics(run_data, ())
    shown = columns.config_columns(run_data, run_data.results, lead)
    is_all_ok = all(result.status is Status.OK and not result.unmet for result in run_data.results)
    shown = [one for one in shown if one.title != "repeats" and (one.title != "status" or not is_all_ok)]
    for metric in lead:
        if unit := time_unit(metric, run_data.plan.units):
            at = next(index for index, one in enumerate(shown) if one.title.split(" (")[0] == metric)
            shown[at] = times(run_data, metric, unit)
    print_table(out, shown)
    results.failures(out, run_data, run_data.results, results.MOST_CAUSES)
    described = describe(conclusion, run_data)
    say_wrapped(out, f"{described.headline}.", "bold")
    left_out = [one.result for standing in conclusion.standings for one in standing.disqualified]
    for title, sentences in described.parts.items():
        if title != "Ruled out" or not all(result.status.is_failure for result in left_out):  # as said above
            say_wrapped(out, " ".join(sentences))
    for note in all_caveats(run_data):
        say_wrapped(
            out, f"Note: {note.text if len(note.configs) == len(run_data.results) else note}", "yellow"
        )
    say(
        out,
        f"Results: {min(str(run_data.folder.path), os.path.relpath(run_data.folder.path), key=len)}",
        "dim",
    )


def times(run_data: RunData, metric: str, unit: str) -> Column:
    cells = []
    for result in run_data.results:
        value, ends = result.number(metric), result.interval(metric)
        cells.append("" if value is None else time_with_interval(value, ends, unit))
    return Column("time" if metric in AB_TIMES else metric, cells)


def time_with_interval(value: float, ends: tuple[float, float] | None, unit: str) -> str:
    """Return "11.88 ms ±2.1%", or both ends of an interval that is too wide for that."""
    time, handy = in_handy_unit(value, unit).split()
    low, high = (convert(end, unit, handy) for end in ends) if ends else (None, None)
    interval = columns.estimate(convert(value, unit, handy), low, high).partition(" ")[2]
    return f"{time} {handy} {interval}".rstrip()
