"""How the importer reads attributes and opsets. That does not depend on the device, so the CPU serves."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.reference import ReferenceEvaluator
from support import Net, assert_close


def test_automatic_padding(heddle):
    net = Net()
    x = net.input(1, 2, 7, 6)
    for rule in ("SAME_UPPER", "SAME_LOWER", "VALID"):
        net.check("Conv", x, net.weight(2, 2, 4, 3), strides=[2, 2], auto_pad=rule)
        net.check("ConvTranspose", x, net.weight(2, 2, 3, 5), strides=[2, 2], auto_pad=rule)
        net.check("AveragePool", x, kernel_shape=[2, 3], strides=[1, 2], auto_pad=rule)
    net.check("ConvTranspose", x, net.weight(2, 1, 3, 3), strides=[2, 2], output_shape=[14, 11])
    net.check("ConvTranspose", x, net.weight(2, 1, 3, 3), strides=[3, 2], output_shape=[22, 14])
    heddle.compare(net)


def test_pooling_windows(heddle):
    net = Net(opset=22)
    x = net.input(1, 2, 9)
    for ceil, count, dilation in itertools.product((0, 1), (0, 1), (1, 2)):
        window = {"kernel_shape": [3], "strides": [3], "pads": [2, 1], "dilations": [dilation]}
        net.check("AveragePool", x, ceil_mode=ceil, count_include_pad=count, **window)
    net.check("MaxPool", net.input(1, 1, 2), kernel_shape=[1], strides=[2], ceil_mode=1)
    net.check("MaxPool", net.input(1, 2, 3, 4, 5), kernel_shape=[2, 2, 3], pads=[1, 1, 1, 0, 0, 1])
    net.check("MaxPool", net.input(1, 2, 5, 5, dtype=np.int8), kernel_shape=[2, 2], pads=[1, 1, 1, 1])
    heddle.compare(net)


def test_global_lp_pool(heddle):
    net = Net()
    net.check("GlobalLpPool", net.input(2, 3, 4, 5), p=3)
    heddle.compare(net)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_coordinates(heddle, mode):
    net = Net()
    x = net.input(1, 2, 5, 8)
    for rule in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"):
        net.check("Resize", x, "", [1.0, 1.0, 1.7, 0.4], mode=mode, coordinate_transformation_mode=rule)
    net.check(
        "Resize", x, "", "", [1, 2, 1, 3], mode=mode, coordinate_transformation_mode="pytorch_half_pixel"
    )
    heddle.compare(net)


def test_resize_options(heddle):
    net = Net()
    x = net.input(1, 2, 4, 8)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        net.check("Resize", x, "", [1.0, 1.0, 2.0, 0.5], nearest_mode=rounding)
    net.check("Resize", x, "", [1.0, 1.0, 0.6, 0.6], nearest_mode="floor")
    net.check("Resize", x, "", [1.0, 1.0, 2.0, 1.5], mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    net.check("Resize", x, "", "", [1, 2, 3, 3], mode="linear", antialias=1, exclude_outside=1)
    for policy in ("not_larger", "not_smaller"):
        net.check("Resize", x, "", "", [6, 6], axes=[2, 3], mode="linear", keep_aspect_ratio_policy=policy)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 7.0}
    net.check("Resize", x, [0, 0, 0.4, -0.2, 1, 1, 1.3, 0.7], "", [1, 2, 3, 5], mode="linear", **crop)
    heddle.compare(net)


def test_attributes_of_opset_9(heddle):
    net = Net(opset=9)
    x = net.input(1, 2, 4, 5)
    net.check("Upsample", x, [1.0, 1.0, 2.0, 1.5])
    net.check("Upsample", x, [1.0, 1.0, 2.0, 2.0], mode="linear")
    net.check("Slice", x, starts=[1, -3], ends=[100, -1], axes=[2, 3])
    net.check("Pad", x, pads=[0, 0, 1, 0, 0, 1, 0, 2], value=3.0)
    net.check("Clip", x, min=-0.5)
    net.check("Unsqueeze", net.node("Squeeze", x, axes=[0]), axes=[1, 4])
    net.check("ReduceSum", x, axes=[1, 3], keepdims=0)
    net.output(*net.multiple(2, "Split", x, axis=3, split=[2, 3]))
    heddle.compare(net)


def test_broadcasting_of_opset_6(heddle):
    net = Net(opset=6)
    x, row, slope = net.values(2, 3, 4, 3), net.values(3), net.values(3)
    data = net.feed(x)
    want = {
        net.check("Add", data, row, broadcast=1, axis=1): x + row[:, None, None],
        net.check("Mul", data, row, broadcast=1): x * row,
        net.check("PRelu", data, slope): np.where(x < 0, x * slope[:, None, None], x),
    }
    assert_close(heddle.run(net), want)


def test_reduce_family(heddle):
    net = Net()
    x = net.feed(np.abs(net.values(3, 4, 5)))
    for op in ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMax", "ReduceMean", "ReduceSumSquare"):
        net.check(op, x, [2, 0])
    net.check("ReduceSum", x, noop_with_empty_axes=1)
    net.check("ReduceMean", net.input(3, 4, dtype=np.int32), [1])
    net.check("ReduceMax", net.input(6, 2, dtype=np.bool_), [1])
    heddle.compare(net)


def test_vectors_in_matrix_products(heddle):
    net = Net()
    for left, right in ((4,), (4,)), ((4,), (4, 3)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3)):
        net.check("MatMul", net.input(*left), net.input(*right))
    heddle.compare(net)


def test_optional_inputs_and_outputs(heddle):
    net = Net()
    x = net.input(3, 4)
    net.output(*net.multiple(3, "LayerNormalization", x, net.weight(4)))
    net.output(*net.multiple(2, "Dropout", x, 0.5))
    net.output(*net.multiple(3, "Split", net.input(7), num_outputs=3))
    net.check("Clip", x, "", net.feed(np.array(0.25, np.float32)))
    net.check("Pad", x, [2, 1], net.feed(np.array(9, np.float32)), [-1])
    net.check("Pad", x, [0, -1, 0, 2], mode="reflect")
    net.check("Pow", net.feed(np.int64([3, -5, 10])), net.feed(np.int64([4, 3, 0])))
    net.check("Pow", x, 3)
    heddle.compare(net)


def test_constants_and_shape_arithmetic(heddle):
    net = Net()
    x = net.input(2, 3, 4)
    batch = net.node("Unsqueeze", net.node("Gather", net.node("Shape", x), 0), [0])
    net.check("Reshape", x, net.node("Concat", batch, net.node("Constant", value_ints=[-1]), axis=0))
    seven = numpy_helper.from_array(np.int32([7]))
    net.check("ConstantOfShape", net.node("Shape", x, start=-2), value=seven)
    net.check("Range", net.node("Size", x), net.node("Constant", value_int=3), -5)
    net.check("CastLike", net.node("Range", 0.5, 2.0, 0.25), np.float16(0))
    net.check("Flatten", net.node("Identity", x), axis=3)
    net.check("Sum", x, net.node("Constant", value_floats=[1.0, 2.0, 3.0, 4.0]), x)
    net.check("Gather", x, [2, 0, 1], axis=1)
    heddle.compare(net)


def test_scalars_and_empty_tensors(heddle):
    net = Net()
    x, scalar = net.input(3, 4), net.input()
    nothing = net.check("Slice", x, [2], [2], [1])
    net.check("Concat", nothing, x, axis=1)
    net.check("ReduceSum", nothing, [1])
    net.check("MatMul", nothing, net.node("Transpose", nothing))
    net.check("Mul", scalar, net.node("ReduceMax", x, keepdims=0))
    heddle.compare(net)


def test_operators_newer_than_some_runtimes(heddle):
    net = Net(opset=24)
    net.check("Swish", net.input(9), alpha=1.5)
    net.check("Cast", net.node("Cast", net.input(9), to=TensorProto.BFLOAT16), to=TensorProto.FLOAT)
    values = ReferenceEvaluator(net.model()).run(None, net.feeds)
    assert_close(
        heddle.run(net), {out.name: value for out, value in zip(net.graph.output, values, strict=True)}
    )
