"""A cut of sweeps/encoder.py that takes a few minutes: a batch bound by Python, and one bound by the GPU.

python examples/encoder_h100.py --repeats 3
"""

from dataclasses import replace

from orchestrator import grid, zipped
from sweeps import encoder

shapes = zipped(batch_size=[8, 128], seq_len=[128, 512])
modes = grid(model=["random:modernbert-base"], dtype=["bf16"], mode=["eager", "cuda_graph"], seconds=[0.5])

sweep = replace(encoder.sweep, grid=shapes * modes)

if __name__ == "__main__":
    sweep.main()
