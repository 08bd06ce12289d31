"""ChunkedOffloadLinear beside its physical limit: the same copies in and out, together, with no compute.

    python benchmarks/offload_linear.py [CHUNK_SIZE ...]

Targets, for 4096 → 12,244 in fp16 at 131,072 rows and the first chunk size (default 512): a peak of at most
191 MiB, the same at every length and predicted within 5%, in at most 1.1× the limit's time. The exit status
is 1 if one is missed.
"""

import sys
from typing import Any

import torch

from orchestrator import measure
from tasks.offload.study import offload

IN, OUT = 4096, 12244
LENGTHS = (4096, 32768, 131072)


def copies_ms(length: int, chunk_size: int) -> float:
    """Neither direction ever waits for the other."""
    source, target = (torch.empty(length, n, dtype=torch.float16, pin_memory=True) for n in (IN, OUT))
    inputs, outputs = (torch.randn(chunk_size, n, dtype=torch.float16, device="cuda") for n in (IN, OUT))
    inbound, outbound = torch.cuda.Stream(), torch.cuda.Stream()
    chunks = list(zip(source.split(chunk_size), target.split(chunk_size), strict=True))

    def copy() -> None:
        for rows, results in chunks:
            with torch.cuda.stream(outbound):
                results.copy_(outputs[: len(rows)], non_blocking=True)
            with torch.cuda.stream(inbound):
                inputs[: len(rows)].copy_(rows, non_blocking=True)
        torch.cuda.synchronize()

    return measure.time(copy, warmup=2, samples=7)


def streamed(length: int, chunk_size: int) -> dict[str, Any]:
    row = offload("linear", "stream", "async", length, 1, IN, OUT, chunk_size, profile=False)
    limit = copies_ms(length, chunk_size)
    row["over_limit"] = row["time_ms"] / limit
    print(
        f"{length:>7} {chunk_size:>6} {row['time_ms']:8.1f} {limit:10.1f} {row['over_limit']:6.3f}",
        f"{row['peak_mib']:9.1f} {row['predicted_mib']:10.1f} {row['relative_error']:8.1e}",
    )
    return row


def main(first: int = 512, *others: int) -> bool:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    print("   rows  chunk       ms  copies ms  ratio  peak MiB  predicted    error")
    rows = [streamed(length, first) for length in LENGTHS]
    for chunk_size in others:
        streamed(LENGTHS[-1], chunk_size)
    peaks = [row["peak_mib"] for row in rows]
    targets = {
        "a peak of at most 191 MiB": max(peaks) <= 191,
        "flat across lengths": max(peaks) - min(peaks) <= 1,
        "predicted within 5%": all(abs(row["prediction_error"]) <= 0.05 for row in rows),
        "at most 1.1× the copies' time": rows[-1]["over_limit"] <= 1.1,
    }
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'MISSED'}")
    return all(targets.values())


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")
    sys.exit(0 if main(*map(int, sys.argv[1:])) else 1)
