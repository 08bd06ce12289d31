"""`Server`: the keys of `server:`, and the checks on their values. It needs only the standard library."""

import re
import shlex
from dataclasses import KW_ONLY, dataclass
from urllib.parse import urlsplit

from orchestrator.errors import BadInput
from orchestrator.model import placeholders
from orchestrator.model.placeholders import PORT
from orchestrator.model.values import is_positive

NO_RANKS = "a sweep with a server cannot have ranks; give the server several GPUs with gpus"
SCHEMES = ("http://", "https://")


@dataclass(frozen=True)
class Server:
    """A server that the sweep's task is the client of. Each repeat starts it afresh, unless it has a `url`.

    Args:
        command: Its command line, with `{trial__port}` and the axes that are the server's.
        url: Instead, the address of one that already runs. It may name axes.
        ready: A path that answers 200 once it is ready, or else text that it then prints. By default that
            is /health, and with a `url` any answer will do.
        reset: A path to POST to, or else a command line, that clears its caches between two loads.
            Without one, a client other than `Load` gets a fresh server for each load; a `url` needs one.
        timeout: The seconds in which it must get ready.
        gpus: Its GPUs: a number, or the name of one of its axes. With a `url` they only multiply the price.
        cpus: Its CPU cores, in the same way. By default it has its GPUs' share of the machine.
        accelerator: Ray's name of the GPU type, or the name of an axis.
        client_cpus: The cores that the client gets beside those, if there are enough.
    """

    command: str = ""
    _: KW_ONLY
    url: str | None = None
    ready: str = ""
    reset: str | None = None
    timeout: float = 900
    gpus: int | str | None = None
    cpus: int | str | None = None
    accelerator: str | None = None
    client_cpus: int = 1

    def __post_init__(self) -> None:
        if self.ready == "" and self.url is None:
            object.__setattr__(self, "ready", "/health")


def is_path(text: str) -> bool:
    """Return whether `ready` or `reset` is the path of a request. A program's path has arguments after it."""
    return text.startswith("/") and text.isascii() and len(text.split()) == 1


def base_url(text: str) -> str:
    """Return a filled `url` as paths are added to it. Raise `BadInput` if it is no server's address."""
    try:
        parts = urlsplit(text.strip())
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_address = False
    if "@" in text or "?" in text:  # either may hold a key, so the text is not shown
        raise BadInput("the server's url takes no user and no query; for a key, give the load api_key_env")
    if not is_address or not re.fullmatch(r"[!-~]+", text.strip()):
        raise BadInput(f"the server's url must be like http://127.0.0.1:8000, not {text!r}")
    # OpenAI's clients take the address with /v1, so that is how people know it.
    path = re.sub(r"(/v1(/chat/completions|/completions)?)?/*$", "", parts.path, count=1)
    return f"{parts.scheme}://{parts.netloc}{path}"


def check(server: Server) -> None:
    from orchestrator.subjects.command import template

    if not isinstance(server, Server):
        raise BadInput(f"server= takes a Server, such as Server('serve --port {{{PORT}}}'), not {server!r}")
    if bool(server.command) == (server.url is not None):
        raise BadInput("a server takes either a command that starts it, or the url at which it already runs")
    texts = {"command": server.command} if server.command else {"url": server.url}
    if server.ready != "":
        texts["ready"] = server.ready
    if server.reset is not None:
        texts["reset"] = server.reset
    for key, text in texts.items():
        if not isinstance(text, str) or not text.strip():
            raise BadInput(f"the server's {key} takes text, not {text!r}")
        if key in ("ready", "reset") and text.startswith(SCHEMES) and (PORT in text or server.url):
            raise BadInput(f"the server's {key} takes only the path of {text}, from its /")
    if server.url and (server.cpus or server.accelerator):
        raise BadInput("a server with a url takes no cpus or accelerator, since raysweep does not start it")
    if server.url and server.ready and not is_path(server.ready):
        raise BadInput(f"a server with a url is ready by a path, such as /health, not {server.ready!r}")
    if server.command.startswith(SCHEMES):
        raise BadInput("the server's command is an address: give that as its url")
    if server.command and PORT not in placeholders.names(server.command):
        raise BadInput(f"the server's command needs {{{PORT}}}, the free port that it is to listen on")
    if server.reset and not is_path(server.reset):
        line = template.parse(server.reset)
        if set(line.names) - {PORT} or line.words != shlex.split(server.reset):
            raise BadInput(f"the server's reset may name only {{{PORT}}}, and no axis or variable")
    if not is_positive(server.timeout):
        raise BadInput(f"the server's timeout must be a number of seconds, not {server.timeout!r}")
    if type(server.client_cpus) is not int or server.client_cpus < 1:
        raise BadInput(f"the server's client_cpus must be a whole number from 1, not {server.client_cpus!r}")
