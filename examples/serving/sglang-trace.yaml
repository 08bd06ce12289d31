# Which of SGLang's schedules replays real conversations fastest, within a limit on the time to the first token?
# The trace is FAST25-release/traces/conversation_trace.jsonl of github.com/kvcache-ai/Mooncake; put it here.
# Not run: its flags and paths were checked against SGLang's manual.
server:
  # Without --enable-cache-report, SGLang does not say how many tokens were cached.
  command: >
    sglang serve --model-path Qwen/Qwen2.5-7B-Instruct --host 127.0.0.1 --port {trial__port}
    --schedule-policy {policy} --enable-cache-report --enable-metrics
  reset: /flush_cache?timeout=30
needs_gpu: true
load: {trace: "{trace}", speed: search, requests: 300, context_tokens: 32000, server_metrics: /metrics}
grid: {trace: conversation_trace.jsonl, policy: [fcfs, lpm]}
baseline: {policy: fcfs}
require: ttft_p95_ms<5000
