"""`Server`: the keys of `server:`, and the checks on their values. It needs only the standard library."""

import shlex
from dataclasses import KW_ONLY, dataclass

from orchestrator.errors import BadInput
from orchestrator.model import placeholders
from orchestrator.model.placeholders import PORT
from orchestrator.model.values import is_positive

NO_RANKS = "a sweep with a server cannot have ranks; give the server several GPUs with gpus"


@dataclass(frozen=True)
class Server:
    """A server that each repeat starts afresh, and that the sweep's task is the client of.

    Args:
        command: Its command line, with `{trial__port}` and the axes that are the server's.
        ready: A path that answers 200 once it is ready, or else text that it then prints.
        reset: A path to POST to, or else a command line, that clears its caches between two loads.
            Without one, a client other than `Load` gets a fresh server for each load.
        timeout: The seconds in which it must get ready.
        gpus: Its GPUs: a number, or the name of one of its axes.
        cpus: Its CPU cores, in the same way. By default it has its GPUs' share of the machine.
        accelerator: Ray's name of the GPU type, or the name of an axis.
        client_cpus: The cores that the client gets beside those, if there are enough.
    """

    command: str
    _: KW_ONLY
    ready: str = "/health"
    reset: str | None = None
    timeout: float = 900
    gpus: int | str | None = None
    cpus: int | str | None = None
    accelerator: str | None = None
    client_cpus: int = 1


def is_path(text: str) -> bool:
    """Return whether `ready` or `reset` is the path of a request. A program's path has arguments after it."""
    return text.startswith("/") and text.isascii() and len(text.split()) == 1


def check(server: Server) -> None:
    from orchestrator.subjects.command import template

    if not isinstance(server, Server):
        raise BadInput(f"server= takes a Server, such as Server('serve --port {{{PORT}}}'), not {server!r}")
    texts = {"command": server.command, "ready": server.ready}
    if server.reset is not None:
        texts["reset"] = server.reset
    for key, text in texts.items():
        if not isinstance(text, str) or not text.strip():
            raise BadInput(f"the server's {key} takes text, not {text!r}")
        if key != "command" and text.startswith(("http://", "https://")) and PORT in text:
            raise BadInput(f"the server's {key} takes only the path of {text}, from its /")
    if PORT not in placeholders.names(server.command):
        raise BadInput(f"the server's command needs {{{PORT}}}, the free port that it is to listen on")
    if server.reset and not is_path(server.reset):
        line = template.parse(server.reset)
        if set(line.names) - {PORT} or line.words != shlex.split(server.reset):
            raise BadInput(f"the server's reset may name only {{{PORT}}}, and no axis or variable")
    if not is_positive(server.timeout):
        raise BadInput(f"the server's timeout must be a number of seconds, not {server.timeout!r}")
    if type(server.client_cpus) is not int or server.client_cpus < 1:
        raise BadInput(f"the server's client_cpus must be a whole number from 1, not {server.client_cpus!r}")
