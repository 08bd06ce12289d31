"""JSON messages, with open files beside them, over a Unix socket."""

import json
import socket
import struct
from collections.abc import Sequence
from typing import Any

HEADER = struct.Struct("!Q")


def send(channel: socket.socket, message: dict[str, Any], fds: Sequence[int] = ()) -> None:
    body = json.dumps(message).encode()
    socket.send_fds(channel, [HEADER.pack(len(body))], list(fds))
    channel.sendall(body)


def receive(channel: socket.socket) -> dict[str, Any] | None:
    """The next message, with any files under "fds". None if the other side is gone."""
    try:
        header, fds, _, _ = socket.recv_fds(channel, HEADER.size, 4)
        if len(header) < HEADER.size:
            return None
        body = bytearray(HEADER.unpack(header)[0])
        rest = memoryview(body)
        while rest:
            if not (count := channel.recv_into(rest)):
                return None
            rest = rest[count:]
    except (ConnectionError, TimeoutError):
        return None
    return json.loads(body) | ({"fds": fds} if fds else {})
