"""Choosing a load's source of prompts, and measuring it against the server's way of counting tokens."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

from orchestrator.measure.recorder import progress, recorder
from orchestrator.subjects.served.load.lengths import Lengths
from orchestrator.subjects.served.load.prompt_file import Entry
from orchestrator.subjects.served.load.prompts import FilePrompts, Prompts, RandomPrompts, Ruler, WithImages
from orchestrator.subjects.served.load.replay import TracePrompts, Window
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.load.trace_file import Trace

MISSED_SHARE = 0.1  # of the tokens, which a short window does not find cached and the whole trace does
Calibrate = Callable[[int], Ruler]  # for prompts of about so many tokens


@dataclass(frozen=True)
class RequestSource:
    prompts: Prompts
    warm_up: Prompts  # typical ones, at the negative indexes
    answers: Lengths  # of prompts that name none
    recorded_rate: float | None = None  # of a trace's window
    fitting_share: float | None = None  # of a trace's requests


def made_up(load: Load, seed: int, text_seed: int, calibrate: Calibrate) -> RequestSource:
    lengths = load.prompt_lengths
    length = lengths.by_index(f"{seed} prompts", int(load.requests))
    ruler = calibrate(lengths.typical)
    prompts = RandomPrompts(text_seed, length, ruler, int(load.shared_prefix), int(load.turns))
    return with_images(load, text_seed, prompts)


def from_file(load: Load, seed: int, text_seed: int, entries: list[Entry]) -> RequestSource:
    shuffled = random.Random(f"{seed} order").sample(entries, len(entries))
    return with_images(load, text_seed, FilePrompts(text_seed, shuffled, bool(load.shared_prefix)))


def with_images(load: Load, text_seed: int, prompts: Prompts) -> RequestSource:
    prompts = WithImages(text_seed, prompts, load.pictures) if load.pictures.count else prompts
    return RequestSource(prompts, prompts, load.answer_lengths)


def from_trace(
    load: Load, trace: Trace, context: int | None, number: int, text_seed: int, calibrate: Calibrate
) -> RequestSource:
    """`context` is what the server says that it takes, and `number` chooses the window."""
    fitting, total = load.fitting_part(trace, context), len(trace.requests)
    if left_out := total - len(fitting.requests):
        is_servers = left_out > total - len(load.fitting_part(trace).requests)
        whose = f"the server's context of {context:,}" if is_servers else f"{load.context_tokens:,}"
        recorder.warn(
            f"{left_out:,} of the trace's {total:,} requests do not fit in {whose} tokens, and are left out"
        )
    window = Window(fitting, int(load.requests), number)
    if window.choices == 1:
        recorder.warn("the trace is too short for each repeat to have another window: lower the requests")
    if (whole := fitting.cached_share()) - window.cached_share > MISSED_SHARE:
        recorder.warn(
            f"a cache could have {whole:.0%} of the whole trace's prompts, and much less of a window's: "
            "raise the load's requests to see what a prefix cache gains"
        )
    progress(f"a cache without a limit would have {window.cached_share:.1%} of this window's prompts")
    prompt = round(fmean(request.input_tokens for request in window.requests))
    answer = round(fmean(request.output_tokens for request in window.requests))
    ruler = calibrate(prompt)
    return RequestSource(
        TracePrompts(text_seed, window, ruler),
        RandomPrompts(text_seed, lambda _: prompt, ruler),
        Lengths.of(answer),
        None if load.concurrency else window.rate,
        len(fitting.requests) / total,
    )
