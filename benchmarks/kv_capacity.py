"""The KV server's capacity against its targets, with prompts of 3,584 tokens. Needs an 80 GB GPU.

    python benchmarks/kv_capacity.py [--only chunks|lazy] [--out FOLDER]

Each part is a sweep of over an hour, which the same command resumes.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sweeps.kv_serving import sweep

METHOD, UNCHUNKED = "fp8(press=snapkv)", "--prefill-chunk 0"
SHORT, LONG = 32, 256  # answers, with which compression does not pay and does
ON_AN_H100, LAZY_OF_NONE, LAZY_OF_SYNC = 7, 0.97, 0.9

Capacity = Callable[..., float]  # by the answers' length, the method, and the other axes' values


def chunks(capacity: Capacity) -> Iterator[bool]:
    for length, method in ((SHORT, "none"), (LONG, METHOD)):
        own, without = (capacity(length, method, flags=flags) for flags in ("", UNCHUNKED))
        print(f"{method}, answers of {length}: {own:.2f} a second, and {without:.2f} with {UNCHUNKED}")
        yield own >= ON_AN_H100
    print(f"The target on an H100 is {ON_AN_H100}.")


def lazy(capacity: Capacity) -> Iterator[bool]:
    for length, rival, target in ((SHORT, "none", LAZY_OF_NONE), (LONG, METHOD, LAZY_OF_SYNC)):
        own = capacity(length, METHOD, compression_mode="lazy")
        ratio = own / capacity(length, rival, compression_mode="sync")
        print(f"lazy, answers of {length}: {ratio:.2f}× of {rival} with sync, where the target is {target}×")
        yield ratio >= target


PARTS = {
    "chunks": (chunks, {"flags": ["", UNCHUNKED]}),
    "lazy": (lazy, {"compression_mode": ["sync", "lazy"]}),
}


def measured(folder: Path, axes: dict[str, list[str]]) -> Capacity:
    overrides = {"method": ["none", METHOD], "output_len": [SHORT, LONG], **axes}
    rows = sweep.run(folder, overrides=overrides, repeats=3).rows()

    def capacity(length: int, method: str, **others: Any) -> float:
        wanted = {"output_len": length, "method": method, **others}
        (row,) = (row for row in rows if all(row[axis] == value for axis, value in wanted.items()))
        return row.get("capacity_per_s") or math.nan

    return capacity


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--out", type=Path, default=Path("runs/kv_capacity"))
    arguments, met = parser.parse_args(), list[bool]()
    for name in [arguments.only] if arguments.only else PARTS:
        judge, axes = PARTS[name]
        met += judge(measured(arguments.out / name, axes))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
