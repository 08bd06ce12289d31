"""Everything about one machine. A cluster's nodes each run this."""

from orchestrator.doctor import gpus, host, software
from orchestrator.doctor.finding import Finding


def examine() -> list[Finding]:
    of_gpus = list(gpus.examine())
    has_gpu = any(finding.text.startswith("GPU ") for finding in of_gpus)
    return [*of_gpus, *host.examine(), *software.examine(has_gpu)]
