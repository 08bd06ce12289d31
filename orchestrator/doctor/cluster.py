"""The running cluster, if there is one, and each of its other nodes."""

from collections.abc import Iterator

from orchestrator.cluster.connect import choose, connected
from orchestrator.doctor import machine
from orchestrator.doctor.finding import Diagnosis, Section
from orchestrator.errors import BadInput


def examine(address: str | None) -> Iterator[Section]:
    stale: list[str] = []
    try:
        if not (found := choose(address, stale.append)):
            notes = [Diagnosis("note", text, "start it again with `ray start --head`") for text in stale]
            yield "Cluster", [*notes, Diagnosis("ok", "None is running, so a sweep starts a private Ray")]
            return
        with connected(found, False, stale.append):
            from orchestrator.cluster.inventory import Inventory, on_other_nodes

            capacity, answers = Inventory(joined=True)(), on_other_nodes(machine.examine)
    except BadInput as error:
        remedy = "check the address and ~/.ray/auth_token, or use --address local"
        yield "Cluster", [Diagnosis("warn", str(error), remedy)]
        return
    findings = [Diagnosis("ok", f"{found} has {capacity}")]
    if capacity.joining:
        text = f"{capacity.joining} of the cluster file's machines have not joined"
        findings.append(Diagnosis("warn", text, "see `ray monitor cluster.yaml`"))
    if len(capacity.accelerators) > 1:
        text = f"A run uses one of its models of GPU: {', '.join(sorted(capacity.accelerators))}"
        findings.append(Diagnosis("note", text, "choose it with accelerator="))
    yield "Cluster", findings
    for node, answer in answers:
        if isinstance(answer, Exception):
            reason = str(answer).strip().rpartition("\n")[2]
            answer = [Diagnosis("warn", f"It gave no answer: {reason}", "install the same raysweep there")]
        yield f"Node {node}", answer
