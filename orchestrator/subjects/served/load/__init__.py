"""The load client for the OpenAI chat and completions protocols. `run` is the way in."""
