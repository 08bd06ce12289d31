"""Train the mlp compressor for SmolLM2-135M, and compare it with mean pooling on held-out text.

    python benchmarks/kv_mlp.py OUT.safetensors [options of tasks.kv.train]

The text is the Python language reference (Python Software Foundation), which comes with the interpreter.
"""

import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from tasks.kv.train import main as train

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def corpus() -> str:
    """Each paragraph once: topics quote each other, which would leak training text into the held-out end."""
    paragraphs = (
        " ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")
    )
    return "\n\n".join(dict.fromkeys(paragraphs))


def main() -> int:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder, "reference.txt")
        text.write_text(corpus(), encoding="utf-8")
        return train(["--model", MODEL, "--text", str(text), "--out", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
