"""`--results`: one reader for each benchmark tool's result file, and one for any other.

A tool's module has `recognises(row)` and `read(rows)`. A row is one of the file's JSON objects or CSV rows.
"""

from orchestrator.model.readout import Readout
from orchestrator.subjects.command.readers import (
    aiperf,
    any_tool,
    bench_serving,
    google_benchmark,
    llama_bench,
    nvbench,
    pytest_benchmark,
)
from orchestrator.subjects.command.readers.formats import parse
from orchestrator.subjects.command.readers.parts import Unreadable

TOOLS = {
    "llama-bench": llama_bench,
    "Google Benchmark": google_benchmark,
    "pytest-benchmark": pytest_benchmark,
    "vllm bench serve": bench_serving,
    "aiperf": aiperf,
    "nvbench": nvbench,
}


def read(text: str, path: str | None = None, key: tuple[str, ...] = ()) -> Readout:
    """Return the cases in a result file. A file with one result has one case, whose name is empty.

    `path` says where the rows are, and `key` which of their fields name a case. With either, no tool is
    looked for.
    """
    rows = parse(text, key)
    if path or key:
        return any_tool.read(rows, path, key)
    for name, tool in TOOLS.items():
        if own := [row for row in rows if tool.recognises(row)]:  # stdout may hold lines of other JSON
            try:
                return tool.read(own)
            except (KeyError, TypeError, ValueError, AttributeError) as error:
                raise Unreadable(
                    f"it looks like the results of {name}, in a form that is not known ({error!r}). "
                    "Name its rows with --results-rows and --results-key"
                ) from None
    return any_tool.read(rows, path, key)
