"""What the launcher does once so that no trial has to. Nothing here may touch CUDA or compute with torch."""

import importlib
import importlib.util

import huggingface_hub.utils
import transformers

from tasks.kv.config import ENGINES
from tasks.kv.models.source import TEXT_FAMILIES, VISION_FAMILIES
from tasks.kv.plugins import resolve

importlib.import_module("tasks.kv.trial")
for _engine in ENGINES.values():
    resolve(_engine)
for _family in (*TEXT_FAMILIES, *VISION_FAMILIES, "clip"):  # transformers imports each on first use
    importlib.import_module(f"transformers.models.{_family}.modeling_{_family}")

transformers.logging.disable_progress_bar()
huggingface_hub.utils.disable_progress_bars()

if importlib.util.find_spec("triton"):
    importlib.import_module("tasks.kv.engines.triton_ops")
