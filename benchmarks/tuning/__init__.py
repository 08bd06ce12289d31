"""`--tune` and `--best` beside `triton.autotune`, on a GPU. See `python -m benchmarks.tuning --help`."""
