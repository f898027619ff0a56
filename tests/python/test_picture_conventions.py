"""Pictures follow what a Caffe or Keras file says of them, and flags override that."""

import keras_support as keras
import numpy as np
import pytest
from caffe_support import blob, field
from cli_support import Shell
from keras_support import call, layer
from PIL import Image

PIXELS = np.random.default_rng(0).integers(0, 256, (7, 9, 3), np.uint8)
RGB = np.float32(PIXELS.transpose(2, 0, 1)[None])
BGR = RGB[:, ::-1]
MEANS = np.float32([104, 117, 123])[:, None, None]
VALUES = "transform_param { scale: 0.5 mean_value: [104, 117, 123] }"
DEPLOYED = 'layer { type: "Input" top: "x" input_param { shape { dim: [1, 3, 7, 9] } } }'


@pytest.fixture
def shell(heddle):
    Image.fromarray(PIXELS).save(heddle.folder / "in.png")
    (heddle.folder / "nets").mkdir()
    return Shell(heddle)


def result(shell, model, *flags):
    shell.call("run", model, "--input", "in.png", "--output", "y.npy", *flags)
    return np.load(shell.folder / "y.npy")


def caffe_net(shell, source):
    return shell.file(
        "nets/net.prototxt", f'{source} layer {{ type: "Power" bottom: "x" top: "y" }}'.encode()
    )


def data(settings, kind="Data"):
    return f'layer {{ type: "{kind}" top: "x" top: "label" {settings} }}'


@pytest.mark.parametrize(
    ("source", "flags", "want"),
    [
        (data(VALUES), [], (BGR - MEANS) / 2),
        (data(VALUES), ["--channels", "rgb"], (RGB - MEANS) / 2),
        (data(VALUES), ["--scale", "2"], (BGR - MEANS) * 2),
        (data(VALUES), ["--mean", "1", "--std", "2"], (BGR / 2 - 1) / 2),
        (data("data_param { source: 'lmdb' }"), [], BGR),
        (data("data_param { scale: 0.25 }"), [], BGR / 4),
        (data("transform_param { crop_size: 4 mean_value: 9 }"), [], BGR[..., 1:5, 2:6] - 9),
        (data("transform_param { crop_size: 4 }"), ["--crop", "5"], BGR[..., 1:6, 2:7]),
        (data("", "HDF5Data"), [], RGB / 255),
        (DEPLOYED, [], RGB / 255),
    ],
)
def test_a_caffe_net(shell, source, flags, want):
    np.testing.assert_allclose(result(shell, caffe_net(shell, source), *flags), want, rtol=1e-6)


def test_the_size_and_channels_of_a_list_of_pictures(shell):
    listed = data("image_data_param { new_height: 4 new_width: 5 is_color: false }", "ImageData")
    got = result(shell, caffe_net(shell, listed))
    want = result(
        shell, caffe_net(shell, data("", "HDF5Data")), "--resize", "4x5", "--channels", "grey", "--scale", 1
    )
    assert got.shape == (1, 1, 4, 5) and np.array_equal(got, want)


@pytest.mark.parametrize("has_shape", [True, False])
def test_a_mean_file(shell, has_shape):
    net = caffe_net(
        shell, data("transform_param { crop_size: 4 scale: 2 mean_file: 'far/mean.binaryproto' }")
    )
    shell.refused("run", net, "--input", "in.png", saying=["far/mean.binaryproto", "--mean"])
    assert np.array_equal(result(shell, net, "--mean", 0), BGR[..., 1:5, 2:6] * 2)
    mean = np.float32(np.arange(BGR.size).reshape(BGR.shape))
    extents = b"".join(field(number + 1, extent) for number, extent in enumerate(mean.shape))
    content = blob(mean) if has_shape else extents + field(5, mean.tobytes())
    shell.file("nets/mean.binaryproto", content)
    assert np.array_equal(result(shell, net), (BGR - mean)[..., 1:5, 2:6] * 2)
    shell.file("nets/mean.binaryproto", content[:-1])
    shell.refused("run", net, "--input", "in.png", saying=["nets/mean.binaryproto", "not one picture"])


def test_a_bundle_keeps_the_convention(shell):
    net = caffe_net(
        shell, data("transform_param { crop_size: 4 scale: 2 mean_value: 9 mean_value: 5 mean_value: 1 }")
    )
    shell.call("export", net, "--shape", "x=1x3x4x4", "--output", "net.hdb")
    means = np.float32([9, 5, 1]).reshape(3, 1, 1)
    assert np.array_equal(result(shell, "net.hdb"), (BGR - means)[..., 1:5, 2:6] * 2)


def test_a_bundle_asks_for_its_mean_file(shell):
    net = caffe_net(shell, data("transform_param { crop_size: 4 mean_file: 'far/mean.binaryproto' }"))
    shell.call("export", net, "--shape", "x=1x3x4x4", "--output", "net.hdb")
    shell.refused("run", "net.hdb", "--input", "in.png", saying=["far/mean.binaryproto", "--mean"])
    shell.file("mean.binaryproto", blob(np.ones(BGR.shape, np.float32)))
    assert np.array_equal(result(shell, "net.hdb"), (BGR - 1)[..., 1:5, 2:6])


def test_weights_keep_the_values_of_training_but_not_its_crop(shell):
    transform = field(1, 0.5) + field(3, 4) + b"".join(field(5, float(each)) for each in MEANS.ravel())
    shell.file("nets/net.caffemodel", field(100, field(1, "data") + field(100, transform)))
    assert np.array_equal(result(shell, caffe_net(shell, DEPLOYED)), (BGR - MEANS) / 2)


def test_a_picture_comes_out_in_the_order_that_it_went_in(shell):
    net = caffe_net(shell, data("transform_param { scale: 0.00392156862 }"))
    shell.call("run", net, "--input", "in.png", "--output", "out.png")
    assert np.array_equal(Image.open(shell.folder / "out.png"), PIXELS)


def rescaling(scale, offset=0):
    return layer("Rescaling", "y", call("x"), scale=scale, offset=offset)


def nested():
    augment = keras.sequential("augment", [layer("RandomFlip", "flip")], call("x"))
    return [
        augment,
        keras.functional("y", [keras.source("x", 7, 9, 3), rescaling(0.25)], ["y"], call("augment")),
    ]


@pytest.mark.parametrize(
    ("layers", "flags", "factor", "shift"),
    [
        ([rescaling(1 / 255)], [], 1 / 255, 0),
        ([rescaling(1 / 255)], ["--scale", "2"], 2 / 255, 0),
        ([rescaling(2, -1)], [], 2 / 255, -1),
        (nested(), [], 0.25, 0),
        ([layer("Normalization", "y", call("x"), axis=None, weights=[120, 4, 1])], [], 0.5, -60),
        ([layer("Normalization", "y", call("x"), axis=None, mean=0.5, variance=4)], [], 0.5 / 255, -0.25),
        ([layer("ops.TrueDivide", "y", call("x", 127.5))], [], 1 / 127.5, 0),
        ([layer("ops.TrueDivide", "y", call("x", 2))], [], 0.5 / 255, 0),
        ([layer("ReLU", "r", call("x")), layer("Rescaling", "y", call("r"), scale=0.5)], [], 0.5 / 255, 0),
    ],
)
def test_a_keras_model_that_scales_gets_no_second_scaling(shell, layers, flags, factor, shift):
    output = ["y", int(layers[-1]["class_name"] == "Functional"), 0]
    model = keras.save(
        shell.folder, keras.functional("model", [keras.source("x", 7, 9, 3), *layers], [output])
    )
    np.testing.assert_allclose(result(shell, model, *flags), PIXELS[None] * factor + shift, atol=1e-5)
