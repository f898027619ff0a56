"""Choosing devices and engines, and sharing a batch among devices."""

import json

import numpy as np
import pytest
from cli_support import Shell, declare
from onnx import helper


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


@pytest.fixture
def pocl(shell):
    """A shell with no device set, and with two of PoCL's: the first has one compute unit, the second two."""
    del shell.environment["HEDDLE_DEVICE"]
    shell.environment |= {"POCL_DEVICES": "basic pthread", "POCL_MAX_PTHREAD_COUNT": "2"}
    listed = json.loads(shell.call("devices", "--json").stdout)
    if [entry["platform"] for entry in listed[1:]] != ["Portable Computing Language"] * 2:
        pytest.skip("PoCL's are not the only other devices")
    shell.names = [entry["name"] for entry in listed[1:]]
    return shell


def one_node(shell, op, shape=("n", 4), weights=None, **attributes):
    node = helper.make_node(op, ["x", *(weights or {})], ["y"], name="only", **attributes)
    return shell.model([node], [declare("x", shape)], [declare("y", None)], weights)


def chosen(shell, *flags, **variables):
    """The device for a model with no kernels, which costs no compile."""
    before, shell.environment = shell.environment, shell.environment | variables
    report = shell.call("bench", shell.identity([0]), "--runs", 1, "--json", *flags).stdout
    shell.environment = before
    return json.loads(report)["device"]


def test_names_and_halides_variables_choose(pocl):
    assert chosen(pocl, "--device", pocl.names[0][:6].upper()) == "opencl:0"
    assert chosen(pocl, HL_JIT_TARGET="host-opencl") == "opencl:1"
    assert chosen(pocl, HL_JIT_TARGET="host-opencl", HL_GPU_DEVICE="0") == "opencl:0"
    assert chosen(pocl, HL_JIT_TARGET="host", HL_GPU_DEVICE="0") == "cpu"
    assert chosen(pocl, HL_JIT_TARGET="host-opencl", HEDDLE_DEVICE="cpu") == "cpu"
    assert chosen(pocl, HL_OCL_PLATFORM_NAME="Portable", HL_OCL_DEVICE_TYPE="cpu") == "opencl:1"


@pytest.mark.parametrize(
    ("name", "value", "saying"),
    [
        ("HEDDLE_DEVICE", "portable", ["could be any of", "opencl:0", "opencl:1"]),
        ("HEDDLE_DEVICE", "cpu,opencl:7", ["there is no device opencl:7"]),
        ("HEDDLE_DEVICE", "opencl,opencl:1", ["are one device"]),
        ("HEDDLE_DEVICE", "cpu,", ["empty entry"]),
        ("HEDDLE_DEVICE", "cpu=1,opencl", ["every device a share, or none"]),
        ("HL_JIT_TARGET", "host-metal", ["host-cuda", "host-opencl"]),
        ("HL_OCL_DEVICE_TYPE", "fpga", ["cpu, gpu or acc"]),
        ("HL_OCL_DEVICE_TYPE", "gpu", ["no such device", "opencl:0"]),
        ("HL_OCL_PLATFORM_NAME", "Acme", ["Acme", "Portable Computing Language"]),
        ("HL_DEBUG_CODEGEN", "yes", ["must be 0, 1"]),
    ],
)
def test_a_bad_value_is_an_error_that_lists_the_good_ones(pocl, name, value, saying):
    pocl.environment[name] = value
    pocl.refused("bench", pocl.identity([0]), saying=saying)


def test_debug_levels_show_more_and_more_even_with_a_warm_cache(shell):
    model, lengths = one_node(shell, "Relu"), []
    for level in "0123":
        shell.environment["HL_DEBUG_CODEGEN"] = level
        said = shell.call("bench", model, "--runs", 1).stderr
        assert ('launch 0 computes "only"' in said) == (level != "0")
        lengths.append(len(said))
    assert lengths == sorted(set(lengths))


def test_three_devices_share_a_batch_whose_axis_moves(pocl):
    nodes = [
        helper.make_node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        helper.make_node("Reshape", ["t", "flat"], ["r"]),
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Gather", ["shape", "last"], ["width"]),
        helper.make_node("Cast", ["width"], ["four"], to=1),
        helper.make_node("Sum", ["r", "b", "four"], ["s"]),
        helper.make_node("Reshape", ["s", "back"], ["u"]),
        helper.make_node("Transpose", ["u"], ["y"], perm=[1, 0, 2]),
    ]
    weights = {"flat": np.array([-1, 4]), "back": np.array([3, -1, 4]), "last": np.array(2)}
    model = pocl.model(nodes, [declare("x", ["n", 3, 4]), declare("b", [4])], [declare("y", None)], weights)
    x, b = np.arange(84, dtype=np.float32).reshape(7, 3, 4), np.float32([1, 2, 3, 4])
    flags = [
        "--input",
        pocl.array(x),
        "--input",
        pocl.array(b, "b.npy"),
        "--device",
        "opencl:0=2,opencl:1=2,cpu=3",
    ]
    assert "whole batch" not in pocl.call("run", model, *flags, "--output", "y.npy").stderr
    np.testing.assert_array_equal(np.load(pocl.folder / "y.npy"), x + b + 4)
    shares = json.loads(pocl.call("bench", model, *flags, "--runs", 1, "--json").stdout)["shares"]
    assert shares == pytest.approx({"opencl:0": 2 / 7, "opencl:1": 2 / 7, "cpu": 3 / 7})


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("Softmax", {"axis": 0}),
        ("ReduceMean", {"axes": [0]}),
        ("CumSum", {"weights": {"axis": np.array(0)}}),
        ("Gather", {"weights": {"at": np.array([3, 2, 1, 0])}}),
    ],
)
def test_a_model_that_mixes_samples_is_refused(pocl, op, settings):
    model = one_node(pocl, op, **settings)
    pocl.refused(
        "bench", model, "--batch", 4, "--device", "cpu,opencl", saying=["'only'", "mixes the samples"]
    )


def test_a_batch_that_cannot_be_cut_stays_whole(pocl):
    x = np.arange(16, dtype=np.float32).reshape(4, 4)
    nodes = [
        helper.make_node("Size", ["x"], ["count"]),
        helper.make_node("Cast", ["count"], ["scale"], to=1),
        helper.make_node("Mul", ["x", "scale"], ["y"]),
    ]
    cases = [
        (lambda: pocl.model(nodes, [declare("x", ["n", 4])], [declare("y", None)]), 16 * x, "batch's size"),
        (lambda: one_node(pocl, "Add", weights={"w": x}), 2 * x, "its place in the batch"),
        (lambda: one_node(pocl, "Transpose"), x.T, "first axis"),
        (lambda: one_node(pocl, "Neg", shape=[4, 4]), -x, "fixes its size"),
    ]
    for make, expected, reason in cases:
        done = pocl.call(
            "run", make(), "--input", pocl.array(x), "--device", "cpu=1,opencl=1", "--output", "y.npy"
        )
        assert reason in done.stderr
        np.testing.assert_array_equal(np.load(pocl.folder / "y.npy"), expected)


def test_a_missing_engine_is_said_once_on_a_warm_start_too(shell):
    model = one_node(shell, "Sigmoid")
    for _ in range(2):
        said = shell.call("bench", model, "--engine", "cudnn", "--runs", 5).stderr
        assert said.count("runs a generated kernel in place of cuDNN: cuDNN needs a cuda device") == 1
    assert (
        "cudnn 1 sigmoid f32" in shell.call("show", "source", model, "--engine=cudnn", "--target=cuda").stdout
    )
    shell.refused("bench", model, "--engine", "mkl", saying=["cudnn or heddle"], status=2)


def test_caffes_engines_are_heard(shell):
    layers = [
        f'layer {{ name: "{name}" type: "ReLU" bottom: "x" top: "{name}" relu_param {{ engine: {engine} }} }}'
        for name, engine in zip("abc", ["CUDNN", "CAFFE", "DEFAULT"], strict=True)
    ]
    model = shell.file("m.prototxt", " ".join(['input: "x" input_shape { dim: 1 dim: 4 }', *layers]).encode())
    for flags, expected in [([], "a"), (["--engine=cudnn"], "ac"), (["--engine=heddle"], "")]:
        loops = shell.call("show", "loops", model, "--target=cuda", *flags).stdout
        assert "".join(name for name in "abc" if f'"{name} [cuDNN]"' in loops) == expected


def test_results_whose_shapes_depend_on_data_come_through(pocl):
    model = pocl.model(
        [helper.make_node("NonZero", ["x"], ["y"])], [declare("x", ["n"])], [declare("y", None, np.int64)]
    )
    (pocl.folder / "in").mkdir()
    arrays = [np.float32([0, 1, 1]), np.float32([5, 0, 0]), np.float32([0, 0, 0])]
    files = [pocl.array(x, f"in/{number}.npy") for number, x in enumerate(arrays)]
    pocl.call("run", model, "--input", "in", "--device", "cpu=1,opencl=1", "--output", "{}.npy")
    for number, x in enumerate(arrays):
        np.testing.assert_array_equal(np.load(pocl.folder / f"{number}.npy"), x.nonzero(), strict=True)
    done = pocl.call("run", model, "--input", files[0], "--device", "cpu,opencl", "--output", "y.npy")
    assert "one device takes the whole batch" in done.stderr
    np.testing.assert_array_equal(np.load(pocl.folder / "y.npy"), [[1, 2]])
