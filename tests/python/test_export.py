"""heddle export and heddle-run: bundles, their targets, and their refusals."""

import json
import platform
import re
import subprocess

import numpy as np
import pytest
from support import HEDDLE, Net, assert_close

needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host is not x86-64")


def small_net():
    net = Net()
    x = net.feed(net.values(1, 3, 9, 9), ["n", 3, 9, 9])
    hidden = net.node("Tanh", net.node("Conv", x, net.weight(16, 3, 3, 3), net.weight(16), pads=[1] * 4))
    net.check("MatMul", net.node("Flatten", hidden), net.weight(16 * 81, 5))
    return net


def export(heddle, net, *flags, output="net.hdb"):
    done = heddle("export", net.save(heddle.folder / "net.onnx"), "--output", output, "--json", *flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def deploy(heddle, *arguments, **variables):
    return subprocess.run(
        [HEDDLE.with_name("heddle-run"), *arguments],
        cwd=heddle.folder,
        env=heddle.environment | variables,
        capture_output=True,
        text=True,
        check=False,
    )


def variant_of(heddle, device="cpu", **variables):
    done = heddle("bench", "net.hdb", "--device", device, "--runs", "1", "--json", **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["variant"]


def test_a_bundle_gives_the_bits_of_the_jit_and_opens_no_compiler(heddle, device):
    net = Net()
    net.check("Tanh", net.node("MatMul", net.feed(net.values(2, 3), ["n", 3]), net.weight(3, 5)))
    jit = heddle.run(net, device=device)
    assert_close(jit, net.expected())
    export(heddle, net, "--target", device, "--batch", "2", "--sample", "--device", device)
    (want,) = jit.values()
    (got,) = heddle.run(heddle.folder / "net.hdb", net.feeds, device).values()
    assert got.tobytes() == want.tobytes()

    flags = ["--input", "input0.npy", "--output", "y.npy", "--device", device, "--test"]
    done = deploy(heddle, "net.hdb", *flags, LD_DEBUG="files")
    assert done.returncode == 0 and "with an error of 0\n" in done.stdout, done.stderr[-1000:]
    assert np.load(heddle.folder / "y.npy").tobytes() == want.tobytes()
    assert "file=libc.so" in done.stderr and "nvrtc" not in done.stderr
    if device == "opencl":  # whose driver may have an LLVM of its own
        assert list(heddle.folder.glob("../cache*/*.hdcl"))
    else:
        assert "LLVM" not in done.stderr


def test_the_same_inputs_give_the_same_bytes_and_equal_weights_are_stored_once(heddle):
    net = small_net()
    one = export(heddle, net, "--target", "cpu:sse4", "--sample", output="one.hdb")
    export(heddle, net, "--target", "cpu:sse4", "--sample", "--no-cache", output="again.hdb")
    assert (heddle.folder / "one.hdb").read_bytes() == (heddle.folder / "again.hdb").read_bytes()
    two = export(heddle, net, "--target", "cpu:sse4", "--target", "cpu:sse2")
    assert two["variants"] == 2 and two["weight_bytes"] == two["shared_bytes"] == one["weight_bytes"]


@needs_x86
def test_the_loader_takes_the_best_level_or_says_what_there_is(heddle):
    net = Net()
    net.check("Exp", net.input(40))
    export(heddle, net, "--target", "cpu:sse4,cpu:aarch64,cpu:avx2")
    assert variant_of(heddle, HEDDLE_CPU_LEVEL="sse4") == "cpu:sse4"
    if re.search("avx2|avx512", heddle("devices").stdout):
        assert variant_of(heddle) == "cpu:avx2"
    assert "libcuda" not in deploy(heddle, "net.hdb", "--test", LD_DEBUG="libs").stderr
    done = heddle("bench", "net.hdb", HEDDLE_CPU_LEVEL="sse2")
    assert done.returncode == 1
    assert re.search(
        "has code for cpu:sse4, cpu:neon, cpu:avx2, and none of it runs on cpu .*sse2", done.stderr
    )


def test_timing_alone_needs_no_files(heddle):
    export(heddle, small_net(), "--target", "cpu")
    assert "median" in deploy(heddle, "net.hdb", "--runs", "2").stdout
    assert "is missing" in deploy(heddle, "net.hdb", "--runs", "2", "--output", "y.npy").stderr


def test_several_devices_do_not_say_what_to_export_for(heddle):
    model = small_net().save(heddle.folder / "net.onnx")
    done = heddle("export", model, "--device", "cpu,opencl", "--output", "net.hdb")
    if "unavailable" in done.stderr:
        pytest.skip("there is no OpenCL device")
    assert done.returncode == 1 and "with no --target takes one device" in done.stderr


def test_cuda_carries_cubins_and_ptx(heddle):
    net = Net()
    net.check("Exp", net.input(40))
    if (
        "libnvrtc"
        in heddle("export", net.save(heddle.folder / "m.onnx"), "--target=cuda:sm_80", "--output=x").stderr
    ):
        pytest.skip("NVRTC is not installed")
    assert export(heddle, net, "--target", "cuda:sm_90a")["targets"] == "cuda:sm_90"
    assert (
        export(heddle, net, "--target", "cuda:sm_80,cuda:sm_90")["targets"]
        == "cuda:sm_80, cuda:sm_90, cuda:compute_80"
    )
    stored = (heddle.folder / "net.hdb").read_bytes()
    assert stored.count(b"\x7fELF") == 2 and stored.count(b"\n.target sm_80\n") == 1


def test_each_shape_has_its_plan_and_others_are_refused(heddle):
    net = Net()
    a, b = net.feed(net.values(2, 3), ["n", "m"]), net.feed(net.values(3), ["m"])
    net.check("Add", a, b)
    net.check("Mul", a, b)
    assert export(heddle, net, "--shape", "x0=4x5", "--shape", "x0=2x3", "--target", "cpu")["variants"] == 2
    assert_close(heddle.run(heddle.folder / "net.hdb", net.feeds), net.expected())
    assert "input  x1: f32 5\n" in deploy(heddle, "net.hdb").stdout
    done = deploy(
        heddle, "net.hdb", "--input=x1=input1.npy", "--input", "input0.npy", "--output", "Mul_1_0=y.npy"
    )
    assert done.returncode == 0, done.stderr
    assert np.array_equal(np.load(heddle.folder / "y.npy"), net.expected()["Mul_1_0"])
    message = heddle.refusal(heddle.folder / "net.hdb", {"x0": net.values(7, 3), "x1": net.values(3)})
    assert "no plan for the input shape 'x0' f32 7x3 with 'x1' f32 3" in message and "'x0' f32 4x5" in message


def test_the_schedule_and_the_precision_go_into_the_bundle(heddle):
    net = small_net()
    (heddle.folder / "plain.sched").write_text("schedule conv on cpu {\n  algorithm direct\n}\n")
    flags = ["--precision", "f16", "--schedule", "plain.sched"]
    (want,) = heddle.run(net, flags=flags).values()
    export(heddle, net, "--target", "cpu", *flags)
    (got,) = heddle.run(heddle.folder / "net.hdb", net.feeds).values()
    assert got.tobytes() == want.tobytes()
    assert json.loads(heddle("bench", "net.hdb", "--runs", "1", "--json").stdout)["precision"] == "f16"
    assert "plain.sched" in heddle("explain", "net.hdb", "--seconds", "0.01", "--json").stdout


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("export net.onnx", 2, "export needs --output"),
        ("export net.onnx --output x --emit pdf", 2, "bundle, c or object"),
        ("export net.onnx --output x --batch 1,,2", 2, "--batch needs"),
        ("export net.onnx --output x --name x", 2, "--name is for"),
        ("export net.onnx --output x --target cpu:avx3", 1, "the levels are"),
        ("export net.onnx --output x --target cpu,", 1, "unknown target ''"),
        ("export net.onnx --output no/x", 1, "cannot write no/x"),
        ("export net.onnx --output x --emit c --target cuda:sm_90", 1, "C is for one cpu target"),
        ("export net.onnx --output x --emit c --name 9lives", 1, "must be a letter"),
        ("export net.onnx --output x --engine cudnn", 1, "never calls cuDNN"),
        ("export net.hdb --output x", 1, "net.hdb is a bundle"),
        ("show loops net.hdb", 1, "net.hdb is a bundle"),
        ("verify net.hdb", 1, "net.hdb is a bundle"),
        ("tune net.hdb --budget 5 --output x", 1, "net.hdb is a bundle"),
        ("bench net.hdb --precision f16", 1, "was exported with --precision f32"),
        ("bench net.hdb --schedule x", 1, "compiled already"),
    ],
)
def test_refusals_write_nothing(heddle, command, status, message):
    net = Net()
    net.check("Exp", net.input(40))
    export(heddle, net, "--target", "cpu")
    done = heddle(*command.split())
    assert done.returncode == status and message in done.stderr, done.stderr
    assert sorted(path.name for path in heddle.folder.iterdir()) == ["net.hdb", "net.onnx"]


def test_a_step_on_the_host_is_refused_by_its_name(heddle):
    net = Net()
    net.check(
        "Reshape",
        net.input(6),
        net.node("ReduceMax", net.input(2, 80, dtype=np.int64), [1], keepdims=0),
        name="find",
    )
    done = heddle("export", net.save(heddle.folder / "net.onnx"), "--output", "net.hdb")
    assert done.returncode == 1 and "cannot be exported" in done.stderr and "'find'" in done.stderr
