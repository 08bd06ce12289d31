"""The Slurm job that this process runs in. No other module knows Slurm's variables or commands."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.errors import BadInput
from orchestrator.slot import topology

# srun takes the other SLURM_ variables as options, and they describe the whole job or another node.
FOR_SRUN = re.compile(
    r"SLURM_(JOB_?ID|CONF|CONF_SERVER|JWT|(WORKING_)?CLUSTER(_NAME)?|ARRAY_.*|RESTART_COUNT)"
)
# From these, Lightning, JAX and MPI conclude that they are one task of many, and wait for the others.
OF_TASKS = (
    "SLURM_NTASKS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NPROCS",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_STEP_ID",
    "SLURM_STEPID",
    "SLURM_STEP_NODELIST",
    "SLURM_STEP_NUM_TASKS",
)
# Other ids, which may be printed as negative, stand for the batch script or for the shell of salloc.
STEP_IDS = range(0xFFFFFFF0)
SCONTROL_S = 120


@dataclass(frozen=True)
class Share:
    """What a Ray node may use of its machine. With `gpus` of None, Ray counts them."""

    cpus: int
    gpus: int | None = None


class SlurmJob:
    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = dict(variables)
        self.id = variables["SLURM_JOB_ID"]
        self.node = variables.get("SLURMD_NODENAME")  # None where salloc leaves its shell on the login node
        self.node_count = int(variables.get("SLURM_JOB_NUM_NODES") or 1)

    @classmethod
    def of(cls, variables: Mapping[str, str]) -> "SlurmJob | None":
        """Return the job of a process that has these environment variables."""
        return cls(variables) if variables.get("SLURM_JOB_ID") else None

    @property
    def is_task(self) -> bool:
        """Whether srun has given this process a part of the job. An interactive shell has all of it."""
        step = self._variables.get("SLURM_STEP_ID", "")
        return step.isdecimal() and int(step) in STEP_IDS and "SLURM_PTY_PORT" not in self._variables

    @property
    def has_other_nodes(self) -> bool:
        return self.node_count > 1 or not self.node

    @property
    def launch_address(self) -> str:
        """In a task, the address at which its node reaches the machine that ran srun."""
        return self._variables["SLURM_LAUNCH_NODE_IPADDR"]

    def share(self) -> Share:
        """Return what this process was given of its node. Not every cluster enforces that."""
        if not self.node:
            return Share(0, 0)
        given = self._variables.get("SLURM_CPUS_ON_NODE")
        if self.is_task and int(self._variables.get("SLURM_STEP_NUM_TASKS") or 1) > 1:
            given = self._variables.get("SLURM_CPUS_PER_TASK", "1")
        cpus = min(topology.cpu_count(), int(given or topology.cpu_count()))
        visible = self._variables.get("CUDA_VISIBLE_DEVICES")
        if visible is None:
            return Share(cpus, int(self._variables.get("SLURM_GPUS_ON_NODE") or 0))
        return Share(cpus, len(set(visible.split(",")) - {"", "NoDevFiles", "-1"}))

    def other_nodes(self) -> dict[str, int]:
        """Return the number of GPUs that the job has on each node but this one."""
        gpus: dict[str, int] = {}
        for hosts, count in gpus_by_hosts(self._scontrol("--details", "show", "job", self.id), self.id):
            gpus |= dict.fromkeys(self._scontrol("show", "hostnames", hosts).split(), count)
        if not gpus:
            raise BadInput(f"Slurm job {self.id} has no nodes; `--address local` uses this machine")
        return {name: count for name, count in gpus.items() if name != self.node}

    def _scontrol(self, *arguments: str) -> str:
        try:
            done = subprocess.run(
                ["scontrol", *arguments], capture_output=True, text=True, errors="replace", timeout=SCONTROL_S
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            reason = str(error)
        else:
            if not done.returncode:
                return done.stdout
            reason = done.stderr.strip()
        raise BadInput(
            f"cannot ask Slurm about job {self.id} ({reason}); `--address local` uses this machine alone"
        )

    def srun(self, node: str, gpus: int, command: Sequence[str]) -> list[str]:
        """Return the command that runs `command` once on a node, with all that the job has there.

        The GPUs are counted out, since a task would otherwise get only those of --gpus-per-task. Slurm
        refuses --gres for that if the job's --gpus are spread unevenly. A site's default binding would
        leave the task one core.
        """
        where = [f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--whole", "--overlap", "--cpu-bind=none"]
        gres = f"--gpus={gpus}" if gpus else "--gres=none"
        return ["srun", *where, gres, "--job-name=raysweep", "--mpi=none", "--export=ALL", *command]

    def srun_variables(self) -> dict[str, str]:
        return {
            name: value
            for name, value in os.environ.items()
            if FOR_SRUN.fullmatch(name) or not name.startswith(("SLURM_", "SRUN_", "CUDA_VISIBLE_DEVICES"))
        }


def gpus_by_hosts(details: str, job_id: str) -> list[tuple[str, int]]:
    """Read `scontrol --details show job`. Return each list of hosts, with the GPUs on each of them."""
    # The id of an array's last job is also the array's, and then all of its jobs are shown.
    records = re.split(r"^(?=JobId=)", details, flags=re.MULTILINE)
    record = next((text for text in records if text.startswith(f"JobId={job_id} ")), "")
    found = []
    for hosts, gres in re.findall(r"^ +Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", record, re.MULTILINE):
        counts = re.findall(r"(?:^|,)gpu(?::[^:(,]+)??(?::|\(CNT:)(\d+)(?=[(),]|$)", gres)
        found.append((hosts, sum(map(int, counts))))
    return found
