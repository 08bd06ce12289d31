# What does a smaller KV cache gain and cost on a CPU? This is `raysweep run kv --quick`, as a file to change.
task: kv
needs_gpu: false
grid:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  method: [none, fp8, "fp8(press=streaming_llm)"]
  batch_size: 10
  input_len: 128
  output_len: 10
  compression_factor: 2
  quality_prompts: 1
minimize: time_per_token_ms
limits: {repeats: 3}
