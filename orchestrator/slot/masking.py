"""Keeping the values of secret environment variables out of everything that leaves a worker."""

import re
from collections.abc import Iterable
from typing import Any

SECRET_NAME = re.compile(r"(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|KEY|AUTH)(_|$)", re.IGNORECASE)
PASSWORD_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
SHORTEST = 8  # masking a value such as "1" or "true" would ruin the log


class Secrets:
    def __init__(self, variables: Iterable[tuple[str, str]]) -> None:
        found = set()
        for name, value in variables:
            if SECRET_NAME.search(name) and not name.upper().endswith(("_PATH", "_FILE", "_MODE", "_SOCK")):
                found.add(value.strip())
            found.update(PASSWORD_IN_URL.findall(value))
        self._values = sorted((v for v in found if len(v) >= SHORTEST), key=len, reverse=True)
        self.longest = max((len(value.encode(errors="replace")) for value in self._values), default=0)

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
