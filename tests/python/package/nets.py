"""Small models for the package's tests."""

import numpy as np
from support import Net
from test_tune import OPS, RULES


def dense(path):
    """x0[batch, 8] gives its product with a matrix, after Relu. Returns that function too."""
    net = Net()
    weights = net.values(8, 4)
    x = net.feed(net.values(2, 8), ["batch", 8])
    net.check("Relu", net.node("MatMul", x, net.constant(weights)), name="y")
    return net.save(path), lambda x: np.maximum(x @ weights, 0)


def sum_and_difference(path, dtype=np.float32):
    net = Net()
    a, b = (net.feed(net.values(2, 3, dtype=dtype), ["rows", "columns"]) for _ in range(2))
    net.check("Add", a, b, name="sum")
    net.check("Sub", a, b, name="difference")
    return net.save(path)


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)


def assert_near(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


def slow_layers(folder):
    """Abs and Relu, whose default rules take hundreds of times as long as others. Gives the options too."""
    net = Net()
    net.check("Relu", net.node("Abs", net.input(64, 32)))
    (folder / "slow.op").write_text(OPS)
    (folder / "slow.sched").write_text(RULES)
    options = {"device": "cpu", "threads": 1, "ops": folder / "slow.op", "schedule": folder / "slow.sched"}
    return net.save(folder / "slow.onnx"), options | {"cache_dir": folder / "cache"}
