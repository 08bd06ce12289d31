"""Which of raysweep's extras are installed, and whether PyTorch can use the GPUs."""

import platform
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata

from packaging.requirements import Requirement

from orchestrator.doctor.finding import Finding
from orchestrator.version import VERSION

# This creates no CUDA context, so it does not disturb a sweep that is running.
ASK_TORCH = "import torch; torch.cuda.init(); print(torch.version.cuda)"
ASK_TORCH_S = 120


def version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def examine() -> Iterator[Finding]:
    yield Finding("ok", f"raysweep {VERSION}, Python {platform.python_version()}, Ray {version('ray')}")
    if not version("raysweep"):
        yield Finding("note", "raysweep runs from a folder, so its extras are unknown", "pip install -e .")
        return
    for extra in metadata.metadata("raysweep").get_all("Provides-Extra") or ():
        if lacks := lacking(extra):
            yield Finding(
                "note", f"Extra {extra} lacks {', '.join(lacks)}", f"pip install 'raysweep[{extra}]'"
            )
        else:
            has = (f"{wanted.name} {version(wanted.name)}" for wanted in requirements(extra))
            yield Finding("ok", f"Extra {extra}: {', '.join(has)}")


def torch_on_gpu() -> Finding:
    """Only torch can tell: it may be a CPU build, or one for a newer CUDA than the driver's."""
    torch = f"torch {version('torch')}"
    try:
        command = [sys.executable, "-c", ASK_TORCH]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=ASK_TORCH_S)
    except subprocess.TimeoutExpired:
        text = f"{torch} did not open the GPU within {ASK_TORCH_S} s"
        return Finding("warn", text, "look for Xid errors in `dmesg`")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        remedy = "install a CUDA build of torch, no newer than the CUDA version that `nvidia-smi` shows"
        return Finding("warn", f"{torch} cannot use the GPU: {reason}", remedy)
    return Finding("ok", f"{torch} can use the GPU, with CUDA {done.stdout.split()[-1]}")


def lacking(extra: str) -> list[str]:
    return [
        f"{wanted.name}{wanted.specifier}" + (f" (found {has})" if has else "")
        for wanted in requirements(extra)
        if not (has := version(wanted.name)) or not wanted.specifier.contains(has, prereleases=True)
    ]


def requirements(extra: str) -> Iterator[Requirement]:
    for wanted in map(Requirement, metadata.requires("raysweep") or ()):
        marker = wanted.marker
        if marker and marker.evaluate({"extra": extra}) and not marker.evaluate({"extra": ""}):
            if wanted.name == "raysweep":
                yield from (inner for other in wanted.extras for inner in requirements(other))
            else:
                yield wanted
