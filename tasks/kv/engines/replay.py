"""A small prefill as one CUDA graph, compression included. Launched from Python, it would time the host."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from tasks.common.graph import Graph
from tasks.kv.engines.prefill import Prefill
from tasks.kv.prompts.batch import Prompts
from tasks.kv.stopwatch import Stopwatch

# With more tokens in a batch, the GPU takes longer over a layer than Python takes to launch the next.
MOST_TOKENS = 2048


class ReplayedPrefill:
    """Fills the store of the jobs that `new_job` makes, from any prompts that are laid out like `example`.

    Making it raises `HostWaits` if the model or the press waits for the GPU.
    """

    def __init__(self, new_job: Callable[[Prompts], Prefill], example: Prompts) -> None:
        pixels = None if example.pixels is None else example.pixels.clone()
        prompts = self._prompts = replace(example, ids=example.ids.clone(), pixels=pixels)
        jobs = []

        def run() -> Tensor:
            jobs.append(job := new_job(prompts))
            job.exposed, job.background = Stopwatch("cuda"), Stopwatch("cuda")
            return job.run()

        self.graph = Graph(run)
        self._captured = jobs[-1]
        self.graph()  # the first replay uploads it

    def run(self, job: Prefill) -> Tensor:
        """Do what `job.run` would."""
        self._prompts.ids.copy_(job.prompts.ids)
        if self._prompts.pixels is not None and job.prompts.pixels is not None:
            self._prompts.pixels.copy_(job.prompts.pixels)
        logits = self.graph()
        job.original = self._captured.original
        job.exposed.include(self._captured.exposed)
        job.background.include(self._captured.background)
        return logits.clone()
