"""From the messages of a chat to the model's tokens and pixels."""

import base64
import io
import json
from typing import Annotated, Any, Literal

from jinja2 import TemplateError
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor

from tasks.kv.models.source import VISION_FAMILIES, Source
from tasks.kv.prompts.images import IMAGE, image_ids, pixels_of, read_picture
from tasks.kv.serving.request import Refused
from tasks.kv.serving.text import Codec

FORMATS = ("JPEG", "PNG", "WEBP", "GIF")
NARROWEST = 200  # times as long as it is wide. A processor enlarges the short side, and the long one with it


class Text(BaseModel):
    type: Literal["text"]
    text: str


class Address(BaseModel):
    url: str
    detail: Literal["auto", "low"] = "auto"  # an image is one tile


class Picture(BaseModel):
    type: Literal["image_url"]
    image_url: Address


class Message(BaseModel):
    model_config = ConfigDict(extra="forbid")

    role: Literal["system", "user", "assistant"]
    content: str | list[Annotated[Text | Picture, Field(discriminator="type")]]

    @property
    def parts(self) -> list[Text | Picture]:
        return [Text(type="text", text=self.content)] if isinstance(self.content, str) else self.content


class Chat:
    """A model without a chat template gets the messages' parts one after another."""

    def __init__(self, source: Source, codec: Codec) -> None:
        self._source, self._codec = source, codec
        self._takes_images = source.config.model_type in VISION_FAMILIES
        self._image = image_ids(source) if self._takes_images else []
        self._template = _template(source)

    def ids(self, messages: list[Message]) -> list[int]:
        """Return the prompt's tokens, with `IMAGE` for those of its images."""
        count = len(_addresses(messages))
        if count and not self._takes_images:
            raise Refused(f"{self._source.name} takes no images")
        if not self._template:
            ids = self._codec.encode("")
            for part in (part for message in messages for part in message.parts):
                ids += self._codec.encode(part.text, False) if isinstance(part, Text) else self._image
            return ids
        ids, mark = self._in_template(messages), getattr(self._source.config, "image_token_id", IMAGE)
        if ids.count(mark) != count:
            raise Refused(f"the prompt has {count} images and {ids.count(mark)} of the model's image tokens")
        return [token for one in ids for token in (self._image if one == mark else [one])]

    def pixels(self, messages: list[Message]) -> Tensor | None:
        pictures = [_picture(number, url) for number, url in enumerate(_addresses(messages), 1)]
        try:
            return pixels_of(self._source, pictures) if pictures else None
        except ValueError as error:
            raise Refused(str(error)) from None

    def _in_template(self, messages: list[Message]) -> list[int]:
        tokenizer = self._source.tokenizer
        turns = [{"role": message.role, "content": self._content(message)} for message in messages]
        try:
            text = tokenizer.apply_chat_template(
                turns, chat_template=self._template, tokenize=False, add_generation_prompt=True
            )
        except TemplateError as error:
            raise Refused(f"the model's chat template refuses the messages: {error}") from None
        # LLaVA's template leaves the start token to its processor.
        lacks_start = self._takes_images and not text.startswith(tokenizer.bos_token or "")
        return self._codec.encode(text, lacks_start)

    def _content(self, message: Message) -> str | list[dict[str, str]]:
        if self._takes_images:
            return [p.model_dump() if isinstance(p, Text) else {"type": "image"} for p in message.parts]
        return "\n".join(part.text for part in message.parts if isinstance(part, Text))


def _template(source: Source) -> Any:
    """A vision model may keep it in its processor's file, where the tokenizer does not look."""
    if not source.folder or not source.tokenizer:
        return None
    if (file := source.folder / "chat_template.json").exists():
        return json.loads(file.read_bytes())["chat_template"]
    return source.tokenizer.chat_template and source.tokenizer.get_chat_template()


def _addresses(messages: list[Message]) -> list[str]:
    return [part.image_url.url for message in messages for part in message.parts if isinstance(part, Picture)]


def _picture(number: int, url: str) -> Image.Image:
    kind, _, data = url.partition(",")
    if not (kind.startswith("data:") and kind.endswith(";base64")):
        raise Refused(f"image {number} must be a data URL in base64, since the server fetches nothing")
    try:
        picture = read_picture(io.BytesIO(base64.b64decode(data)), FORMATS)
    except Image.DecompressionBombError as error:
        raise Refused(f"image {number} is too large: {error}") from None
    except (OSError, ValueError):
        raise Refused(f"image {number} is damaged, or none of {', '.join(FORMATS)}") from None
    if max(picture.size) > NARROWEST * min(picture.size):
        raise Refused(f"image {number} is over {NARROWEST} times as long as it is wide")
    return picture
