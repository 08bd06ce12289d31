"""What a trial needs: hardware, and a process to run in."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Resources:
    """The hardware that one trial holds. With ranks, `gpus` and `cpus` are for each of them."""

    gpus: int = 1
    cpus: int | None = None
    accelerator: str | None = None
    # For the trial beside a set-up: in a demand on top of `cpus`, and in what is held among them.
    client_cpus: int = 0
    ranks: int | None = None
    layout: tuple[int, ...] = ()  # in what is held, the number of ranks on each node, the largest first
    takes_all_cores: bool = False  # on a CPU and without `cpus`: a whole machine's, and not a quarter

    def on_nodes(self) -> list["Resources"]:
        """Return what is held on each node."""
        if not self.layout:
            return [self]
        return [Resources(self.gpus * n, self.cpus and self.cpus * n, self.accelerator) for n in self.layout]

    @property
    def may_use_cpu(self) -> bool:
        """Whether it asks for just any one GPU, and so runs on the CPU where there is none."""
        return self.gpus == 1 and not self.accelerator

    @property
    def kind(self) -> str:
        """All trials of one kind must run on one model of GPU, or of CPU."""
        return (self.accelerator or "gpu") if self.gpus else "cpu"

    @property
    def gpu_layout(self) -> str:
        """All trials of one layout, such as "gpu 8+8", must have the same links between their GPUs."""
        return f"{self.kind} {'+'.join(str(part.gpus) for part in self.on_nodes())}"

    def __str__(self) -> str:
        gpus = f"{self.gpus} {self.accelerator + ' ' if self.accelerator else ''}GPU" + "s" * (self.gpus > 1)
        cores = f"{self.cpus or 0} CPU core" + "s" * (self.cpus != 1)
        each = cores if not self.gpus else f"{gpus} and {cores}" if self.cpus else gpus
        return f"{each} for each of {self.ranks} ranks" if self.ranks and self.ranks > 1 else each


@dataclass(frozen=True)
class Environment:
    """The process that one trial runs in. Trials with equal environments share a launcher."""

    python: str | None = None
    env: tuple[tuple[str, str], ...] = ()  # in the form that `variables.expand` takes
    fork: bool = True
    packages: tuple[str, ...] = ()  # requirements, which are installed in front of the interpreter's own
    preload: tuple[str, ...] = ()  # modules
    commit: str | None = None  # a value of `git__commit`
    build: str | None = None  # the shell command that builds it, with the config's values

    @property
    def needs_building(self) -> bool:
        return bool(self.packages or self.commit)

    def at(self, commit: str | None) -> "Environment":
        """Return the same environment at another revision, or at none."""
        return replace(self, commit=commit)


@dataclass(frozen=True)
class Needs:
    resources: Resources
    environment: Environment
    setup: Environment | None = None  # of the process that must be up meanwhile
