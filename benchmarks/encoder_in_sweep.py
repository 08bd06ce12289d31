"""Whether being a trial slows down work that is bound by Python, where Ray or a fork would show most.

    python benchmarks/encoder_in_sweep.py [REPEATS]

The peer is the same call in an ordinary new process. A host's speed drifts by more than the effect, so the
two take turns: a trial of the baseline only waits for one of those processes, and passes on its result.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from orchestrator import Sweep, grid, task
from tasks.encoder import encoder

CALL = {"model": "random:modernbert-base", "seq_len": 128, "batch_size": 8, "seconds": 1}
OUTSIDER = f"""
import socket, sys
import tasks.encoder.trial, transformers.models.modernbert.modeling_modernbert
print(flush=True)
caller, _ = socket.socket(fileno=int(sys.argv[1])).accept()
caller.sendall(b"%f" % tasks.encoder.encoder(**{CALL})["tokens_per_s"])
caller.detach()  # the connection ends with the process, which has then left the GPU
"""


@task(preload="tasks.encoder.preload", cpus=len(os.sched_getaffinity(0)))  # so, one trial at a time
def either(place: str, address: str) -> dict[str, float]:
    if place == "trial":
        return {"tokens_per_s": encoder(**CALL)["tokens_per_s"]}  # type: ignore[arg-type]
    with socket.socket(socket.AF_UNIX) as outsider:
        outsider.connect(address)
        return {"tokens_per_s": float(outsider.makefile().read())}


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as queue, ExitStack() as ends:
        queue.bind(address := f"{folder}/queue")
        queue.listen()
        command, outsiders = [sys.executable, "-c", OUTSIDER, str(queue.fileno())], []
        for _ in range(repeats):
            outsiders.append(subprocess.Popen(command, pass_fds=[queue.fileno()], stdout=subprocess.PIPE))
            ends.enter_context(outsiders[-1])
            ends.callback(outsiders[-1].kill)
        if not all(outsider.stdout and outsider.stdout.readline() for outsider in outsiders):
            sys.exit("a process could not import the study")
        places = grid(place=["outside", "trial"], address=address)
        sweep = Sweep(either, places, baseline={"place": "outside"}, maximize="tokens_per_s")
        run = sweep.run(Path(folder, "run"), repeats=repeats, address="local", keep_contaminated=True)
    outside, trial = (run.rows(f"place=={place}")[0] for place in ("outside", "trial"))
    if error := outside["error"] or trial["error"]:
        sys.exit(error)
    print(f"On {trial['gpu__name'] or trial['cpu__name']}, {repeats} processes each:")
    print(f"  an ordinary process {outside['tokens_per_s']:9,.0f} tokens/s")
    print(f"  a trial             {trial['tokens_per_s']:9,.0f} tokens/s")
    print("  ratio {speedup:.3f}, 95% interval {speedup__low:.3f} to {speedup__high:.3f}".format_map(trial))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 16)
