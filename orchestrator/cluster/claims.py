"""What each driver on one cluster holds and waits for, in Ray's key-value store."""

import secrets
from contextlib import suppress

from orchestrator.cluster import compat

PREFIX = b"raysweep-claim-"


class SharedClaims:
    def __init__(self) -> None:
        self._key = PREFIX + secrets.token_hex(8).encode()

    def exchange(self, ours: str) -> list[str]:
        """Replace this driver's claim, and return those of the others."""
        compat.store_value(self._key, ours.encode())
        return [text.decode() for key, text in compat.stored_values(PREFIX).items() if key != self._key]

    def close(self) -> None:
        with suppress(Exception):  # the cluster may be gone, and a claim goes stale by itself
            compat.store_value(self._key, None)
