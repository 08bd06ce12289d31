"""Whether lazy compression keeps the better of two capacities. Needs an 80 GB GPU, and about 80 minutes.

    python benchmarks/kv_lazy.py [FOLDER]

It is to serve 0.97× of `none` where compression does not pay, and 0.9× of `sync` where it does.
"""

import sys

from sweeps.kv_serving import sweep

METHOD = "fp8(press=snapkv)"
TARGETS = {32: (("none", "sync"), 0.97), 256: ((METHOD, "sync"), 0.9)}  # by the answers' length


def main() -> int:
    axes = {"method": ["none", METHOD], "compression_mode": ["sync", "lazy"], "output_len": list(TARGETS)}
    run = sweep.run(sys.argv[1] if sys.argv[1:] else "runs/kv_lazy", overrides=axes, repeats=3)
    rows = {(row["output_len"], row["method"], row["compression_mode"]): row for row in run.rows()}
    is_met = True
    for length, (rival, target) in TARGETS.items():
        lazy = rows[length, METHOD, "lazy"]
        ratio = lazy["capacity_per_s"] / rows[(length, *rival)]["capacity_per_s"]
        is_met &= ratio >= target
        print(
            f"answers of {length}: {ratio:.2f}× of {' '.join(rival)}, where the target is {target}×;",
            f"{lazy['pressed_share_mean']:.0%} of the requests were pressed",
        )
    return int(not is_met)


if __name__ == "__main__":
    sys.exit(main())
