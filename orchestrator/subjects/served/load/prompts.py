"""The prompts of a load. Each depends only on the seed, its series and its index."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.images import image_parts
from orchestrator.subjects.served.load.prompt_file import Entry, Messages
from orchestrator.subjects.served.load.settings import Images

TAG_WORDS = 3
MOST_PROMPTS = 5
CLOSE_ENOUGH = 0.005
TEXT = """
time year people way day man thing woman life child world school state family student group country problem
hand part place case week company system program question work government number night point home water room
mother area money story fact month lot right study book eye job word business issue side kind head house
service friend father power hour game line end member law car city community name team minute idea body
information back parent face level office door health person art war history party result change morning
reason research girl moment air teacher force education foot boy age policy music market sense nation plan
college interest experience effect class control care field development role effort rate heart show leader
light voice wife mind price report decision son view town road arm difference value building action model
season society tax director position player record paper space ground form event matter center table court
project activity star need oil situation cost industry figure street image phone data picture practice piece
land product doctor wall patient worker news test movie north love support technology step baby computer type
attention film tree source hair window evidence population site good new first last long great little own
other old big high different small large next early young important few public bad same able best better sure
free true full special easy clear recent certain personal open red difficult available likely short single
medical current wrong private past foreign fine common poor natural similar hot central happy serious ready
simple left physical general blue dark various entire close legal cold final main green nice huge popular
"""
WORDS = tuple(TEXT.split())


@dataclass(frozen=True)
class Prompt:
    content: str | Messages
    own_words: int  # how many of its words a server cannot have in its cache
    output_tokens: int | None = None  # in place of the load's
    input_tokens: int | None = None  # that it should have at least


def as_messages(content: str | Messages) -> Messages:
    return [{"role": "user", "content": content}] if isinstance(content, str) else content


@dataclass(frozen=True)
class Ruler:
    """How a server counts. By default a word is a token."""

    template_tokens: float = 0
    tokens_per_word: float = 1

    def words(self, tokens: int) -> int:
        return max(TAG_WORDS, round((tokens - self.template_tokens) / self.tokens_per_word))


class Prompts(ABC):
    """A search has a series of prompts for each rate. The warm-up has the negative indexes of series 0."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._words = random.Random(f"{seed} tags").sample(WORDS, len(WORDS))

    @abstractmethod
    def get(self, series: int, index: int) -> Prompt: ...

    def earlier(self, series: int) -> list[Prompt]:
        """Return the prompts that the server must have had before a series begins."""
        return []

    def arrivals(self, seed: int, count: int, rate: float) -> list[float]:
        """Return the seconds at which an open loop's conversations begin."""
        return poisson_arrivals(seed, count, rate)

    def _tag(self, series: int, index: int) -> list[str]:
        """Return words that no other prompt begins with. Neighbours differ in the very first."""
        count = len(self._words)
        return [self._words[digit % count] for digit in (index, index // count, series)]


class RandomPrompts(Prompts):
    """Random words. The first of each conversation's `turns` begins with `shared_tokens` that all have."""

    def __init__(
        self, seed: int, length: Callable[[int], int], ruler: Ruler, shared_tokens: int = 0, turns: int = 1
    ) -> None:
        """`length` gives the tokens of the prompt with an index."""
        super().__init__(seed)
        self._length, self._ruler, self._turns = length, ruler, turns
        shared_words = round(shared_tokens / ruler.tokens_per_word)
        self._shared = random.Random(f"{seed} prefix").choices(WORDS, k=shared_words)

    def get(self, series: int, index: int) -> Prompt:
        tokens = self._length(index)
        own_words = max(TAG_WORDS, self._ruler.words(tokens) - len(self._shared))
        rest = random.Random(f"{self._seed} {series} {index}").choices(WORDS, k=own_words - TAG_WORDS)
        shared = [] if index > 0 and index % self._turns else self._shared
        return Prompt(" ".join([*shared, *self._tag(series, index), *rest]), own_words, input_tokens=tokens)


class FilePrompts(Prompts):
    """A file's prompts, over and over. Each gets a tag in front, unless `unchanged`."""

    def __init__(self, seed: int, entries: list[Entry], unchanged: bool) -> None:
        super().__init__(seed)
        self._entries, self._unchanged = entries, unchanged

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


class WithImages(Prompts):
    """Other prompts, with images of their own before the text of their last message."""

    def __init__(self, seed: int, prompts: Prompts, images: Images) -> None:
        super().__init__(seed)
        self._prompts, self._images = prompts, images

    def get(self, series: int, index: int) -> Prompt:
        prompt = self._prompts.get(series, index)
        *earlier, last = as_messages(prompt.content)
        text = last.get("content") or []
        parts = image_parts(self._images, f"{self._seed} {series} {index} images")
        parts += [{"type": "text", "text": text}] if isinstance(text, str) else text
        return replace(prompt, content=[*earlier, {**last, "content": parts}])


def calibrate(wanted: int, count_tokens: Callable[[int], int]) -> Ruler:
    """Return how the server counts prompts of about `wanted` tokens.

    `count_tokens` sends a prompt of so many words. The guesses come from below, to stay within the context.
    """
    fewest = max(TAG_WORDS, wanted // 8)
    counts = {fewest: count_tokens(fewest)}
    if counts[fewest] == wanted:
        return Ruler(wanted - fewest)
    # The second guess takes the template's tokens for the words', so it falls short. But it must be new.
    in_proportion = fewest * wanted // max(1, counts[fewest])
    words = max(in_proportion, fewest + 1) if counts[fewest] < wanted else max(in_proportion, TAG_WORDS)
    per_word = 1.0
    while words not in counts and len(counts) < MOST_PROMPTS:
        counts[words] = count_tokens(words)
        per_word = (counts[words] - counts[fewest]) / (words - fewest)
        if per_word < 0.5:  # no tokenizer joins words, so the server does not really count
            return Ruler()
        if abs(counts[words] - wanted) <= CLOSE_ENOUGH * wanted:
            break
        words = max(TAG_WORDS, words + round((wanted - counts[words]) / per_word))
    return Ruler(wanted - words * per_word, per_word)
