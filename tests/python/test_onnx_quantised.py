"""Quantised operators against ONNX Runtime. Integer results must be equal, so no case lies near a tie."""

import numpy as np
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator
from support import Net, assert_close

OURS = {"domain": "com.microsoft"}


def coded(net, *shape, scale=0.0371, zero=121, dtype=np.uint8):
    """A quantised input, followed by its scale and zero point."""
    limits = np.iinfo(dtype)
    return net.feed(net.random.integers(limits.min, limits.max, shape).astype(dtype)), scale, dtype(zero)


def weights(net, *shape):
    """Small enough for ONNX Runtime, whose sums of two products saturate at 16 bits on some processors."""
    return net.random.integers(-60, 60, shape).astype(np.int8)


def test_rounding_saturation_and_exact_sums(heddle, device):
    net = Net()
    ties = net.feed(np.float32([-900, -7.5, -4.5, -1.5, 1.5, 4.5, 7.5, 10.5, 900, np.inf]))
    net.check("QuantizeLinear", ties, 3.0, np.int8(1))
    filters = weights(net, 4, 3, 3, 3), [0.011, 0.023, 0.007, 0.017], np.zeros(4, np.int8)
    bias = np.int32([900, -4000, 0, 77])
    net.check("QLinearConv", *coded(net, 1, 3, 6, 5), *filters, 0.21, np.uint8(100), bias, pads=[1, 1, 1, 1])
    heddle.compare(net, device)


def test_scales_along_axes_and_in_blocks(heddle):
    net = Net()
    x, scales = net.input(2, 3, 5), np.float32([0.011, 0.13, 0.0007])
    for zero in np.uint8([3, 128, 250]), np.int16([-7, 0, 300]):
        net.check("DequantizeLinear", net.check("QuantizeLinear", x, scales, zero), scales, zero)
    blocks = np.abs(net.values(2, 3, 3)) / np.float32(50), net.values(2, 3, 3, dtype=np.int8)
    y = net.check("QuantizeLinear", x, *blocks, axis=2, block_size=2)
    net.check("DequantizeLinear", y, *blocks, axis=2, block_size=2)
    net.check("DequantizeLinear", net.feed(np.int32([2**30, -5])), 0.5)
    net.output(*net.multiple(3, "DynamicQuantizeLinear", x))
    net.output(*net.multiple(3, "DynamicQuantizeLinear", net.feed(np.zeros(3, np.float32))))
    heddle.compare(net)


def test_products(heddle):
    net = Net()
    a, b, scales = coded(net, 3, 7), weights(net, 7, 4), [0.011, 0.023, 0.007, 0.017]
    zeros, output, bias = np.int8([1, -2, 0, 3]), (0.21, np.uint8(100)), np.int32([900, -4000, 0, 77])
    net.check("MatMulInteger", a[0], b, a[2], zeros)
    net.check("QLinearMatMul", *a, b, scales, zeros, *output)
    net.check("QGemm", *a, b.T, scales, zeros, bias, *output, transB=1, alpha=0.7, **OURS)
    net.check("QGemm", *a, b, 0.02, np.int8(0), **OURS)
    net.check("MatMulIntegerToFloat", a[0], b, a[1], scales, a[2], zeros, net.weight(4), **OURS)
    net.check("DynamicQuantizeMatMul", net.input(2, 3, 7), b, scales, zeros, net.weight(4), **OURS)
    image = coded(net, 1, 2, 5)
    net.check("ConvInteger", image[0], weights(net, 3, 2, 2).view(np.uint8), image[2], pads=[1, 0])

    packed = net.random.integers(0, 256, (5, 3, 8)).astype(np.uint8)
    sizes = {"K": 40, "N": 5, "bits": 4, "block_size": 16} | OURS
    net.check("MatMulNBits", net.input(2, 40), packed, net.weight(15), **sizes)
    net.check("MatMulNBits", net.input(2, 40), packed, net.weight(15), packed[:, 0, :2].ravel(), **sizes)
    heddle.compare(net)


def test_operators_by_way_of_floats(heddle):
    net = Net()
    a, b = coded(net, 1, 3, 4, 2), coded(net, 1, 3, 4, 2, scale=0.0217, zero=7)
    output, unit = (0.0613, np.uint8(90)), (1 / 256, np.uint8(0))
    net.check("QLinearAdd", *a, *coded(net, 2, scale=0.0113), *output, **OURS)
    net.check("QLinearMul", *a, *b, *output, **OURS)
    net.check("QLinearLeakyRelu", *a, *output, alpha=0.2, **OURS)
    net.check("QLinearSigmoid", *a, *unit, **OURS)
    net.check("QLinearSoftmax", *a, *unit, axis=2, opset=13, **OURS)
    net.check("QLinearAveragePool", *a, *output, kernel_shape=[2, 2], channels_last=1, **OURS)
    net.check("QLinearGlobalAveragePool", *a, *output, channels_last=0, **OURS)
    net.check("QLinearConcat", *output, *a, *b, axis=1, **OURS)
    net.check("QLinearWhere", net.input(1, 3, 4, 2, dtype=bool), *a, *b, *output, **OURS)
    heddle.compare(net)


def narrow(element, values):
    return np.asarray(values).astype(helper.tensor_dtype_to_np_dtype(element))


def test_narrow_types(heddle):
    """Every code of each type as a weight, and values on both sides of each tie as an activation."""
    net = Net(opset=25)
    halves = np.arange(1, 2**15 - 2**10, 64, dtype=np.uint16)
    sizes = np.concatenate([halves - 1, halves]).view(np.float16).astype(np.float32)
    x = net.feed(np.concatenate([sizes, -sizes]))
    names = (
        "INT4",
        "UINT4",
        "INT2",
        "FLOAT4E2M1",
        "FLOAT8E4M3FN",
        "FLOAT8E4M3FNUZ",
        "FLOAT8E5M2",
        "FLOAT8E5M2FNUZ",
    )
    for name, bits in zip(names, (4, 4, 2, 4, 8, 8, 8, 8), strict=True):
        zero = narrow(getattr(TensorProto, name), "INT" in name)
        codes = np.arange(2**bits + 1).astype(np.uint8) & np.uint8(2**bits - 1)
        net.check("DequantizeLinear", codes.view(zero.dtype), 0.5, zero)
        net.check("DequantizeLinear", net.node("QuantizeLinear", x, 2.0, zero), 2.0, zero)
    outputs = [output.name for output in net.graph.output]
    want = ReferenceEvaluator(net.model()).run(outputs, net.feeds)
    assert_close(heddle.run(net), dict(zip(outputs, want, strict=True)), tolerance=0)


def test_a_narrow_type_is_refused_outside_quantisation(heddle):
    net = Net()
    net.check("CastLike", net.input(2), narrow(TensorProto.INT4, [1]))
    assert "int4 is not supported" in heddle.refusal(net)
