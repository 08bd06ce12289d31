"""Keeping the values of secret environment variables out of everything that leaves a worker."""

import re
from collections.abc import Container, Iterable
from typing import Any

SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|KEY|AUTH")
HARMLESS_WORDS = re.compile(r"TOKENI[SZ]ER|AUTHOR(?!I[SZ])|KEYBOARD|KEYMAP")
HARMLESS_ENDINGS = ("_PATH", "_FILE", "_MODE", "_SOCK")
PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
SHORTEST = 8  # masking a value such as "1" or "true" would ruin the log


def is_secret(name: str) -> bool:
    name = name.upper()
    return bool(SECRET_NAME.search(HARMLESS_WORDS.sub("_", name))) and not name.endswith(HARMLESS_ENDINGS)


class Secrets:
    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        found = set()
        for name, value in variables:
            if is_secret(name):
                found.add(value.strip())
            found.update(PASSWORD_IN_URL.findall(value))
        self._values = sorted((v for v in found if len(v) >= SHORTEST), key=len, reverse=True)
        self.longest = max((len(value.encode(errors="replace")) for value in self._values), default=0)

    def mask_name(self, name: str, taken: Container[str]) -> str:
        """Return a file's name without secrets. Names that masking makes equal are kept apart."""
        masked: str = self.mask(name)
        while masked in taken:
            masked += "~"
        return masked

    def mask_so_far(self, data: bytes) -> bytes:
        """Mask output that goes on, and so may end within a secret."""
        masked: bytes = self.mask(data)
        for raw in (value.encode(errors="replace") for value in self._values):
            begun = max(count for count in range(len(raw)) if data.endswith(raw[:count]))
            masked = masked[: len(masked) - begun] + b"*" * begun
        return masked

    def mask(self, data: Any) -> Any:
        """`data` with stars for each secret, as many as it is long, so that files keep their layout."""
        if isinstance(data, dict):
            return {self.mask(key): self.mask(value) for key, value in data.items()}
        if isinstance(data, list) and data and not isinstance(data[0], float):
            return [self.mask(item) for item in data]
        for value in self._values:
            if isinstance(data, str):
                data = data.replace(value, "*" * len(value))
            elif isinstance(data, bytes):
                raw = value.encode(errors="replace")
                data = data.replace(raw, b"*" * len(raw))
        return data
