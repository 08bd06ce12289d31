"""Judging trials: which count, their estimates and their verdicts. Nothing else judges."""
