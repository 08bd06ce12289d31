import gc

import pytest


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """Spare each garbage collection the millions of objects that torch and transformers bring."""
    gc.collect()
    gc.freeze()
