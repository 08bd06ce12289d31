"""A compile cache for each config, so that repeats are warm and a first compile is truly cold."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from torch._inductor.runtime.cache_dir_utils import cache_dir

_OURS = "raysweep-encoder"


@contextmanager
def exclusive(key: Any) -> Iterator[bool]:
    """Give the compiler the folder of `key`, which no other trial may enter meanwhile. True if it is filled.

    The folder stays selected afterwards, since compiled kernels are read from it on first use.
    """
    selected = Path(cache_dir())
    root = selected.parent if selected.parent.name == _OURS else selected / _OURS
    folder = root / hashlib.sha256(json.dumps(key, sort_keys=True, default=str).encode()).hexdigest()[:16]
    finished = folder / "finished"
    root.mkdir(exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        filled = finished.exists()
        if not filled:  # a trial that was killed may have left half-written files
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
        os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
        yield filled
        finished.touch()
