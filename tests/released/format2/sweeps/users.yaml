server:
  command: python server.py {trial__port} {slots}
load: {api: completions, concurrency: "{users}", input_tokens: 16, output_tokens: 2, requests: 12}
grid: {slots: [1, 4], users: [1, 8]}
baseline: {slots: 1}
require: ttft_p50_ms<100
maximize: output_tokens_per_s
