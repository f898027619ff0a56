"""Sums of millions of terms keep their digits. Equal terms are the hardest: their errors never cancel."""

import numpy as np
import pytest
from support import Net, assert_close

TERMS = 1_500_003


def positive(net, *shape):
    """The first half along the first axis is 0.1, and the rest is random."""
    values = net.random.random(shape, np.float32)
    values[: shape[0] // 2] = 0.1
    return values


def assert_digits(got, want):
    for name, array in want.items():
        np.testing.assert_allclose(got[name], array, rtol=1e-5, err_msg=name)


def test_reductions(heddle, back_end):
    net, want = Net(), {}
    values = positive(net, 2, TERMS)
    exact = values.astype(np.float64)
    for x, axis in ((net.feed(values), 1), (net.feed(values.T.copy()), 0)):
        for op, result in (
            ("ReduceSum", exact.sum(1)),
            ("ReduceMean", exact.mean(1)),
            ("ReduceL2", np.sqrt((exact**2).sum(1))),
            ("ReduceLogSumExp", np.log(np.exp(exact).sum(1))),
        ):
            want[net.check(op, x, [axis], keepdims=0)] = result
        shares = np.exp(exact) / np.exp(exact).sum(1, keepdims=True)
        want[net.check("Softmax", x, axis=axis)] = shares if axis else shares.T
    assert_digits(heddle.run(net, device=back_end), want)


def test_pooling_and_norms_after_a_convolution(heddle, back_end):
    net = Net()
    picture = positive(net, 2, 1, 700, 900)
    picture[0, 0, 0] = 0.9
    gains = np.float32([1, 2, 4, 0.5])
    x = net.node("Conv", net.feed(picture), gains.reshape(4, 1, 1, 1))
    exact = picture.astype(np.float64) * gains[:, None, None]
    mean = exact.mean((2, 3), keepdims=True)
    normal = (exact - mean) / np.sqrt(exact.var((2, 3), keepdims=True) + 1e-5)
    want = {
        net.check("GlobalAveragePool", x): mean,
        net.check("AveragePool", x, kernel_shape=[700, 900]): mean,
        net.check("InstanceNormalization", x, np.ones(4, "f"), np.zeros(4, "f")): normal,
        net.check("LayerNormalization", x, np.ones((700, 900), "f"), axis=2): normal,
    }
    assert_close(heddle.run(net, device=back_end), {name: y.astype("f") for name, y in want.items()})


@pytest.mark.parametrize(("rows", "depth", "columns"), [(2, TERMS, 1), (2, 400_001, 9), (10, 131_072, 20)])
def test_products(heddle, back_end, rows, depth, columns):
    net = Net()
    a, b = positive(net, rows, depth), np.full((depth, columns), 0.3, np.float32)
    x, exact = net.feed(a), a.astype(np.float64) @ b
    want = {net.check("MatMul", x, b): exact, net.check("MatMul", x, net.feed(b)): exact}
    assert_digits(heddle.run(net, device=back_end), want)


def test_running_totals_and_products_along_an_axis(heddle, back_end):
    net, want = Net(), {}
    values = positive(net, 2, 300_001)
    x, exact = net.feed(values), values.astype(np.float64)
    want[net.check("CumSum", x, np.int64(1))] = exact.cumsum(1)
    after = exact[:, ::-1].cumsum(1)[:, ::-1] - exact
    want[net.check("CumSum", x, np.int64(1), reverse=1, exclusive=1)] = after
    factors = 1 + values / np.float32(1e5)
    want[net.check("ReduceProd", net.feed(factors), [1], keepdims=0)] = factors.astype(np.float64).prod(1)
    assert_digits(heddle.run(net, device=back_end), want)


def test_infinities_survive_the_blocks(heddle, back_end):
    net = Net()
    values = np.ones((4, 100_000), np.float32)
    values[0, 7], values[1, 7], values[2, [7, 90_000]], values[3, :] = np.inf, np.nan, (np.inf, -np.inf), 3e38
    y = net.check("ReduceSum", net.feed(values), [1], keepdims=0)
    np.testing.assert_array_equal(heddle.run(net, device=back_end)[y], [np.inf, np.nan, np.nan, np.inf])


def test_means_of_integers_do_not_wrap(heddle, back_end):
    net, want = Net(), {}
    for dtype in (np.int32, np.uint32, np.int64, np.uint64):
        limits = np.iinfo(dtype)
        values = net.random.integers(limits.min, limits.max, (40, 7), dtype)
        values[0], values[1], values[2:20] = (
            limits.max,
            limits.min,
            values[2:20] % 9 - (limits.min < 0) * dtype(4),
        )
        totals = [sum(map(int, row)) for row in values]
        means = [abs(total) // 7 * (1 if total > 0 else -1) for total in totals]
        want[net.check("ReduceMean", net.feed(values), [1], keepdims=0)] = np.array(means, dtype)
    assert_close(heddle.run(net, device=back_end), want)
