"""Caffe's files: both syntaxes, text and binary, training nets, and what is wrong with them."""

import json

import numpy as np
import pytest
from caffe_support import blob, convolve, field, stored, varint
from support import assert_close

RANDOM = np.random.default_rng(0)
X, W, B = (RANDOM.standard_normal(shape).astype(np.float32) for shape in [(1, 2, 4, 4), (3, 2, 3, 3), (3,)])

INPUT = 'input: "data" input_shape { dim: 1 dim: 2 dim: 4 dim: 4 }\n'
CONV = """layer { name: "conv" type: "Convolution" bottom: "data" top: "y"
        convolution_param { num_output: 3 kernel_size: 3 } }
"""
RELU = 'layer { name: "relu" type: "ReLU" bottom: "y" top: "y" }\n'
NET = INPUT + CONV + RELU
WEIGHTS = stored({"conv": [W, B]})


def expected(x=X):
    return {"y": np.maximum(convolve(x, W) + B[:, None, None], 0).astype(np.float32)}


def write(heddle, net, weights=WEIGHTS, name="net.prototxt"):
    path = heddle.folder / name
    path.write_bytes(net.encode() if isinstance(net, str) else net)
    if weights:
        (heddle.folder / "net.caffemodel").write_bytes(weights)
    return path


def text_blob(array):
    return f"blobs {{ shape {{ dim: {list(array.shape)} }} data: {array.ravel().tolist()} }}"


def old_blob(array, data):
    shape = (1,) * (4 - array.ndim) + array.shape
    return b"".join(field(number, extent) for number, extent in enumerate(shape, 1)) + data


OLD_WEIGHTS = field(6, old_blob(W, b"".join(field(5, float(value)) for value in W.ravel()))) + field(
    6, old_blob(B, field(8, B.astype("<f8").tobytes()))
)
BINARY_INPUT = field(3, "data") + b"".join(field(4, extent) for extent in X.shape)
BINARY_SETTINGS = field(1, 3) + field(4, 3) + field(7, field(1, "xavier"))

FORMS = {
    "old syntax and weights": (
        """input: "data" input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4
        layers { name: "conv" type: CONVOLUTION bottom: "data" top: "y" blobs_lr: 1 weight_decay: 0
                 convolution_param { num_output: 3 kernel_size: 3 } }
        layers { name: "relu" type: RELU bottom: "y" top: "y" }""",
        field(2, field(4, "conv") + OLD_WEIGHTS),
    ),
    "all of the text format": (
        """\ufeff# a comment\r\ninput: 'd\\x61' "t\\141"; input_shape: < dim: [1, 0x2, 04, 4] >\r
        layer: [{ name: "conv", type: "Convolution", bottom: "data", top: "y"\r  # }\r
                  convolution_param {\xa0num_output:3 kernel_size:3 bias_term: True
                  weight_filler { std: 1e-2f min: -.5 } } },
                { type: "ReLU" bottom: "y" top: "y" relu_param { negative_slope: 0. } }]""",
        WEIGHTS,
    ),
    "UTF-16": (NET.encode("utf-16"), WEIGHTS),
    "weights in the text": (
        NET.replace("convolution_param", text_blob(W) + text_blob(B) + "convolution_param"),
        None,
    ),
    "weights as text": (NET, f'layer {{ name: "conv" {text_blob(W)} {text_blob(B)} }}'.encode()),
    "weights from a fork": (
        NET,
        WEIGHTS + field(100, field(1, "other") + field(106, b"\xff\xff") + field(7, blob(B))),
    ),
    "binary": (
        BINARY_INPUT
        + field(
            100,
            field(1, "conv")
            + field(2, "Convolution")
            + field(3, "data")
            + field(4, "y")
            + field(106, BINARY_SETTINGS)
            + field(7, blob(W))
            + field(7, blob(B)),
        )
        + field(100, field(2, "ReLU") + field(3, "y") + field(4, "y")),
        None,
    ),
    "old binary": (
        BINARY_INPUT
        + field(
            2,
            field(4, "conv")
            + field(5, 4)
            + field(2, "data")
            + field(3, "y")
            + field(10, BINARY_SETTINGS)
            + OLD_WEIGHTS,
        )
        + field(2, field(5, 18) + field(2, "y") + field(3, "y")),
        None,
    ),
    "training": (
        """state { stage: "deploy" level: 1 }
        layer { name: "a" type: "Data" top: "data" top: "label" include { phase: TRAIN }
                data_param { source: "a" } }
        layer { name: "b" type: "Data" top: "data" top: "label" include { phase: TEST } }"""
        + CONV
        + RELU
        + """layer { type: "Noise" bottom: "y" top: "y" include { phase: TRAIN } }
        layer { type: "TanH" bottom: "y" top: "y" exclude { stage: "deploy" } }
        layer { type: "TanH" bottom: "y" top: "y" include { min_level: 2 } include { not_stage: "deploy" } }
        layer { type: "Split" bottom: "y" top: "y0" top: "y1" }
        layer { type: "Sigmoid" bottom: "y" top: "unwanted" }
        layer { type: "Silence" bottom: "unwanted" }
        layer { type: "Accuracy" bottom: "y0" bottom: "label" top: "accuracy" }
        layer { type: "SoftmaxWithLoss" bottom: "y1" bottom: "label" top: "loss" }""",
        WEIGHTS,
    ),
    "shared weights": (
        INPUT
        + CONV.replace('"conv"', '"twin" param { name: "w" } param { name: "b" }').replace('"y"', '"z"')
        + CONV.replace('"conv"', '"conv" param { name: "w" } param { name: "b" }')
        + 'layer { type: "Eltwise" bottom: "y" bottom: "z" top: "y" eltwise_param { operation: MAX } }'
        + RELU,
        WEIGHTS,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_reads_the_same(heddle, form):
    net, weights = FORMS[form]
    path = write(heddle, net, weights, "whole.caffemodel" if "binary" in form else "net.prototxt")
    assert_close(heddle.run(path, {"data": X}), expected())


def test_a_net_reshapes_to_its_input_whatever_its_files_are_called(heddle):
    x = RANDOM.standard_normal((2, 2, 5, 7)).astype(np.float32)
    path = write(heddle, NET, name="deploy.txt")
    assert_close(heddle.run(path, {"data": x}, flags=["--weights", "net.caffemodel"]), expected(x))


def test_only_bench_and_verify_make_up_weights(heddle):
    path = write(heddle, NET, None)
    assert "has no weights" in heddle.refusal(path, {"data": X})
    done = heddle("bench", path, "--device", "cpu", "--runs", "1", "--json")
    assert "random" in done.stderr and json.loads(done.stdout)["median_ms"] > 0
    done = heddle("verify", path, "--device", "cpu")
    assert "random" in done.stderr and done.returncode == 0


def changed(old, new):
    return NET.replace(old, new), WEIGHTS


FAULTS = [
    (
        changed("kernel_size: 3", "kernel_size: 3 strde: 2"),
        ["layer 'conv'", "net.prototxt:3:", "'strde'", "stride"],
    ),
    (changed("kernel_size: 3", "kernel_size: 3.5"), ["'kernel_size' must be a whole number"]),
    (changed("kernel_size: 3", "kernel_size: 3,5"), ["net.prototxt:3:", "expected the name of a field"]),
    (changed("kernel_size: 3", "pad: 1"), ["'kernel_size' is missing"]),
    (changed("kernel_size: 3", "kernel_size: 3 num_output: 4"), ["'num_output' is given twice"]),
    (changed("kernel_size: 3", "kernel_size: 3 engine: MKL"), ["DEFAULT, CAFFE, CUDNN"]),
    (changed("kernel_size: 3", "kernel_size: 3 bias_term: false"), ["2 blobs of weights, and uses 1"]),
    (changed("kernel_size: 3", "kernel_size: 2"), ["[3, 2, 3, 3], but [3, 2, 2, 2] is needed"]),
    (changed("convolution_param", "quantization_param { } convolution_param"), ["'quantization_param'"]),
    (changed('name: "conv"', 'name: "conv1"'), ["layer 'conv1'", "net.caffemodel has no weights for"]),
    (changed('bottom: "data"', 'bottom: "date"'), ["bottom 'date'"]),
    (changed('bottom: "y"', 'bottom: "data"'), ["'y' is defined twice"]),
    (changed('"relu"', '"relu'), ["net.prototxt:4:"]),
    ((NET[:-3], WEIGHTS), ["net.prototxt:4:1", "ends before the '}'"]),
    (("layer {" * 99, None), ["32 deep"]),
    (('net: "train.prototxt" base_lr: 0.01', None), ["solver"]),
    ((NET, WEIGHTS[:-9]), ["net.caffemodel", "truncated"]),
    ((NET, stored({"conv": [W]})), ["1 blob of weights", "[3]"]),
    (
        (NET, field(100, field(1, "conv") + field(7, field(7, field(1, varint(54)))))),
        ["[54], but holds 0 numbers"],
    ),
    ((NET, b"version https://git-lfs.github.com/spec/v1\n"), ["net.caffemodel", "Git LFS"]),
]


@pytest.mark.parametrize(("files", "words"), FAULTS, ids=[words[-1] for _, words in FAULTS])
def test_a_fault_is_named(heddle, files, words):
    message = heddle.refusal(write(heddle, *files), {"data": X})
    assert all(word in message for word in words), message
