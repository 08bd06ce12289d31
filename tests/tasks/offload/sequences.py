import random

import torch

from tasks.offload import OffloadedTensor, OffloadManager


def play(seed, start, asynchronous):
    """One random sequence of operations, on plain tensors if `asynchronous` is None."""
    rng, on_gpu = random.Random(seed), start.is_cuda
    size = start[0].nbytes
    limit = rng.choice([{"max_gpu_tensors": rng.randint(1, 3)}, {"max_gpu_bytes": rng.randint(1, 3) * size}])
    manager = OffloadManager(**limit, asynchronous=bool(asynchronous), device=start.device)
    tensors = [row.clone() if asynchronous is None else OffloadedTensor(row, manager) for row in start]
    results = []
    for _ in range(12):
        (a, b), step, row = rng.sample(tensors, 2), rng.randrange(9), rng.randrange(8)
        late = rng.choice([None, torch.cuda.current_stream(), manager.pool.link._side]) if on_gpu else None
        if late is not None:  # hold one stream back, so that a missing wait changes the result
            with torch.cuda.stream(late):
                torch.cuda._sleep(300_000)
        if step == 0:
            a.add_(b)
        elif step == 1:
            a[row].mul_(-0.5)
        elif step == 2:
            a.t()[:, row].copy_(b[7 - row])
        elif step == 3:
            results.append(a - b)
        elif step == 4:
            results.append(torch.full_like(start[0], row))  # takes memory that the pool has just freed
        elif step == 5:
            index = rng.randrange(len(tensors))  # drops a tensor, perhaps in the middle of its load
            tensors[index] = a.clone() if asynchronous is None else OffloadedTensor(a, manager)
        elif asynchronous is not None:
            manager.evict(a) if step == 6 else manager.prefetch(a, b)
    return torch.stack(results + [tensor.clone() for tensor in tensors])
