"""Reading a file of prompts: text with one on each line, or JSON Lines."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.errors import BadInput
from orchestrator.files import read_text

Messages = list[dict[str, Any]]
Item = TypeVar("Item")
LARGEST_MIB = 256
FORM = 'a line is {"prompt": TEXT} or {"messages": [...]}, and may have "output_tokens"'


@dataclass(frozen=True)
class Entry:
    content: str | Messages
    output_tokens: int | None = None


def read_prompts(file: Path, api: str) -> list[Entry]:
    """Return the file's prompts. Raise `BadInput`, naming the line, if one cannot be sent through `api`."""
    suffix = file.suffix.lower()
    if suffix not in (".txt", ".jsonl"):
        raise BadInput(f"the prompts in {file} must be a .txt file with one on each line, or a .jsonl file")
    return read_lines(
        file, "prompts", lambda line: Entry(line) if suffix == ".txt" else read_entry(line, api)
    )


def read_lines(file: Path, what: str, read: Callable[[str], Item]) -> list[Item]:
    """Return what `read` makes of each line that is not blank. A `BadInput` gets the line's number."""
    try:
        text = read_text(file, LARGEST_MIB)
    except BadInput as error:
        raise BadInput(f"cannot read the {what} in {file}: {error}") from None
    items = []
    for number, line in enumerate(text.split("\n"), 1):
        try:
            items += [read(line)] if line.strip() else []
        except BadInput as error:
            raise BadInput(f"{file}, line {number}: {error}") from None
    if not items:
        raise BadInput(f"{file} holds no {what}")
    return items


def parsed(line: str) -> Any:
    if line.lstrip().startswith("["):
        raise BadInput("it begins a JSON array, and the file must have one object on each line")
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise BadInput(f"it is not JSON ({error.msg}, at column {error.colno})") from None


def whole_number(fields: dict[str, Any], name: str, least: int) -> int:
    value = fields[name]
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column with gaps
        value = int(value)
    if type(value) is not int or value < least:
        raise BadInput(f"{name} must be a whole number, at least {least}, not {value!r}")
    return value


def read_entry(line: str, api: str) -> Entry:
    fields = parsed(line)
    if not isinstance(fields, dict) or ("prompt" in fields) == ("messages" in fields):
        raise BadInput(FORM)
    length = None if fields.get("output_tokens") is None else whole_number(fields, "output_tokens", 1)
    if "prompt" in fields:
        if not isinstance(fields["prompt"], str) or not fields["prompt"]:
            raise BadInput(f"the prompt must be text, not {fields['prompt']!r}")
        return Entry(fields["prompt"], length)
    messages = fields["messages"]
    if api != "chat":
        raise BadInput("messages need api: chat")
    if not isinstance(messages, list) or not messages or not all(map(is_message, messages)):
        raise BadInput('messages must be a list of {"role": ..., "content": ...}')
    if not isinstance(messages[0].get("content"), str | list):
        raise BadInput("the first message has no content")
    return Entry(messages, length)


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value
