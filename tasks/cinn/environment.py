"""Where Paddle's interpreter is. Its pins and NVIDIA libraries cannot share an environment with torch's."""

import hashlib
import os
import shutil
from pathlib import Path

SETUP = "python -m tasks.cinn.setup"
PADDLE_VERSION = "3.3.1"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
# Each node expands the "~" for itself.
FOLDER = "~/.cache/raysweep/paddle"
OWN_PYTHON = "RAYSWEEP_PADDLE_PYTHON"


def python() -> str:
    return os.environ.get(OWN_PYTHON) or f"{FOLDER}/bin/python"


def stamp_file() -> Path:
    """It names the pins and the build, and is written last, so a set-up that was cut short has none."""
    return Path(FOLDER, "raysweep-stamp").expanduser()


def pins() -> str:
    return hashlib.sha256(PADDLE_VERSION.encode() + REQUIREMENTS.read_bytes()).hexdigest()[:12]


def installed_build() -> str | None:
    """The build in the environment, such as "cpu". None if it is missing, unfinished or out of date."""
    try:
        digest, _, build = stamp_file().read_text().partition(" ")
    except OSError:
        return None
    return build if digest == pins() and Path(FOLDER, "bin/python").expanduser().exists() else None


def require() -> None:
    """Raise a `ValueError` if this machine has no interpreter for the trials."""
    if own := os.environ.get(OWN_PYTHON):
        if not shutil.which(os.path.expanduser(own)):
            raise ValueError(f"{OWN_PYTHON} is {own}, which is no program; unset it, and run `{SETUP}`")
    elif not installed_build():
        state = "is unfinished or out of date" if Path(FOLDER).expanduser().exists() else "is missing"
        raise ValueError(
            f"Paddle's environment ({FOLDER}) {state}. Create it on every node with `{SETUP} --gpu`, "
            "or without --gpu for a CPU"
        )
