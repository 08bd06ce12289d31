"""How long the command has run. The imports of a sweep's file take seconds, which `--tune` must count."""

import time

is_whole_process = False  # and not a call in a program that may have run for long


def seconds() -> float:
    import psutil

    return max(0.0, time.time() - psutil.Process().create_time()) if is_whole_process else 0.0
