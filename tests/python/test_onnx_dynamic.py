"""Models that are more than one static plan: sizes that depend on data, control flow, and sequences."""

import json

import numpy as np
import pytest
from flow_support import FLOAT, INT64, Body, bench, branch, is_one_plan, loop_body, total
from flow_support import FlowNet as Net
from onnx import helper
from support import assert_close

# ---- Sizes that depend on data ----


def test_selections_on_random_data(heddle):
    net = Net()
    for shape in (), (7,), (3, 4), (2, 3, 4), (2, 0, 3):
        net.check("NonZero", net.input(*shape, dtype=bool))
    net.check("NonZero", net.feed(np.array([0, -0.0, 0.25, np.nan, -3], np.float32)))
    x = net.feed(net.random.integers(0, 2, (6, 2, 5)).astype(np.float32))
    for axis in {}, {"axis": 0}, {"axis": -1}:
        net.check("Compress", x, net.input(4, dtype=bool), **axis)
        net.check("Compress", x, np.array([True, False, True, True]), **axis)
        net.check("Compress", x, net.feed(np.zeros(2, bool)), **axis)
    y = net.feed(net.random.integers(-1, 1, (9, 2, 1)))
    for order in 0, 1:
        net.output(*net.multiple(4, "Unique", net.input(5, 6, dtype=np.int64), sorted=order))
        net.output(*net.multiple(4, "Unique", y, axis=0, sorted=order))
        net.output(*net.multiple(4, "Unique", x, axis=2, sorted=order))
    heddle.compare(net)


def test_suppression_of_random_boxes(heddle):
    net = Net()
    boxes = net.feed(net.random.uniform(0, 1, (2, 60, 4)).astype(np.float32))
    scores = net.feed(np.round(net.values(2, 3, 60), 1))  # with ties
    for centres in 0, 1:
        for limits in [], [[5]], [[100], [0.3]], [[100], [0.5], [0.2]], [[9], "", [7.0]]:
            net.check("NonMaxSuppression", boxes, scores, *limits, center_point_box=centres)
    heddle.compare(net)


def test_kernels_run_before_and_after_a_selection(heddle, device):
    net = Net()
    x = net.input(20, 6)
    kept = net.node("NonZero", net.node("Greater", net.node("ReduceMean", x, [1], keepdims=0), 0.0))
    rows = net.node("Gather", x, net.node("Squeeze", kept, [0]))
    net.check("MatMul", rows, net.node("Transpose", net.weight(8, 6)))
    net.output(x, kept)
    heddle.compare(net, device)


def test_a_shape_computed_from_data_is_not_compiled_for_the_data(heddle):
    net = Net()
    mask = net.feed(np.arange(40) < 11)
    length = net.node("ReduceSum", net.node("Cast", mask, to=INT64))
    net.check("Neg", net.node("Slice", net.input(40), [0], length))
    heddle.compare(net)
    net.feeds[mask] = np.arange(40) > 28
    np.save(heddle.folder / "input0.npy", net.feeds[mask])
    done = heddle(
        "bench", "model.onnx", "--device=cpu", "--runs=1", "--json", "--input", f"{mask}=input0.npy"
    )
    assert json.loads(done.stdout)["from_cache"]
    net.feeds[mask] = np.zeros(40, bool)
    heddle.compare(net)


# ---- If ----


def test_a_branch_chosen_by_data(heddle, device):
    net = Net()
    x = net.input(9)
    doubled = net.node("Add", x, x)
    chosen = net.node(
        "If",
        net.node("Greater", total(net, x), 0.0),
        then_branch=branch(net, "Mul", doubled, net.weight(9)),
        else_branch=branch(net, "Concat", x, doubled, axis=0),
    )
    net.output(chosen)
    for _ in range(2):
        heddle.compare(net, device)
        net.feeds[x] = -net.feeds[x]


def test_branches_chosen_by_a_shape_or_a_mode_leave_one_plan(heddle):
    net = Net()
    x, rate = net.input(3, 1), net.feed(np.array(16000))
    for condition in net.node("Equal", net.node("Size", x), 3), net.node("Equal", rate, 8000):
        net.check(
            "If", condition, then_branch=branch(net, "Squeeze", x, [1]), else_branch=branch(net, "Neg", x)
        )
    heddle.compare(net)
    shown = heddle("show", "graph", "model.onnx", "--input", f"{rate}=input1.npy").stdout
    assert "neg" in shown and "the rest" not in shown
    net.feeds[rate] = np.array(8000)
    heddle.compare(net)


# ---- Loop and Scan ----


def accumulate(net, trips):
    rows = net.input(700, 3)
    body = loop_body(net)
    index, goes_on, so_far = body.inputs
    summed = body.node("Add", so_far, body.node("Gather", rows, index))
    net.output(*net.multiple(2, "Loop", trips, True, net.input(3), body=body.end(goes_on, summed, summed)))


def test_a_short_loop_is_unrolled_and_a_long_one_compiled_once(heddle):
    short, long = Net(), Net()
    accumulate(short, 3)
    accumulate(long, 700)
    heddle.compare(short)
    heddle.compare(long)
    assert is_one_plan(heddle, short)
    report = bench(heddle, long)
    assert report["launches"] < 10 and report["kernels_compiled"] == 0


def test_a_trip_count_that_is_an_input(heddle, device):
    net = Net()
    trips = net.feed(np.array(0))
    accumulate(net, trips)
    for count in 5, 1:
        net.feeds[trips] = np.array(count)
        heddle.compare(net, device)


@pytest.mark.parametrize("trips", [0, "fed"])
def test_no_iterations_give_the_declared_empty_rows(heddle, trips):
    net = Net()
    accumulate(net, net.feed(np.array(0)) if trips else 0)
    net.graph.node[-1].attribute[0].g.output[2].type.CopyFrom(helper.make_tensor_type_proto(FLOAT, [3]))
    heddle.compare(net)


@pytest.mark.parametrize("trips", ["", 9])
def test_a_loop_that_data_ends_while_its_tensor_grows(heddle, trips):
    net = Net()
    body = loop_body(net)
    longer = body.node("Concat", body.inputs[2], body.node("ReduceSum", body.inputs[2]), axis=0)
    goes_on = body.node("Less", total(body, longer), 20.0)
    start = net.feed(np.array([1, 2], np.float32))
    net.output(
        *net.multiple(2, "Loop", trips, True, start, body=body.end(goes_on, longer, total(body, longer)))
    )
    heddle.compare(net)


@pytest.mark.parametrize("trips", [3, "fed"])
def test_nested_control_flow_with_a_host_step_inside(heddle, trips):
    net = Net()
    rows, step = net.input(4, 40), net.weight(40)
    outer = loop_body(net)
    index, goes_on, value = outer.inputs
    row = outer.node("Gather", rows, index)
    count = outer.node("Size", outer.node("NonZero", outer.node("Greater", row, 1.0)))
    inner = loop_body(net)
    bumped = inner.node(
        "If",
        inner.node("Greater", total(inner, inner.inputs[2]), 0.0),
        then_branch=branch(net, "Sub", inner.inputs[2], row),
        else_branch=branch(net, "Add", inner.inputs[2], step),
    )
    value = outer.node("Loop", count, "", value, body=inner.end(inner.inputs[1], bumped))
    limit = net.feed(np.array(4)) if trips == "fed" else trips
    net.output(*net.multiple(2, "Loop", limit, "", net.input(40), body=outer.end(goes_on, value, count)))
    heddle.compare(net)


@pytest.mark.parametrize("length", [3, 150])
def test_scans_along_any_axis_in_either_direction(heddle, length):
    net = Net()
    body = Body(net, (FLOAT, [2]), (FLOAT, [2]), (FLOAT, [2]))
    state = body.node("Add", body.inputs[0], body.node("Mul", *body.inputs[1:]))
    results = net.multiple(
        3,
        "Scan",
        net.input(2),
        net.input(length, 2),
        net.input(2, length),
        body=body.end(state, state, body.inputs[2]),
        num_scan_inputs=2,
        scan_input_axes=[0, -1],
        scan_input_directions=[1, 0],
        scan_output_axes=[1, 0],
        scan_output_directions=[0, 1],
    )
    net.output(*results)
    heddle.compare(net)


def test_a_run_with_more_segments_than_stay_loaded(heddle):
    net = Net()
    body = loop_body(net, 0)
    zeros = body.node("ConstantOfShape", body.node("Unsqueeze", body.inputs[0], [0]))
    net.check("Loop", 270, True, body=body.end(body.inputs[1], body.node("Size", zeros)))
    assert heddle.run(net)[net.graph.output[0].name].tolist() == list(range(270))


def test_faults_in_a_run_name_the_node(heddle):
    net = Net()
    body = loop_body(net)
    longer = body.node("Concat", body.inputs[2], body.inputs[2], axis=0)
    graph = body.end(body.inputs[1], longer, longer)
    net.output(*net.multiple(2, "Loop", net.feed(np.array(3)), "", net.input(1), body=graph, name="doubling"))
    assert "'doubling' (Loop): a scan output is f32[2] in one iteration and f32[4]" in heddle.refusal(net)

    net = Net()
    x = net.input(2)
    net.check(
        "If", x, then_branch=branch(net, "Neg", x), else_branch=branch(net, "Abs", "nowhere"), name="choice"
    )
    assert (
        "node 'choice' (If): node 'body2_Abs_0' (Abs): nothing computes its input 'nowhere'"
        in heddle.refusal(net)
    )
    net.graph.node[0].attribute[0].g.node[0].op_type = "Levitate"
    assert "Levitate" in heddle.refusal(net)


# ---- Sequences ----


def test_sequences_inside_a_model(heddle):
    net = Net()
    x = net.input(5, 4)
    parts = net.node("SplitToSequence", x, 2)
    edited = net.node("SequenceErase", net.node("SequenceInsert", parts, net.input(3, 4), 1), -2)
    net.check("ConcatFromSequence", edited, axis=0)
    net.check("SequenceLength", edited)
    net.check("SequenceAt", net.node("OptionalGetElement", net.node("Optional", edited)), -1)
    columns = net.node("SplitToSequence", x, axis=1, keepdims=0)
    net.check("ConcatFromSequence", columns, axis=-2, new_axis=1)
    heddle.compare(net)

    net.output(parts)
    assert f"output '{parts}': '{parts}' is a sequence" in heddle.refusal(net)


def listing_loop(net, trips, reads_last):
    rows = net.input(300, 2, 3)
    body = loop_body(net)
    index, goes_on, items = body.inputs
    tensors = helper.make_sequence_type_proto(helper.make_tensor_type_proto(FLOAT, None))
    body.declared[2].type.CopyFrom(tensors)
    row = body.node("Gather", rows, index)
    row = body.node("Add", row, body.node("SequenceAt", items, -1)) if reads_last else row
    graph = body.end(goes_on, body.node("SequenceInsert", items, row))
    first = net.node("SequenceConstruct", net.weight(2, 3))
    gathered = net.node("Loop", net.feed(np.array(trips)), "", first, body=graph)
    net.check("ConcatFromSequence", gathered, axis=-1)
    net.check("ConcatFromSequence", net.node("SequenceInsert", gathered, net.input(2, 3)), axis=1, new_axis=1)
    net.check("SequenceLength", gathered)


def test_a_loop_that_appends_to_a_sequence_is_compiled_once(heddle):
    net = Net()
    listing_loop(net, 300, reads_last=False)
    heddle.compare(net)
    assert bench(heddle, net)["launches"] < 15


def test_a_loop_that_reads_its_sequence(heddle):
    net = Net()
    listing_loop(net, 3, reads_last=True)
    heddle.compare(net)


# ---- Functions ----


def function(name, inputs, outputs, nodes, **details):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, outputs, nodes, opsets, **details)


def with_functions(net, *functions):
    model = net.model()
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    net.model = lambda: model
    return net


def test_functions_call_functions_with_attributes_and_defaults(heddle):
    leaky = helper.make_node("LeakyRelu", ["x"], ["t"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", 1, ref_attr_name="slope"))
    clip = helper.make_node("Clip", ["t", "least"], ["y"])
    inner = function(
        "Leak", ["x", "least"], ["y"], [leaky, clip], attribute_protos=[helper.make_attribute("slope", 0.5)]
    )
    passing = helper.make_node("Leak", ["x"], ["t"], domain="local")
    passing.attribute.append(helper.make_attribute_ref("slope", 1, ref_attr_name="first"))
    second = helper.make_node("Leak", ["t"], ["y"], domain="local")
    outer = function("Twice", ["x"], ["y", "t"], [passing, second], attributes=["first"])

    net = Net()
    x = net.input(12)
    net.output(*net.multiple(2, "Twice", x, domain="local", first=0.25))
    net.check("Leak", x, -0.125, domain="local")
    values = net.feeds[x]
    wanted = [
        np.maximum(values, values / 8),
        np.maximum(values, values / 4),
        np.maximum(values, values / 2).clip(-0.125),
    ]
    names = [output.name for output in net.graph.output]
    assert_close(heddle.run(with_functions(net, inner, outer)), dict(zip(names, wanted, strict=True)))


def test_functions_that_never_end_are_refused(heddle):
    def calling(*callees):
        return [
            helper.make_node(name, ["x"], [f"y{index}"], domain="local") for index, name in enumerate(callees)
        ]

    def refusal(*functions):
        net = Net()
        net.check("F0", net.input(2), domain="local")
        return heddle.refusal(with_functions(net, *functions))

    cycle = [function(f"F{n}", ["x"], ["y0"], calling(f"F{1 - n}")) for n in range(2)]
    assert "function 'F0' calls itself" in refusal(*cycle)
    doubling = [function(f"F{n}", ["x"], ["y0"], calling(f"F{n + 1}", f"F{n + 1}")) for n in range(40)]
    assert "more than 100000 nodes" in refusal(*doubling)
    deep = [function(f"F{n}", ["x"], ["y0"], calling(f"F{n + 1}")) for n in range(99)]
    assert "nest more than 48 deep" in refusal(*deep)


def test_a_warm_start_has_the_notes_of_a_cold_one(heddle):
    net = Net()
    net.output(net.node("NonZero", net.node("Relu", net.input(5))))
    (heddle.folder / "other.sched").write_text('tuned on "another" { kernel "none" { } }')
    for start in "cold", "warm":
        done = heddle.attempt(net, None, "--device", "cpu", "--schedule", "other.sched")
        assert done.returncode == 0 and 'was tuned on "another"' in done.stderr, start
