"""Prints Google Benchmark's JSON. The new kernel skips one case."""

import json
import random
import sys

kernel = sys.argv[1]
MICROSECONDS = {"old": {"sort/64": 8, "sort/512": 90, "scan": 3}, "new": {"sort/64": 8, "sort/512": 45, "scan": 0}}
runs = []
for name, us in MICROSECONDS[kernel].items():
    run = {"name": name, "run_type": "iteration", "iterations": 1000, "time_unit": "us"}
    us *= random.uniform(0.995, 1.005)
    if us:
        runs.append(run | {"real_time": us, "cpu_time": 0.9 * us, "bytes_per_second": 4096e6 / us})
    else:
        runs.append(run | {"real_time": 0, "cpu_time": 0, "skipped": True, "skip_message": "no scan yet"})
print(json.dumps({"context": {}, "benchmarks": runs}, indent=2))
