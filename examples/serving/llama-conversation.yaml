# What does llama.cpp's prompt cache save in a conversation?
server:
  # With flash attention on a CPU, a short turn after a cached prefix can take as long as the whole prompt.
  command: llama-server -m {model} --port {trial__port} -np 1 -c 2048 -t 1 --flash-attn off --{cache}
load: {concurrency: 1, turns: 6, think_s: 0.05, input_tokens: {min: 45, max: 55}, output_tokens: 4, requests: 6}
grid: {model: smollm2.gguf, cache: [no-cache-prompt, cache-prompt]}
baseline: {cache: no-cache-prompt}
minimize: ttft_p50_ms
