"""`Load`: the keys of `load:`, and the checks on their values."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.model import placeholders
from orchestrator.model.values import is_number, is_positive
from orchestrator.subjects.served.load import lengths
from orchestrator.subjects.served.load.lengths import Lengths, is_count, is_lengths
from orchestrator.subjects.served.load.prompt_file import Entry, read_prompts
from orchestrator.subjects.served.load.trace_file import Trace, read_trace

APIS = ("chat", "completions")
SEARCH = "search"
DEFAULT_TOKENS = 128
# Fields of a request that `body` may not set, since the metrics rest on them.
OWN_FIELDS = {
    "model": "set model instead",
    "prompt": "set prompts or input_tokens instead",
    "messages": "set prompts or input_tokens instead",
    "max_tokens": "set output_tokens instead",
    "max_completion_tokens": "set output_tokens instead",
    "stream": "the client always streams",
    "stream_options": "the client asks for the token counts there",
    "n": "each request has one answer",
}

NOT_WITH_TRACE = {
    "rate": "give it a speed",
    **dict.fromkeys(
        ("input_tokens", "output_tokens", "prompts", "shared_prefix", "turns", "think_s", "images"),
        "the trace says what each request is",
    ),
}
LARGEST_IMAGE = 8192  # pixels along a side


@dataclass(frozen=True)
class Images:
    """The images in each prompt."""

    count: int = 1
    width: int = 512
    height: int = 512


@dataclass(frozen=True, kw_only=True)
class Load:
    """The requests that the built-in client sends to a server. Any value may be the text "{axis}".

    api: "chat" or "completions".
    concurrency: users who each send a request as soon as their last one has ended.
    rate: instead, Poisson arrivals a second; or "search", for the highest rate that meets `require`.
    input_tokens: each prompt's length as the server counts it, 128 by default. It may be a distribution:
        {"mean":, "stdev":}, {"min":, "max":}, or all four.
    output_tokens: each answer's length, in the same way.
    requests: how many are measured. A search sends at least this many at each rate.
    turns: the requests of one conversation. Each holds those before it, and the server's answers.
    think_s: the pause between an answer and the next turn.
    trace: a file in Mooncake's JSON Lines, whose requests are replayed in place of all those.
    speed: how many times as fast as it was recorded; or "search", as for `rate`.
    context_tokens: a trace's longer requests are left out. By default it is what the server says it takes.
    prompts: a file of prompts, instead of `input_tokens`.
    shared_prefix: how many tokens all prompts begin with. With a file, True sends its prompts unchanged.
    images: how many made-up images each prompt has beside its text, or their count, width and height.
    model: the name to ask for. By default it is the only one that the server lists.
    api_key_env: the environment variable that holds the server's key.
    price: what one GPU costs for an hour.
    body: more fields for each request. None removes one of the client's.
    timeout: the seconds after which a request has failed.
    server_metrics: a path at which the server gives more metrics, as a JSON object or for Prometheus; or
        a list of such paths.
    """

    api: str = "chat"
    concurrency: int | str | None = None
    rate: float | str | None = None
    input_tokens: int | Mapping[str, Any] | str | None = None
    output_tokens: int | Mapping[str, Any] | str | None = None
    requests: int | str = 200
    turns: int | str = 1
    think_s: float | str = 0
    trace: str | None = None
    speed: float | str | None = None
    context_tokens: int | str | None = None
    prompts: str | None = None
    shared_prefix: int | str = 0
    images: int | Mapping[str, Any] | str = 0
    model: str | None = None
    api_key_env: str | None = None
    price: float | str | None = None
    body: Mapping[str, Any] | str | None = None
    timeout: float | str = 600
    server_metrics: str | Sequence[str] | None = None

    @property
    def is_search(self) -> bool:
        return SEARCH in (self.rate, self.speed)

    @property
    def file(self) -> str | None:
        return self.prompts or self.trace

    @property
    def prompt_lengths(self) -> Lengths:
        """Those of a filled load, unless its prompts come from a file."""
        return Lengths.of(self.input_tokens or DEFAULT_TOKENS)

    @property
    def answer_lengths(self) -> Lengths:
        return Lengths.of(self.output_tokens or DEFAULT_TOKENS)

    @property
    def has_alike_requests(self) -> bool:
        return not self.file and self.prompt_lengths.is_fixed and self.answer_lengths.is_fixed

    @property
    def pictures(self) -> Images:
        """The `images` of a filled load."""
        return Images(**self.images) if isinstance(self.images, Mapping) else Images(int(self.images))

    @property
    def metrics_paths(self) -> list[Any]:
        given = self.server_metrics
        return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]

    @property
    def extra_fields(self) -> Mapping[str, Any]:
        """The `body` of a filled load."""
        return self.body if isinstance(self.body, Mapping) else {}

    def read_prompts(self, home: str | os.PathLike[str]) -> list[Entry]:
        """Return the prompts in a filled load's file, if it has one. Raise `BadInput` if the file is bad."""
        return read_prompts(Path(home, self.prompts).expanduser(), self.api) if self.prompts else []

    def read_trace(self, home: str | os.PathLike[str]) -> Trace | None:
        """Return a filled load's trace, if it has one. Raise `BadInput` if the file is bad."""
        return read_trace(Path(home, self.trace).expanduser()) if self.trace else None

    def fitting_part(self, trace: Trace, context: int | None = None) -> Trace:
        """Return the part within a server's context and the load's. Raise `BadInput` if it is too short."""
        context = min(filter(None, [context, int(self.context_tokens or 0)]), default=None)
        part = trace.within(context)
        if (count := len(part.requests)) < int(self.requests):
            fit = f" that fit in {context:,} tokens" if count < len(trace.requests) else ""
            raise BadInput(f"the load has {self.requests} requests, and {self.trace} only {count:,}{fit}")
        return part

    def api_key(self, environment: Mapping[str, str] = os.environ) -> str | None:
        """Return a filled load's key, if it has one. Raise `BadInput` if its variable has none."""
        if not self.api_key_env:
            return None
        key = environment.get(self.api_key_env, "").strip()
        if not key or not (key.isascii() and key.isprintable()):
            fault = "holds a character that no key has" if key else "is not set"
            # What was meant to be a name may be the key itself, which must not be shown.
            name = f"${self.api_key_env}" if self.api_key_env.isupper() else "the variable"
            raise BadInput(f"{name}, which the load's api_key_env names, {fault}")
        return key

    def filled(self, config: Mapping[str, Any]) -> "Load":
        """Return this load with a config's values in it. Raise `BadInput` if they make no load."""
        values = with_values(vars(self), config)
        # An axis that the config lacks leaves the key at its default.
        load = Load(**{key: value for key, value in values.items() if value is not None})
        check_values(load)
        check_kind(load)
        check_combination(load)
        return load


def with_values(value: Any, config: Mapping[str, Any]) -> Any:
    """Fill the placeholders. One that stands alone keeps the type of the axis's value."""
    if isinstance(value, Mapping):
        return {key: with_values(item, config) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [with_values(item, config) for item in value]
    if hasattr(value, "__fspath__"):
        return str(value)
    if not isinstance(value, str):
        return value
    for axis in (axis for axis in placeholders.names(value, config) if axis not in config):
        raise unknown("axis in load", axis, config)
    alone = placeholders.alone(value)
    return config[alone] if alone and alone in config else placeholders.fill(value, config)


def is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value)


def is_path(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("/") and not value.startswith("//")


def is_images(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return is_count(value, 0)
    sides = [side for key, side in value.items() if key != "count"]
    is_sized = all(is_count(side) and side <= LARGEST_IMAGE for side in sides)
    return value.keys() <= vars(Images()).keys() and is_count(value.get("count", 1), 0) and is_sized


def check_values(load: Load) -> None:
    count = "a whole number, at least 1"
    rules = {
        "api": (load.api in APIS, "chat or completions"),
        "concurrency": (load.concurrency is None or is_count(load.concurrency), count),
        "rate": (load.rate in (None, SEARCH) or is_positive(load.rate), "requests a second, or search"),
        "input_tokens": (load.input_tokens is None or is_lengths(load.input_tokens), lengths.FORM),
        "output_tokens": (load.output_tokens is None or is_lengths(load.output_tokens), lengths.FORM),
        "turns": (is_count(load.turns), count),
        "think_s": (is_number(load.think_s) and float(load.think_s) >= 0, "a number of seconds"),
        "trace": (load.trace is None or is_name(load.trace), "a file's name"),
        "speed": (load.speed in (None, SEARCH) or is_positive(load.speed), "a factor, or search"),
        "context_tokens": (load.context_tokens is None or is_count(load.context_tokens), count),
        "price": (load.price is None or is_positive(load.price), "a number, for one GPU and one hour"),
        "requests": (is_count(load.requests), count),
        "prompts": (load.prompts is None or is_name(load.prompts), "a file's name"),
        "shared_prefix": (isinstance(load.shared_prefix, int) and load.shared_prefix >= 0, "a token count"),
        "images": (is_images(load.images), f"a count, or count, width and height up to {LARGEST_IMAGE}"),
        "model": (load.model is None or is_name(load.model), "a name"),
        "body": (load.body is None or isinstance(load.body, Mapping), "fields and their values"),
        "timeout": (is_positive(load.timeout), "a number of seconds"),
        "server_metrics": (all(map(is_path, load.metrics_paths)), "a path from its /, or a list of them"),
    }
    if load.api_key_env is not None and not re.fullmatch(r"[A-Za-z_]\w*", str(load.api_key_env)):
        raise BadInput("the load's api_key_env takes the name of a variable, with no $, and not the key")
    for key, (is_good, wanted) in rules.items():
        if is_good:
            continue
        value = getattr(load, key)
        if isinstance(value, dict) and list(value.values()) == [None]:  # how YAML reads a bare {axis}
            raise BadInput(f'the load\'s {key} needs quotes to name an axis: "{{{next(iter(value))}}}"')
        raise BadInput(f"the load's {key} must be {wanted}, not {value!r}")


def check_kind(load: Load) -> None:
    """Refuse the keys that mean nothing for the load's kind of traffic."""
    given = [key for key, value in vars(load).items() if value != getattr(Load, key)]
    for key in given:
        if load.trace and key in NOT_WITH_TRACE:
            raise BadInput(f"a load with a trace takes no {key}: {NOT_WITH_TRACE[key]}")
        if not load.trace and key in ("speed", "context_tokens"):
            raise BadInput(f"the load's {key} is for a trace, and it has none")
    if load.speed and load.concurrency:
        raise BadInput("a trace is replayed at a speed or with a concurrency, and this load has both")
    if load.think_s and load.turns == 1:
        raise BadInput("the load's think_s is the pause between turns, and it has only one: set turns")
    if load.prompts and load.turns != 1:
        raise BadInput("a load takes either prompts or turns, and this one has both")


def check_combination(load: Load) -> None:
    if not load.trace and (load.concurrency is None) == (load.rate is None):
        has = "neither" if load.rate is None else "both"
        raise BadInput(f"a load takes either concurrency or rate, and this one has {has}")
    if load.concurrency and int(load.concurrency) * int(load.turns) > int(load.requests):
        turns = f", in conversations of {load.turns}," if load.turns != 1 else ""
        raise BadInput(
            f"the load's {load.requests} requests{turns} cannot keep {load.concurrency} users busy: "
            "raise requests"
        )
    if load.prompts and load.input_tokens:
        raise BadInput("a load takes either prompts or input_tokens, and this one has both")
    if load.prompts and load.shared_prefix and load.shared_prefix is not True:
        raise BadInput("with a file of prompts, shared_prefix is true (send them unchanged) or false")
    if load.pictures.count and load.api != "chat":
        raise BadInput("a load's images need api: chat")
    prompts = load.prompt_lengths
    length = prompts.quantile(0.5 / int(load.requests)) if load.shared_prefix and not load.prompts else None
    if length and (load.shared_prefix is True or int(load.shared_prefix) >= length):
        raise BadInput(
            f"the load's shared_prefix must be a token count below input_tokens ({length}), "
            f"not {load.shared_prefix!r}" + ("" if prompts.is_fixed else ": give those a higher min")
        )
    for name, remedy in OWN_FIELDS.items():
        if name in load.extra_fields:
            raise BadInput(f"the load's body cannot set {name}: {remedy}")
    try:
        json.dumps(load.extra_fields, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"the load's body cannot be sent as JSON: {error}") from None
