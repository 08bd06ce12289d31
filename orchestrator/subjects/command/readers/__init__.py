"""`--results`: one reader for each benchmark tool's result file, and one for any other.

A tool's module has `recognises(row)` and `read(rows)`. A row is one of the file's JSON objects or CSV rows.
Cases with one name are the tool's own repetitions.
"""

from dataclasses import replace

from orchestrator.model.readout import Readout
from orchestrator.subjects.command.readers import (
    aiperf,
    any_tool,
    bench_serving,
    go_test,
    google_benchmark,
    hyperfine,
    llama_bench,
    nvbench,
    pytest_benchmark,
)
from orchestrator.subjects.command.readers.formats import parse
from orchestrator.subjects.command.readers.parts import UNNAMED, Unreadable, combined, read_cells
from orchestrator.subjects.command.reading import EVERY, Reading

TOOLS = {
    "llama-bench": llama_bench,
    "Google Benchmark": google_benchmark,
    "pytest-benchmark": pytest_benchmark,
    "vLLM or SGLang": bench_serving,
    "aiperf": aiperf,
    "nvbench": nvbench,
    "hyperfine": hyperfine,
}


def read(text: str, path: str | None, key: tuple[str, ...], reading: Reading, stdout: bytes = b"") -> Readout:
    """Return the cases in a result file. A file with one result has one case, whose name is empty.

    `path` says where the rows are, and `key` which of their fields name a case. With either, no tool is
    looked for.
    """
    if path or key:
        return any_tool.read(parse(text, key), path, key, reading)
    if rows := go_test.rows(text):
        return with_repetitions_combined(go_test.read(rows), reading)
    rows = parse(text)
    for name, tool in TOOLS.items():
        if own := [row for row in rows if tool.recognises(row)]:  # stdout may hold lines of other JSON
            read_cells(own, reading, lambda column: True)
            try:
                readout = tool.read(bench_serving.with_prompts(own, stdout))
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise Unreadable(
                    f"it looks like the results of {name}, in a form that is not known ({error!r}). "
                    "Name its rows with --results-rows and --results-key"
                ) from None
            return with_repetitions_combined(readout, reading)
    return any_tool.read(rows, path, key, reading)


def with_repetitions_combined(readout: Readout, reading: Reading) -> Readout:
    """A named benchmark's are averaged, unless the user says otherwise. Several loads may be unlike."""
    if readout.objective and not reading.needed:
        reading = replace(reading, needed=frozenset([readout.objective.metric]))
    if any(case.name != UNNAMED for case in readout.cases):
        reading = replace(reading, take={EVERY: "mean", **reading.take})
    advice = ". If the runs are different cases, name the fields that tell them apart with --results-key"
    return replace(readout, cases=combined(readout.cases, bench_serving.keeping_failures(reading), advice))
