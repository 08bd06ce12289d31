"""TPOT, for a server that makes a token every 50 ms and sends them in various ways."""

import json

import pytest

from orchestrator.subjects.served.load.protocol import Answer
from orchestrator.subjects.served.load.request import Request

EACH = [(token, " word") for token in range(1, 17)]


def tpot_ms(events, reasoning=0):
    """Each event is the number of the token after which it is sent, and its text or its delta."""
    request = Request(0.0, 16, 0)
    answer = Answer(request)
    for token, text in events:
        delta = text if isinstance(text, dict) else {"content": text}
        answer.feed(f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n".encode(), 0.05 * token + 0.05)
    usage = {"prompt_tokens": 1, "completion_tokens": 16}
    usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    answer.feed(
        f"data: {json.dumps({'choices': [{'finish_reason': 'length'}], 'usage': usage})}\n".encode(), 0.85
    )
    answer.close(0.85)
    assert not request.error
    return request.milliseconds("tpot")


@pytest.mark.parametrize(
    ("events", "reasoning"),
    [
        (EACH, 0),
        (EACH[12:], 12),  # reasoning that is counted, and not sent
        (EACH, 12),  # sent as content
        ([(1, {"reasoning": " a"}), (12, {"reasoning": " b" * 11}), *EACH[12:]], 12),
        ([(8, " word" * 8), *EACH[8:]], 0),
        ([(8, text) for _, text in EACH[:8]] + EACH[8:], 0),  # held back, and then sent together
        ([(1, " a"), (6, " b" * 5), (11, " c" * 5), (16, " d" * 5)], 0),
        ([(1, "Hi"), *((token, "") for token in range(2, 17))], 0),
        ([*EACH[:2], EACH[-1]], 0),  # unsent, but made after the first text
    ],
)
def test_tpot_is_the_pace_of_the_tokens_after_the_first_text(events, reasoning):
    assert tpot_ms(events, reasoning) == pytest.approx(50)


@pytest.mark.parametrize("events", [EACH[12:], [(16, " word" * 16)], [(16, text) for _, text in EACH]])
def test_a_stream_that_hides_its_pace_has_no_tpot(events):
    assert tpot_ms(events) is None
