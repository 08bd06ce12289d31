"""The prompts of a load. Each depends only on the seed, its series and its index."""

import random
from abc import ABC, abstractmethod
from dataclasses import dataclass

from orchestrator.subjects.served.load.prompt_file import Entry, Messages
from orchestrator.subjects.served.load.words import WORDS

TAG_WORDS = 3


@dataclass(frozen=True)
class Prompt:
    content: str | Messages
    own_words: int  # how many of its words a server cannot have in its cache
    output_tokens: int | None = None  # in place of the load's


class Prompts(ABC):
    """A search has a series of prompts for each rate. The warm-up has the negative indexes of series 0."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._words = random.Random(f"{seed} tags").sample(WORDS, len(WORDS))

    @abstractmethod
    def get(self, series: int, index: int) -> Prompt: ...

    def _tag(self, series: int, index: int) -> list[str]:
        """Return words that no other prompt begins with. Neighbours differ in the very first."""
        count = len(self._words)
        return [self._words[digit % count] for digit in (index, index // count, series)]


class RandomPrompts(Prompts):
    """Prompts of `words` random words, of which the first `shared_words` are the same in all."""

    def __init__(self, seed: int, words: int, shared_words: int = 0) -> None:
        super().__init__(seed)
        self._shared = random.Random(f"{seed} prefix").choices(WORDS, k=shared_words)
        self._own_words = max(TAG_WORDS, words - shared_words)

    def get(self, series: int, index: int) -> Prompt:
        rest = random.Random(f"{self._seed} {series} {index}").choices(WORDS, k=self._own_words - TAG_WORDS)
        return Prompt(" ".join([*self._shared, *self._tag(series, index), *rest]), self._own_words)


class FilePrompts(Prompts):
    """A file's prompts in shuffled order, over and over. Each gets a tag in front, unless `unchanged`."""

    def __init__(self, seed: int, entries: list[Entry], unchanged: bool) -> None:
        super().__init__(seed)
        self._entries = random.Random(f"{seed} order").sample(entries, len(entries))
        self._unchanged = unchanged

    def get(self, series: int, index: int) -> Prompt:
        entry = self._entries[index % len(self._entries)]
        if self._unchanged:
            return Prompt(entry.content, 0, entry.output_tokens)
        tag = " ".join(self._tag(series, index)) + "\n"
        if isinstance(entry.content, str):
            return Prompt(tag + entry.content, len(entry.content.split()), entry.output_tokens)
        first, *others = entry.content
        text = first["content"]
        tagged = tag + text if isinstance(text, str) else [{"type": "text", "text": tag}, *text]
        own_words = len(text.split()) if isinstance(text, str) else 0
        return Prompt([{**first, "content": tagged}, *others], own_words, entry.output_tokens)
