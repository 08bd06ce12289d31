"""What the launcher imports for all offload trials, without touching CUDA."""

import torch._inductor.config  # noqa: F401  (the profiler imports it when it starts)
import transformers.models.llama.modeling_llama
import transformers.models.qwen2.modeling_qwen2

import tasks.offload.study.trial  # noqa: F401

transformers.logging.disable_progress_bar()
