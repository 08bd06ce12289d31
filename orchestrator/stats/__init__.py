"""Statistics, on one number for each process. This is the only test of a difference."""
