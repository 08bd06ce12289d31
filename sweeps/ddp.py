"""DDP against FSDP, by world size and bucket size. See docs/guides/ranks.md."""

from typing import Literal

from orchestrator import Sweep, grid, measure, task

TOKENS = 256  # in a sequence
FLOAT_BYTES = 4


@task(ranks="world_size", preload=["torch.distributed.fsdp", "torch._dynamo"], setup="raysweep[torch]")
def train_step(
    strategy: Literal["ddp", "fsdp"],
    world_size: int,
    bucket_mb: int,
    width: int = 2048,
    layers: int = 12,
    batch_size: int = 8,
) -> dict[str, float]:
    """Time a training step of a transformer with random weights. Each rank has `batch_size` sequences.

    bucket_mb: how much is sent at once. For FSDP it is the size of a group of whole layers, at least one.
    """
    import torch
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    device = measure.device()
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    shape = {"d_model": width, "nhead": max(1, width // 64), "dim_feedforward": 4 * width, "dropout": 0.0}
    with torch.device(device):
        blocks = [torch.nn.TransformerEncoderLayer(**shape, batch_first=True) for _ in range(layers)]  # type: ignore[arg-type]
        batch = torch.randn(batch_size, TOKENS, width)
    layer_mb = FLOAT_BYTES * sum(weight.numel() for weight in blocks[0].parameters()) / 2**20
    together = max(1, int(bucket_mb / layer_mb))
    groups = [torch.nn.Sequential(*blocks[first : first + together]) for first in range(0, layers, together)]
    model: torch.nn.Module = torch.nn.Sequential(*groups)
    if strategy == "ddp":
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket_mb)
    else:
        mesh = init_device_mesh(device, (world_size,))
        for module in (*groups, model):
            fully_shard(module, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            loss = model(batch).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step_ms = measure.time(step, name="step")
    dist.destroy_process_group()
    return {"step_ms": step_ms, "tokens_per_s": 1e3 * world_size * batch_size * TOKENS / step_ms}


strategies = grid(strategy=["ddp", "fsdp"])
sweep = Sweep(
    train_step,
    strategies * grid(world_size=[1, 2, 4, 8], bucket_mb=[25, 400]),
    quick=strategies * grid(world_size=[1, 2], bucket_mb=[1], width=[128], layers=[4], batch_size=[1]),
    needs_gpu=True,
    baseline={"strategy": "ddp"},
    maximize="tokens_per_s",
    show=["step_ms"],
    costs={"gpu__framework_peak_gb": "lower"},
    units={"step_ms": "ms", "tokens_per_s": "tokens/s", "gpu__framework_peak_gb": "GiB"},
)

if __name__ == "__main__":
    sweep.main()
