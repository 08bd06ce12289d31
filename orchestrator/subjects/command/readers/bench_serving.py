"""`vllm bench serve --save-result` and SGLang's `bench_serving --output-file`: a flat object for each run.

SGLang's has no count of failures. It has `errors`, with an entry for each request, under `--output-details`.
"""

import re
from dataclasses import replace

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.serving import OUTPUT_TOKENS, SHORTEST_SHARE
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import UNNAMED, Row, numbers
from orchestrator.subjects.command.reading import Reading

FAILED, COMPLETED = "failed", "completed"
TOKEN_RATES = ("output_throughput", "input_throughput", "total_throughput", "total_token_throughput")
UNITS = dict.fromkeys(TOKEN_RATES, "tokens/s") | {
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
    "duration": "s",
}
LATENCY = re.compile(r"(mean|median|p[\d.]+)_\w+_ms")
SGLANG_ARGUMENTS = re.compile(rb"^benchmark_args=Namespace\(.*\bnum_prompts=(\d+)", re.MULTILINE)
ONE_REQUEST_A_PROMPT = ("random", "random-ids", "sharegpt")  # SGLang's other data sets may send more or fewer


def recognises(row: Row) -> bool:
    has_rate = "output_throughput" in row or {"request_throughput", "num_prompts"} <= row.keys()
    return has_rate and not {COMPLETED, FAILED, "p99_ttft_ms"}.isdisjoint(row)


def read(rows: list[Row]) -> Readout:
    main = (
        "output_throughput" if "output_throughput" in numbers(rows[0]) else "request_throughput"
    )  # embeddings
    cases = [Case(UNNAMED, {main: found[main]} | found) for found in map(numbers, rows)]
    units = UNITS | {name: "ms" for name in cases[0].metrics if name.endswith("_ms")}
    return with_requests(Readout(cases, units, Objective(main, maximize=True)), rows)


def with_prompts(rows: list[Row], stdout: bytes) -> list[Row]:
    """Add how many requests SGLang was to send, which it prints but does not save."""
    counts = SGLANG_ARGUMENTS.findall(stdout)
    if len(counts) != len(rows):
        return rows
    return [
        {"num_prompts": int(count)} | row if row.get("dataset_name") in ONE_REQUEST_A_PROMPT else row
        for row, count in zip(rows, counts, strict=True)
    ]


def with_requests(readout: Readout, rows: list[Row]) -> Readout:
    """Return a readout that has a case for each row, so that failed requests and short answers cannot win."""
    cases = [case_with_requests(case, row) for case, row in zip(readout.cases, rows, strict=True)]
    amounts = {OUTPUT_TOKENS: SHORTEST_SHARE}
    if any(FAILED not in case.metrics for case in cases):  # then only a rival shows that some are missing
        amounts[COMPLETED] = 1.0
    require = f"{FAILED}==0" if any(case.metrics.get(FAILED) for case in cases) else None
    return replace(readout, cases=cases, require=require, amounts=amounts)


def case_with_requests(case: Case, row: Row) -> Case:
    found = numbers(row)
    errors = row["errors"] if isinstance(row.get("errors"), list) else []
    # Both tools write 0 for a latency of which they have no sample.
    metrics = {
        name: None if value == 0 and LATENCY.fullmatch(name) else value
        for name, value in case.metrics.items()
    }
    completed, sent = found.get(COMPLETED), len(errors) or found.get("num_prompts")
    if FAILED not in found and sent:
        metrics[FAILED] = sum(map(bool, errors)) if completed is None else max(0, sent - completed)
    if completed and "total_output_tokens" in found:
        metrics[OUTPUT_TOKENS] = found["total_output_tokens"] / completed
    if completed == 0:
        error = f"every request failed. {next(filter(None, errors), '')}".strip(". \n")
        return replace(case, metrics=metrics, status=Status.ERROR, error=error)
    return replace(case, metrics=metrics)


def keeping_failures(reading: Reading) -> Reading:
    """A median of several runs must not hide the one whose requests failed."""
    return replace(reading, take={FAILED: "max", **reading.take})
