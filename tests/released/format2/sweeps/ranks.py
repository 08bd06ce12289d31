import random

from orchestrator import Sweep, grid, task


@task(ranks="world_size")
def train(strategy: str, world_size: int) -> dict[str, float]:
    efficiency = {"ddp": 0.9, "fsdp": 0.6}[strategy] if world_size > 1 else 1
    alone = {"ddp": 1000, "fsdp": 800}[strategy]
    return {"tokens_per_s": alone * world_size * efficiency * random.uniform(0.999, 1.001)}


sweep = Sweep(
    train,
    grid(strategy=["ddp", "fsdp"], world_size=[1, 2]),
    baseline={"strategy": "ddp"},
    maximize="tokens_per_s",
)
