"""The KV server's capacity against its targets, with prompts of 3,584 tokens. Needs an 80 GB GPU.

    python benchmarks/kv_capacity.py [--out FOLDER] [--repeats N]

It is one sweep of six configs, which the same command resumes.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.kv_serving import sweep

METHOD = "fp8(press=snapkv)"
SHORT, LONG = 32, 256  # answers, with which memory is no limit to `none`, and is
ON_AN_H100, LAZY_OF_NONE, LAZY_OF_SYNC = 7, 0.97, 0.9
GRID = {"method": ["none", METHOD], "compression_mode": ["sync", "lazy"], "output_len": [SHORT, LONG]}


def targets_met(rows: list[dict[str, Any]]) -> Iterator[bool]:
    capacities = {tuple(row[axis] for axis in GRID): row.get("capacity_per_s") or math.nan for row in rows}
    for length, method, share in ((SHORT, "none", LAZY_OF_NONE), (LONG, METHOD, LAZY_OF_SYNC)):
        own, lazy = capacities[method, "sync", length], capacities[METHOD, "lazy", length]
        print(f"{method}, answers of {length}: {own:.2f} a second (target on an H100: {ON_AN_H100})")
        print(f"  lazy {METHOD}: {lazy / own:.2f}× of that (target: {share}×)")
        yield own >= ON_AN_H100 and lazy >= share * own


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path("runs/kv_capacity"))
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    met = list(targets_met(sweep.run(given.out, overrides=GRID, repeats=given.repeats).rows()))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
