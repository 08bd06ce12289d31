"""Rewrites docs/reference/run-folder.schema.json from the types that a run folder stores."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.store.schema import JournalLine, RunManifest

FILE = Path(__file__).parents[1] / "docs" / "reference" / "run-folder.schema.json"


def text() -> str:
    """Return the schema, with a line for each type. Docstrings are no part of the format."""
    schema = TypeAdapter(RunManifest | JournalLine).json_schema()
    types = schema["$defs"]
    del types["RunManifest"]["properties"]["version"]["default"]
    for definition in types.values():
        definition.pop("description", None)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in types.items())
    return f'{{"anyOf": {json.dumps(schema["anyOf"])}, "$defs": {{\n{lines}\n}}}}\n'


if __name__ == "__main__":
    FILE.write_text(text())
