"""--shape with a range, in the commands and in bundles."""

import json

import numpy as np
import pytest
from cli_support import Shell, declare
from onnx import helper
from support import Net
from test_export import deploy

RANGE = ["--shape", "1..6x2..30"]


@pytest.fixture
def shell(heddle):
    shell = Shell(heddle)
    node = helper.make_node("ReduceMean", ["x"], ["y"], axes=[1], keepdims=0)
    shell.model([node], [declare("x", ["n", "m"])], [declare("y", ["n"])])
    return shell


def rows(shell, count, length):
    x = np.float32(np.arange(count * length).reshape(count, length))
    shell.array(x)
    return x.mean(axis=1)


def test_runs_in_a_range_share_a_plan(shell):
    for count, length in [(3, 8), (6, 30)]:
        expected = rows(shell, count, length)
        shell.call("run", "model.onnx", *RANGE, "--input", "x.npy", "--output", "y.npy")
        assert np.allclose(np.load(shell.folder / "y.npy"), expected)
    report = json.loads(shell.call("bench", "model.onnx", *RANGE, "--runs", "1", "--json").stdout)
    assert report["from_cache"] and report["inputs"]["x"] == "6x30"
    rows(shell, 7, 8)
    shell.refused(
        "run", "model.onnx", *RANGE, "--input", "x.npy", saying=["7x8", "outside --shape 1..6x2..30"]
    )
    shell.refused("bench", "model.onnx", "--shape", "6..1x2", saying=["or a range"], status=2)


def test_the_tools_take_a_range(shell):
    assert "/ f32(m)" in shell.call("show", "loops", "model.onnx", *RANGE).stdout
    shell.call("explain", "model.onnx", *RANGE, "--seconds", "0.01", "--html", "page.html")
    shell.call("verify", "model.onnx", *RANGE)


def test_a_bundle_runs_at_any_size_in_its_range(shell, heddle, device):
    rows(shell, 2, 5)
    flags = ["--target", device, "--sample", "--input", "x.npy", "--output", "net.hdb"]
    shell.call("export", "model.onnx", *RANGE, *flags)
    assert "x: f32 1..6x2..30" in deploy(heddle, "net.hdb").stdout
    flags = ["net.hdb", "--test", "--device", device, "--input", "x.npy", "--output", "y.npy"]
    expected = rows(shell, 5, 17)
    done = deploy(heddle, *flags)
    assert done.returncode == 0, done.stderr
    assert np.allclose(np.load(shell.folder / "y.npy"), expected)
    rows(shell, 5, 1)
    assert "axis 1 of input 'x' is 1, but was compiled for the range 2..30" in deploy(heddle, *flags).stderr


def test_plain_c_refuses_a_range(shell):
    shell.refused(
        "export", "model.onnx", *RANGE, "--emit", "c", "--output", "net", saying=["C is for one shape"]
    )
    assert not (shell.folder / "net").exists()


def test_a_range_that_nobody_declared_makes_no_output_dynamic(heddle, tmp_path):
    net = Net()
    net.check("Range", 0, net.node("ReduceMax", net.feed(np.ones(2, np.int64), ["batch"]), keepdims=0), 1)
    (tmp_path / "lengths").mkdir()
    for batch in 2, 3, 4:
        np.save(tmp_path / f"lengths/{batch}.npy", np.full(batch, batch))
    ran = heddle("run", net.save(tmp_path / "m.onnx"), "--input=lengths", "--output=y{}.npy")
    assert ran.stderr.count("Declare a range") == 1
    assert np.array_equal(np.load(tmp_path / "y4.npy"), np.arange(4))
