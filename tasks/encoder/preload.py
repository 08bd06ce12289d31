"""Imports that the launcher makes once for all encoder trials. None may touch CUDA or compute."""

from importlib import import_module

from transformers import logging

# Torch and transformers would otherwise import these in each trial, at first use.
for _module in (
    "tasks.encoder.trial",
    "torch._inductor.compile_fx",
    *(f"transformers.models.{kind}.modeling_{kind}" for kind in ("modernbert", "bert", "roberta")),
):
    import_module(_module)

logging.disable_progress_bar()
