"""`--results`: taking what one run of a command wrote, and nothing that was there before."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import BadInput
from orchestrator.files import decode
from orchestrator.measure.recorder import artifact, recorder
from orchestrator.model.readout import Readout
from orchestrator.subjects.command import child, metrics, readers
from orchestrator.subjects.command.checked_output import STDOUT, last_change
from orchestrator.subjects.command.readers import go_test
from orchestrator.subjects.command.readers.formats import parse
from orchestrator.subjects.command.readers.parts import Unreadable
from orchestrator.subjects.command.reading import Reading

LARGEST = 256 * 2**20
MOST_CASES = 10_000


@dataclass(frozen=True)
class Results:
    """Where a command's results are."""

    source: str  # "stdout", or a file's path
    rows: str | None = None  # for a tool that is not known: the dotted path of its rows in JSON
    key: tuple[str, ...] = ()  # and the fields that name a case


def wanted(source: str | None, rows: str | None, key: str | None) -> Results | None:
    """Check the three options. `key` is a list of fields, with commas between them."""
    if source is None:
        if rows is not None or key is not None:
            raise BadInput("the rows and the key of the results need --results, which says where they are")
        return None
    fields = () if key is None else tuple(field.strip() for field in key.split(","))
    if "" in (source, rows, *fields):
        raise BadInput(
            "--results takes stdout or a file's name, and neither it, its rows nor its key is empty"
        )
    return Results(source, rows, fields)


class Watch:
    """Made before the command runs. `file` is None for standard output."""

    def __init__(self, results: Results, file: Path | None) -> None:
        self._results, self._file = results, file
        self._change = last_change(file) if file else None
        self._earlier = ""
        if file and self._change and file.stat().st_size <= LARGEST:
            with suppress(BadInput):  # then whatever is appended to it is refused too
                self._earlier = decode(file.read_bytes())

    def _is_written(self, file: Path) -> bool:
        return last_change(file) not in (None, self._change)

    def keep(self, stdout: bytes) -> None:
        """Save the results among the trial's artifacts, unless they are there already."""
        if not recorder.trial:  # --debug saves nothing
            return
        if not self._file:
            artifact("stdout.txt").write_bytes(stdout)
        elif (
            self._is_written(self._file) and recorder.artifacts.resolve() not in self._file.resolve().parents
        ):
            shutil.copyfile(self._file, artifact(self._file.name))

    def read(self, stdout: bytes, reading: Reading) -> Readout:
        try:
            text = self._text_of(self._file) if self._file else printed(stdout)
            readout = readers.read(text, self._results.rows, self._results.key, reading, stdout)
            if not 0 < len(readout.cases) <= MOST_CASES:
                raise Unreadable(f"it has {len(readout.cases):,} cases, and must have 1 to {MOST_CASES:,}")
        except (Unreadable, BadInput) as error:
            raise Unreadable(f"cannot read {self._file.name if self._file else STDOUT}: {error}") from None
        return readout

    def _text_of(self, file: Path) -> str:
        if not self._is_written(file):
            stale = ", and the one that is there is older" if file.is_file() else ""
            raise Unreadable(f"the command did not write it{stale}")
        if file.stat().st_size > LARGEST:
            raise Unreadable(f"it is larger than {LARGEST >> 20} MiB")
        return without_earlier(decode(file.read_bytes()), self._earlier)


def printed(stdout: bytes) -> str:
    if len(stdout) > child.KEPT_BYTES:
        raise Unreadable(f"it is larger than {child.KEPT_BYTES >> 20} MiB. Have the command write a file")
    return metrics.plain(stdout).removeprefix("\N{BYTE ORDER MARK}")


def without_earlier(content: str, earlier: str) -> str:
    """Return what a command has appended to a file, with the header if it is CSV, or else all of it."""
    if not earlier or content == earlier or not content.startswith(earlier):
        return content
    added = content[len(earlier) :]
    if go_test.rows(earlier):
        return added
    if not earlier.lstrip().startswith(("{", "[")):
        return earlier.partition("\n")[0] + "\n" + added
    try:
        parse(earlier)
    except Unreadable:  # a run that was cut short began as this one does
        return content
    return added
