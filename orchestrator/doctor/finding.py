"""One line of the doctor's answer."""

from typing import Literal, NamedTuple


class Diagnosis(NamedTuple):
    level: Literal["ok", "note", "warn"]  # a warning would spoil a measurement, or stop a sweep
    text: str
    remedy: str = ""


Section = tuple[str, list[Diagnosis]]  # under its heading
