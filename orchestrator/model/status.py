"""How a trial ended, and where a config stands."""

from enum import Enum


class TextEnum(str, Enum):
    """An enum whose members print and compare as their text."""

    def __str__(self) -> str:
        return str(self.value)


class Status(TextEnum):
    OK = "ok"
    PENDING = "pending"  # a config that has yet to get its first repeats
    OOM = "oom"
    SKIPPED = "skipped"  # a smaller config ran out of memory
    WRONG = "wrong"  # it ran, and its output differs from its baseline's, or it beat the hardware's peaks
    UNSUPPORTED = "unsupported"
    TIMEOUT = "timeout"
    CRASHED = "crashed"
    ERROR = "error"

    @property
    def is_failure(self) -> bool:
        """Whether the config has ended without a result that can be used."""
        return self not in (Status.OK, Status.PENDING)

    @property
    def is_broken(self) -> bool:
        """Whether the failure is a fault that somebody must fix, and not just a limit of the hardware."""
        return self in (Status.TIMEOUT, Status.CRASHED, Status.ERROR, Status.WRONG)

    @property
    def lacks_memory(self) -> bool:
        return self in (Status.OOM, Status.SKIPPED)
