"""A server under load: its life, and the load client."""
