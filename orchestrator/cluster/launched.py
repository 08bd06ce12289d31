"""What `ray up` leaves on a cluster's head."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml


def cluster_file() -> dict[str, Any]:
    """Empty on any other machine."""
    with suppress(OSError, yaml.YAMLError):
        config = yaml.safe_load(Path("~/ray_bootstrap_config.yaml").expanduser().read_bytes())
        if isinstance(config, dict):
            return config
    return {}


def fetch_command(folder: Path) -> str | None:
    """The command that copies a run folder from this head to the machine that ran `ray up`."""
    if not cluster_file().get("cluster_name"):
        return None
    return shlex.join(["ray", "rsync-down", "cluster.yaml", f"{folder}/", f"{folder.name}/"])


def missing_module_hint(error: str) -> str | None:
    """What to do on such a head about an error that comes from a missing module."""
    missing = re.search(r"No module named '(\w+)", error)
    if not missing or not cluster_file().get("cluster_name"):
        return None
    name = missing[1]
    return (
        f"`ray submit` copies only the sweep file. If {name} is your own module, add "
        f'"~/{name}.py": "./{name}.py" (or its folder) to file_mounts in cluster.yaml; if it is a library, '
        "install it in setup_commands. Then run `ray up --no-restart cluster.yaml`."
    )
