"""Conclusions from a run's results, and the one wording of them."""
