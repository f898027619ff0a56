"""Axes that change get ranges, which the cache and bundles keep."""

import warnings

import heddle
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import Net

W = np.float32(np.arange(32).reshape(4, 8) % 5 - 2)


def save(folder, nodes, inputs, weights=None):
    declared = [helper.make_tensor_value_info(name, TensorProto.FLOAT, axes) for name, axes in inputs.items()]
    tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "g", declared, [y], tensors)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "m.onnx")
    return folder / "m.onnx"


def encoder(folder):
    """y = (x * mask) @ W"""
    nodes = [helper.make_node("Mul", ["x", "mask"], ["p"]), helper.make_node("MatMul", ["p", "w"], ["y"])]
    return save(folder, nodes, {"x": ["batch", "tokens", 4], "mask": ["batch", "tokens", 1]}, {"w": W})


def values(*shape):
    return np.float32(np.arange(np.prod(shape)).reshape(shape) % 7)


def check(model, batch, tokens):
    x, mask = values(batch, tokens, 4), values(batch, tokens, 1)
    assert np.array_equal(model(x, mask), (x * mask) @ W)


def plans(folder):
    return len(list(folder.glob("c/*.hdplan")))


@pytest.fixture
def options(tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield {"device": "cpu", "cache_dir": tmp_path / "c"}


def test_many_shapes_take_few_plans_which_the_next_model_finds(tmp_path, options, device):
    options["device"] = device
    model = heddle.compile(encoder(tmp_path), **options)
    if model.device.is_gpu:
        pytest.skip("a GPU has a plan for each tier")
    for at in range(100):
        check(model, 1 + at % 8, 5 + at * 37 % 120)
    assert plans(tmp_path) == 2
    warm = heddle.compile(tmp_path / "m.onnx", **options)
    for batch, tokens in [(7, 200), (1, 1), (2, 19)]:
        check(warm, batch, tokens)
    assert plans(tmp_path) == 2
    for tokens in range(250, 1000, 50):
        check(warm, 2, tokens)
    assert plans(tmp_path) == 3


@pytest.mark.parametrize("shares", ["cpu=1,{}=1", "cpu,{}"])
def test_several_devices_share_batches_of_many_sizes(tmp_path, options, device, shares):
    if device == "cpu":
        pytest.skip("it takes a second device")
    options["device"] = shares.format(device)
    model = heddle.compile(encoder(tmp_path), ranges={"x": "1..8x1..4x4"}, **options)
    for at in range(10):
        check(model, 8 - at % 7, 1 + at % 4)
    assert plans(tmp_path) == 2


def test_a_gpu_has_a_plan_for_each_tier(tmp_path, options, device, monkeypatch):
    monkeypatch.setenv("HEDDLE_OPENCL_AS_GPU", "1")
    options["device"] = device
    for _ in range(2):
        model = heddle.compile(encoder(tmp_path), ranges={"x": "1..4x1..32x4"}, **options)
        for batch, tokens in [(1, 5), (4, 8), (3, 11), (2, 32), (4, 32), (1, 1), (4, 30)]:
            check(model, batch, tokens)
        assert plans(tmp_path) == (1 if device == "cpu" else 3)


@pytest.mark.parametrize("declared", ["1..4x0..40x4", [(1, 4), (0, 40), None]])
def test_a_declared_range_takes_one_plan(tmp_path, options, declared):
    model = heddle.compile(encoder(tmp_path), ranges={"x": declared}, exact_shapes=True, **options)
    for batch, tokens in [(2, 9), (4, 40), (1, 0), (3, 1)]:
        check(model, batch, tokens)
    assert plans(tmp_path) == 1
    check(model, 5, 2)
    check(model, 6, 2)
    assert plans(tmp_path) == 3


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("1..4x4", "has 3 axes"),
        ("4..1x2x4", "goes upward"),
        ("1x2x1..4", "fixes it at 4"),
        ("1-4", "is like"),
    ],
)
def test_a_wrong_range_is_refused(tmp_path, options, declared, message):
    with pytest.raises(heddle.InvalidError, match=message):
        heddle.compile(encoder(tmp_path), ranges={"x": declared}, **options)


def test_sizes_that_break_an_assumption_get_exact_plans_and_one_note(tmp_path, options):
    nodes = [
        helper.make_node("Slice", ["b", "two", "end"], ["rest"]),
        helper.make_node("Add", ["a", "rest"], ["y"]),
    ]
    path = save(tmp_path, nodes, {"a": ["n"], "b": ["m"]}, {"two": np.array([2]), "end": np.array([99])})
    model = heddle.compile(path, ranges={"a": "1..9", "b": "1..11"}, **options)
    assert np.array_equal(model(values(5), values(7)), values(5) + values(7)[2:])
    with pytest.raises(heddle.InvalidError, match="Add"):
        model(values(5), values(5))
    with pytest.warns(heddle.Note, match=r"plan of their own.* in node .* \(Add\)"):
        assert np.array_equal(model(values(5), values(3)), values(5) + 2)
    assert np.array_equal(model(values(6), values(3)), values(6) + 2)
    assert plans(tmp_path) == 3


def test_an_axis_that_is_sometimes_broadcast_takes_one_more_plan(tmp_path, options):
    path = save(tmp_path, [helper.make_node("Add", ["a", "b"], ["y"])], {"a": ["n", "t"], "b": ["m", "t"]})
    for _ in range(2):
        model = heddle.compile(path, ranges={"a": "1..9x1..40", "b": "1..9x1..40"}, **options)
        for tokens in range(2, 20):
            a, b = values(2 + tokens % 7, tokens), values(2 + tokens % 7 if tokens % 2 else 1, tokens) + 1
            assert np.array_equal(model(a, b), a + b)
        assert plans(tmp_path) == 2


def test_a_squeeze_of_all_axes_takes_a_plan_for_each_rank(tmp_path, options):
    path = save(tmp_path, [helper.make_node("Squeeze", ["x"], ["y"])], {"x": ["n", "t"]})
    model = heddle.compile(path, ranges={"x": "1..9x1..40"}, **options)
    for tokens in range(2, 20):
        x = values(1 + tokens % 3, tokens)
        assert np.array_equal(model(x), x.squeeze())
    assert plans(tmp_path) == 2


def test_each_pinned_value_has_a_range_with_its_own_conditions(tmp_path, options):
    net = Net()
    net.check("Reshape", net.feed(values(6), ["n"]), net.feed(np.array([2, -1])))
    model = heddle.compile(net.save(tmp_path / "m.onnx"), ranges={"x0": "1..40"}, **options)
    for rows, columns in [(2, 3), (3, 3), (3, 5), (2, 7), (3, 7)]:
        x = values(rows * columns)
        assert np.array_equal(model(x, np.array([rows, -1])), x.reshape(rows, columns))
    assert plans(tmp_path) == 2


def up_to_the_longest(folder):
    net = Net()
    longest = net.node("ReduceMax", net.feed(np.ones(2, np.int64), ["batch"]), keepdims=0)
    net.check("Range", 0, longest, 1)
    return net.save(folder / "m.onnx")


def test_a_length_that_keeps_changing_is_no_longer_pinned(tmp_path, options):
    model = heddle.compile(up_to_the_longest(tmp_path), **options)
    for length in range(30):
        assert np.array_equal(model(np.array([length])), np.arange(length))
    assert plans(tmp_path) == 5


def test_a_counted_offset_may_leave_one_row_to_broadcast(tmp_path, options):
    net = Net()
    x, offset, table = net.feed(values(4)), net.feed(np.array([0])), values(20)
    net.check("Add", x, net.node("Slice", table, offset, net.node("Add", offset, [4])))
    model = heddle.compile(net.save(tmp_path / "m.onnx"), **options)
    for at in 0, 1, 2, 3, 4, 19, 5, 19:
        assert np.array_equal(model(values(4), np.array([at])), values(4) + table[at : at + 4])


def test_values_that_no_count_can_serve_stay_pinned(tmp_path, options):
    net = Net()
    net.check("CumSum", net.feed(values(*[2] * 6)), net.feed(np.array(0)))
    model = heddle.compile(net.save(tmp_path / "m.onnx"), **options)
    for axis in range(6):
        assert np.array_equal(model(values(*[2] * 6), np.array(axis)), values(*[2] * 6).cumsum(axis))


def speech(folder, width):
    """As a voice does, it makes as many rows as the durations add up to."""
    net = Net()
    durations = net.feed(np.ones((1, 3), np.int64), [1, "phonemes"])
    frames = net.node("Range", 0, net.node("ReduceSum", durations, keepdims=0), 1)
    column = net.node("Unsqueeze", net.node("Cast", frames, to=TensorProto.FLOAT), [1])
    spread = net.node("Softmax", net.node("Mul", column, np.zeros(width, np.float32)))
    net.check("Add", net.node("ReduceMax", spread, [1]), column)
    return net.save(folder / "m.onnx")


def test_a_range_that_needs_more_room_gets_it_once(tmp_path, options, monkeypatch):
    monkeypatch.setenv("HEDDLE_LOOP_ROOM", "64")
    model = heddle.compile(speech(tmp_path, 2), ranges={"x0": "1x17..99"}, **options)
    for phonemes in [20, 40, 41, 17, 99, 20]:
        assert np.array_equal(model(np.full((1, phonemes), 2)).ravel(), np.arange(2 * phonemes) + 0.5)
    assert plans(tmp_path) == 2


def test_guessed_room_leaves_the_capacities_generous(tmp_path, options):
    model = heddle.compile(speech(tmp_path, 1 << 14), **options)
    for phonemes in [20, 31, 44, 200]:
        assert np.allclose(model(np.full((1, phonemes), 1)).ravel(), np.arange(phonemes) + 2**-14)
    assert plans(tmp_path) == 2


def test_a_size_that_must_be_a_number_is_pinned_once(tmp_path, options):
    nodes = [
        helper.make_node("DFT", ["x"], ["spectrum"], axis=1),
        helper.make_node("ReduceSum", ["spectrum"], ["sum"], keepdims=0),
        helper.make_node("Add", ["sum", "z"], ["y"]),
    ]
    model = heddle.compile(save(tmp_path, nodes, {"x": [1, "length", 1], "z": ["n"]}), **options)

    def transform(length, count):
        x, z = values(1, length, 1) + 1, values(count)
        assert np.allclose(model(x, z), np.fft.fft(x.ravel()).sum().real + z, atol=1e-4)

    transform(4, 2)
    with pytest.warns(heddle.Note, match="each extent of axis 1 of input 'x'"):
        transform(6, 3)
    transform(6, 5)
    transform(8, 5)
    transform(8, 1)
    assert plans(tmp_path) == 3


def test_a_bundle_holds_a_range_and_refuses_what_is_beyond_it(tmp_path, options):
    report = heddle.export(encoder(tmp_path), tmp_path / "m.hdb", ranges={"x": "1..4x1..40x4"}, **options)
    assert report.variants == 1
    model = heddle.compile(tmp_path / "m.hdb", device="cpu")
    for tokens in range(1, 41):
        check(model, 1 + tokens % 4, tokens)
    with pytest.raises(heddle.InvalidError, match=r"axis 1 of input 'x' is 41, .* the range 1\.\.40"):
        check(model, 2, 41)
    check(model, 4, 40)


def test_a_refusal_blames_the_nearest_range(tmp_path, options):
    heddle.export(
        encoder(tmp_path), tmp_path / "m.hdb", ranges=[{"x": "2..9x1..9x4"}, {"x": "1x1..8x4"}], **options
    )
    model = heddle.compile(tmp_path / "m.hdb", device="cpu")
    for batch, most in [(1, 8), (2, 9)]:
        with pytest.raises(heddle.InvalidError, match=rf"axis 1 of input 'x' is 10, .* range 1\.\.{most}$"):
            check(model, batch, 10)


def test_a_bundle_names_the_axis_that_is_too_short_for_a_window(tmp_path, options):
    pool = helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[3])
    path = save(tmp_path, [pool], {"x": [1, 1, "t"]})
    heddle.export(path, tmp_path / "m.hdb", ranges={"x": "1x1x1..40"}, **options)
    with pytest.raises(heddle.InvalidError, match=r"axis 2 of input 'x' is 1, .* range [23]\.\.40"):
        heddle.compile(tmp_path / "m.hdb", device="cpu")(values(1, 1, 1))


def until_timed(progress):
    return not progress.default_ms


def test_a_tuned_shape_keeps_its_plan_and_others_share_one(tmp_path, options):
    path = save(tmp_path, [helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": ["n", 4]}, {"w": W})
    report = heddle.tune(
        path, tmp_path / "t.sched", shapes=(5, 4), budget=60, progress=until_timed, **options
    )
    head = next(line for line in (tmp_path / "t.sched").read_text().splitlines() if line.startswith("tuned"))
    assert head.endswith(' for "5x4" {')
    record = f'\nkernel "{report.kernels[0].key}" {{ }}\n}}\n'

    def plans_for(head, folder):
        (tmp_path / "t.sched").write_text(f"version 2\n{head}{record}")
        model = heddle.compile(path, schedule=tmp_path / "t.sched", device="cpu", cache_dir=folder / "c")
        counts = []
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always")
            for rows in (2, 3, 4, 6, 5):
                assert np.array_equal(model(values(rows, 4)), values(rows, 4) @ W)
                counts.append(plans(folder))
        return counts, sum("do not say which they are for" in str(note.message) for note in notes)

    assert plans_for(head, tmp_path / "named") == ([1, 2, 2, 2, 3], 0)
    assert plans_for(head.replace(' for "5x4"', ""), tmp_path / "unnamed") == ([1, 2, 3, 4, 5], 1)


def test_a_declared_range_is_verified_and_tuned(tmp_path, options):
    options["ranges"] = {"x": "1..4x2..30x4"}
    report = heddle.verify(encoder(tmp_path), **options)
    assert report and [check.shapes.split(",")[0] for check in report.outputs] == [
        "1x2x4",
        "3x17x4",
        "4x30x4",
    ]
    report = heddle.verify(tmp_path / "m.onnx", (values(2, 5, 4), values(2, 5, 1)), **options)
    assert report and [check.shapes for check in report.outputs] == ["2x5x4, 2x5x1"]
    tuned = heddle.tune(tmp_path / "m.onnx", tmp_path / "t.sched", budget=60, progress=until_timed, **options)
    assert any("1..4x2..30x4" in kernel.key for kernel in tuned.kernels)
