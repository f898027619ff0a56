"""--precision: what is rounded to 16 bits, and what is not."""

import json
import re

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net, assert_close, difference


def rounded(array, precision):
    if precision == "f16":
        return array.astype(np.float16).astype(np.float32)
    bits = array.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


AS_ASKED = "schedule conv on cpu, cuda, opencl {\n  precision asked\n}\n"


def flags_for(heddle, precision, schedule=AS_ASKED):
    (heddle.folder / "my.sched").write_text(schedule)
    return ["--precision", precision, "--schedule", heddle.folder / "my.sched"]


def run(heddle, net, precision, device="cpu", schedule=AS_ASKED):
    return heddle.run(net, device=device, flags=flags_for(heddle, precision, schedule))


def small_cnn():
    net = Net()
    x = net.node("Conv", net.input(2, 3, 12, 12), net.weight(16, 3, 3, 3), net.weight(16), pads=[1] * 4)
    x = net.node("Relu", x)
    y = net.node("Conv", x, net.values(16, 16, 3, 3) / 12, pads=[1] * 4)
    y = net.node("BatchNormalization", y, *(net.weight(16) for _ in range(3)), np.ones(16, np.float32))
    x = net.node("MaxPool", net.node("Add", x, y), kernel_shape=[2, 2], strides=[2, 2])
    sides = [net.node("Conv", x, net.values(8, 16, 1, 1) / 4) for _ in range(2)]
    x = net.node("Flatten", net.node("GlobalAveragePool", net.node("Concat", *sides, axis=1)))
    net.check("Gemm", x, net.weight(16, 10), net.weight(10))
    return net


@pytest.mark.parametrize("precision", ["f16", "bf16"])
def test_stored_values_are_rounded_and_fused_ones_are_not(heddle, device, precision):
    # Small whole numbers make every sum exact, so that no order of summing can tip a rounding.
    net = Net()
    x = net.values(5, 24, dtype=np.int32).astype(np.float32) * 1.0001
    first = net.values(24, 16, dtype=np.int32).astype(np.float32) * 31.001
    bias = net.values(16, dtype=np.int32).astype(np.float32) / 8 + 2049
    second = net.values(16, 8)
    hidden = net.node("Relu", net.node("Add", net.node("MatMul", net.feed(x), first), bias))
    output = net.check("MatMul", hidden, second)
    stored = rounded(np.maximum(rounded(x, precision) @ rounded(first, precision) + bias, 0), precision)
    assert_close(run(heddle, net, precision, device), {output: stored @ rounded(second, precision)}, 1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("tf32", 3e-3), ("f16", 3e-3), ("bf16", 2e-2)])
def test_a_network_stays_near_float32(heddle, device, precision, tolerance):
    net = small_cnn()
    assert_close(run(heddle, net, precision, device), net.expected(), tolerance)


def edge_detector(channels=3, side=16, window=3, batch=1):
    """Differences of values that differ only in bits which f16 lacks."""
    net = Net()
    x = 1 + (net.values(batch, channels, side, side, dtype=np.int32) % 4).astype(np.float32) / 2**14
    weights = np.zeros((4, channels, window, window), np.float32)
    weights[:, :2, 0, 0] = 1024, -1024
    net.check("Conv", net.feed(x), weights)
    return net


@pytest.mark.parametrize("precision", ["tf32", "f16", "bf16"])
def test_small_narrow_convolutions_stay_float32(heddle, device, precision):
    net = edge_detector()
    assert_close(run(heddle, net, precision, device, ""), net.expected(), 0)


@pytest.mark.parametrize(
    "sizes", [{"batch": 400}, {"channels": 72, "window": 1}], ids=["batch", "projection"]
)
def test_so_do_their_large_batches_and_small_projections(heddle, sizes):
    net = edge_detector(**sizes)
    assert_close(run(heddle, net, "f16", schedule=""), net.expected(), 0)


def pooled_edge_detector():
    net = edge_detector()
    net.check("MaxPool", net.graph.output.pop().name, kernel_shape=[2, 2], name="pool")
    return net


def needing_f16(head, fact="type"):
    return f"schedule {head} {{\n  require {fact} == f16\n}}\n"


@pytest.mark.parametrize(
    ("schedule", "is_rounded"),
    [
        (needing_f16("softmax on cpu"), False),
        (needing_f16("conv on cuda"), False),
        (needing_f16("conv on cpu when CO == 5"), False),
        (needing_f16("conv > average_pool on cpu", "conv_type"), False),
        ('schedule layer "pool" on cpu {\n  y.unroll(c)\n}\n', False),
        ("schedule conv on cpu {\n  algorithm gemm\n}\n", False),
        (needing_f16('layer "Conv_0" on cpu'), True),
        (needing_f16("conv > max_pool on cpu", "conv_type"), True),
        ("schedule conv on cpu {\n  algorithm gemm\n}\n" + needing_f16("matmul on cpu"), True),
        ("schedule conv on cpu when type == f16 {\n  algorithm direct\n}\n", True),
    ],
)
def test_only_a_rule_that_counts_on_a_layers_type_changes_it(heddle, schedule, is_rounded):
    (result,) = run(heddle, pooled_edge_detector(), "f16", schedule=schedule).values()
    assert result.any() != is_rounded


@pytest.mark.parametrize(
    ("sizes", "schedule"),
    [
        ({"channels": 32, "window": 1}, ""),
        ({"channels": 4}, ""),
        ({"side": 260}, ""),
        ({}, AS_ASKED),
        ({}, "schedule conv on cpu {\n  require type == f16\n}\n"),
    ],
    ids=["32 terms", "36 terms", "large", "as asked", "own loops"],
)
def test_other_convolutions_are_rounded(heddle, sizes, schedule):
    net = edge_detector(**sizes)
    assert all(want.any() for want in net.expected().values())
    assert not any(got.any() for got in run(heddle, net, "f16", schedule=schedule).values())


@pytest.mark.parametrize(("channels", "result"), [(95, 2049), (96, 2048)])
def test_depthwise_convolutions_are_rounded_from_96_channels_on(heddle, channels, result):
    net = Net()
    x = net.feed(np.full((1, channels, 4, 4), 2049, np.float32))
    output = net.check("Conv", x, np.ones((channels, 1, 1, 1), np.float32), group=channels)
    assert (run(heddle, net, "f16", schedule="")[output] == result).all()


@pytest.mark.parametrize(("schedule", "is_rounded"), [("", True), (AS_ASKED.replace("asked", "f32"), False)])
def test_the_product_after_a_narrow_convolution_has_sixteen_bits(heddle, schedule, is_rounded):
    net = Net()
    x = net.node("Conv", net.feed(np.full((1, 1, 4, 4), 2049, np.float32)), np.ones((4, 1, 1, 1), np.float32))
    output = net.check("MatMul", x, np.eye(4, dtype=np.float32))
    assert (run(heddle, net, "f16", schedule=schedule)[output] == (2048 if is_rounded else 2049)).all()


def test_precisions_are_cached_apart_and_casts_add_no_launch(heddle):
    small_cnn().save(heddle.folder / "model.onnx")
    heddle.environment["HEDDLE_CACHE_DIR"] = str(heddle.folder / "cache")
    reports = {}
    for precision in "f32", "f16":
        done = heddle(
            "bench", "model.onnx", "--device", "cpu", "--runs=1", "--json", *flags_for(heddle, precision)
        )
        reports[precision] = json.loads(done.stdout)
        assert reports[precision]["precision"] == precision and not reports[precision]["from_cache"]
    assert reports["f16"]["launches"] <= reports["f32"]["launches"]
    assert reports["f16"]["arena_bytes"] < reports["f32"]["arena_bytes"]


def test_what_meets_no_product_stays_float32(heddle):
    net = Net()
    x = net.input(1, 2, 5, 700)
    resized = net.node("Resize", x, "", [1.0, 1.0, 1.3, 4.3], mode="cubic")
    net.check("Softmax", net.node("Mul", resized, 1.001))
    assert_close(run(heddle, net, "bf16"), heddle.run(net), 0)


def test_indices_are_decided_in_float32(heddle):
    net = Net()
    product = net.node("MatMul", net.feed(np.ones((1, 4), np.float32)), np.full((4, 8), 1024, np.float32))
    scores = net.node("Add", product, np.arange(8, dtype=np.float32) / 4)
    net.check("ArgMax", scores, axis=1)
    net.check("Cast", scores, to=TensorProto.INT32)
    assert_close(run(heddle, net, "f16"), net.expected())


def test_squares_may_leave_the_range_of_f16(heddle):
    net = Net()
    x = net.node("MatMul", net.input(4, 16), net.values(16, 32) * 300)
    spread = net.node("ReduceMean", net.node("Pow", x, 2.0), [1])
    net.check("Div", x, net.node("Sqrt", spread))
    assert_close(run(heddle, net, "f16"), net.expected(), 3e-3)


def own_op(net, x):
    net.graph.node.append(helper.make_node("Own", [x], ["own"], domain="mine"))
    return "own"


def stored_type(heddle, spell, formula="x"):
    """Of the first tensor that is stored: what `spell` makes of a product, for a softmax to read."""
    net = Net()
    net.check("Softmax", spell(net, net.node("MatMul", net.input(8, 16), net.weight(16, 32))), axis=0)
    net.save(heddle.folder / "model.onnx")
    (heddle.folder / "my.op").write_text(f"op Own(x) = {formula}\n")
    done = heddle("show", "loops", "model.onnx", "--target", "cpu", "--precision", "f16", "--ops", "my.op")
    assert done.returncode == 0, done.stderr
    return re.search(r"^output \w+: (\w+)", done.stdout, re.MULTILINE)[1]


@pytest.mark.parametrize(
    ("spell", "formula", "stored"),
    [
        (lambda net, x: net.node("Pow", x, 2.0), "x * x", "f32"),
        (lambda net, x: net.node("Mul", x, x), "pow(x, 2.0)", "f32"),
        (lambda net, x: net.node("Mul", net.node("Mul", x, x), x), "x * x * x", "f32"),
        (lambda net, x: net.node("Div", 1.0, x), "1 / x", "f32"),
        (lambda net, x: net.node("Exp", x), "2 * exp(x)", "f32"),
        (lambda net, x: net.node("Cosh", x), "(exp(x) + exp(-x)) / 2", "f32"),
        (lambda net, x: net.node("Pow", x, 0.5), "sqrt(x)", "f16"),
        (lambda net, x: net.node("Elu", x), "x > 0 ? x : exp(x) - 1", "f16"),
        (lambda net, x: net.node("Mul", x, net.node("Sigmoid", x)), "x / (1 + exp(-x))", "f16"),
        (lambda net, x: net.node("Mish", x), "x * tanh(log(1 + exp(x)))", "f16"),
        (lambda net, x: net.node("Softsign", x), "x / (1 + abs(x))", "f16"),
        (lambda net, x: net.node("Floor", x), "floor(x)", "f32"),
        (lambda net, x: net.node("Sin", x), "2 * sin(x)", "f32"),
    ],
)
def test_types_follow_from_what_an_op_computes_and_not_from_its_name(heddle, spell, formula, stored):
    assert stored_type(heddle, spell) == stored_type(heddle, own_op, formula) == stored


@pytest.mark.parametrize("batch", [1, 3])
def test_one_number_for_each_item_is_not_rounded_in_any_batch(heddle, batch):
    net = Net()
    score = net.node("MatMul", net.feed(np.ones((batch, 2), np.float32)), np.float32([[2048], [1]]))
    net.check("ReduceMax", score, [1])
    assert_close(run(heddle, net, "f16"), net.expected(), 0)


def test_outputs_keep_their_type_when_products_read_them_too(heddle, device):
    net = Net()
    x = net.input(1, 4, 6, 6)
    parts = [net.node("Conv", x, net.weight(4, 4, 1, 1)) for _ in range(2)]
    whole = net.check("Concat", *parts, axis=1)
    net.check("Conv", whole, net.weight(4, 8, 3, 3))
    got, want = run(heddle, net, "f16", device), net.expected()
    assert_close(got, want, 3e-3)
    assert difference(got[whole], rounded(got[whole], "f16"), 1e-6)


@pytest.mark.parametrize("precision", ["f32", "tf32"])
def test_rules_see_the_precision(heddle, precision):
    net = Net()
    net.check("Relu", net.input(64))
    net.save(heddle.folder / "model.onnx")
    rule = "schedule relu on cpu when precision == tf32 {\n  y.vectorize(i, 2)\n}\n"
    (heddle.folder / "my.sched").write_text(rule)
    flags = ["--device", "cpu", "--schedule", "my.sched", "--precision", precision]
    done = heddle("show", "loops", "model.onnx", *flags)
    assert done.returncode == 0, done.stderr
    assert (" in 0..2: " in done.stdout) == (precision == "tf32")
