# Not run: its flags and paths were checked against SGLang's manual.
server:
  # `sglang` is found on PATH, and runs in its own environment. Under ./run, `python` would be raysweep's.
  command: >
    sglang serve --model-path Qwen/Qwen2.5-7B-Instruct --host 127.0.0.1 --port {trial__port}
    --chunked-prefill-size {chunk} --max-running-requests {running}
  ready: /health
  reset: /flush_cache?timeout=30  # it waits for the last requests, or would answer 400
needs_gpu: true
load: {api: chat, concurrency: "{users}", input_tokens: 1024, output_tokens: 128, requests: 512}
grid: {chunk: [2048, 8192], running: [64, 256], users: [8, 32, 128]}
baseline: {chunk: 8192, running: 256}
require: ttft_p95_ms<500
