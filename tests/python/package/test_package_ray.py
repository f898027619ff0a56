"""heddle.ray, on a cluster of this machine alone."""

import importlib
import re
import tempfile
from pathlib import Path

import heddle
import numpy as np
import pytest
from nets import assert_near, dense, normal, slow_layers


@pytest.fixture(scope="module")
def ray(environment):
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        # Without this file, Ray asks the clouds' metadata servers where it is, even with its statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        patch.setenv("HOME", home)
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # loopback
        patch.setenv("PYTHONPATH", str(Path(heddle.__file__).parents[1]))
        patch.setenv("HEDDLE_CACHE_DIR", environment["HEDDLE_CACHE_DIR"])
        ray = pytest.importorskip("ray")
        importlib.import_module("heddle.ray")
        ray.init(
            "local",
            num_cpus=3,
            num_gpus=0,
            object_store_memory=100 << 20,
            include_dashboard=False,
            _temp_dir=home,
        )
        yield ray
        ray.shutdown()


def test_shards_are_tuned_as_tasks_and_merged(tmp_path, ray):
    path, options = slow_layers(tmp_path)
    output = tmp_path / "tuned.sched"
    reports = heddle.ray.tune(path, output, budget=60, shards=2, **options)
    assert [sum(kernel.is_tuned for kernel in report.kernels) for report in reports] == [1, 1]
    assert sorted(re.findall(r'kernel "(\w+)', output.read_text())) == ["abs", "relu"]
    model = heddle.compile(path, **options | {"schedule": [options["schedule"], output]})
    assert_near(model(normal(64, 32)), np.abs(normal(64, 32)))

    before = output.read_text()
    with pytest.raises(heddle.UnavailableError, match="opencl:99"):
        heddle.ray.tune(path, output, budget=60, shards=2, **options | {"device": "opencl:99"})
    assert output.read_text() == before


def test_actors_run_a_bundle_on_batches_of_any_size(tmp_path, ray):
    path, function = dense(tmp_path / "model.onnx")
    heddle.export(path, tmp_path / "net.hdb", shapes=(4, 8), device="cpu")
    x = normal(23, 8)
    rows = ray.data.from_items(
        [{"index": i, "features": row} for i, row in enumerate(x)], override_num_blocks=3
    )
    results = heddle.ray.predict(rows, tmp_path / "net.hdb", batch_size=6, actors=2, columns=["features"])
    found = sorted(results.take_all(), key=lambda row: row["index"])
    assert sorted(found[0]) == ["index", "y_0"]
    assert_near(np.stack([row["y_0"] for row in found]), function(x))
