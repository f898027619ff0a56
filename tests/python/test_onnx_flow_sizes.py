"""Branches and loops whose tensors change size, and plans that run out of the room that they guessed."""

import json

import numpy as np
import pytest
from flow_support import FLOAT, INT64, Body, FlowNet, branch, is_one_plan, loop_body, total
from support import assert_close
from test_export import export


def uneven_branches(net, x, shorter):
    return net.node(
        "If",
        net.node("Greater", total(net, x), 0.0),
        then_branch=branch(net, "Concat", x, x, axis=0),
        else_branch=branch(net, "Slice", x, [0], [shorter]),
    )


@pytest.mark.parametrize("shorter", [0, 2])
def test_branches_of_different_shapes(heddle, device, shorter):
    net = FlowNet()
    x = net.input(5, 3)
    net.check("MatMul", uneven_branches(net, x, shorter), net.weight(3, 2))
    for _ in range(2):
        heddle.compare(net, device)
        net.feeds[x] = -net.feeds[x]
    assert is_one_plan(heddle, net, device)


def test_a_size_from_a_branch_is_broadcast_when_it_is_1(heddle):
    net = FlowNet()
    x = net.input(5, 3)
    net.check("Add", uneven_branches(net, x, 1), net.input(10, 3))
    for _ in range(2):
        heddle.compare(net)
        net.feeds[x] = -net.feeds[x]


def test_a_loop_slices_by_its_counter(heddle, device):
    net = FlowNet()
    x = net.input(200, 3)
    body = loop_body(net)
    index, goes_on, so_far = body.inputs
    start = body.node("Mul", body.node("Unsqueeze", index, [0]), 2)
    window = body.node("Slice", x, start, body.node("Add", start, 4))
    prefix = body.node("ReduceMax", body.node("Slice", x, [0], body.node("Add", start, 1)), [0])
    graph = body.end(goes_on, body.node("Add", so_far, window), prefix)
    net.output(*net.multiple(2, "Loop", 90, "", net.input(4, 3), body=graph))
    heddle.compare(net, device)
    assert is_one_plan(heddle, net, device)


def decoder(prompt, steps, width=8, words=50):
    """Greedy decoding with a cache. The first iteration takes the prompt, and each later one a token."""
    net = FlowNet(seed=3)
    table, keys, values = net.weight(words, width), net.weight(width, width), net.weight(width, width)
    tokens = net.feed(np.array(prompt), ["tokens"])
    most = net.feed(np.array(steps))
    body = Body(net, (INT64, []), (9, []), (INT64, None), (FLOAT, None), (FLOAT, None))
    x = body.node("Gather", table, body.inputs[2])
    caches = [
        body.node("Concat", past, body.node("MatMul", x, weights), axis=0)
        for past, weights in zip(body.inputs[3:], (keys, values), strict=True)
    ]
    scores = body.node("MatMul", body.node("Slice", x, [-1], [1 << 40]), body.node("Transpose", caches[0]))
    mixed = body.node("MatMul", body.node("Softmax", body.node("Div", scores, 30.0)), caches[1])
    logits = body.node("MatMul", body.node("Sin", mixed), body.node("Transpose", table))
    token = body.node("ArgMax", logits, axis=1, keepdims=0)
    goes_on = body.node("Not", body.node("Equal", body.node("Squeeze", token), words))
    empty = np.zeros((0, width), np.float32)
    graph = body.end(goes_on, token, *caches, token)
    net.output(*net.multiple(4, "Loop", most, True, tokens, empty, empty, body=graph, name="decode")[2:])
    return net


def test_greedy_decoding_is_one_plan(heddle, back_end):
    for steps in 1, 12:
        heddle.compare(decoder([3, 1, 4], steps), back_end)
    assert is_one_plan(heddle, decoder([3, 1, 4], 12), back_end)


def test_a_cache_in_a_loop_grows_in_place(heddle):
    path = decoder([3, 1, 4], 12).save(heddle.folder / "model.onnx")
    shown = heddle("show", "passes", path, "--shape=x0=3", "--after=assign_in_place").stdout
    joins = [line for line in shown.splitlines() if line.startswith("concat")]
    assert len(joins) == 2 and all(line.endswith("elided") for line in joins)


def test_verify_and_explain_take_a_loop_that_grows(heddle):
    heddle.compare(decoder([3, 1], 3))
    flags = "model.onnx", "--input=x0=input0.npy", "--input=x1=input1.npy", "--device=cpu"
    done = heddle("verify", *flags, "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 0 and "unchecked" not in done.stdout
    assert (
        "Softmax" in str(report["kernels"])
        and [each["verdict"] for each in report["outputs"]] == ["agrees"] * 2
    )
    assert "Softmax" in heddle("explain", *flags).stdout


def test_a_run_that_needs_more_room_gets_it(heddle, device):
    heddle.environment["HEDDLE_LOOP_ROOM"] = "4"
    for steps in 4, 5, 40:
        heddle.compare(decoder([3], steps), device)


def test_a_tensor_that_doubles_gets_room_too(heddle):
    net = FlowNet()
    body = loop_body(net)
    longer = body.node("Concat", body.inputs[2], body.node("Neg", body.inputs[2]), axis=0)
    net.check("Loop", net.feed(np.array(13)), "", net.input(1), body=body.end(body.inputs[1], longer))
    heddle.compare(net)


def test_a_loop_resizes_to_sizes_from_data(heddle):
    """As a detector does to paste each mask into its box."""
    net = FlowNet()
    masks, sizes = net.input(20, 1, 1, 4, 4), net.feed(net.random.integers(1, 12, (20, 2)))
    body = loop_body(net)
    index, goes_on, found = body.inputs
    size = body.node("Concat", [1, 1], body.node("Max", body.node("Gather", sizes, index), 1), axis=0)
    resized = body.node("Resize", body.node("Gather", masks, index), "", "", size, mode="linear")
    more = body.node("Concat", found, body.node("Reshape", total(body, resized), [1]), axis=0)
    net.check("Loop", net.feed(np.array(20)), "", np.zeros(0, np.float32), body=body.end(goes_on, more))
    heddle.compare(net)
    assert is_one_plan(heddle, net)


def test_a_bundle_decodes_any_prompt_and_refuses_to_outgrow_its_room(heddle):
    heddle.environment["HEDDLE_LOOP_ROOM"] = "16"
    export(heddle, decoder([3], 1), "--shape=x0=1..8", "--device=cpu")
    bundle = heddle.folder / "net.hdb"
    for net in decoder([7], 16), decoder([2, 7, 1, 8, 2], 9):
        assert_close(heddle.run(bundle, net.feeds), net.expected())
    assert "room for only 16 iterations in layer 'decode'" in heddle.refusal(bundle, decoder([7], 17).feeds)


def test_one_plan_scans_any_length_and_branches_on_it(heddle, device):
    def model(length):
        net = FlowNet()
        start, weights = net.input(4), net.weight(4, 4)
        x = net.feed(net.values(length, 4), ["steps", 4])
        body = Body(net, (FLOAT, [4]), (FLOAT, [4]))
        state = body.node(
            "Tanh", body.node("Add", body.node("MatMul", body.inputs[0], weights), body.inputs[1])
        )
        graph = body.end(state, state)
        states = net.multiple(2, "Scan", start, x, body=graph, num_scan_inputs=1, scan_input_directions=[1])[
            1
        ]
        # The first branch fits one length alone.
        is_three = net.node("Equal", net.node("Size", x), 12)
        net.check(
            "If",
            is_three,
            then_branch=branch(net, "Reshape", states, [2, 6]),
            else_branch=branch(net, "Neg", states),
        )
        return net

    export(heddle, model(5), "--shape=x1=1..40x4", "--device", device)
    for length in 1, 3, 7:
        net = model(length)
        assert_close(heddle.run(heddle.folder / "net.hdb", net.feeds, device), net.expected(), 1e-4)
