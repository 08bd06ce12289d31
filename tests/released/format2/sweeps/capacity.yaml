server:
  command: python server.py {trial__port} {slots}
load: {api: completions, rate: search, input_tokens: 16, output_tokens: 2, requests: 16}
grid: {slots: [1, 2]}
baseline: {slots: 1}
require: ttft_p50_ms<40
