"""Built-in model shapes. Speed does not depend on the weights' values, so these need no download."""

from typing import Any

_MODERNBERT_BASE = {
    "model_type": "modernbert",
    "vocab_size": 50368,
    "hidden_size": 768,
    "intermediate_size": 1152,
    "num_hidden_layers": 22,
    "num_attention_heads": 12,
    "global_attn_every_n_layers": 3,
    "local_attention": 128,
    "max_position_embeddings": 8192,
    "classifier_pooling": "mean",
}

SHAPES: dict[str, dict[str, Any]] = {
    "random:modernbert-base": _MODERNBERT_BASE,
    # The same layers under a multilingual vocabulary.
    "random:mmbert-base": _MODERNBERT_BASE | {"vocab_size": 256000},
}
