"""Defaults, modes and roundings of ONNX's operators that show only at the edges."""

import itertools

import numpy as np
import pytest
from support import Net, assert_close


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_missing_bound_of_clip_is_finite(heddle, device, dtype):
    net = Net()
    x, one = net.feed(np.array([-np.inf, -2, 2, np.inf], dtype)), np.array(1, dtype)
    for bounds in (), (one,), ("", one), (net.feed(one),), ("", net.feed(one)):
        net.check("Clip", x, *bounds)
    assert_close(heddle.run(net, device=device), net.expected(), 0)


def test_clip_with_attributes(heddle):
    net = Net(opset=9)
    x = net.feed(np.float32([-np.inf, -2, 2, np.inf]))
    for bounds in {}, {"min": 1.0}, {"max": 1.0}:
        net.check("Clip", x, **bounds)
    heddle.compare(net, tolerance=0)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_the_nearest_input_is_found_in_floats(heddle, rounding):
    net = Net()
    rules = "half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric"
    for rule, (given, asked) in itertools.product(rules, [(2, 41), (70, 75), (18, 29), (84, 50), (55, 66)]):
        x = net.constant(np.arange(given, dtype=np.float32))
        mode = {"nearest_mode": rounding, "coordinate_transformation_mode": rule}
        net.check("Resize", x, "", "", [asked], **mode)
        net.check("Resize", x, "", [asked / given], **mode)
    net.check("Identity", net.input(1))
    heddle.compare(net, tolerance=0)


def test_a_grid_is_rounded_before_it_is_reflected(heddle, device):
    net = Net()
    grid = net.feed(np.float32([[[[across / 2, 0] for across in range(-7, 8)]]]))
    net.check("GridSample", net.input(1, 1, 1, 4), grid, mode="nearest", padding_mode="reflection")
    heddle.compare(net, device, 0)


@pytest.mark.parametrize("kind", ["feed", "constant"])
def test_places_that_lie_on_a_tie(heddle, device, kind):
    net = Net()
    x, give = net.input(1, 1, 14, 14), getattr(net, kind)
    grid = np.float32(np.mgrid[-14:15, -14:15] / 14).T[None]
    net.check("GridSample", x, give(grid), mode="nearest")
    boxes = np.float32(np.sort(net.random.integers(0, 14, (200, 2, 2)), 1).reshape(-1, 4) / 0.7).round(1)
    sizes = {"output_height": 3, "output_width": 7}
    net.check("RoiAlign", x, give(boxes), np.zeros(200, np.int64), spatial_scale=0.7, **sizes)
    net.check("MaxRoiPool", x, give(np.pad(boxes, [(0, 0), (1, 0)])), spatial_scale=0.7, pooled_shape=[7, 3])
    heddle.compare(net, device)


def test_a_kept_aspect_ratio_is_a_float(heddle):
    net = Net()
    for shape, side in ((22, 11), 13), ((46, 23), 7), ((82, 41), 1):
        net.check("Resize", net.input(*shape), "", "", [side, side], keep_aspect_ratio_policy="not_larger")
    heddle.compare(net)


def test_the_area_of_a_centred_box_comes_from_its_edges(heddle):
    net = Net()
    boxes = net.feed(np.float32([[[1000.3, 1000.3, 0.1, 0.1]] * 2, [[3000.3, 3000.3, 0.1, 0.1]] * 2]))
    net.check("NonMaxSuppression", boxes, net.input(2, 1, 2), [9], [0.9999], center_point_box=1)
    heddle.compare(net)


def test_training_in_opset_6(heddle):
    net = Net(opset=6)
    x, ones = net.input(5, 2), [1.0, 1.0]
    y = net.check("BatchNormalization", x, ones, ones, ones, ones, is_test=0)
    values = net.feeds[x]
    assert_close(
        heddle.run(net), {y: (values - values.mean(0)) / np.sqrt(values.var(0) + np.float32(1e-5)) + 1}
    )
    net.check("Dropout", x, is_test=0)
    assert "random" in heddle.refusal(net)
