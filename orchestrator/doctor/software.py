"""Which of raysweep's extras are installed, and whether PyTorch and Triton can use the GPUs."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from orchestrator.cluster import compat
from orchestrator.doctor.finding import Diagnosis
from orchestrator.model.installation import install_command, installer, requirements
from orchestrator.version import VERSION

# This creates no CUDA context, so it does not disturb a sweep that is running.
ASK_TORCH = "import torch; torch.cuda.init(); print(torch.version.cuda)"
ASK_TORCH_S = 120


def version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def examine() -> Iterator[Diagnosis]:
    yield Diagnosis("ok", f"raysweep {VERSION}, Python {platform.python_version()}, Ray {version('ray')}")
    yield from ray_release()
    if not version("raysweep"):
        yield Diagnosis("note", "raysweep runs from a folder, so its extras are unknown", install_command())
        return
    for extra in metadata.metadata("raysweep").get_all("Provides-Extra") or ():
        if lacks := lacking(extra):
            yield Diagnosis("note", f"Extra {extra} lacks {', '.join(lacks)}", install_command(extra))
        else:
            has = (f"{wanted.name} {version(wanted.name)}" for wanted in requirements(extra))
            yield Diagnosis("ok", f"Extra {extra}: {', '.join(has)}")


def ray_release() -> Iterator[Diagnosis]:
    for gap in compat.missing_protections(is_on_network=False):
        yield Diagnosis("note", gap, shlex.join([*installer(), "--upgrade", "ray[default,tune]"]))
    if compat.release() > compat.NEWEST_TESTED:
        newest = ".".join(map(str, compat.NEWEST_TESTED))
        remedy = shlex.join([*installer(), f"ray=={newest}.*"])
        yield Diagnosis("note", f"raysweep was tested with Ray up to {newest}", f"if a sweep fails, {remedy}")


def triton_compiler(has_gpu: bool) -> Diagnosis:
    """Return whether Triton can build its launchers, which it does in the first trial that uses a kernel."""
    chosen = os.environ.get("CC")
    compiler = shutil.which(chosen) if chosen else shutil.which("gcc") or shutil.which("clang")
    header = Path(sysconfig.get_path("include", "posix_prefix"), "Python.h")
    lacks = []
    if not compiler:
        lacks.append(f"a C compiler (CC is {chosen}, which is no program)" if chosen else "a C compiler")
    if not header.exists():
        lacks.append(str(header))
    if not lacks:
        return Diagnosis("ok", f"Triton has a C compiler, {compiler}, and Python.h")
    text = f"Triton needs {' and '.join(lacks)}, or torch.compile and the KV study's kernels fail on a GPU"
    headers = f"python{sysconfig.get_python_version()}-dev"
    return Diagnosis(
        "warn" if has_gpu else "note", text, f"apt install gcc {headers}, or set CC to gcc or clang"
    )


def torch_on_gpu() -> Diagnosis:
    """Only torch can tell: it may be a CPU build, or one for a newer CUDA than the driver's."""
    torch = f"torch {version('torch')}"
    try:
        command = [sys.executable, "-c", ASK_TORCH]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=ASK_TORCH_S)
    except subprocess.TimeoutExpired:
        text = f"{torch} did not open the GPU within {ASK_TORCH_S} s"
        return Diagnosis("warn", text, "look for Xid errors in `dmesg`")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}"
        remedy = "install a CUDA build of torch, no newer than the CUDA version that `nvidia-smi` shows"
        return Diagnosis("warn", f"{torch} cannot use the GPU: {reason}", remedy)
    return Diagnosis("ok", f"{torch} can use the GPU, with CUDA {done.stdout.split()[-1]}")


def lacking(extra: str) -> list[str]:
    return [
        f"{wanted.name}{wanted.specifier}" + (f" (found {has})" if has else "")
        for wanted in requirements(extra)
        if not (has := version(wanted.name)) or not wanted.specifier.contains(has, prereleases=True)
    ]
