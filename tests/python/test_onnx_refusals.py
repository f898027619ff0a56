"""Bad files, unsupported models and wrong inputs give exit status 1 and a message that names the cause."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from support import Net

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 1234\n"


def assert_names(message, *words):
    assert [word for word in words if word not in message] == [], message


def small_net():
    net = Net()
    net.check("Gemm", net.input(1, 8), net.weight(8, 8), name="head")
    return net


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "empty"),
        (LFS_POINTER, "Git LFS"),
        (b"\xef\xbb\xbf" + LFS_POINTER.replace(b"\n", b"\r\n"), "Git LFS"),
        (b"\x89HDF\r\n\x1a\n" + bytes(99), "HDF5"),
        (b"PK\x03\x04" + bytes(99), "zip"),
        (b"\x1c\0\0\0TFL3" + bytes(99), "TensorFlow Lite"),
        (b"<!DOCTYPE html><title>Not found</title>", "web page"),
        (b'name: "net"\nlayer {}\n', "text"),
        (bytes(99), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_no_model(heddle, contents, cause):
    path = heddle.folder / "given.onnx"
    path.write_bytes(contents)
    assert_names(heddle.refusal(path), "given.onnx", cause)


def test_a_file_of_another_format_is_told_the_formats(heddle):
    path = heddle.folder / "given.pt"
    path.write_bytes(b"PK\x03\x04" + bytes(99))
    assert_names(heddle.refusal(path), "given.pt", "PyTorch", "ONNX, Caffe, Keras")


def test_a_model_cut_anywhere_is_truncated(heddle):
    whole = small_net().model().SerializeToString()
    path = heddle.folder / "cut.onnx"
    for size in [*range(1, len(whole), 37), *range(len(whole) - 8, len(whole))]:
        path.write_bytes(whole[:size])
        assert_names(heddle.refusal(path), "cut.onnx", "truncated")


def test_all_unknown_operators_are_listed_at_once(heddle):
    net = Net()
    first = net.node("Twist", net.input(3), name="early", domain="org.example")
    wrong = net.node("Reshape", first, [7])
    net.check("Bernoulli", net.node("Bernoulli", wrong, name="middle"), name="late")
    assert_names(heddle.refusal(net), "org.example.Twist", "'early'", "Bernoulli", "'middle'", "'late'")


@pytest.mark.parametrize(
    ("op", "constants", "attributes", "cause"),
    [
        ("Relu", [], {"slope": 2.0}, "slope"),
        ("Elu", [], {"gamma": 2.0}, "gamma"),
        ("Softmax", [], {"axis": 1.0}, "'axis' must be an integer"),
        ("Softmax", [], {"axis": 4}, "axis 4 is out of range"),
        ("Pad", [[0] * 8], {"mode": "mirror"}, "mode 'mirror'"),
        ("Resize", ["", [1.0] * 4], {"mode": "area"}, "mode 'area'"),
        ("Resize", ["", [2.0] * 2], {}, "2 scales"),
        ("Cast", [], {"to": TensorProto.STRING}, "string"),
        ("Dropout", [0.5, True], {}, "training_mode"),
        ("Einsum", [], {"equation": "abc->a"}, "gives 3 axes"),
        ("Einsum", [], {"equation": "abbc"}, "extents 2 and 4"),
        ("Einsum", [], {"equation": "abcd,d->a"}, "more terms"),
        ("Einsum", [], {"equation": "abcd->e"}, "no input has"),
        ("TopK", [[5]], {}, "from 0 to 4"),
        ("GatherND", [[[0] * 5]], {}, "more axes"),
        ("GroupNormalization", [[1.0] * 2] * 2, {"num_groups": 3}, "3 groups"),
        ("QuantizeLinear", [[1.0] * 3], {}, "must be [2]"),
        ("DFT", [], {}, "last axis"),
        ("Conv", [np.ones((2, 3, 1, 1), np.float32)], {}, "2 channels"),
        ("Conv", [np.ones((2, 2, 1, 1), np.float32)], {"strides": [0, 1]}, "strides"),
        ("Conv", [], {}, "input 2 is missing"),
        ("MaxPool", [], {}, "'kernel_shape' is missing"),
        ("MaxPool", [], {"kernel_shape": [9, 9]}, "smaller than the window"),
        ("Reshape", [[5, -1]], {}, "[1, 2, 4, 4] cannot be reshaped to [5, -1]"),
        ("Expand", [[2**40, 2, 4, 4]], {}, "too large"),
        ("Transpose", [], {"perm": [0, 1, 1, 2]}, "twice"),
        ("Add", [[1.0] * 3], {}, "broadcast"),
        ("Add", [[1]], {}, "f32 and i64"),
        ("Gather", [[0, 2]], {"axis": 1}, "index 2 is out of range"),
        ("Concat", [[1.0]], {"axis": 1}, "cannot be joined"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_node_is_named(heddle, op, constants, attributes, cause):
    net = Net()
    net.check(op, net.input(1, 2, 4, 4), *constants, name="culprit", **attributes)
    assert_names(heddle.refusal(net), f"node 'culprit' ({op})", cause)


def test_an_unsupported_output_is_refused_only_when_used(heddle):
    net = Net(opset=16)
    values, gain = net.multiple(2, "SimplifiedLayerNormalization", net.input(2, 4), net.weight(4), name="rms")
    net.output(values)
    heddle.compare(net)
    net.output(gain)
    assert_names(heddle.refusal(net), "'rms'", gain, "not supported")


def test_broken_graphs(heddle):
    net = Net()
    net.check("Add", net.input(2), "nowhere", name="sum")
    assert_names(heddle.refusal(net), "'sum'", "'nowhere'")
    net.graph.node.append(helper.make_node("Neg", ["sum_0"], ["nowhere"]))
    assert_names(heddle.refusal(net), "cycle")
    net.graph.node.append(helper.make_node("Abs", ["x0"], ["nowhere"]))
    assert_names(heddle.refusal(net), "'nowhere' is defined twice")


def test_a_weight_that_is_too_short(heddle):
    net = small_net()
    net.graph.initializer[0].raw_data = bytes(100)
    assert_names(heddle.refusal(net), "'w0'", "100 bytes", "256")


def test_an_opset_from_the_future(heddle):
    net = small_net()
    net.opset = 99
    assert_names(heddle.refusal(net), "opset 99")


def test_wrong_input_shapes(heddle):
    net = Net()
    net.check("Relu", net.feed(net.values(1, 3, 4), declared=[1, 3, "width"]))
    for shape in (2, 3, 4), (1, 4, 4), (1, 3, 4, 2):
        assert_names(
            heddle.refusal(net, {"x0": net.values(*shape)}), "x0", "x".join(map(str, shape)), "1x3x<width>"
        )


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("../outside.bin", "outside the model's folder"),
        ("{folder}/outside.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("absent.bin", "No such file"),
        ("short.bin", "truncated"),
        ("pointer.bin", "Git LFS"),
    ],
)
def test_bad_external_data(heddle, location, cause):
    inside = heddle.folder / "net"
    inside.mkdir()
    (heddle.folder / "outside.bin").write_bytes(bytes(256))
    (inside / "link.bin").symlink_to(heddle.folder / "outside.bin")
    (inside / "short.bin").write_bytes(bytes(255))
    (inside / "pointer.bin").write_bytes(LFS_POINTER)

    net = small_net()
    weight = net.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = TensorProto.EXTERNAL
    weight.external_data.append(
        onnx.StringStringEntryProto(key="location", value=location.format(folder=heddle.folder))
    )
    path = inside / "model.onnx"
    path.write_bytes(net.model().SerializeToString())
    assert_names(heddle.refusal(path, net.feeds), "'w0'", location.split("/")[-1], cause)
