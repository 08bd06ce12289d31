"""Reading a file of prompts: text with one on each line, or JSON Lines."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import BadInput
from orchestrator.files import read_text

Messages = list[dict[str, Any]]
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
    try:
        text = read_text(file, LARGEST_MIB)
    except BadInput as error:
        raise BadInput(f"cannot read the prompts in {file}: {error}") from None
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            entries.append(Entry(line) if suffix == ".txt" else read_entry(line, api))
        except BadInput as error:
            raise BadInput(f"{file}, line {number}: {error}") from None
    if not entries:
        raise BadInput(f"{file} holds no prompts")
    return entries


def read_entry(line: str, api: str) -> Entry:
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise BadInput(f"it is not JSON ({error.msg}, at column {error.colno})") from None
    if not isinstance(fields, dict) or ("prompt" in fields) == ("messages" in fields):
        raise BadInput(FORM)
    length = fields.get("output_tokens")
    if isinstance(length, float) and length.is_integer():  # as pandas writes a column with gaps
        length = int(length)
    if length is not None and (type(length) is not int or length < 1):
        raise BadInput(f"output_tokens must be a whole number, at least 1, not {length!r}")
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
