"""Deciding what runs next, from the trials so far. It is pure, so that it can be simulated."""
