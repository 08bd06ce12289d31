"""The tuned engine as a server, with continuous batching. See docs/studies/kv-serving.md."""
