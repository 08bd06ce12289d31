"""Getting the settings to every slot, with no file, and without tying the driver's life to its node.

When a node ends, the owner of each object in its store tries to recover that object. If it was the owner's
own node, Ray ends the owner at once, and no Python code runs. So on a cluster that can end before the driver
does, the settings stay out of the object store. An actor cannot own them instead, as Ray's memory monitor
would kill it along with a slot.
"""

import asyncio
from typing import Any

import ray
from ray import cloudpickle
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from orchestrator.slot.settings import SlotSettings

PART_BYTES = 90_000  # up to 100 KiB, Ray keeps a call's result in the caller's own memory


class SettingsRef:
    """Refers to settings that the driver holds. Tune may write it to disk, since it has none of them."""

    def __init__(self, settings: SlotSettings, joined: bool) -> None:
        data = cloudpickle.dumps(settings)
        self._references = keep_in_own_memory(data) if joined else cloudpickle.dumps([ray.put(data)])

    def open(self) -> SlotSettings:
        parts = ray.get(cloudpickle.loads(self._references))
        return cloudpickle.loads(b"".join(parts))


def keep_in_own_memory(data: bytes) -> bytes:
    """Return pickled references to the parts of `data`.

    Ray keeps only the results of calls there, so a short-lived actor echoes each part. It waits until the
    references are pickled, because one to a finished result takes that result along.
    """

    class Echo:  # a local class travels as code, so its process need not import raysweep
        def __init__(self) -> None:
            self._may_answer = asyncio.Event()

        async def echo(self, part: bytes) -> bytes:
            await self._may_answer.wait()
            return part

        async def answer(self) -> None:
            self._may_answer.set()

    starts = range(0, len(data), PART_BYTES)
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    remote: Any = ray.remote(num_cpus=0, max_concurrency=len(starts) + 1, scheduling_strategy=here)(Echo)
    actor = remote.remote()
    references = cloudpickle.dumps([actor.echo.remote(data[start : start + PART_BYTES]) for start in starts])
    actor.answer.remote()
    return references
