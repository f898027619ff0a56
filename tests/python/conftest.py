"""Fixtures for the tests that run the heddle command. support.py has what they give."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import HEDDLE, Heddle


def pytest_addoption(parser):
    parser.addoption("--refresh", action="store_true", help="rewrite the expected files in tests/passes")


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """The caller's environment, with a cache of its own and none of the caller's settings."""
    if not HEDDLE.exists():
        pytest.exit(f"{HEDDLE} does not exist: build it, or name the program in HEDDLE", returncode=1)
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("HEDDLE_", "HL_"))}
    return kept | {"HEDDLE_CHECK_PASSES": "1", "HEDDLE_CACHE_DIR": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture(scope="session")
def present_apis(environment):
    listing = subprocess.run([HEDDLE, "devices", "--json"], env=environment, capture_output=True, check=True)
    return {entry["id"].split(":")[0] for entry in json.loads(listing.stdout)}


@pytest.fixture(params=["cpu", "opencl", "cuda"])
def device(request, present_apis):
    """Runs a test once for each kind of device, and skips those that this machine lacks."""
    if request.param not in present_apis:
        pytest.skip(f"no {request.param} device")
    return request.param


@pytest.fixture(params=["cpu", "opencl", "opencl-as-gpu", "cuda"])
def back_end(request, present_apis, heddle):
    """As `device`, and once more on OpenCL with the schedules for GPUs."""
    api = request.param.split("-")[0]
    if api not in present_apis:
        pytest.skip(f"no {api} device")
    if api != request.param:
        heddle.environment["HEDDLE_OPENCL_AS_GPU"] = "1"
    return api


@pytest.fixture
def heddle(tmp_path: Path, environment):
    return Heddle(tmp_path, dict(environment))
