"""The server that a load is sent to, as the slot tells the built-in client of it."""

from dataclasses import dataclass
from urllib.parse import urlsplit

ARGUMENT = "trial__target"  # holds a `Target` as plain data


@dataclass(frozen=True)
class Target:
    url: str  # with no / at its end
    window: int = 0  # of a trace. All configs have the same in one repeat
    gpus: int = 1  # that are paid for
    has_history: bool = False  # it may have had this very load, from another config or an earlier run


def window_of(first: int, repeat: int) -> int:
    """Screenings, whose numbers are negative, are compared unpaired. So all of them have one window."""
    return first + max(repeat, -1)


def local_url(port: int) -> str:
    return f"http://127.0.0.1:{port}"


def port_of(url: str) -> int:
    return urlsplit(url).port or (443 if url.startswith("https:") else 80)


def key_header(key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}
