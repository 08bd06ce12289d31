"""`vllm bench serve --save-result`: one flat object."""

from orchestrator.model.question import Objective
from orchestrator.model.readout import Case, Readout
from orchestrator.model.status import Status
from orchestrator.subjects.command.readers.parts import UNNAMED, Row, numbers, the_only

RATES = {
    "output_throughput": "tokens/s",
    "total_token_throughput": "tokens/s",
    "request_throughput": "requests/s",
    "request_goodput": "requests/s",
}


def recognises(row: Row) -> bool:
    has_rate = "output_throughput" in row or {"request_throughput", "num_prompts"} <= row.keys()
    return has_rate and not {"completed", "failed", "p99_ttft_ms"}.isdisjoint(row)


def read(rows: list[Row]) -> Readout:
    row = the_only(rows)
    found = numbers(row)
    main = "output_throughput" if "output_throughput" in found else "request_throughput"  # embeddings
    metrics = {main: found[main]} | found
    if "failed" not in metrics and {"num_prompts", "completed"} <= metrics.keys():  # older releases
        metrics["failed"] = max(0, metrics["num_prompts"] - metrics["completed"])
    case = Case(UNNAMED, metrics)
    if metrics.get("completed") == 0:
        cause = next(filter(None, row.get("errors") or []), "")
        case = Case(UNNAMED, metrics, status=Status.ERROR, error=f"every request failed. {cause}".strip(". "))
    units = RATES | {"duration": "s"} | {name: "ms" for name in metrics if name.endswith("_ms")}
    return Readout(
        [case], units, Objective(main, maximize=True), "failed==0" if metrics.get("failed") else None
    )
