import gc
import json
import os
from importlib.metadata import version
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The workers share any GPU.
# The suite spends its time compiling tiny programs, which gain nothing from optimisation.
os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + " --xla_backend_optimization_level=0"
if version("jaxlib").startswith("0.9."):
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"

import jax
import numpy as np
import pytest
from hypothesis import settings

from jaxreg.base import tracing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--on-device", action="store_true", help="send even small data to the GPU, to test its kernels")


def pytest_configure(config):
    if config.getoption("--on-device"):
        tracing.MOST_HOST_CELLS = 0


@pytest.fixture(autouse=True)
def room_to_compile():
    """Each compiled kernel takes memory maps, and XLA crashes when Linux's 65,530 run out."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def reference():
    folder = os.environ.get("JAXREG_REFERENCE")
    if not folder:
        pytest.skip("JAXREG_REFERENCE is not set")
    return lambda name: json.loads((Path(folder) / name).read_text()) if name.endswith(".json") else Path(folder) / name


@pytest.fixture(scope="session")
def prostate(reference):
    """X and y of the training rows, then of the test rows."""
    table = np.genfromtxt(reference("prostate/prostate.csv"), delimiter=",", names=True)
    X = np.column_stack([table[name] for name in reference("r/lm.json")["predictors"]])
    train = table["train"] == 1
    return X[train], table["lpsa"][train], X[~train], table["lpsa"][~train]


@pytest.fixture
def compilations():
    """A list that grows whenever XLA compiles."""
    events = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
