"""Small graphs on which an inference engine can easily go wrong, on every device."""

import numpy as np
from onnx import TensorProto
from support import Net


def batch_norm(net, x, channels):
    variance = np.abs(net.values(channels)) + np.float32(0.1)
    return net.node("BatchNormalization", x, *(net.weight(channels) for _ in range(3)), variance)


def test_a_constant_on_the_left_stays_there(heddle, device):
    net = Net()
    net.check("Pow", 2.0, net.node("Div", 3.0, net.node("Sub", 9.0, net.input(5))))
    heddle.compare(net, device)


def test_padding_that_differs_at_the_two_ends(heddle, device):
    net = Net()
    net.check("Conv", net.input(1, 3, 8, 8), net.weight(4, 3, 3, 3), strides=[2, 2], pads=[0, 2, 1, 0])
    heddle.compare(net, device)


def test_output_padding_grows_one_end(heddle, device):
    net = Net()
    x, w = net.input(1, 8, 5, 5), net.weight(8, 4, 3, 3)
    net.check("ConvTranspose", x, w, net.weight(4), strides=[2, 2], pads=[1] * 4, output_padding=[1, 0])
    heddle.compare(net, device)


def test_dilated_depthwise_convolution_writes_every_output(heddle, device):
    net = Net()
    net.check("Conv", net.input(1, 5, 6, 6), net.weight(5, 1, 3, 3), group=5, dilations=[3, 3], pads=[3] * 4)
    heddle.compare(net, device)


def test_a_long_sum_of_halves_does_not_overflow(heddle, device):
    net = Net()
    x = net.feed(np.abs(net.values(1, 1, 300, 300)) + 2)
    mean = net.node("GlobalAveragePool", net.node("Cast", x, to=TensorProto.FLOAT16))
    net.check("Cast", mean, to=TensorProto.FLOAT)
    heddle.compare(net, device, tolerance=2e-3)


def test_batch_norm_does_not_fold_across_relu(heddle, device):
    net = Net()
    active = net.node("Relu", net.node("Conv", net.input(1, 3, 6, 6), net.weight(4, 3, 3, 3)))
    net.output(batch_norm(net, active, 4))
    heddle.compare(net, device)


def test_names_stay_text(heddle, device):
    net = Net()
    inner = net.node("Neg", net.input(2, 3), name='*/ "\\\n#error %s%n {x} é')
    net.check("Relu", inner, name="kernel void; /* float")
    heddle.compare(net, device)


def test_outputs_inside_a_fusable_chain_keep_their_values(heddle, device):
    net = Net()
    normalised = batch_norm(net, net.check("Conv", net.input(1, 4, 6, 6), net.weight(8, 4, 3, 3)), 8)
    net.output(normalised)
    net.check("Relu", normalised)
    heddle.compare(net, device)


def test_explicit_zeros_count_in_an_average(heddle, device):
    net = Net()
    padded = net.node("Pad", net.input(1, 2, 5, 5), [0, 0, 1, 1, 0, 0, 1, 1])
    net.check("AveragePool", padded, kernel_shape=[3, 3])
    heddle.compare(net, device)


def test_ceil_mode_adds_a_partial_window(heddle, device):
    net = Net()
    negative = net.feed(-np.abs(net.values(1, 2, 8, 8)))
    net.check("MaxPool", negative, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1)
    heddle.compare(net, device)


def test_extents_that_no_tile_divides(heddle, device):
    net = Net()
    features = net.node("Relu", net.node("Conv", net.input(3, 5, 13, 7), net.weight(11, 5, 3, 3)))
    net.check("Gemm", net.node("Flatten", features), net.weight(11 * 11 * 5, 17), net.weight(17))
    heddle.compare(net, device)


def test_a_residual_that_is_still_in_use(heddle, device):
    net = Net()
    shared = net.node("Relu", net.input(1, 4, 6, 6))
    summed = net.node("Add", net.node("Conv", shared, net.weight(4, 4, 3, 3), pads=[1] * 4), shared)
    net.check("Mul", net.node("Softmax", summed), shared)
    heddle.compare(net, device)


def test_models_that_differ_in_weights_alone_share_a_cache(heddle, device):
    for seed in (1, 2):
        net = Net(seed=seed)
        net.check("Conv", net.feed(np.ones((1, 3, 5, 5), np.float32)), net.weight(2, 3, 3, 3))
        heddle.compare(net, device)


def test_slices_that_run_backward(heddle, device):
    net = Net()
    x = net.input(4, 9)
    net.check("Slice", x, [100, -2], [-(2**63), 1], [0, 1], [-1, -3])
    heddle.compare(net, device)


def test_softmax_spans_the_later_axes_before_opset_13(heddle, device):
    net = Net(opset=12)
    net.check("Softmax", net.input(2, 4, 3), axis=1)
    heddle.compare(net, device)
