"""A node's result has the node's type, whether it is folded, fused or stored."""

import json

import numpy as np
from onnx import TensorProto
from support import Net, assert_close


def buckets(net, distances):
    """T5's relative positions, many of which fall on the edge of a bucket."""
    scaled = net.node("Div", net.node("Log", net.node("Div", distances, 8.0)), np.log(np.float32(16)))
    return net.check("Cast", net.node("Mul", scaled, 8.0), to=TensorProto.INT64)


def folded_network():
    net = Net()
    counts = np.arange(1, 1001, dtype=np.float32)
    buckets(net, net.constant(np.float32([8, 16, 32, 64, 128])))
    for factor in (0.1, 0.7, 1.1):
        scaled = net.node("Mul", counts, factor)
        for op in ("Floor", "Ceil", "Round"):
            net.check(op, scaled)
        net.check("Cast", scaled, to=TensorProto.INT32)
        net.check("Less", scaled, np.round(counts * np.float32(factor)))
        net.check("Sign", net.node("Sub", net.node("Div", scaled, factor), counts))
        net.check("Mod", scaled, 1.0, fmod=1)
        net.check("QuantizeLinear", counts * np.float32(factor / 4), factor, np.uint8(0))
    net.check("Sub", net.node("Add", counts, 1e8), 1e8)
    net.check("IsInf", net.node("Div", net.node("Mul", counts, 1e36), 1e36))
    net.check("Add", net.input(2), 1.0)
    return net


def test_constants_are_rounded_at_each_node(heddle):
    net = folded_network()
    assert_close(heddle.run(net), net.expected(), 0)


def test_a_shape_that_floats_decide(heddle):
    net = Net()
    x = net.input(10, 20)
    sides = net.node("Mul", net.node("Cast", net.node("Shape", x), to=TensorProto.FLOAT), 0.7)
    y = net.check("Resize", x, "", "", net.node("Cast", net.node("Floor", sides), to=TensorProto.INT64))
    assert heddle.run(net)[y].shape == (7, 14)


def fused_network(dtype=np.float32):
    """Each output is what a product loses in rounding, which is nothing if the product is rounded."""
    net = Net()
    a, b = net.values(37, 24, dtype=dtype), net.values(37, 24, dtype=dtype)
    x, y, product = net.feed(a), net.feed(b), net.feed(a * b)
    net.check("Sub", net.node("Mul", x, y), product)
    net.check("Sqrt", net.node("Sub", product, net.node("Mul", x, y)))
    net.check("Sign", net.node("Add", net.node("Neg", net.node("Mul", x, y)), product))
    net.check("Sub", net.node("Pow", x, dtype(2)), net.feed(a * a))
    net.check("Sub", net.node("Transpose", net.node("Mul", x, y)), net.feed((a * b).T.copy()))
    net.check(
        "Sub", net.node("Where", net.input(24, dtype=np.bool_), net.node("Mul", x, y), product), product
    )
    net.check("Sub", net.node("PRelu", x, y), net.feed(np.where(a < 0, a * b, a)))
    # At the store of a product, whose sum is exact.
    same = net.node("MatMul", x, np.eye(24, dtype=dtype))
    net.check("Sub", net.node("Mul", same, y), product)
    return net


def test_a_product_does_not_fuse_with_the_next_node(heddle, back_end):
    for dtype in (np.float32, np.float64):
        for name, got in heddle.run(fused_network(dtype), device=back_end).items():
            assert not got.any(), name


def test_a_function_less_itself_is_zero(heddle, back_end):
    net = Net()
    values = net.values(200)
    x, y = net.feed(values), net.feed(values)
    for op in ("Exp", "Sigmoid", "Tanh", "Erf", "Gelu", "Softplus"):
        net.check("Sub", net.node(op, x), net.node(op, y))
    for name, got in heddle.run(net, device=back_end).items():
        assert not got.any(), name


def verdict(heddle, net, *flags):
    net.save(heddle.folder / "model.onnx")
    return json.loads(heddle("verify", "model.onnx", "--device", "cpu", "--json", *flags).stdout)


def test_verify_passes_them(heddle):
    assert verdict(heddle, folded_network())["passed"]
    assert verdict(heddle, fused_network())["passed"]
