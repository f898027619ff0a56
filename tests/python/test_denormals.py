"""Only sums of products may take a denormal as zero."""

import numpy as np
import pytest
from support import Net

TINY = np.float32(3e-39)


def assert_as_expected(heddle, net, device):
    got = heddle.run(net, device=device)
    for name, want in net.expected().items():
        assert want.any(), name
        np.testing.assert_allclose(got[name], want, rtol=1e-5, err_msg=name)


def test_nodes_on_their_own_see_denormals(heddle, device):
    net = Net()
    x = net.feed(TINY * np.abs(net.values(3, 40)) / 64 + TINY / 64)
    for op in "Log", "Sqrt", "Sign", "ReduceSum", "ReduceMax":
        net.check(op, x)
    for op, other in ("Mul", 1e30), ("Div", TINY), ("Max", 0.0), ("Add", x), ("Greater", 0.0):
        net.check(op, x, other)
    assert_as_expected(heddle, net, device)


def product(net, kind, x=None):
    """Of ones. Half of the results are 0, and the others whole numbers."""
    weights = {
        "dense": (16, 32),
        "pointwise": (32, 16, 1, 1),
        "window": (32, 16, 3, 3),
        "depthwise": (16, 1, 3, 3),
    }
    w = np.ones(weights[kind], np.float32)
    (w.T if kind == "dense" else w)[::2] = 0
    x = x or net.feed(np.ones((1, 16, 16, 16), np.float32))
    if kind == "dense":
        return net.node("MatMul", x, w)
    return net.node("Conv", x, w, group=16 if kind == "depthwise" else 1)


KINDS = ["dense", "pointwise", "window", "depthwise"]


@pytest.mark.parametrize("kind", KINDS)
def test_nodes_that_are_fused_with_a_product_see_denormals(heddle, device, kind):
    net = Net()
    net.check("Log", net.node("Add", net.node("Relu", product(net, kind)), 1e-38))
    net.check("Mul", product(net, kind), TINY / 256)
    net.check("Max", product(net, kind), TINY)
    net.check("Add", product(net, kind), net.feed(np.array([TINY])))
    biases = np.full({"dense": (32,), "depthwise": (16, 1, 1)}.get(kind, (32, 1, 1)), TINY)
    net.check("Relu", net.node("Add", product(net, kind), biases))
    net.output(product(net, kind, net.node("Mul", net.feed(np.full((1, 16, 16, 16), TINY)), 1e38)))
    assert_as_expected(heddle, net, device)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("after", ["Relu", "Sqrt"])
def test_products_on_the_cpu_flush_denormals_which_would_slow_them(heddle, kind, after):
    net = Net()
    output = net.check(after, product(net, kind, net.feed(np.full((1, 16, 16, 16), TINY / 256))))
    assert not heddle.run(net)[output].any()


@pytest.mark.parametrize("bias", [np.float32(0.5), TINY])
def test_a_stage_between_two_products_flushes_only_if_its_values_allow(heddle, bias):
    net = Net()
    x = net.feed(np.zeros((1, 32, 256, 256), np.float32))
    grown = net.node(
        "ConvTranspose", x, net.values(32, 32, 4, 4), np.full(32, bias), strides=[2, 2], pads=[1] * 4
    )
    scaled = net.node("Relu", grown) if bias > TINY else net.node("Mul", net.node("Relu", grown), 1e38)
    summed = net.node("Conv", scaled, np.ones((1, 32, 3, 3), np.float32), pads=[1] * 4)
    output = net.node("Mul", summed, TINY / 256)
    net.output(output)
    want = (bias if bias > TINY else bias * np.float32(1e38)) * 288 * (TINY / 256)
    np.testing.assert_allclose(heddle.run(net)[output][0, 0, 1:-1, 1:-1], want, rtol=1e-4)
