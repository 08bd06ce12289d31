# What does llama.cpp's prompt cache save in a conversation?
server:
  command: llama-server -m {model} --port {trial__port} -np 1 -c 2048 -t 1 --{cache}
load: {concurrency: 1, turns: 6, think_s: 0.05, input_tokens: {min: 50, max: 70}, output_tokens: 4, requests: 6}
grid: {model: smollm2.gguf, cache: [no-cache-prompt, cache-prompt]}
baseline: {cache: no-cache-prompt}
minimize: ttft_p50_ms
