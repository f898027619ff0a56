"""Every kind of layer takes live sizes: one plan serves a range, with no note, and is right at each size.

ONNX models are compared with ONNX Runtime, and the other formats with their exact plans. Layers share models,
since compiling takes the time.
"""

import warnings

import heddle
import numpy as np
import pytest
from keras_support import call, functional, layer, save, source
from onnx import TensorProto
from support import Heddle, Net, assert_close

FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


@pytest.fixture(params=["cpu", "cuda"])
def device(request, present_apis):
    """OpenCL has CUDA's lowering, and compiles too slowly for so many kernels."""
    if request.param not in present_apis:
        pytest.skip(f"no {request.param} device")
    return request.param


def sizes_to_try(ranges):
    """The most; then seeded ones, of which one set is all odd and one all even; and the least."""
    random = np.random.default_rng(18)
    yield {name: most for name, (_, most) in ranges.items()}
    for parities in ([0, 1], [0, 1], [1], [0]):
        choices = {name: [n for n in range(a, b + 1) if n % 2 in parities] for name, (a, b) in ranges.items()}
        yield {name: int(random.choice(sizes)) for name, sizes in choices.items()}
    yield {name: least for name, (least, _) in ranges.items()}


def check_ranged(path, device, ranges, inputs, expected, tries=6, **options):
    """`inputs` has each one's axes, and a function that makes its values from a shape and the sizes."""
    declared = {name: [ranges.get(axis, (axis, axis)) for axis in axes] for name, (axes, _) in inputs.items()}
    cache = path.parent / "cache"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = heddle.compile(path, device=device, cache_dir=cache, ranges=declared, **options)
        for sizes in list(sizes_to_try(ranges))[-tries:]:
            feeds = {
                name: make([sizes.get(a, a) for a in axes], sizes) for name, (axes, make) in inputs.items()
            }
            print(sizes)
            assert_close(dict(model.run(feeds)), expected(feeds), 2e-5)
    assert device != "cpu" or len(list(cache.glob("*.hdplan"))) == 1  # a GPU has one for each tier


def normal(shape, sizes):
    return np.float32(np.random.default_rng(shape).standard_normal(shape))


# ---- ONNX ----


class LiveNet(Net):
    """A Net whose inputs have named axes, each with its least and its most size."""

    def __init__(self, opset=21, **ranges):
        super().__init__(opset)
        self.ranges, self.inputs = ranges, {}

    def live(self, *axes, make=normal):
        least = {name: ends[0] for name, ends in self.ranges.items()}
        name = self.feed(make([least.get(axis, axis) for axis in axes], least), axes)
        self.inputs[name] = (axes, make)
        return name

    def indices(self, *axes, below):
        def make(shape, sizes):
            return np.random.default_rng(shape).integers(-sizes[below], sizes[below], shape)

        return self.live(*axes, make=make)

    def size(self, x, axis):
        """A list of one."""
        return self.node("Shape", x, start=axis, end=axis + 1)

    def scalar_size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), axis)

    def sizes(self, *parts):
        return self.node("Concat", *([part] if isinstance(part, int) else part for part in parts), axis=0)

    def compare(self, folder, device):
        def expected(feeds):
            self.feeds = feeds
            return self.expected()

        check_ranged(self.save(folder / "model.onnx"), device, self.ranges, self.inputs, expected)


def test_convolutions(tmp_path, device):
    net = LiveNet(n=(1, 3), h=(1, 14), w=(3, 21))
    x, w = net.live("n", 4, "h", "w"), net.weight(4, 4, 3, 3)
    net.check("Conv", x, net.weight(6, 2, 1, 2), net.weight(6), group=2, strides=[2, 3], dilations=[1, 2])
    same = net.check("Conv", x, w, strides=[2, 2], auto_pad="SAME_UPPER")
    net.check("Add", same, net.node("Conv", x, net.weight(4, 4, 1, 1), strides=[2, 2], auto_pad="SAME_LOWER"))
    net.check("Conv", x, net.weight(2, 4, 4, 2), strides=[3, 4], auto_pad="SAME_LOWER")
    net.check("ConvTranspose", x, w, strides=[2, 3], pads=[1, 0, 1, 1], output_padding=[1, 0])
    net.check("ConvTranspose", x, w, strides=[2, 2], auto_pad="SAME_UPPER")
    net.check("DeformConv", x, w, net.live("n", 18, "h", "w"), pads=[1, 1, 1, 1])
    columns = net.node("Reshape", net.node("Slice", x, [1], [99], [3]), [0, 4, -1])
    net.check("Col2Im", columns, net.node("Shape", x, start=2), [1, 2])
    net.compare(tmp_path, device)


def test_pooling(tmp_path, device):
    net = LiveNet(n=(1, 2), h=(2, 13), w=(1, 20))
    x = net.live("n", 3, "h", "w")
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    net.check("MaxPool", x, **window)
    net.check("AveragePool", x, **window)
    net.check(
        "AveragePool", x, kernel_shape=[3, 3], strides=[2, 3], auto_pad="SAME_UPPER", count_include_pad=1
    )
    net.check("AveragePool", x, kernel_shape=[3, 2], strides=[2, 2], auto_pad="SAME_LOWER")
    net.check("LpPool", x, p=3, kernel_shape=[2, 3], pads=[1, 1, 0, 1])
    best, places = net.multiple(2, "MaxPool", x, kernel_shape=[2, 1], strides=[2, 1])
    net.output(places)
    net.check("MaxUnpool", best, places, net.node("Shape", x), kernel_shape=[2, 1], strides=[2, 1])
    for op in ("GlobalAveragePool", "GlobalMaxPool"):
        net.check(op, x)
    net.compare(tmp_path, device)


def test_reductions_and_normalisations(tmp_path, device):
    net = LiveNet(n=(1, 3), h=(1, 7), w=(1, 140))
    x, four = net.live("n", 4, "h", "w"), net.weight(4)
    for op in ("Sum", "Mean", "Max", "L2", "LogSumExp"):
        net.check("Reduce" + op, x, [0, 3], keepdims=0)
    net.check("ReduceMean", net.node("Cast", net.node("Mul", x, 9.0), to=INT64), [2])
    net.check("ArgMax", x, axis=3)
    net.check("CumSum", x, 3, reverse=1, exclusive=1)
    net.check("Softmax", x)
    net.check("LogSoftmax", x, axis=2)
    net.check("BatchNormalization", x, four, four, four, [1.0, 2.0, 3.0, 4.0])
    net.check("InstanceNormalization", x, four, four, epsilon=0.1)
    net.check("GroupNormalization", x, four, four, num_groups=2, epsilon=0.1)
    net.check("LayerNormalization", x, net.live("h", "w"), axis=2, epsilon=0.1)
    net.check("LpNormalization", x)
    net.check("LRN", x, size=3)
    net.check("SoftmaxCrossEntropyLoss", x, net.node("ArgMin", x, axis=1, keepdims=0))
    net.compare(tmp_path, device)


def test_shuffles(tmp_path, device):
    net = LiveNet(n=(1, 3), h=(1, 9), w=(3, 12))
    x = net.live("n", 4, "h", "w")
    h, w = net.size(x, 2), net.size(x, 3)
    net.check("Squeeze", net.node("Unsqueeze", x, [1]), [1])
    net.check("Squeeze", net.live(1, "w", 2))
    net.check("Flatten", net.node("Transpose", x, perm=[0, 3, 1, 2]), axis=2)
    net.check("Reshape", x, net.sizes(0, w, -1))
    net.output(*net.multiple(2, "Split", x, axis=3, num_outputs=2))
    net.output(*net.multiple(2, "Split", x, net.sizes(2, net.node("Sub", w, [2])), axis=3))
    net.check("Slice", x, [-2, 7], [99, -99], [2, 3], [1, -2])
    net.check("Slice", x, net.node("Neg", h), net.node("Div", w, [2]), [3])
    net.check("Tile", x, net.sizes(h, 1, 1, 2))
    net.check("Expand", net.live("h", 1), net.node("Shape", x))
    to_multiple = net.node("Mod", net.node("Neg", w), [3])
    for mode in ("constant", "reflect", "edge", "wrap"):
        net.check("Pad", x, net.sizes(1, to_multiple), "", [3], mode=mode)
    net.check("CenterCropPad", x, [4, 7], axes=[2, 3])
    net.check("SpaceToDepth", net.node("DepthToSpace", x, blocksize=2), blocksize=2)
    net.check("Trilu", x, 1)
    net.check("EyeLike", net.live("h", "w"))
    net.check("Einsum", x, net.live("w", "h"), equation="nchw,wk->nkc")
    net.compare(tmp_path, device)


def test_indices(tmp_path, device):
    net = LiveNet(n=(1, 3), h=(1, 9), k=(1, 5), j=(1, 4))
    x, at = net.live("n", "h", 3), net.indices("n", "k", 3, below="h")
    h = net.scalar_size(x, 1)
    net.check("Gather", x, at, axis=1)
    net.check("Gather", x, [0, -1], axis=1)
    net.check("Gather", x, net.node("Sub", h, 1), axis=1)
    table = net.weight(20, 2)
    for step in (1, 2):  # a run of positions, and what is none
        net.check(
            "Gather", table, net.node("Unsqueeze", net.node("Range", 1, net.node("Add", h, 2), step), [0])
        )
        net.check("Gather", table, net.node("Slice", np.arange(2, 20, step)[None], [0], net.size(x, 1), [1]))
    net.check("GatherElements", x, at, axis=1)
    net.check("ScatterElements", x, at, net.live("n", "k", 3), axis=1, reduction="add")
    pairs = net.node("Concat", net.indices("j", 1, below="n"), net.indices("j", 1, below="h"), axis=1)
    net.check("GatherND", x, pairs)
    net.check("GatherND", x, net.indices("n", 2, 1, below="h"), batch_dims=1)
    net.check("ScatterND", x, pairs, net.live("j", 3), reduction="max")
    net.check("OneHot", net.indices("n", below="h"), h, [0.0, 1.0])
    net.compare(tmp_path, device)


def test_arithmetic_on_sizes(tmp_path, device):
    net = LiveNet(h=(1, 70), w=(1, 9))
    x = net.live("h", "w")
    h, w = net.scalar_size(x, 0), net.scalar_size(x, 1)
    real = net.node("Cast", h, to=FLOAT)
    net.check("Range", w, h, 2)
    net.check("Range", h, -3, net.node("Neg", w))
    net.check("Range", 0.5, real, 0.75)
    net.check("Div", x, net.node("Sqrt", real))
    rounded_up = net.node("Mul", net.node("Ceil", net.node("Div", real, 24.0)), 24.0)
    towards_zero = net.node(
        "Abs", net.node("Cast", net.node("Div", net.node("Sub", real, 9.5), 7.0), to=INT64)
    )
    for size in (
        rounded_up,
        towards_zero,
        net.node("Floor", net.node("Mul", real, 0.7)),
        net.node("Size", x),
    ):
        net.check("ConstantOfShape", net.node("Reshape", net.node("Cast", size, to=INT64), [1]))
    net.compare(tmp_path, device)


def random_size(net, sizes, depth):
    """Integer arithmetic on `sizes`, some of which goes by way of floats."""
    pick = net.random.choice
    if not depth:
        return str(pick(sizes))
    a, number = random_size(net, sizes, depth - 1), int(pick([2, 2, 3, 4, 8]))
    kind = pick(["pair", "pair", "number", "rest", "floats"])
    if kind == "pair":
        return net.node(pick(["Add", "Sub", "Sub", "Min", "Max"]), a, random_size(net, sizes, depth - 1))
    if kind == "number":
        return net.node(pick(["Add", "Sub", "Mul", "Div", "Div", "Mod"]), a, number)
    if kind == "rest":
        return net.node(
            pick(["Add", "Sub"]), a, net.node("Mod", net.node(pick(["Neg", "Identity"]), a), number)
        )
    real = net.node(
        pick(["Mul", "Div", "Sub"]), net.node("Cast", a, to=FLOAT), float(pick([0.5, 0.75, 3, -2, 7]))
    )
    return net.node("Cast", net.node(pick(["Floor", "Ceil", "Identity"]), real), to=INT64)


@pytest.mark.parametrize("seed", range(3))
def test_random_formulas_for_sizes(tmp_path, seed):
    """Each gives a result its length, which shows a formula that is simplified or bounded wrongly."""
    net = LiveNet(h=(1, 37), w=(5, 9))
    net.random = np.random.default_rng(seed)
    x = net.live("h", "w")
    sizes = [net.scalar_size(x, axis) for axis in (0, 0, 0, 1)]
    for _ in range(12):
        net.check("Range", -3, random_size(net, sizes, 4), 1)
    net.compare(tmp_path, "cpu")


def test_sizes_that_always_fit_need_no_condition(tmp_path, device, environment):
    """Strides that leave a rest, and windows of a picture that is padded to a multiple of them."""
    net = LiveNet(h=(8, 99), w=(8, 99))
    x = net.live(1, 2, "h", "w")
    x = net.node("Conv", x, net.weight(2, 2, 3, 3), strides=[2, 2], pads=[1, 1, 1, 1])
    x = net.node("Conv", x, net.weight(2, 2, 2, 2), strides=[2, 2])
    pads = net.node("Mod", net.node("Neg", net.node("Shape", x, start=2)), [3, 2])
    x = net.node("Pad", x, net.sizes(0, 0, pads), "", [2, 3])
    net.check("Reshape", x, net.sizes(2, net.node("Div", net.size(x, 2), [3]), 3, -1, 2))
    net.compare(tmp_path, device)
    text = Heddle(tmp_path, environment)("show", "graph", "model.onnx", "--shape", "1x2x8..99x8..99").stdout
    assert "# h is from 8 to 99" in text and "provided that" not in text


RULES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing(tmp_path, device, mode):
    net = LiveNet(h=(2, 11), w=(2, 24), k=(1, 30))
    x, like = net.live(1, 2, "h", "w"), net.live("k")
    sizes = net.sizes(1, 2, 5, net.size(like, 0))
    roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "floor"]
    for rule, rounding in zip(RULES, roundings, strict=True):
        how = {"mode": mode, "coordinate_transformation_mode": rule, "nearest_mode": rounding}
        net.check("Resize", x, "", [1.0, 1.0, 2.0, 0.6], **how)
        net.check("Resize", x, "", "", sizes, **how)
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 3.0}
    net.check("Resize", x, [0.0, 0.0, 0.1, -0.2, 1.0, 1.0, 0.8, 1.1], [1.0, 1.0, 2.0, 1.5], mode=mode, **crop)
    scales = net.node("Div", net.node("Cast", sizes, to=FLOAT), [1.0, 2.0, 4.0, 2.0])
    net.check("Resize", x, "", scales, mode=mode)
    within = {"axes": [2, 3], "keep_aspect_ratio_policy": "not_smaller"}
    net.check("Resize", x, "", "", [5, 7], mode=mode, antialias=int(mode != "nearest"), **within)
    if mode != "nearest":
        net.check("Resize", x, "", "", sizes, mode=mode, antialias=1, exclude_outside=1)
    net.compare(tmp_path, device)


def test_sampling(tmp_path, device):
    net = LiveNet(n=(1, 2), h=(2, 9), w=(2, 12), k=(1, 5))
    x = net.live("n", 2, "h", "w")
    grid = net.check("AffineGrid", net.live("n", 2, 3), net.node("Shape", x))
    net.check("GridSample", x, grid, padding_mode="border", align_corners=1)
    net.check("GridSample", x, net.live("n", "k", 3, 2), mode="cubic")
    corners = net.node("Abs", net.live("k", 2))
    boxes = net.node("Concat", corners, net.node("Mul", corners, 4.0), axis=1)
    images = net.node("Mod", net.indices("k", below="n"), net.size(x, 0))
    for ratio in (0, 2):
        net.check("RoiAlign", x, boxes, images, output_height=2, output_width=3, sampling_ratio=ratio)
    regions = net.node(
        "Concat", net.node("Cast", net.node("Unsqueeze", images, [1]), to=FLOAT), boxes, axis=1
    )
    net.check("MaxRoiPool", x, regions, pooled_shape=[2, 2])
    net.compare(tmp_path, device)


@pytest.mark.parametrize("hidden", [3, 20])  # a scan, and a loop of steps
def test_recurrent_layers(tmp_path, device, hidden):
    net = LiveNet(t=(1, 9), n=(1, 3))
    x = net.live("t", "n", 4)
    lengths = net.live("n", make=lambda shape, sizes: np.int32(np.arange(*shape) * 5 % sizes["t"] + 1))

    def weights(sides, gates):
        return [net.values(sides, gates * hidden, width) / 4 for width in (4, hidden)]

    both = {"hidden_size": hidden, "direction": "bidirectional"}
    net.output(*net.multiple(3, "LSTM", x, *weights(2, 4), "", "", net.live(2, "n", hidden), **both))
    net.output(
        *net.multiple(2, "GRU", x, *weights(1, 3), "", lengths, hidden_size=hidden, direction="reverse")
    )
    net.check("RNN", x, *weights(1, 1), hidden_size=hidden)
    net.compare(tmp_path, device)


def test_linear_attention(tmp_path, device):
    """ONNX Runtime lacks it."""
    net = LiveNet(opset=27, n=(1, 2), t=(1, 6))
    x = net.live("n", "t", 6)
    net.output(
        *net.multiple(3, "LinearAttention", x, x, x, q_num_heads=2, kv_num_heads=2, update_rule="linear")
    )
    check_against_exact_plans(net.save(tmp_path / "model.onnx"), device, net.ranges, {x: ["n", "t", 6]})


def test_signals_and_quantised_layers(tmp_path, device):
    net = LiveNet(n=(1, 3), t=(8, 40))
    signal = net.live("n", "t", 1)
    net.check("STFT", signal, 3, net.node("HannWindow", 8))
    net.check("DFT", signal, 12, onesided=1)
    x, scale, zero = net.multiple(3, "DynamicQuantizeLinear", net.live("n", 2, "t", 3))
    net.check("DequantizeLinear", x, scale, zero)
    net.check("MatMulInteger", x, net.weight(3, 4, dtype=np.uint8), zero)
    net.check(
        "ConvInteger", x, net.weight(3, 2, 3, 3, dtype=np.uint8), zero, strides=[2, 1], auto_pad="SAME_UPPER"
    )
    net.check("QuantizeLinear", signal, net.node("Exp", net.live("t")))
    net.compare(tmp_path, device)


def test_a_size_that_must_be_fixed_is_pinned_with_its_cause(tmp_path):
    net = LiveNet(t=(1, 9))
    net.check("DFT", net.live(2, "t", 2), "", 1)
    model = heddle.compile(
        net.save(tmp_path / "model.onnx"), device="cpu", ranges={"x0": [(2, 2), (1, 9), (2, 2)]}
    )
    with pytest.warns(match="the length of DFT must be fixed"):
        assert_close(dict(model.run(net.feeds)), net.expected())


# ---- The other formats ----


def check_against_exact_plans(path, device, ranges, inputs, **options):
    """The weights are random, and the same in both."""
    options["allow_random_weights"] = True
    exact = heddle.compile(path, device="cpu", exact_shapes=True, **options)
    check_ranged(
        path,
        device,
        ranges,
        {name: (axes, normal) for name, axes in inputs.items()},
        exact.run,
        tries=3,
        **options,
    )


def test_caffe_layers(tmp_path, device):
    layers = [
        ("Convolution", "x", "convolution_param { num_output: 4 kernel_size: 3 stride: 2 pad: 1 }"),
        ("Deconvolution", "Convolution0", "convolution_param { num_output: 4 kernel_size: 4 stride: 2 }"),
        ("Crop", "Deconvolution1 x", "crop_param { offset: 1 }"),
        ("Eltwise", "Crop2 x", ""),
        ("Pooling", "x", "pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }"),
        ("Pooling", "x", "pooling_param { kernel_size: 1 stride: 3 }"),
        ("Pooling", "x", "pooling_param { global_pooling: true }"),
        ("InnerProduct", "Pooling6", "inner_product_param { num_output: 3 }"),
        ("Interp", "x", "interp_param { zoom_factor: 3 pad_end: -1 }"),
        ("Interp", "Pooling4 x", ""),
        ("Reshape", "x", "reshape_param { shape { dim: 0 dim: 2 dim: -1 } }"),
        ("Slice", "x", 'top: "other" slice_param { axis: 3 slice_point: 2 }'),
        ("MVN", "x", ""),
        ("ArgMax", "x", "argmax_param { top_k: 2 }"),
        ("PriorBox", "Pooling4 x", "prior_box_param { min_size: 2 aspect_ratio: 2 }"),
    ]
    lines = [
        'layer { name: "x" type: "Input" top: "x" input_param { shape { dim: 1 dim: 4 dim: 5 dim: 5 } } }'
    ]
    for at, (kind, bottoms, settings) in enumerate(layers):
        ports = " ".join(f'bottom: "{bottom}"' for bottom in bottoms.split())
        lines.append(f'layer {{ name: "{kind}{at}" type: "{kind}" {ports} top: "{kind}{at}" {settings} }}')
    (tmp_path / "net.prototxt").write_text("\n".join(lines))
    ranges = {"n": (1, 2), "h": (2, 9), "w": (3, 14)}
    check_against_exact_plans(tmp_path / "net.prototxt", device, ranges, {"x": ["n", 4, "h", "w"]})


def test_keras_layers(tmp_path, device):
    weights = np.random.default_rng(0).standard_normal
    same = {"strides": 2, "padding": "same"}
    plain = {"filters": 2, "kernel_size": 3, "use_bias": False}
    backward = {"class_name": "__slice__", "config": {"start": -2, "stop": None, "step": -2}}
    layers = [
        layer("Conv2D", "conv", call("x"), weights=[weights((3, 3, 2, 2))], **plain, **same),
        layer("Conv2DTranspose", "up", call("conv"), weights=[weights((3, 3, 2, 2))], **plain, **same),
        layer("AveragePooling2D", "pool", call("x"), pool_size=4, **same),
        layer("GlobalMaxPooling2D", "largest", call("x")),
        layer("Cropping2D", "crop", call("x"), cropping=[[1, 0], [0, 2]]),
        layer("CenterCrop", "centre", call("x"), height=2, width=3),
        layer("Flatten", "flat", call("x")),
        layer("Reshape", "rows", call("x"), target_shape=[-1, 2]),
        layer("ops.GetItem", "item", call("x", [{"class_name": "__ellipsis__", "config": {}}, backward, -1])),
    ]
    for how in ("nearest", "bilinear", "bicubic"):
        layers.append(layer("UpSampling2D", f"larger_{how}", call("x"), size=[2, 3], interpolation=how))
        layers.append(layer("Resizing", f"fixed_{how}", call("x"), height=5, width=7, interpolation=how))
    model = functional("net", [source("x", None, None, 2), *layers], [each["name"] for each in layers])
    ranges = {"n": (1, 2), "h": (2, 9), "w": (3, 14)}
    check_against_exact_plans(save(tmp_path, model), device, ranges, {"x": ["n", "h", "w", 2]})


def test_a_net_file_and_its_own_op(tmp_path, device):
    (tmp_path / "own.op").write_text("""
        op mirror(x[N, C, T]) -> y[N, C, T] {
          y[n, c, t] = x[n, c, T - 1 - t] * t / T
        }""")
    (tmp_path / "model.net").write_text("""
        x: f32[n, 2, t] = input
        y = conv(mirror(x), weights[out: 3, in: 2, width: 4], bias = weights[3], stride = 3, padding = "same")
        output "up" = conv_transpose(y, weights[in: 3, out: 2, width: 3], stride = 2, padding = "same")
        half: f32[n, 2, ?] = slice(x, shape = [n, 2, t / 2], start = [0, 0, t - t / 2])
        output "flat" = div(flatten(half, order = "channels_last"), 2 * t + 1)""")
    ranges = {"n": (1, 3), "t": (1, 20)}
    check_against_exact_plans(
        tmp_path / "model.net", device, ranges, {"x": ["n", 2, "t"]}, ops=tmp_path / "own.op"
    )
