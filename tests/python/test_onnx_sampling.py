"""Grids, regions, deformed windows and unpooling, against ONNX Runtime."""

import numpy as np
from support import Net

# Inside the image, across its edge, far larger than it, beyond it, and with no area.
BOXES = np.float32(
    [
        [1.3, 2.2, 9.1, 7.7],
        [-3.3, 4.1, 6.2, 19],
        [-90.2, -70.3, 130, 99],
        [40, 40, 55, 47],
        [3.1, 3.1, 3.1, 3.1],
    ]
)


def test_grids(heddle):
    net = Net(opset=22)
    x, grid = net.input(2, 3, 4, 5), net.feed(net.values(2, 3, 6, 2) * np.float32(1.5))
    for mode, padding, corners in [
        ("linear", "zeros", 0),
        ("linear", "reflection", 1),
        ("nearest", "border", 0),
        ("cubic", "reflection", 0),
    ]:
        net.check("GridSample", x, grid, mode=mode, padding_mode=padding, align_corners=corners)
    volume = net.check("AffineGrid", net.input(1, 3, 4), [1, 2, 2, 3, 4])
    net.check("GridSample", net.input(1, 2, 3, 4, 5), volume)
    heddle.compare(net)


def test_regions(heddle):
    net = Net()
    x, boxes, images = net.input(2, 3, 6, 7), net.feed(BOXES), net.feed(np.int64([1, 0, 1, 0, 1]))
    bins = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    net.check("RoiAlign", x, boxes, images, **bins)
    net.check("RoiAlign", x, boxes, images, mode="max", **bins)
    older = {"coordinate_transformation_mode": "output_half_pixel"}
    net.check("RoiAlign", x, boxes, images, sampling_ratio=2, **older, **bins)
    regions = net.feed(np.hstack([np.float32([[1], [0], [1], [0], [1]]), BOXES]))
    net.check("MaxRoiPool", x, regions, pooled_shape=[2, 3], spatial_scale=0.5)
    heddle.compare(net)


def test_windows(heddle):
    net = Net(opset=22)
    x = net.input(2, 4, 5, 6)
    operands = net.weight(6, 2, 2, 3), net.input(2, 24, 3, 4), net.weight(6), net.input(2, 12, 3, 4)
    window = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1]}
    net.check("DeformConv", x, *operands, group=2, offset_group=2, **window)
    net.check("Col2Im", net.input(2, 12, 12), [5, 6], [2, 3], **window)
    ties = net.feed(np.round(net.values(2, 2, 5, 6)))
    net.output(*net.multiple(2, "MaxPool", ties, kernel_shape=[2, 3], storage_order=1, **window))
    halving = {"kernel_shape": [2, 2], "strides": [2, 2]}
    net.check("MaxUnpool", *net.multiple(2, "MaxPool", net.input(2, 2, 4, 6), **halving), **halving)
    heddle.compare(net)


def test_resized_integers_round_to_the_nearest(heddle):
    net = Net()
    y = net.check("Resize", net.feed(np.uint8([0, 3, 10, 255])), "", [2.0], mode="linear")
    assert heddle.run(net)[y].tolist() == [0, 1, 2, 5, 8, 71, 194, 255]
