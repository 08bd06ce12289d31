"""Everything about one machine. A cluster's nodes each run this."""

from orchestrator.doctor import gpus, host, software
from orchestrator.doctor.finding import Diagnosis
from orchestrator.slot.gpus import find


def examine() -> list[Diagnosis]:
    usable = {gpu.uuid for gpu in find()}
    findings = [*gpus.examine(usable), *host.examine(), *software.examine()]
    if usable and software.version("torch"):
        findings.append(software.torch_on_gpu())
    if software.version("triton"):
        findings.append(software.triton_compiler(has_gpu=bool(usable)))
    return findings
