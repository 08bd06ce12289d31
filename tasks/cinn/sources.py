"""What the `model` axis names. The driver reads this too, so it imports no Paddle."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Self

from tasks.common.model_names import CONFIG_FILES, RANDOM

HUGGING_FACE = "hf:"
FAMILIES = ("ernie", "bert", "gpt")
# The longest input of the study's own models. For any other, a worker has to read its config.
POSITIONS = {"ernie-3.0-nano-zh": 2048, "bert-base-uncased": 512, "gpt2-medium-en": 1024}


@dataclass(frozen=True)
class Source:
    name: str
    place: str  # "name", "folder" or "hf"
    random: bool

    @classmethod
    def parse(cls, model: str) -> Self:
        rest = model.removeprefix(RANDOM)
        name = rest.removeprefix(HUGGING_FACE)
        if not name:
            raise ValueError(f"model={model!r} names no model")
        if name != rest:
            return cls(name, "hf", rest != model)
        # A bare word is never a folder, or the working folder would decide which weights a name means.
        if "/" in name or name.startswith((".", "~")):
            return cls(str(Path(name).expanduser().resolve()), "folder", rest != model)
        return cls(name, "name", rest != model)

    def __str__(self) -> str:
        return RANDOM * self.random + HUGGING_FACE * (self.place == "hf") + self.name


def family_of_name(name: str) -> str:
    # PaddleNLP's ernie-m, ernie-gram and the like are other architectures.
    for family, start in (("ernie", ("ernie-1", "ernie-2", "ernie-3")), ("bert", "bert-"), ("gpt", "gpt")):
        if name.startswith(start):
            return family
    raise ValueError(
        f"unknown model {name!r}. Give PaddleNLP's name of an Ernie, BERT or GPT model, such as "
        f"{', '.join(POSITIONS)}; or {HUGGING_FACE}OWNER/NAME; or a folder, such as ./{name}"
    )


def read_config(folder: str) -> dict[str, Any]:
    if not Path(folder).is_dir():
        raise ValueError(f"there is no model folder {folder}; a Hugging Face name needs {HUGGING_FACE} first")
    for file in (Path(folder, name) for name in CONFIG_FILES):
        if file.is_file():
            try:
                return {**json.loads(file.read_bytes())}
            except (OSError, TypeError, ValueError) as error:
                raise ValueError(f"cannot read {file}: {error}") from None
    raise ValueError(f"the model folder {folder} has no config.json")


def family_of_folder(folder: str) -> str:
    config = read_config(folder)
    # Older PaddleNLP folders name only a class, such as BertModel or ErnieForPretraining.
    kind = str(config.get("model_type") or config.get("init_class") or "unnamed")
    family = kind.partition("For")[0].removesuffix("Model").lower().replace("gpt2", "gpt")
    if family not in FAMILIES:
        raise ValueError(f"{folder} holds a model of type {kind}; the study trains Ernie, BERT and GPT")
    return family
