"""Machines made of namespaces. Each has its own network, processes, home and /tmp, and no route out."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil

from tests.kit import ROOT, eventually

ADDRESSES = {"laptop": "10.77.0.1", "head": "10.77.0.2", "worker1": "10.77.0.3", "worker2": "10.77.0.4"}
HOME = "/home/user"
SSHD = f"""\
HostKey {HOME}/.ssh/id_ed25519
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
"""
# With no network, a node starts with the project's libraries and the caches, but without the project.
BASHRC = f"""\
export PYTHON={os.path.realpath(sys.executable)} UV_OFFLINE=1 HF_HUB_OFFLINE=1
export RAY_health_check_period_ms=2000 RAY_health_check_timeout_ms=5000 RAY_health_check_failure_threshold=4
"""


class Host:
    def __init__(self, name, folder, key):
        self.name, self.address, self.folder = name, ADDRESSES[name], folder / name
        self.home = self.folder / "home" / "user"
        (self.home / ".ssh").mkdir(parents=True)
        (self.folder / "tmp").mkdir()
        (self.home / ".ssh" / "id_ed25519").touch(0o600)
        (self.home / ".ssh" / "id_ed25519").write_bytes(key.read_bytes())
        (self.home / ".ssh" / "authorized_keys").write_bytes(key.with_suffix(".pub").read_bytes())
        (self.home / ".ssh" / "sshd_config").write_text(SSHD)
        (self.home / ".bashrc").write_text(BASHRC)
        (self.folder / "passwd").write_text(
            f"root:x:0:0::{HOME}:/bin/bash\nsshd:x:99:99::/run/sshd:/bin/false\n"
        )
        (self.folder / "hosts").write_text(
            "127.0.0.1 localhost\n" + "".join(f"{address} {host}\n" for host, address in ADDRESSES.items())
        )
        spaces = ["--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = "\n".join([*self._boot(), "echo up", "read"])  # it ends with its input, so with this process
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": self.folder}
        self._process = subprocess.Popen(
            ["unshare", *spaces, "bash", "-ec", script], env=self._env(), **pipes
        )
        assert self._process.stdout.readline() == b"up\n"
        self.pid = psutil.Process(self._process.pid).children()[0].pid

    def _boot(self):
        yield f"hostname {self.name}; ip link set lo up"
        if self.name != "laptop":
            venv = "raysweep/.venv"
            yield self._private_copy(sys.prefix, venv)
            yield f"rm -f home/user/{venv}/stamp"
            scripts = f"grep -lI '^#!.*python' home/user/{venv}/bin/*"
            yield f"{scripts} | xargs sed -i '1c#!{HOME}/{venv}/bin/python'"
            yield self._private_copy(Path(os.environ["XDG_CACHE_HOME"], "uv"), ".cache/uv")
            yield self._private_copy(os.environ["HF_HOME"], ".cache/huggingface")
            yield f"mount -t tmpfs none {shlex.quote(str(ROOT))}"
        yield from self._keep(sys.base_prefix, *([ROOT, sys.prefix] if self.name == "laptop" else []))
        yield "mount --bind passwd /etc/passwd; mount --bind hosts /etc/hosts; mount --rbind home /home"
        yield "mount -t tmpfs none /run; mkdir /run/sshd; mount -t tmpfs none /dev/shm"
        yield "mount --rbind tmp /tmp"
        yield f"/usr/sbin/sshd -f {HOME}/.ssh/sshd_config"

    def _keep(self, *folders):
        """Those that the host's own /home and /tmp would hide."""
        for folder in map(str, folders):
            if folder.startswith(("/home/", "/tmp/")):
                yield shlex.join(["mkdir", "-p", f".{folder}"])
                yield shlex.join(["mount", "--rbind", folder, f".{folder}"])

    def _private_copy(self, source, target):
        upper, work = (self.folder / part / target for part in ("upper", "work"))
        for folder in (upper, work, self.home / target):
            folder.mkdir(parents=True)
        options = shlex.quote(f"lowerdir={source},upperdir={upper},workdir={work}")
        return f"mount -t overlay none -o {options} home/user/{target}"

    def _env(self):
        return {
            "HOME": HOME,
            "LANG": "C.UTF-8",
            "PATH": f"{Path(sys.executable).parent}:/usr/bin:/usr/sbin:/bin",
        }

    def start(self, command, cwd=HOME):
        enter = ["nsenter", "--target", str(self.pid), "--net", "--mount", "--uts", "--pid"]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        script = f"cd {shlex.quote(str(cwd))} && {command}"
        return subprocess.Popen([*enter, "bash", "-c", script], env=self._env(), text=True, **pipes)

    def run(self, command, cwd=HOME, ok=True):
        with self.start(command, cwd) as process:
            try:
                output = process.communicate(timeout=280)[0]
            finally:
                process.kill()
        assert (process.returncode == 0) == ok, output
        return output

    def plug_into(self, switch):
        """`switch` holds the bridge. The cable is named after this host."""
        outside = ["nsenter", "--target", str(switch.pid), "--net", "ip", "link", "add", self.name]
        subprocess.run([*outside, "type", "veth", "peer", "name", "eth0", "netns", str(self.pid)], check=True)
        switch.run(f"ip link set {self.name} master switch up")
        self.run(f"ip address add {self.address}/24 dev eth0 && ip link set eth0 up")

    def power_off(self):
        self._process.communicate()
        eventually(lambda: not psutil.pid_exists(self.pid))


def network(folder, stack):
    key = folder / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    hosts = {}
    for name in ADDRESSES:
        hosts[name] = host = Host(name, folder, key)
        stack.callback(host.power_off)
        if name == "laptop":
            host.run(f"ip link add switch up type bridge && ip address add {host.address}/24 dev switch")
        else:
            host.plug_into(hosts["laptop"])
    return hosts
