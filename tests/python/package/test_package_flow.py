"""Branches and loops through the Python package, where one model sees many runs."""

import heddle as package
import numpy as np
from flow_support import FLOAT, Body, FlowNet
from onnx import helper
from support import assert_close
from test_onnx_flow_sizes import decoder


def test_runs_within_and_beyond_the_room_take_turns(tmp_path, monkeypatch):
    monkeypatch.setenv("HEDDLE_LOOP_ROOM", "4")
    model = package.compile(decoder([3], 1).save(tmp_path / "model.onnx"), device="cpu")
    for prompt, steps in ([3], 2), ([3], 9), ([5], 3), ([2, 4], 3), ([1, 1], 20), ([7, 7, 7], 4):
        net = decoder(prompt, steps)
        assert_close(model.run(net.feeds), net.expected())


def merged_decoder():
    """As Optimum merges a decoder for prompts with one for later tokens."""
    net = FlowNet()
    x = net.feed(net.values(1, 3, 4), [1, "tokens", 4])
    uses_cache = net.feed(np.array([False]))
    past = net.feed(net.values(1, 0, 4), [1, "past", 4])
    weights, branches = net.weight(4, 4), {}
    for name in "then_branch", "else_branch":
        body = Body(net)
        keys = body.node("MatMul", x, weights)
        if name == "then_branch":
            keys = body.node("Concat", past, keys, axis=1)
        branches[name] = body.end(body.node("MatMul", x, body.node("Transpose", keys, perm=[0, 2, 1])), keys)
    scores, present = net.multiple(2, "If", uses_cache, **branches, name="merged")
    net.output(scores)
    net.graph.output.append(helper.make_tensor_value_info(present, FLOAT, [1, "total", 4]))
    return net


def test_a_merged_decoder_keeps_its_cache_in_a_session(tmp_path, heddle, device):
    net = merged_decoder()
    path = net.save(tmp_path / "model.onnx")
    session = package.compile(path, device=device, state="x2=merged_1").session()
    for step in range(4):
        net.feeds |= {"x0": net.values(1, 1 if step else 3, 4), "x1": np.array([step > 0])}
        expected = net.expected()
        found = session(net.feeds["x0"], net.feeds["x1"])
        assert_close({"scores": found}, {"scores": expected["merged_0"]})
        net.feeds["x2"] = expected["merged_1"]
    np.save(tmp_path / "yes.npy", [True])
    flags = "--state=x2=merged_1", "--input=x1=yes.npy", "--shape=x0=1x1x4", "--shape=x2=1x5x4"
    shown = heddle("show", "passes", path, *flags, "--after=assign_slots").stdout
    assert [line.endswith("elided") for line in shown.splitlines() if line.startswith("concat")] == [True]
