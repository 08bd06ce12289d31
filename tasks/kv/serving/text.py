"""Between a request's text and the model's tokens."""

import zlib
from collections.abc import Callable

from tokenizers.decoders import DecodeStream

from tasks.kv.models.source import Source
from tasks.kv.prompts.images import IMAGE


class Codec:
    """A built-in shape has no tokenizer. There each word is one token, and a token's text is its number."""

    def __init__(self, source: Source) -> None:
        self._tokenizer = source.tokenizer
        self.vocabulary: int = source.text_config.vocab_size
        ends = source.text_config.eos_token_id
        ends = ends if isinstance(ends, list) else [ends]
        self.end_tokens = {*ends, self._tokenizer.eos_token_id} if self._tokenizer else set()

    def encode(self, text: str, with_start: bool = True) -> list[int]:
        if self._tokenizer:
            return self._tokenizer.encode(text, add_special_tokens=with_start, verbose=False)
        return [zlib.crc32(word.encode()) % self.vocabulary for word in text.split()]

    def decoder(self, prompt: list[int]) -> Callable[[int], str]:
        """Return a function from each token of one answer to the text that it adds."""
        if not self._tokenizer:
            return lambda token: f" {token}"
        last = [token for token in prompt[-4:] if token != IMAGE]  # a space may depend on these
        stream = DecodeStream(ids=last, skip_special_tokens=False)
        return lambda token: stream.step(self._tokenizer.backend_tokenizer, token) or ""
