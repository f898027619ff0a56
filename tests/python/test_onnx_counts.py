"""Results whose size depends on data stay in one plan, and have ONNX Runtime's values on every back end."""

import numpy as np
import pytest
from flow_support import INT64, Body, FlowNet, bench, branch, is_one_plan
from support import Net


def kept_rows(net, x, mask):
    return net.node("Gather", x, net.node("Squeeze", net.node("NonZero", mask), [0]))


def length_of(net, x):
    return net.node("Slice", net.node("Shape", x), [0], [1])


def random_boxes(net, *shape):
    corners = net.random.uniform(0, 10, (*shape, 2))
    return np.concatenate([corners, corners + net.random.uniform(-1, 4, (*shape, 2))], -1).astype(np.float32)


def test_compaction_at_any_density(heddle, back_end):
    net = Net()
    masks = [net.input(*shape, dtype=bool) for shape in [(4200,), (3, 11)]]
    for mask in masks:
        net.check("NonZero", mask)
    net.check("Compress", net.input(2, 4200), masks[0], axis=1)
    for density in 0.5, 0, 1, 0.002:
        for mask in masks:
            net.feeds[mask] = net.random.random(net.feeds[mask].shape) < density
        heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_the_largest_of_long_rows_with_ties(heddle, back_end):
    net = Net()
    for shape, dtype, k, largest in [((2, 20001), np.float32, 9, 1), ((700,), np.int64, 300, 0)]:
        x = net.feed(np.round(net.values(*shape) * 3).astype(dtype))
        net.output(*net.multiple(2, "TopK", x, [k], largest=largest))
    heddle.compare(net, back_end)


def test_the_largest_of_as_many_as_were_found(heddle, back_end):
    net = Net()
    x = net.input(500)
    found = kept_rows(net, x, net.node("Greater", x, 0.0))
    k = net.node("Min", length_of(net, found), [150])
    net.output(*net.multiple(2, "TopK", found, k))
    values = np.round(net.feeds[x], 1)
    for shift in 0, -1.5, 9, -9:
        net.feeds[x] = values + np.float32(shift)
        heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_suppression_of_many_boxes(heddle, back_end):
    net = Net()
    boxes = net.feed(random_boxes(net, 2, 300))
    scores = net.feed(np.round(net.values(2, 2, 300), 1))  # with ties
    most, overlap, least = (net.feed(np.array(each)) for each in ([1], np.float32([0]), np.float32([0])))
    net.check("NonMaxSuppression", boxes, scores, most, overlap, least)
    for settings in (1000, 0.5, -9), (7, 0.1, 0), (1000, 0, 1.5), (5, 0.5, 9), (0, 0.5, 0):
        for name, value in zip((most, overlap, least), settings, strict=True):
            net.feeds[name][0] = value
        heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_suppression_takes_no_memory_for_pairs_of_boxes(heddle):
    net = Net()
    count = 200_000
    scores = net.feed(net.values(1, 1, count))
    net.check("NonMaxSuppression", net.feed(random_boxes(net, 1, count)), scores, [2**62], [0.5], [3.0])
    heddle.compare(net)
    assert bench(heddle, net)["arena_bytes"] < 100 * count


@pytest.mark.parametrize("reader", ["none", "shape", "from the end", "backwards", "longer"])
def test_suppression_stops_at_the_rows_that_are_read(heddle, reader):
    net = FlowNet()
    scores = net.feed(net.values(1, 2, 60))
    body = Body(net)
    kept = body.node("NonMaxSuppression", net.feed(random_boxes(net, 1, 60)), scores, [2**62], [0.5])
    found = body.end(body.node("Squeeze", body.node("Gather", kept, [2], axis=1), [1]))
    is_positive = net.node("Greater", net.node("ReduceMax", scores, keepdims=0), 0.0)
    rows = net.node("If", is_positive, then_branch=found, else_branch=branch(net, "Identity", [7]))
    net.output(net.node("Slice", rows, [1], [5], [0]))
    slices = {
        "from the end": ([0], [-1]),
        "backwards": ([50], [3], [0], [-1]),
        "longer": ([0], [70], [0], [2]),
    }
    if reader in slices:
        net.output(net.node("Slice", rows, *slices[reader]))
    if reader == "shape":
        net.output(net.node("Shape", rows))
    heddle.compare(net)
    shown = heddle("show", "graph", "model.onnx").stdout
    assert ("min(" in next(line for line in shown.splitlines() if "suppress_boxes" in line)) == (
        reader == "none"
    )


def test_unique_values_of_what_was_found(heddle, back_end):
    net = Net()
    x = net.input(40, 3, dtype=np.int64)
    rows = kept_rows(net, net.node("Div", x, 5), net.input(40, dtype=bool))
    net.output(*net.multiple(4, "Unique", rows, axis=0))
    net.output(*net.multiple(4, "Unique", rows, sorted=0))
    heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_many_counts_are_joined(heddle, back_end):
    net = Net()
    x = net.input(9, 2)
    parts = [kept_rows(net, x, net.input(9, dtype=bool)) for _ in range(11)]
    net.check("Concat", *reversed(parts), axis=0)
    heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_selections_of_constants_are_constants(heddle):
    net = Net()
    net.output(*net.multiple(2, "TopK", net.weight(300), [7]))
    net.check("NonZero", net.weight(4, 9, dtype=bool))
    net.output(*net.multiple(4, "Unique", net.weight(150, dtype=np.int64)))
    net.check("NonMaxSuppression", random_boxes(net, 1, 70), net.weight(1, 1, 70), [50], [0.2])
    net.check("Neg", net.input(1))
    heddle.compare(net)
    assert "count" not in heddle("show", "graph", "model.onnx").stdout


def test_two_counts_that_meet_must_be_equal_or_1(heddle, device):
    net = Net()
    x, masks = net.input(6), [net.feed(np.arange(6) < 3), net.feed(np.arange(6) > 2)]
    net.check("Add", *(kept_rows(net, x, mask) for mask in masks))
    heddle.compare(net, device)
    net.feeds[masks[1]] = np.arange(6) > 3
    done = heddle.attempt(net, None, "--device", device)
    assert done.returncode == 1 and "a size of 3 meets one of 2" in done.stderr
    net.feeds[masks[1]] = np.arange(6) > 4
    heddle.compare(net, device)


def random_step(net, x):
    """Takes a matrix of three columns to another."""
    first = net.node("Gather", x, 0, axis=1)
    match net.random.integers(7):
        case 0:
            return kept_rows(net, x, net.node("Greater", first, net.random.uniform(-1, 0.5)))
        case 1:
            return net.node("Compress", x, net.node("Less", first, net.random.uniform(-0.5, 1)), axis=0)
        case 2:
            k = net.node("Min", length_of(net, x), [int(net.random.integers(1, 200))])
            return net.node("Gather", x, net.multiple(2, "TopK", first, k)[1])
        case 3:
            return net.node(
                "Concat", kept_rows(net, net.node("Neg", x), net.node("Less", first, 0.0)), x, axis=0
            )
        case 4:
            return net.node("Slice", x, [int(net.random.integers(-9, 3))], [int(net.random.integers(-3, 90))])
        case 5:
            return net.node("Add", x, net.node("Cast", length_of(net, x), to=1))
        case _:
            return net.node("MatMul", x, np.eye(3, dtype=np.float32)[net.random.permutation(3)])


@pytest.mark.parametrize("seed", range(6))
def test_random_chains_of_selections(heddle, seed):
    net = Net(seed=seed)
    x = given = net.input(int(net.random.integers(1, 300)), 3)
    for _ in range(5):
        x = random_step(net, x)
    net.output(x)
    for shift in 0, -2, 3:
        net.feeds[given] = net.values(*net.feeds[given].shape) + np.float32(shift)
        heddle.compare(net)
    assert is_one_plan(heddle, net)


# ---- Shapes that are computed from data ----


def test_a_sum_of_flags_decides_shapes(heddle, back_end):
    net = Net()
    x, mask = net.input(40), net.input(40, dtype=bool)
    length = net.node("ReduceSum", net.node("Cast", mask, to=INT64))
    net.check("Slice", x, [0], length)
    net.output(*net.multiple(2, "TopK", x, length))
    places = net.check("Range", 0, net.node("Squeeze", length), 1)
    net.check("Reshape", places, net.node("Concat", [1], length, axis=0), allowzero=1)
    net.check("Expand", net.input(3), net.node("Concat", length, [3], axis=0))
    for count in 11, 40, 1, 0:
        net.feeds[mask] = np.arange(40) < count
        heddle.compare(net, back_end)
    assert is_one_plan(heddle, net, back_end)


def test_a_slice_takes_any_ends(heddle):
    net = Net()
    ends = net.input(2, 30, dtype=np.int64)
    net.check(
        "Slice",
        net.input(12),
        *net.multiple(2, "Split", net.node("ReduceMax", ends, [1], keepdims=0), num_outputs=2),
    )
    for pair in (2, 7), (-5, 2**62), (-99, -1), (8, 3):
        net.feeds[ends] = np.repeat(np.array(pair)[:, None], 30, axis=1)
        heddle.compare(net)
    assert is_one_plan(heddle, net)


def test_a_length_with_no_bound_gets_more_room_when_it_needs_that(heddle, device):
    net = Net()
    durations = net.input(30, dtype=np.int64)
    net.check("Neg", net.node("Range", 0, net.node("ReduceSum", durations, keepdims=0), 1))
    for each in 500, -1, 0, 3:
        net.feeds[durations] = np.full(30, each)
        heddle.compare(net, device)
    assert is_one_plan(heddle, net, device)


def test_a_result_that_could_be_huge_ends_a_segment(heddle):
    net = Net()
    x = net.input(100_000)
    found = kept_rows(net, x, net.node("Greater", x, 3.5))
    net.check("Sub", found, net.node("Unsqueeze", found, [1]))
    heddle.compare(net)
    assert not is_one_plan(heddle, net)
