"""A real Ray cluster on this machine's loopback address, with logical GPUs. Tests use it too."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from typing_extensions import Self

from orchestrator.cluster.connect import answers

RAY = shutil.which("ray", path=Path(sys.executable).parent) or "ray"
LOOPBACK = "127.0.0.2"  # Ray would replace 127.0.0.1 with the machine's outside address


class LocalCluster:
    """`env` is what a driver needs in order to find it, and to meet no other Ray."""

    def __init__(self) -> None:
        self._root = tempfile.TemporaryDirectory(prefix="rs", ignore_cleanup_errors=True)
        home = Path(self._root.name)
        # Without this file a Ray head asks cloud metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        (home / ".ray").mkdir()
        (home / ".ray" / "auth_token").write_text(os.urandom(32).hex())
        self.env = {
            "HOME": str(home),
            "RAY_TMPDIR": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        self.nodes: list[subprocess.Popen[bytes]] = []
        self.address = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for node in list(self.nodes):
            self.kill(node)
        self._root.cleanup()

    def head(self, gpus: int, cpus: int, *flags: str) -> subprocess.Popen[bytes]:
        with socket.create_server((LOOPBACK, 0)) as free:
            port = free.getsockname()[1]
        self.address = f"{LOOPBACK}:{port}"
        # So that a dead node is noticed in seconds.
        patience = {"health_check_period_ms": 1000, "health_check_failure_threshold": 5}
        own = [f"--port={port}", "--include-dashboard=false", f"--system-config={json.dumps(patience)}"]
        node = self._start(gpus, cpus, "--head", *own, *flags)
        assert answers(self.address)
        return node

    def worker(self, gpus: int, cpus: int, *flags: str, **env: str) -> subprocess.Popen[bytes]:
        return self._start(gpus, cpus, f"--address={self.address}", *flags, **env)

    def _start(self, gpus: int, cpus: int, *flags: str, **env: str) -> subprocess.Popen[bytes]:
        sizes = [f"--num-gpus={gpus}", f"--num-cpus={cpus}", f"--object-store-memory={200 * 2**20}"]
        ports = ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        variables = os.environ | self.env | {"PYTHONUNBUFFERED": "1"} | env
        with tempfile.NamedTemporaryFile(dir=self._root.name, delete=False) as log:
            command = [RAY, "start", "--block", f"--node-ip-address={LOOPBACK}", *sizes, *ports, *flags]
            node = subprocess.Popen(command, env=variables, stdout=log, stderr=log, start_new_session=True)
        self.nodes.append(node)
        deadline = time.monotonic() + 120
        while "block forever" not in (output := Path(log.name).read_text()):
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"ray start failed:\n{output}")
            time.sleep(0.1)
        return node

    def kill(self, node: subprocess.Popen[bytes]) -> None:
        """As if the machine had lost power."""
        with suppress(psutil.NoSuchProcess):
            for process in [psutil.Process(node.pid), *psutil.Process(node.pid).children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()
        self.nodes.remove(node)
