"""tune, export and verify."""

import os
import signal

import heddle
import numpy as np
import pytest
from nets import assert_near, dense, normal, slow_layers, sum_and_difference


def test_tune_finds_the_planted_rules(tmp_path):
    path, options = slow_layers(tmp_path)
    seen = []
    report = heddle.tune(path, tmp_path / "tuned.sched", budget=60, progress=seen.append, **options)
    assert report.is_exhausted and [kernel.is_tuned for kernel in report.kernels] == [True, True]
    assert seen[-1].seconds_left < 60
    model = heddle.compile(path, **options | {"schedule": [options["schedule"], tmp_path / "tuned.sched"]})
    assert_near(model(normal(64, 32)), np.abs(normal(64, 32)))


def test_tune_stops_when_told(tmp_path, request):
    path, options = slow_layers(tmp_path)

    def tune(progress):
        return heddle.tune(path, tmp_path / "tuned.sched", budget=60, progress=progress, **options)

    try:
        assert tune(lambda _: False).was_stopped
    except heddle.InvalidError as error:
        assert "stopped before" in str(error)
    with pytest.raises(ZeroDivisionError):
        tune(lambda _: 1 / 0)
    # A shell's background jobs start with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    signals = [signal.SIGINT]
    with pytest.raises(KeyboardInterrupt):
        tune(lambda _: signals and os.kill(os.getpid(), signals.pop()))


def test_a_bundle_has_the_shapes_asked_for(tmp_path):
    path, function = dense(tmp_path / "model.onnx")
    report = heddle.export(
        path, tmp_path / "net.hdb", shapes=[(1, 8), {"x0": (3, 8)}], sample=True, device="cpu"
    )
    assert report.variants == 2 * len(report.targets)
    assert report.bytes == (tmp_path / "net.hdb").stat().st_size
    bundle = heddle.compile(tmp_path / "net.hdb", device="cpu")
    for batch in (1, 3):
        assert_near(bundle(normal(batch, 8)), function(normal(batch, 8)))
    with pytest.raises(heddle.Error, match="3x8"):
        bundle(normal(2, 8))


def test_free_axes_follow_their_names_or_are_asked_for(tmp_path):
    path = sum_and_difference(tmp_path / "model.onnx")
    with pytest.raises(heddle.InvalidError, match="axis 1 of 'x0' is free"):
        heddle.export(path, tmp_path / "net.hdb", device="cpu")
    heddle.export(path, tmp_path / "net.hdb", shapes={"x1": (4, 5)}, device="cpu")
    assert [port.shape for port in heddle.compile(tmp_path / "net.hdb", device="cpu").inputs] == [(4, 5)] * 2


def test_verify_compares_with_a_framework(tmp_path):
    path, function = dense(tmp_path / "model.onnx")
    report = heddle.verify(path, device="cpu")
    assert report and {check.verdict for check in report.kernels + report.outputs} == {"agrees"}
    x = normal(3, 8)
    for tensor, verdict in [(function(x), "agrees"), (function(x).T, "reordered"), (function(-x), "departs")]:
        report = heddle.verify(path, x, expected={"y_0": tensor}, device="cpu")
        assert [check.verdict for check in report.expected] == [verdict]
    assert not report
