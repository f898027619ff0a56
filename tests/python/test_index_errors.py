"""An index out of range in a gather or a scatter is an error that names the node."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto
from support import Net

# The operator, its data's shape, valid indices, its other inputs' shapes, and its attributes.
LOOKUPS = {
    "Gather": ((3, 5), np.arange(600).reshape(20, 30) % 10 - 5, [], {"axis": 1}),
    "GatherElements": ((5, 3), [[4, -5, 0]], [], {}),
    "GatherND": ((5, 5, 2), [[4, -5], [1, 1]], [], {}),
    "ScatterElements": ((5, 3), [[4, -5, 0]], [(1, 3)], {}),
    "ScatterND": ((5, 5, 2), [[4, -5], [1, 1]], [(2, 2)], {}),
}


def lookup(op, last=None, is_constant=False, dtype=np.int64):
    shape, indices, others, attributes = LOOKUPS[op]
    indices = np.array(indices, dtype)
    if last is not None:
        indices.flat[-1] = last
    net = Net()
    at = net.constant(indices) if is_constant else net.feed(indices)
    inputs = [net.input(*shape), at, *(net.input(*other) for other in others)]
    net.check("Relu", net.node(op, *inputs, name="look up", **attributes))
    return net


def assert_refused(done, value):
    assert done.returncode == 1
    assert "look up" in done.stderr and f"but one is {value}\n" in done.stderr


@pytest.mark.parametrize("op", LOOKUPS)
def test_a_run_reports_it(heddle, back_end, op):
    heddle.compare(lookup(op), back_end)
    for value in (5, -6, 2**32 + 1):
        assert_refused(heddle.attempt(lookup(op, value), None, "--device", back_end), value)
        assert not (heddle.folder / "out.npz").exists()


@pytest.mark.parametrize("op", LOOKUPS)
def test_compiling_reports_a_constant(heddle, op):
    message = heddle.refusal(lookup(op, 5, is_constant=True))
    assert "look up" in message and ("but one is 5" in message or "index 5 is out of range" in message)


def test_indices_that_the_model_computes(heddle, back_end):
    for classes, is_right in ((4, True), (9, False)):
        net = Net()
        best = net.node("ArgMax", net.feed(np.eye(classes, dtype="f")), axis=1, keepdims=0)
        at = net.node("Cast", net.node("Add", best, 1), to=TensorProto.INT32)
        net.check("Gather", net.weight(5), at, name="look up")
        if is_right:
            heddle.compare(net, back_end)
        else:
            assert "look up" in heddle.attempt(net, None, "--device", back_end).stderr


def test_a_target_beyond_the_classes(heddle):
    for target, is_right in ((-100, True), (4, False)):
        net = Net()
        targets = net.feed(np.array([1, target, 3]))
        net.check("NegativeLogLikelihoodLoss", net.input(3, 4), targets, ignore_index=-100, name="look up")
        if is_right:
            heddle.compare(net)
        else:
            assert_refused(heddle.attempt(net, None, "--device", "cpu"), target)


def test_a_bundle_and_plain_c_report_it(heddle):
    net = lookup("GatherElements", 7, dtype=np.int32)
    net.save(heddle.folder / "net.onnx")
    assert heddle("export", "net.onnx", "--target", "cpu", "--output", "net.hdb").returncode == 0
    assert_refused(heddle.attempt(heddle.folder / "net.hdb", net.feeds), 7)

    assert heddle("export", "net.onnx", "--emit", "c", "--output", "net").returncode == 0
    (heddle.folder / "main.c").write_text(
        '#include "net/net.h"\n#include <stdio.h>\n'
        "int main(void) {\n"
        "  static net_memory memory;\n"
        "  float x[15] = {0}, y[3];\n"
        "  puts(net_run(&memory, (int32_t[]){0, 7, 0}, x, y));\n"
        "  return net_run(&memory, (int32_t[]){0, 4, 0}, x, y) != NULL;\n"
        "}\n"
    )
    sources = [str(path) for path in heddle.folder.rglob("*.c")]
    subprocess.run(["cc", "-Wall", "-Werror", *sources, "-lm", "-o", heddle.folder / "main"], check=True)
    done = subprocess.run([heddle.folder / "main"], capture_output=True, text=True, check=True)
    assert "look up" in done.stdout


def test_a_users_op_can_ask_for_the_test(heddle):
    (heddle.folder / "pick.op").write_text(
        "op pick(x[I], at[J]) -> y[J] {\n"
        '  require at[j] in 1 .. I, "places count from 1 to {I}"\n'
        "  y[j] = x[at[j] - 1]\n"
        "}\n"
    )
    net = Net()
    net.check("pick", net.input(3), net.feed(np.array([3, 0])), domain="mine", name="look up")
    done = heddle.attempt(net, None, "--device", "cpu", "--ops", "pick.op")
    assert_refused(done, 0)
    assert "places count from 1 to 3" in done.stderr
