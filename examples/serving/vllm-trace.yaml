# What does vLLM's prefix cache gain on real conversations?
# The trace is FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake; put it here.
# Not run: its flags and paths were checked against vLLM's manual.
server:
  # Without the last flag, vLLM does not say how many tokens were cached.
  command: >
    vllm serve Qwen/Qwen2.5-7B-Instruct --host 127.0.0.1 --port {trial__port} --max-model-len 32768
    --{cache} --enable-prompt-tokens-details
needs_gpu: true
load: {trace: "{trace}", concurrency: 32, requests: 1000, price: 3, server_metrics: /metrics}
grid: {trace: conversation_trace.jsonl, cache: [no-enable-prefix-caching, enable-prefix-caching]}
baseline: {cache: no-enable-prefix-caching}
