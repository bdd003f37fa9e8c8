import gc
import os
import pkgutil
from contextlib import suppress
from importlib import import_module

import pytest
from hypothesis import HealthCheck, settings
from threadpoolctl import threadpool_limits

import tinygrad_bp as tb

common = {"deadline": None, "database": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("quick", derandomize=True, max_examples=60, **common)
settings.register_profile("long", derandomize=False, max_examples=2000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

# Hypothesis draws on the constants of whatever is imported, which must not depend on the tests' order.
for module in pkgutil.walk_packages(tb.__path__, "tinygrad_bp.", onerror=lambda name: None):
    with suppress(ModuleNotFoundError):  # an optional dependency
        import_module(module.name)

threadpool_limits(1)  # the tests run in several processes, whose BLAS threads would fight


def pytest_collection_finish():
    gc.freeze()  # or every full collection would walk through PyTorch and thousands of test items


@pytest.fixture(autouse=True)
def seeded():
    tb.manual_seed(0)


@pytest.fixture(params=["native", "numpy"])
def backend(request, monkeypatch):
    """Runs a test once for each of jit's back ends."""
    if request.param == "native" and not os.environ.get("TINYGRAD_BP_REQUIRE_ALL"):
        pytest.importorskip("llvmlite")
    monkeypatch.setenv("TINYGRAD_BP_BACKEND", request.param)
    return request.param
