"""Building a PaddleNLP classifier: with random weights, or with a checkpoint's."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from paddlenlp import transformers

from tasks.cinn import checkpoints, sources
from tasks.cinn.sources import Source
from tasks.common.model_files import PADDLE_CHECKPOINTS, fetch_folder, fetch_weights
from tasks.common.model_names import check_length

CLASSES = 2
CLASSIFIERS = {
    "ernie": transformers.ErnieForSequenceClassification,
    "bert": transformers.BertForSequenceClassification,
    "gpt": transformers.GPTForSequenceClassification,
}
# PaddleNLP's own table of shapes lacks it.
GPT2_MEDIUM = {
    "vocab_size": 50304,
    "hidden_size": 1024,
    "num_hidden_layers": 24,
    "num_attention_heads": 16,
    "intermediate_size": 4096,
    "max_position_embeddings": 1024,
    "eos_token_id": 50256,
}
ORIGINS = {"name": "PaddleNLP's hub", "hf": "Hugging Face", "folder": "a folder"}


@dataclass(frozen=True)
class Built:
    model: Any
    weights: str


def check(model: str, seq_len: int) -> None:
    _, _, config = _locate(Source.parse(model))
    check_length(model, seq_len, config.max_position_embeddings)
    _load_once(model)


@cache
def _load_once(model: str) -> None:
    if not Source.parse(model).random:
        build(model, dropout=0)


def build(model: str, dropout: float) -> Built:
    source = Source.parse(model)
    classifier, location, config = _locate(source)
    config.num_labels, config.dtype, config.return_dict = CLASSES, "float32", False
    config.hidden_dropout_prob = config.attention_probs_dropout_prob = config.classifier_dropout = dropout
    if source.random:
        return Built(classifier(config), "random")
    loaded, new_head = checkpoints.load(classifier, location, config)
    return Built(loaded, f"from {ORIGINS[source.place]}" + ", with a new head" * new_head)


def _locate(source: Source) -> tuple[Any, str, Any]:
    """Return the model's class, the name or folder that its weights load from, and its config."""
    if source.place == "name":
        classifier = CLASSIFIERS[sources.family_of_name(source.name)]
        return classifier, source.name, _named_config(classifier.config_class, source)
    folder = source.name
    if source.place == "hf":
        folder = str(fetch_folder(source.name))
    classifier = CLASSIFIERS[sources.family_of_folder(folder)]
    if source.place == "hf" and not source.random:
        fetch_weights(source.name, Path(folder), PADDLE_CHECKPOINTS)
    written = sources.read_config(folder)
    if written.get("model_type") == "gpt2":
        return classifier, folder, classifier.config_class(**checkpoints.gpt2_shape(written))
    return classifier, folder, classifier.config_class.from_pretrained(folder)


def _named_config(config_class: Any, source: Source) -> Any:
    if not source.random:
        return config_class.from_pretrained(source.name)
    shapes = dict(config_class.pretrained_init_configuration)
    if config_class.model_type == "gpt":
        shapes["gpt2-medium-en"] = GPT2_MEDIUM
    if source.name not in shapes:
        raise ValueError(f"there is no built-in shape {source.name}; there are {', '.join(sorted(shapes))}")
    return config_class(**shapes[source.name])
