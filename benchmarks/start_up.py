"""The time from the command to the first trial, with the task's imports beside Ray's start and after it.

python benchmarks/start_up.py [--rounds N]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from orchestrator import load

SWEEP = """
import sys
from orchestrator import Sweep, grid, task

@task(preload=["tasks.kv.preload"])
def work(): return {}

if __name__ == "__main__":
    if sys.argv[1] == "after":
        from orchestrator.driver import session
        session.head_start = lambda *arguments: 1
    Sweep(work, grid()).run(sys.argv[2], repeats=1, address="local")
"""


def seconds_to_first_trial(imports: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "start.py"), Path(folder, "run")
        file.write_text(SWEEP)
        began = time.time()
        subprocess.run([sys.executable, file, imports, out], check=True, capture_output=True)
        return load(out).trials["trial__started"][0].as_py().timestamp() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    for _ in range(parser.parse_args().rounds):
        for imports in ("beside", "after"):
            print(f"imports {imports} Ray's start: {seconds_to_first_trial(imports):.1f} s", flush=True)


if __name__ == "__main__":
    main()
