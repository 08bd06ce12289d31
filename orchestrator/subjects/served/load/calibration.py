"""Finding how many words give a prompt its length, from the counts that the server reports."""

from collections.abc import Callable

from orchestrator.subjects.served.load.prompts import TAG_WORDS

MOST_PROMPTS = 5
CLOSE_ENOUGH = 0.005


def calibrate(wanted: int, count_tokens: Callable[[int], int]) -> tuple[int, float]:
    """Return the number of words that gives `wanted` tokens, and the tokens that one more word adds.

    `count_tokens` sends a prompt of so many words. The guesses come from below, to stay within the context.
    """
    fewest = max(TAG_WORDS, wanted // 8)
    counts = {fewest: count_tokens(fewest)}
    if counts[fewest] == wanted:
        return fewest, 1.0
    # The second guess takes the template's tokens for the words', so it falls short. But it must be new.
    in_proportion = fewest * wanted // max(1, counts[fewest])
    words = max(in_proportion, fewest + 1) if counts[fewest] < wanted else max(in_proportion, TAG_WORDS)
    per_word = 1.0
    while words not in counts and len(counts) < MOST_PROMPTS:
        counts[words] = count_tokens(words)
        per_word = (counts[words] - counts[fewest]) / (words - fewest)
        if per_word < 0.5:  # no tokenizer joins words, so the server does not really count
            return wanted, 1.0
        if abs(counts[words] - wanted) <= CLOSE_ENOUGH * wanted:
            break
        words = max(TAG_WORDS, words + round((wanted - counts[words]) / per_word))
    return words, per_word
