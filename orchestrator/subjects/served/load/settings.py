"""`Load`: the keys of `load:`, and the checks on their values."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput, unknown
from orchestrator.model import placeholders
from orchestrator.model.values import is_positive
from orchestrator.subjects.served.load.prompt_file import Entry, read_prompts

APIS = ("chat", "completions")
SEARCH = "search"
DEFAULT_INPUT_TOKENS = 128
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
    input_tokens: each prompt's length as the server counts it, 128 by default.
    output_tokens: each answer's length.
    requests: how many are measured. A search sends at least this many at each rate.
    prompts: a file of prompts, instead of `input_tokens`.
    shared_prefix: how many tokens all prompts begin with. With a file, True sends its prompts unchanged.
    images: how many made-up images each prompt has beside its text, or their count, width and height.
    model: the name to ask for. By default it is the first that the server lists.
    body: more fields for each request. None removes one of the client's.
    timeout: the seconds after which a request has failed.
    server_metrics: a path at which the server, after the load, gives a JSON object of more metrics.
    """

    api: str = "chat"
    concurrency: int | str | None = None
    rate: float | str | None = None
    input_tokens: int | str | None = None
    output_tokens: int | str = 128
    requests: int | str = 200
    prompts: str | None = None
    shared_prefix: int | str = 0
    images: int | Mapping[str, Any] | str = 0
    model: str | None = None
    body: Mapping[str, Any] | str | None = None
    timeout: float | str = 600
    server_metrics: str | None = None

    @property
    def is_search(self) -> bool:
        return self.rate == SEARCH

    @property
    def prompt_length(self) -> int | None:
        """The tokens in each prompt of a filled load, unless they come from a file."""
        return None if self.prompts else int(self.input_tokens or DEFAULT_INPUT_TOKENS)

    @property
    def pictures(self) -> Images:
        """The `images` of a filled load."""
        return Images(**self.images) if isinstance(self.images, Mapping) else Images(int(self.images))

    @property
    def extra_fields(self) -> Mapping[str, Any]:
        """The `body` of a filled load."""
        return self.body if isinstance(self.body, Mapping) else {}

    def read_prompts(self, home: str | os.PathLike[str]) -> list[Entry]:
        """Return the prompts in a filled load's file, if it has one. Raise `BadInput` if the file is bad."""
        return read_prompts(Path(home, self.prompts), self.api) if self.prompts else []

    def filled(self, config: Mapping[str, Any]) -> "Load":
        """Return this load with a config's values in it. Raise `BadInput` if they make no load."""
        values = with_values(vars(self), config)
        # An axis that the config lacks leaves the key at its default.
        load = Load(**{key: value for key, value in values.items() if value is not None})
        check_values(load)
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


def is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= least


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
        "input_tokens": (load.input_tokens is None or is_count(load.input_tokens), count),
        "output_tokens": (is_count(load.output_tokens), count),
        "requests": (is_count(load.requests), count),
        "prompts": (load.prompts is None or is_name(load.prompts), "a file's name"),
        "shared_prefix": (isinstance(load.shared_prefix, int) and load.shared_prefix >= 0, "a token count"),
        "images": (is_images(load.images), f"a count, or count, width and height up to {LARGEST_IMAGE}"),
        "model": (load.model is None or is_name(load.model), "a name"),
        "body": (load.body is None or isinstance(load.body, Mapping), "fields and their values"),
        "timeout": (is_positive(load.timeout), "a number of seconds"),
        "server_metrics": (load.server_metrics is None or is_path(load.server_metrics), "a path, from its /"),
    }
    for key, (is_good, wanted) in rules.items():
        if is_good:
            continue
        value = getattr(load, key)
        if isinstance(value, dict) and list(value.values()) == [None]:  # how YAML reads a bare {axis}
            raise BadInput(f'the load\'s {key} needs quotes to name an axis: "{{{next(iter(value))}}}"')
        raise BadInput(f"the load's {key} must be {wanted}, not {value!r}")


def check_combination(load: Load) -> None:
    if (load.concurrency is None) == (load.rate is None):
        has = "neither" if load.rate is None else "both"
        raise BadInput(f"a load takes either concurrency or rate, and this one has {has}")
    if load.concurrency and int(load.concurrency) > int(load.requests):
        raise BadInput(
            f"the load's {load.requests} requests cannot keep {load.concurrency} users busy: raise requests"
        )
    if load.prompts and load.input_tokens:
        raise BadInput("a load takes either prompts or input_tokens, and this one has both")
    if load.prompts and load.shared_prefix and load.shared_prefix is not True:
        raise BadInput("with a file of prompts, shared_prefix is true (send them unchanged) or false")
    if load.pictures.count and load.api != "chat":
        raise BadInput("a load's images need api: chat")
    length = load.prompt_length
    if length and (load.shared_prefix is True or int(load.shared_prefix) >= length):
        raise BadInput(
            f"the load's shared_prefix must be a token count below input_tokens ({length}), "
            f"not {load.shared_prefix!r}"
        )
    for name, remedy in OWN_FIELDS.items():
        if name in load.extra_fields:
            raise BadInput(f"the load's body cannot set {name}: {remedy}")
    try:
        json.dumps(load.extra_fields, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise BadInput(f"the load's body cannot be sent as JSON: {error}") from None
