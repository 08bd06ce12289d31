import gc

import pytest
import torch

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NO_GPU)])
def device(request):
    torch.manual_seed(0)
    return request.param


@pytest.fixture(params=[False, True], ids=["blocking", "async"])
def asynchronous(request):
    return request.param


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    gc.collect()  # what earlier tests left would be freed in the middle of a measurement
    torch.cuda.empty_cache()
    torch.manual_seed(0)
    return "cuda"
