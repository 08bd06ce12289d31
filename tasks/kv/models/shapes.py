"""Built-in model shapes. Speed does not depend on the weights' values, so these need no download."""

from typing import Any

_LLAMA_7B = {
    "model_type": "llama",
    "vocab_size": 32000,
    "hidden_size": 4096,
    "intermediate_size": 11008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 32,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 1e-5,
}

SHAPES: dict[str, dict[str, Any]] = {
    "random:llama-7b": _LLAMA_7B,
    "random:llava-1.5-7b": {
        "model_type": "llava",
        "image_token_index": 32000,
        "text_config": _LLAMA_7B | {"vocab_size": 32064},
        "vision_config": {
            "model_type": "clip_vision_model",
            "hidden_size": 1024,
            "intermediate_size": 4096,
            "num_hidden_layers": 24,
            "num_attention_heads": 16,
            "image_size": 336,
            "patch_size": 14,
        },
    },
    "random:mistral-7b": _LLAMA_7B
    | {
        "model_type": "mistral",
        "vocab_size": 32768,
        "intermediate_size": 14336,
        "num_key_value_heads": 8,
        "max_position_embeddings": 32768,
        "sliding_window": None,
    },
}
