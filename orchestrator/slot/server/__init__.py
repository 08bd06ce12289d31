"""A server as a slot's set-up: its life, and the stages on which its loads run."""
