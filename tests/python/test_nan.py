"""A NaN reaches the outputs that depend on it, and no others."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import Net, assert_close


def with_nans(net, *shape, share=0.03):
    values = net.values(*shape)
    values[net.random.random(shape) < share] = np.nan
    return values


def test_extremes_keep_a_nan_from_any_operand(heddle, back_end):
    net, want = Net(), {}
    for dtype in (np.float32, np.float16, np.float64):
        a, b = (with_nans(net, 5, 37, share=0.3).astype(dtype) for _ in range(2))
        x, y = net.feed(a), net.feed(b)
        for op, function in (("Max", np.maximum), ("Min", np.minimum)):
            want[net.check(op, x, y)] = function(a, b)
            want[net.check(op, dtype(0.5), x)] = function(dtype(0.5), a)
            want[net.check(op, x, dtype(np.nan))] = np.full_like(a, np.nan)
            want[net.check(op, a, b)] = function(a, b)
    assert_close(heddle.run(net, device=back_end), want, 0)


@pytest.mark.parametrize("length", [5, 70, 3000])
def test_reductions_keep_it(heddle, back_end, length):
    net, want = Net(), {}
    values = with_nans(net, 40, length, share=1 / length)
    for array, axis in ((values, 1), (values.T.copy(), 0)):
        x = net.feed(array)
        want[net.check("ReduceMax", x, [axis], keepdims=0)] = array.max(axis)
        want[net.check("ReduceMin", x, [axis], keepdims=0)] = array.min(axis)
        want[net.check("ArgMax", x, axis=axis, keepdims=0)] = array.argmax(axis)
        want[net.check("ArgMin", x, axis=axis, keepdims=0)] = array.argmin(axis)
        last = length - 1 - np.flip(array, axis).argmax(axis)
        want[net.check("ArgMax", x, axis=axis, keepdims=0, select_last_index=1)] = last
    assert_close(heddle.run(net, device=back_end), want, 0)


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_pooling_keeps_it(heddle, back_end, precision):
    net, want = Net(), {}
    values = with_nans(net, 1, 1, 20, 22).astype(np.float16).astype(np.float32)
    exact = np.repeat(values, 16, 1)
    for size, stride in ((2, 2), (3, 2), (5, 1)):
        x = net.node("Conv", net.feed(values), np.ones((16, 1, 1, 1), "f"))
        y = net.check("MaxPool", x, kernel_shape=[size] * 2, strides=[stride] * 2)
        want[y] = sliding_window_view(exact, (size, size), (2, 3))[:, :, ::stride, ::stride].max((4, 5))
    assert_close(heddle.run(net, device=back_end, flags=["--precision", precision]), want, 0)


def test_scattered_extremes_keep_it(heddle, back_end):
    net = Net()
    data, updates = net.feed(np.float32([1, np.nan, 3])), net.feed(np.float32([np.nan, 5, 7, 0]))
    y = net.check("ScatterElements", data, [0, 0, 1, 2], updates, reduction="max")
    np.testing.assert_array_equal(heddle.run(net, device=back_end)[y], [np.nan, np.nan, 3])


# Kernels pad each of these filters with zeros: to whole runs of memory, or to whole phases of the stride.
WINDOWS = {
    "first layer": ("Conv", (1, 3, 37, 70), (32, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
    "first layer, 3x3": ("Conv", (2, 3, 33, 64), (16, 3, 3, 3), {"strides": [2, 2]}),
    "grey picture": ("Conv", (1, 1, 30, 40), (8, 1, 3, 3), {"pads": [1] * 4}),
    "wide window": ("Conv", (1, 3, 41, 41), (96, 3, 11, 11), {"strides": [4, 4]}),
    "transposed, 1-D": ("ConvTranspose", (1, 16, 40), (16, 16, 5), {"strides": [3]}),
    "transposed, small": (
        "ConvTranspose",
        (2, 64, 7, 9),
        (64, 96, 3, 3),
        {"strides": [2, 2], "pads": [1] * 4},
    ),
    "transposed, few channels": ("ConvTranspose", (1, 32, 18, 20), (32, 8, 3, 3), {"strides": [2, 2]}),
    "transposed, with gaps": ("ConvTranspose", (1, 8, 17, 16), (8, 5, 1, 2), {"strides": [2, 3]}),
    "transposed, in groups": ("ConvTranspose", (1, 16, 9, 9), (16, 8, 3, 3), {"strides": [2, 2], "group": 2}),
}


@pytest.mark.parametrize("precision", ["f32", "tf32", "f16"])
def test_it_stays_within_its_windows(heddle, back_end, precision):
    if back_end != "cuda" and precision != "f32":
        pytest.skip("only tensor cores take other algorithms at this precision")
    net = Net()
    for name, (op, shape, filters, attributes) in WINDOWS.items():
        values = net.values(*shape)
        values.flat[net.random.choice(values.size, 6, replace=False)] = [np.nan] * 5 + [np.inf]
        net.check(op, net.feed(values), net.weight(*filters), name=name, **attributes)
    (heddle.folder / "asked.sched").write_text("schedule conv on cuda {\n  precision asked\n}\n")
    got = heddle.run(net, device=back_end, flags=["--precision", precision, "--schedule", "asked.sched"])
    assert_close(got, net.expected(), 1e-5 if precision == "f32" else 3e-3)
