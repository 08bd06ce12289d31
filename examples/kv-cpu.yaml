# What does a smaller KV cache gain and cost on a CPU? This is `raysweep run kv --quick`, as a file to change.
task: kv
needs_gpu: false
grid:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  method: [none, streaming_llm, fp8]
  batch_size: 10
  input_len: 128
  output_len: 10
  compression_factor: 8
  quality_prompts: 1
minimize: time_per_token_ms
limits: {repeats: 3}
