"""How exact the load client's times are, and how many tokens a second one core reads, beside aiperf.

    python -m benchmarks.load_client [--aiperf PATH]

The scripted server gets one core, and each client in turn gets another. aiperf needs an environment of its
own (`uv tool install aiperf`). It builds prompts with the tokenizer of `TOKENIZER`.

aiperf gets one worker, no telemetry and the server's token counts. The script takes 20 ms to the first token
and 2 ms for each further one, and the errors include the server's own lateness. Tokens a second are read by
64 users from a server that never waits.
"""

import argparse
import contextlib
import io
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from orchestrator.measure.recorder import recorder
from orchestrator.subjects.served import control
from orchestrator.subjects.served.load.arrivals import poisson_arrivals
from orchestrator.subjects.served.load.metrics import percentile
from orchestrator.subjects.served.load.run import run_load
from orchestrator.subjects.served.load.settings import Load
from orchestrator.subjects.served.target import Target, local_url

SERVER = Path(__file__).parent.parent / "tests" / "serving" / "scripted_server.py"
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TIMINGS = [(20, 2), (100, 10)]  # TTFT and TPOT in ms
PRESSURES: list[dict[str, Any]] = [{"concurrency": 1, "requests": 20}, {"concurrency": 8}, {"rate": 30}]
USERS, OUTPUT_TOKENS, REQUESTS, ROUNDS = 64, 256, 256, 3
TRACE_TOKENS, TRACE_RATE, TRACE_REQUESTS = 12_000, 50, 300
TRACE_SCRIPT = "--ttft-ms 100 --tpot-ms 10 --stop-after 32"
CLIENT_CORE, *_, SERVER_CORE = sorted(os.sched_getaffinity(0))


@contextlib.contextmanager
def scripted(flags: str) -> Iterator[tuple[int, psutil.Process]]:
    """Start the server, and give its port and its process."""
    command = [sys.executable, str(SERVER), "--port", "0", *flags.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            os.sched_setaffinity(process.pid, [SERVER_CORE])
            yield int(process.stdout.readline().split()[-1]), psutil.Process(process.pid)
        finally:
            process.kill()


def ours(port: int, seed: int, **keys: Any) -> dict[str, Any]:
    recorder.warnings.clear()
    recorder.series.clear()
    with contextlib.redirect_stdout(io.StringIO()):
        return run_load(Load(**keys).filled({}), Target(local_url(port)), seed)


def closed_loop(users: int, tokens: int, requests: int) -> str:
    """Return aiperf's flags for that load."""
    return (
        f"--isl 128 --osl {tokens} --concurrency {users} --request-count {requests} "
        f"--warmup-request-count {users}"
    )


def aiperf(program: str, port: int, load: str) -> dict[str, Any]:
    """Run aiperf at its leanest: no display, no telemetry, and token counts from the server."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"""profile --model scripted --url http://127.0.0.1:{port} --endpoint-type chat --streaming
            --tokenizer {TOKENIZER} {load} --use-server-token-count --workers-max 1 --record-processors 1
            --no-gpu-telemetry --no-server-metrics --ui-type none --artifact-dir {folder}"""
        quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"}
        done = subprocess.run([program, *flags.split()], env=quiet, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"aiperf failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
        return json.loads(Path(folder, "profile_export_aiperf.json").read_text())


def accuracy(peer: str | None) -> None:
    print("Median and p95 error, in ms. The target for the median is 2 ms or 3%.")
    for ttft_ms, tpot_ms in TIMINGS:
        with scripted(f"--ttft-ms {ttft_ms} --tpot-ms {tpot_ms}") as (port, _):
            for seed, pressure in enumerate(PRESSURES):
                found = ours(port, seed=seed, **{"output_tokens": 32, "requests": 100} | pressure)
                ttft = [f"{found[f'ttft_p{rank}_ms'] - ttft_ms:+.2f}" for rank in (50, 95)]
                tpot = [f"{found[f'tpot_p{rank}_ms'] - tpot_ms:+.2f}" for rank in (50, 95)]
                print(f"  TTFT {ttft_ms} ms:", *ttft, f" TPOT {tpot_ms} ms:", *tpot, pressure)
            if peer:
                found = aiperf(peer, port, closed_loop(8, 32, 100))
                ttft = [f"{found['time_to_first_token'][rank] - ttft_ms:+.2f}" for rank in ("p50", "p95")]
                tpot = [f"{found['inter_token_latency'][rank] - tpot_ms:+.2f}" for rank in ("p50", "p95")]
                print(f"  TTFT {ttft_ms} ms:", *ttft, f" TPOT {tpot_ms} ms:", *tpot, "aiperf, 8 users")


def throughput(peer: str | None) -> None:
    print(f"Tokens a second from a server that never waits, with {USERS} users. The target is aiperf's rate.")
    for seed in range(ROUNDS):
        with scripted("--ttft-ms 0 --tpot-ms 0") as (port, server):
            server.cpu_percent()
            found = ours(port, seed=seed, concurrency=USERS, output_tokens=OUTPUT_TOKENS, requests=REQUESTS)
            print(f"  raysweep {found['output_tokens_per_s']:,.0f}, server {server.cpu_percent():.0f}% busy")
            print("   ", *recorder.warnings)
            if peer:
                found = aiperf(peer, port, closed_loop(USERS, OUTPUT_TOKENS, REQUESTS))
                print(f"  aiperf   {found['output_token_throughput']['avg']:,.0f}")


def capacity(peer: str | None) -> None:
    print("The capacity of two slots that take 40 ms a request, with no limit. The truth is 50 a second.")
    for seed in range(ROUNDS):
        with scripted("--slots 2 --ttft-ms 26 --tpot-ms 2") as (port, _):
            began = time.monotonic()
            found = ours(port, seed=seed, rate="search", output_tokens=8)
            loads, seconds = len(recorder.series["probe.passed", None]), time.monotonic() - began
            print(f"  {found['capacity_per_s']:.1f}, in {loads} loads and {seconds:.0f} s")


def replay(peer: str | None) -> None:
    print(f"How late a trace's requests reach the server, in ms, with prompts of {TRACE_TOKENS:,} tokens at")
    print(f"{TRACE_RATE} a second: the median and p95. The target for the median is 2 ms.")
    for seed in range(ROUNDS):
        times = poisson_arrivals(seed, 2 * TRACE_REQUESTS, TRACE_RATE)
        with tempfile.TemporaryDirectory() as folder:
            file = write_trace(Path(folder, "both.jsonl"), times)
            with scripted(TRACE_SCRIPT) as (port, _):
                ours(port, seed, trace=str(file), requests=TRACE_REQUESTS)
                print("  raysweep", lateness(port, times[TRACE_REQUESTS:]))
            if peer:
                file = write_trace(Path(folder, "window.jsonl"), times[TRACE_REQUESTS:])
                flags = f"--input-file {file} --custom-dataset-type mooncake_trace --fixed-schedule"
                with scripted(TRACE_SCRIPT) as (port, _):
                    aiperf(peer, port, f"{flags} --fixed-schedule-auto-offset")
                    print("  aiperf  ", lateness(port, times[TRACE_REQUESTS:]))


def write_trace(file: Path, times: list[float]) -> Path:
    """Each request's answer length is its number, so that the server's log tells them apart."""
    blocks, lines = math.ceil(TRACE_TOKENS / 512), []
    for number, seconds in enumerate(times):
        ids = [0, *range(1 + number * blocks, (number + 1) * blocks)]
        lengths = {"input_length": TRACE_TOKENS, "output_length": 100 + number % TRACE_REQUESTS}
        lines.append(json.dumps({"timestamp": 1e3 * seconds, **lengths, "hash_ids": ids}))
    file.write_text("\n".join(lines))
    return file


def lateness(port: int, due: list[float]) -> str:
    """Describe how late the last requests came. The schedule is taken to begin by the most punctual one."""
    seen = json.loads(control.ask(local_url(port), "GET", "/seen", 60, 2**30)[1])[-len(due) :]
    seen.sort(key=lambda one: one["body"].get("max_tokens") or one["body"]["max_completion_tokens"])
    offsets = [1e3 * (one["arrived"] - seconds) for one, seconds in zip(seen, due, strict=True)]
    return " ".join(f"{(percentile(offsets, rank) or 0) - min(offsets):.2f}" for rank in (50, 95))


def main() -> None:
    parts = {"accuracy": accuracy, "throughput": throughput, "capacity": capacity, "replay": replay}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aiperf", metavar="PATH", help="the aiperf program")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, [CLIENT_CORE])
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.aiperf)


if __name__ == "__main__":
    main()
