"""Each Caffe layer gives what Caffe does."""

import numpy as np
import pytest
from caffe_support import CaffeNet, average, convolve, maximum, pool, sigmoid, softmax


def convolutions(net):
    x, w, b = net.input(2, 4, 7, 6), net.values(6, 2, 3, 2), net.values(6)
    settings = "num_output: 6 group: 2 kernel_h: 3 kernel_w: 2 stride: 2 stride: 1 pad_h: 2 dilation: 2"
    y = convolve(x.value, w, (2, 1), (2, 0), 2, 2) + b[:, None, None]
    net.layer("Convolution", [x], f"convolution_param {{ {settings} }}", y, weights=[w, b])

    rows, w = net.input(2, 3, 4, 5), net.values(2, 4, 3)
    y = convolve(rows.value.reshape(6, 4, 5), w).reshape(2, 3, 2, 3)
    settings = "convolution_param { num_output: 2 kernel_size: 3 axis: 2 bias_term: false }"
    net.layer("Convolution", [rows], settings, y, weights=[w])

    w = net.values(4, 3, 3, 3)
    spread = np.zeros((2, 4, 13, 11))
    spread[..., ::2, ::2] = x.value
    flipped = w.reshape(2, 2, 3, 3, 3).swapaxes(1, 2).reshape(6, 2, 3, 3)[..., ::-1, ::-1]
    y = convolve(spread, flipped, pad=1, groups=2) + b[:, None, None]
    settings = "convolution_param { num_output: 6 group: 2 kernel_size: 3 stride: 2 pad: 1 }"
    net.layer("Deconvolution", [x], settings, y, weights=[w, b])

    tent = np.array([0.25, 0.75, 0.75, 0.25])
    y = convolve(spread, np.tile(np.outer(tent, tent), (4, 1, 1, 1)), pad=2, groups=4)
    settings = "num_output: 4 group: 4 kernel_size: 4 stride: 2 pad: 1 bias_term: false"
    settings += ' weight_filler { type: "bilinear" }'
    net.layer("Deconvolution", [x], f"convolution_param {{ {settings} }}", y)


def pooling(net):
    x = net.input(1, 2, 6, 5)
    # Last windows that overhang the input or the padding, would start in the padding, or are empty.
    for name, how, kernel, stride, pad in [
        ("MAX", maximum, 3, 2, 0),
        ("AVE", average, 3, 2, 0),
        ("AVE", average, 3, 2, 1),
        ("AVE", average, 2, 2, 1),
        ("AVE", average, 6, 2, 0),
        ("MAX", maximum, 1, 2, 0),
    ]:
        settings = f"pooling_param {{ pool: {name} kernel_size: {kernel} stride: {stride} pad: {pad} }}"
        y = pool(x.value, how, kernel, stride, pad)
        top = net.layer("Pooling", [x], settings, y)
        if kernel == 1:  # its last row is empty, and the lowest float would hide any other error
            net.layer("ELU", [top], "", np.where(y > 0, y, np.expm1(y)))
    places = pool(x.value, lambda values, places, area: places[values.argmax(-1)], 3, 2, 1)
    net.layer(
        "Pooling",
        [x],
        "pooling_param { kernel_size: 3 stride: 2 pad: 1 }",
        pool(x.value, maximum, 3, 2, 1),
        places,
    )
    net.layer("Pooling", [x], "pooling_param { global_pooling: true }", x.value.max((2, 3), keepdims=True))
    square = net.input(2, 2, 7, 7)
    levels = [pool(square.value, average, size, size, pad).reshape(2, -1) for size, pad in [(7, 0), (4, 1)]]
    net.layer("SPP", [square], "spp_param { pyramid_height: 2 pool: AVE }", np.concatenate(levels, 1))


def activations(net):
    x, slope = net.input(2, 3, 4), net.values(3)
    for kind, settings, function in [
        ("ReLU", "relu_param { negative_slope: 0.2 }", lambda v: np.maximum(v, 0.2 * v)),
        ("ELU", "elu_param { alpha: 0.5 }", lambda v: np.where(v > 0, v, 0.5 * np.expm1(v))),
        ("Exp", "exp_param { base: 2 scale: 0.5 shift: 1 }", lambda v: 2 ** (0.5 * v + 1)),
        ("Log", "log_param { base: 10 scale: 2 shift: -1 }", lambda v: np.log10(2 * v - 1)),
        ("Power", "power_param { power: 3 scale: -2 shift: 0.5 }", lambda v: (0.5 - 2 * v) ** 3),
        ("TanH", "", np.tanh),
        ("AbsVal", "", np.abs),
        ("BNLL", "", lambda v: np.log1p(np.exp(v))),
        ("Sigmoid", "", sigmoid),
        ("Dropout", "dropout_param { dropout_ratio: 0.3 }", lambda v: v),
    ]:
        x = net.layer(kind, [x], settings, function(x.value))
    x = net.input(2, 3, 4)
    step = net.layer("Threshold", [x], "threshold_param { threshold: 0.3 }", x.value > 0.3)
    bent = net.layer("PReLU", [x], "", np.where(x.value > 0, 1, slope[:, None]) * x.value, weights=[slope])
    y = net.layer(
        "Eltwise",
        [x, step, bent],
        "eltwise_param { coeff: 1 coeff: -2 coeff: 0.5 }",
        x.value - 2 * step.value + 0.5 * bent.value,
    )
    y = net.layer("Eltwise", [y, bent], "eltwise_param { operation: PROD }", y.value * bent.value)
    net.layer("Eltwise", [y, x], "eltwise_param { operation: MAX }", np.maximum(y.value, x.value))


def scales(net):
    x, gate = net.input(2, 3, 4, 5), net.input(2, 3)
    w, b, shift = net.values(4, 5), net.values(4, 5), net.values(3)
    y = net.layer(
        "Scale", [x], "scale_param { axis: 2 num_axes: -1 bias_term: true }", x.value * w + b, weights=[w, b]
    )
    y = net.layer("Scale", [y, gate], "scale_param { axis: 0 }", y.value * gate.value[..., None, None])
    net.layer("Bias", [y], "", y.value + shift[:, None, None], weights=[shift])


def normalised_convolution(net):
    """In place, with statistics that are stored times a factor."""
    x, w = net.input(2, 3, 4, 4), net.values(5, 3, 1, 1)
    mean, variance, gain, bias = net.values(4, 5, 1, 1)
    variance = variance**2
    y = net.layer(
        "Convolution",
        [x],
        "convolution_param { num_output: 5 kernel_size: 1 bias_term: false }",
        convolve(x.value, w),
        weights=[w],
    )
    weights = [mean.ravel() * 999, variance.ravel() * 999, np.array([999])]
    y = net.layer(
        "BatchNorm",
        [y],
        "batch_norm_param { eps: 0.01 }",
        (y.value - mean) / np.sqrt(variance + 0.01),
        weights=weights,
        in_place=True,
    )
    y = net.layer(
        "Scale",
        [y],
        "scale_param { bias_term: true }",
        y.value * gain + bias,
        weights=[gain.ravel(), bias.ravel()],
        in_place=True,
    )
    net.layer("ReLU", [y], "", np.maximum(y.value, 0), in_place=True)


def normalisations(net):
    x = net.input(2, 4, 3, 5)
    v = x.value
    squares = np.pad(v**2, [(0, 0), (1, 1), (0, 0), (0, 0)])
    near = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    net.layer("LRN", [x], "lrn_param { local_size: 3 alpha: 0.6 k: 2 }", v / (2 + 0.2 * near) ** 0.75)
    settings = "lrn_param { local_size: 3 alpha: 0.6 beta: 0.5 k: 2 norm_region: WITHIN_CHANNEL }"
    net.layer("LRN", [x], settings, v / np.sqrt(1 + 0.6 * pool(v**2, average, 3, 1, 1)))
    centred = v - v.mean((2, 3), keepdims=True)
    net.layer("MVN", [x], "mvn_param { eps: 0.1 }", centred / (v.std((2, 3), keepdims=True) + 0.1))
    settings = "mvn_param { across_channels: true normalize_variance: false }"
    net.layer("MVN", [x], settings, v - v.mean((1, 2, 3), keepdims=True))
    y = (v - v.mean((0, 2, 3), keepdims=True)) / np.sqrt(v.var((0, 2, 3), keepdims=True) + 1e-5)
    unused = [np.ones(4), np.ones(4), np.ones(1)]
    net.layer("BatchNorm", [x], "batch_norm_param { use_global_stats: false }", y, weights=unused)
    net.layer("Softmax", [x], "", softmax(v, 1))


def reductions(net):
    x = net.feed(net.values(2, 4, 3, 2).round())  # with ties
    v = x.value
    net.layer(
        "Reduction", [x], "reduction_param { operation: ASUM axis: -2 coeff: 2 }", 2 * abs(v).sum((2, 3))
    )
    net.layer("Reduction", [x], "reduction_param { operation: MEAN }", v.mean())
    net.layer("ArgMax", [x], "argmax_param { axis: 1 }", np.argsort(v, 1, "stable")[:, -1:])
    rows = v.reshape(2, -1)
    best = np.stack([np.argsort(rows, 1, "stable"), np.sort(rows)], 1)[..., :-4:-1, None]
    net.layer("ArgMax", [x], "argmax_param { top_k: 3 out_max_val: true }", best)


def shuffles(net):
    x, like, order = net.input(2, 6, 4, 5), net.input(1, 1, 2, 3), net.feed([1, 1, 0])
    y = net.layer("Crop", [x, like], "crop_param { offset: 2 offset: 1 }", x.value[..., 2:, 1:4])
    y = net.layer("Tile", [y], "tile_param { axis: 2 tiles: 2 }", np.tile(y.value, (1, 1, 2, 1)))
    y = net.layer(
        "Reshape",
        [y],
        "reshape_param { shape { dim: 0 dim: 2 dim: -1 } axis: 1 num_axes: 2 }",
        y.value.reshape(2, 6, 2, 2, 3),
    )
    y = net.layer("Flatten", [y], "flatten_param { axis: 2 end_axis: -2 }", y.value.reshape(2, 6, 4, 3))
    y = net.layer("Concat", [y, x], "concat_param { axis: -1 }", np.concatenate([y.value, x.value], 3))
    y = net.layer("BatchReindex", [y, order], "", y.value[[1, 1, 0]])
    y = net.layer("Slice", [y], "slice_param { slice_point: 4 }", *np.split(y.value, [4], 1))
    net.layer("Slice", [y], "slice_param { slice_dim: 2 }", *np.split(y.value, 2, 2))


def products(net):
    x, rows = net.input(2, 3, 4), net.feed([[4, 0], [2, 2]])
    w, b = net.values(5, 12), net.values(5)
    net.layer(
        "InnerProduct",
        [x],
        "inner_product_param { num_output: 5 }",
        x.value.reshape(2, 12) @ w.T + b,
        weights=[w, b],
    )
    w = net.values(4, 4)
    settings = "inner_product_param { num_output: 4 axis: 2 transpose: true bias_term: false }"
    net.layer("InnerProduct", [x], settings, x.value @ w, weights=[w])
    w = net.values(6, 5)
    y = net.layer(
        "Embed",
        [rows],
        "embed_param { input_dim: 6 num_output: 5 }",
        w[rows.value.astype(int)] + b,
        weights=[w, b],
    )
    w = net.values(2, 2, 5)
    learnt = net.layer("Parameter", [], "parameter_param { shape { dim: 2 dim: 2 dim: 5 } }", w, weights=[w])
    net.layer("Eltwise", [y, learnt], "", y.value + w)


def recurrences(net):
    x, keep, fixed = net.input(4, 2, 3), net.feed([[1, 0], [1, 1], [0, 1], [1, 1]]), net.input(2, 5)
    first, first_cell = net.input(1, 2, 2), net.input(1, 2, 2)
    w, b, s, r = net.values(8, 3), net.values(8), net.values(8, 5), net.values(8, 2)
    hidden, cell = [first.value[0]], first_cell.value[0]
    for given, kept in zip(x.value, keep.value[..., None], strict=True):
        i, f, o, g = np.split(given @ w.T + b + fixed.value @ s.T + kept * hidden[-1] @ r.T, 4, 1)
        cell = kept * sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden.append(sigmoid(o) * np.tanh(cell))
    settings = "recurrent_param { num_output: 2 expose_hidden: true }"
    net.layer(
        "LSTM",
        [x, keep, fixed, first, first_cell],
        settings,
        hidden[1:],
        hidden[-1:],
        [cell],
        weights=[w, b, s, r],
    )

    weights = w, b, r, out, out_bias = w[:2], b[:2], r[:2], r[2:4], b[2:4]
    hidden = [np.zeros((2, 2))]
    for given, kept in zip(x.value, keep.value[..., None], strict=True):
        hidden.append(np.tanh(given @ w.T + b + kept * hidden[-1] @ r.T))
    net.layer(
        "RNN",
        [x, keep],
        "recurrent_param { num_output: 2 }",
        np.tanh(hidden[1:] @ out.T + out_bias),
        weights=weights,
    )


def later_additions(net):
    """Those of Caffe after version 1.0, and of its forks."""
    x, w, gain = net.input(1, 6, 3, 4), net.values(6, 1, 3, 3), net.values(6)
    y = net.layer("Swish", [x], "swish_param { beta: 2 }", x.value * sigmoid(2 * x.value))
    y = net.layer("Clip", [y], "clip_param { min: -0.1 max: 1 }", y.value.clip(-0.1, 1))
    y = net.layer("Dropout", [y], "dropout_param { dropout_ratio: 0.25 scale_train: false }", 0.75 * y.value)
    y = net.layer("ShuffleChannel", [y], "shuffle_channel_param { group: 2 }", y.value[:, [0, 3, 1, 4, 2, 5]])
    y = net.layer("Upsample", [y], "upsample_param { scale: 2 }", y.value.repeat(2, 2).repeat(2, 3))
    settings = "convolution_param { num_output: 6 kernel_size: 3 pad: 1 bias_term: false }"
    y = net.layer(
        "ConvolutionDepthwise", [y], settings, convolve(y.value, 4 * w, pad=1, groups=6), weights=[4 * w]
    )
    y = net.layer("ReLU6", [y], "", y.value.clip(0, 6))
    settings = "pooling_param { kernel_size: 3 stride: 2 round_mode: FLOOR }"
    net.layer("Pooling", [y], settings, pool(y.value, maximum, 3, 2)[..., :-1, :-1])

    v = x.value
    for axis, extent in (2, 7), (3, 10):
        v = np.apply_along_axis(
            lambda row, n: np.interp(np.linspace(0, len(row) - 1, n), range(len(row)), row), axis, v, extent
        )
    net.layer("Interp", [x], "interp_param { zoom_factor: 3 }", v)
    unit = x.value / np.linalg.norm(x.value, axis=1, keepdims=True)
    settings = "norm_param { across_spatial: false channel_shared: false }"
    y = net.layer("Normalize", [x], settings, unit * gain[:, None, None], weights=[gain])
    net.layer("Permute", [y], "permute_param { order: 0 order: 3 }", y.value.transpose(0, 3, 1, 2))
    net.layer("Normalize", [x], "", 3 * x.value / np.linalg.norm(x.value), weights=[np.array(3)])


FAMILIES = [
    convolutions,
    pooling,
    activations,
    scales,
    normalised_convolution,
    normalisations,
    reductions,
    shuffles,
    products,
    recurrences,
    later_additions,
]


@pytest.mark.parametrize("family", FAMILIES)
def test_layers_give_what_caffe_does(heddle, family):
    net = CaffeNet()
    family(net)
    net.compare(heddle)


def test_a_net_runs_on_each_device(heddle, device):
    net = CaffeNet()
    normalised_convolution(net)
    net.compare(heddle, device)


def test_batch_norm_and_scale_fold_into_a_convolution(heddle):
    net = CaffeNet()
    normalised_convolution(net)
    done = heddle("show", "loops", net.save(heddle.folder), "--device", "cpu")
    assert done.stdout.count("# ") == 1 and "BatchNorm" not in done.stdout, done.stdout
