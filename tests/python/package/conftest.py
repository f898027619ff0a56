"""These tests import the Python package: the one in the build folder, beside the command under test."""

import os
import sys

import pytest
from support import HEDDLE

PACKAGE = HEDDLE.parents[1] / "python"
if not PACKAGE.exists():
    pytest.skip("the build has no Python package", allow_module_level=True)
sys.path.insert(0, str(PACKAGE))


@pytest.fixture(autouse=True)
def own_environment(environment, monkeypatch):
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name in ("HEDDLE_CACHE_DIR", "HEDDLE_CHECK_PASSES"):
        monkeypatch.setenv(name, environment[name])
    monkeypatch.setenv("PYTHONPATH", str(PACKAGE))
