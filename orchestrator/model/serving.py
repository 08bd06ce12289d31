"""The metrics of a load on a server, which the client gives and the results and the report read."""

LATENCIES = ("ttft", "tpot", "itl", "latency")
PERCENTILES = (50, 95, 99)
# Each percentile's column, with the latency and the percentile that it names.
PERCENTILE_METRICS = {f"{name}_p{rank}_ms": (name, rank) for name in LATENCIES for rank in PERCENTILES}

CAPACITY = "capacity_per_s"
FAILED = "failed_requests"
GOODPUT = "goodput_per_s"
REQUEST_RATE = "requests_per_s"
TOKEN_RATE = "output_tokens_per_s"
INPUT_TOKENS = "mean_input_tokens"
OUTPUT_TOKENS = "mean_output_tokens"
ANSWER_SHARE, PROMPT_SHARE = "answer_share", "prompt_share"  # of the tokens that a load asked for
FITTING_SHARE = "fitting_share"  # of a trace's requests, in the server's context
CACHED_SHARE = "cached_share"
TOKENS_PER_JOULE = "output_tokens_per_joule"
PRICE = "price_per_million_tokens"
SHORTEST_SHARE = 0.9  # of a rival's tokens, for a config to win. Answers that end by themselves vary a little

UNITS = {
    CAPACITY: "requests/s",
    TOKEN_RATE: "tokens/s",
    REQUEST_RATE: "requests/s",
    GOODPUT: "requests/s",
    FAILED: "requests",
    **dict.fromkeys(PERCENTILE_METRICS, "ms"),
    INPUT_TOKENS: "tokens",
    OUTPUT_TOKENS: "tokens",
}
METRICS = tuple(UNITS)  # those whose limits a load aims at. Only a search gives the capacity
UNITS |= {TOKENS_PER_JOULE: "tokens/J"}

# In samples.parquet, a search has a series for each of these and of the metrics, with a step for each load.
PROBE, PROBE_RATE, PROBE_PASSED = "probe.", "rate_per_s", "passed"
