"""A small KV study for an 80 GB GPU. The last shape fits only with compression.

python examples/kv_h100.py --repeats 3
"""

from dataclasses import replace

from orchestrator import grid
from sweeps import kv

fits = grid(method=["none", "streaming_llm", "knorm", "random"], batch_size=[1, 8, 32], input_len=[256, 2048])
too_large = grid(method=["none", "streaming_llm"], batch_size=[128], input_len=[2048])

sweep = replace(kv.sweep, grid=(fits + too_large) * grid(passes=[1]))

if __name__ == "__main__":
    sweep.main()
