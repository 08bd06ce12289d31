"""What to know before trusting a load's metrics. The texts hold no measured figure, so that repeats agree."""

from collections import Counter
from collections.abc import Iterator
from statistics import fmean

from orchestrator.model.serving import PERCENTILE_METRICS
from orchestrator.subjects.served.load.limits import Limits
from orchestrator.subjects.served.load.metrics import lacks_tpot, percentile
from orchestrator.subjects.served.load.request import Traffic
from orchestrator.subjects.served.load.settings import Load

BUSY_SHARE = 0.85
# The client is late if, in a tenth of its checks, it woke later than both of these.
LATE_MS, LATE_SHARE_OF_TTFT = 2.0, 0.05
FEWEST_CHECKS = 20
BEYOND_A_LIMIT = 5  # requests that should lie beyond a percentile that `require` names; else one is enough
FEWEST_TURNS = 3  # requests for each user
LENGTH_SHARE = 0.05  # by which prompts may miss `input_tokens`


def cautions(load: Load, traffic: Traffic, limits: Limits) -> Iterator[str]:
    if traffic.errors:
        commonest, _ = Counter(traffic.errors).most_common(1)[0]
        yield f"some requests failed, and count as slower than any other ({commonest})"
        if load.trace and "context" in commonest:
            yield "to leave out the requests that are too long for a server, give the load context_tokens"
    if strain := client_strain(traffic):
        yield strain
    if not traffic.was_stopped:
        yield from thin_percentiles(len(traffic.requests), limits)
    if load.concurrency and len(traffic.requests) < FEWEST_TURNS * int(load.concurrency):
        yield f"with under {FEWEST_TURNS} requests for each user, the load is mostly its start and its end"
    if lacks_tpot(traffic):
        yield "there is no TPOT or ITL: the server did not stream its tokens as it made them"
    if traffic.good:
        yield from wrong_lengths(load, traffic)
    for request in traffic.good:
        if (
            request.cached_tokens
            and (request.input_tokens or 0) - request.cached_tokens < request.own_words / 2
        ):
            yield "the server had whole prompts in its cache from an earlier load, which makes it look faster"
            break


def client_strain(traffic: Traffic) -> str | None:
    """Return how the client itself held the load back, if it did."""
    if traffic.busy_share > BUSY_SHARE:
        return "the load client was the bottleneck: it was hardly ever idle, so the server may be faster"
    ttft_ms = percentile([request.milliseconds("ttft") or 0.0 for request in traffic.good], 50) or 0.0
    late_ms = 1e3 * (percentile(traffic.delays_s, 90) or 0.0)
    if len(traffic.delays_s) >= FEWEST_CHECKS and late_ms > max(LATE_MS, LATE_SHARE_OF_TTFT * ttft_ms):
        return "the load client was a bottleneck: it often ran late, which adds to the latencies"
    return None


def thin_percentiles(count: int, limits: Limits) -> Iterator[str]:
    required = {clause.column for clause in (*limits.absolute, *limits.relative)}
    needed: dict[int, int] = {}
    for column, (latency, rank) in PERCENTILE_METRICS.items():
        beyond = BEYOND_A_LIMIT if column in required and latency != "itl" else 1
        needed[rank] = max(needed.get(rank, 0), beyond * 100 // (100 - rank))
    thin = [f"p{rank} needs {least}" for rank, least in needed.items() if count < least]
    if thin:
        yield f"a percentile rests on too few requests ({', '.join(thin)}): raise the load's requests"


def wrong_lengths(load: Load, traffic: Traffic) -> Iterator[str]:
    good = traffic.good
    is_length_forced = load.extra_fields.get("ignore_eos", True)
    if is_length_forced and any(request.output_tokens != request.asked_tokens for request in good):
        yield (
            "some answers did not have output_tokens tokens, as when a server disregards ignore_eos: "
            "see answer_share"
        )
    if wanted := fmean(request.wanted_input or 0 for request in good):
        excess = fmean(request.input_tokens or 0 for request in good) - wanted
        slack = max(1, LENGTH_SHARE * wanted)
        if load.pictures.count and excess <= slack:
            yield "the server counted few tokens or none for the images, so it may have left them out"
        elif excess < -slack:
            yield "the server took in less than was sent, as when it cuts prompts short: see prompt_share"
        elif excess > slack and not load.pictures.count and load.turns == 1:
            length = f"{round(wanted)} tokens" if load.has_alike_requests else "their lengths"
            yield (
                f"the prompts could not be given {length}, as when a chat template alone is longer: "
                "see mean_input_tokens"
            )
