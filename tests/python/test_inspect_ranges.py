"""verify, tune and explain on plans for a range of sizes, with state, and with sizes from data."""

import json

import numpy as np
import pytest
import stateful_nets
from cli_support import Shell, declare
from onnx import TensorProto, helper
from test_tune import Bench

# An op that goes wrong past column 8, and a rule that takes it only where the columns vary.
WRONG_OP = """
op softsign(x[N, C]) -> y[N, C] {
  algorithm right { y[n, c] = x[n, c] / (1 + abs(x[n, c])) }
  algorithm wrong { y[n, c] = x[n, c] / ((c > 8 ? 2 : 1) + abs(x[n, c])) }
}
"""
WRONG_RULE = "version 2\nschedule softsign on cpu, cuda, opencl when varies(C) { algorithm wrong }\n"
DECODER = [
    *("--state", "auto"),
    *("--shape", "input_ids=1x1..6"),
    *("--shape", "past_key_values.0.key=1x2x0..12x8"),
    *("--shape", "attention_mask=1x1..18"),
]


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], output, **attributes)


def report_of(shell, command, *flags, status=0):
    return json.loads(shell.call(command, *flags, "--json", status=status).stdout)


def shapes_of(report):
    return list(dict.fromkeys(kernel["shapes"] for kernel in report["kernels"]))


def plant(shell):
    shell.file("wrong.op", WRONG_OP.encode())
    shell.file("wrong.sched", WRONG_RULE.encode())
    return "model.onnx", "--ops", "wrong.op", "--schedule", "wrong.sched"


def squashing_model(shell):
    nodes = [
        node("Softmax", "x", "shares"),
        node("Softsign", "shares", "planted"),
        node("Tanh", "planted", "squashed"),
        node("ReduceMean", "squashed", "y", axes=[1]),
    ]
    shell.model(nodes, [declare("x", ["n", "m"])], [declare("y", ["n", 1])])


def test_a_range_is_verified_at_its_ends_and_between(shell, device):
    squashing_model(shell)
    flags = "model.onnx", "--shape", "1..4x2..30", "--device", device
    report = report_of(shell, "verify", *flags)
    assert shapes_of(report) == ["1x2", "3x17", "4x30"] and len(report["outputs"]) == 3
    assert {row["verdict"] for row in report["kernels"] + report["outputs"]} == {"agrees"}
    given = shell.array(np.ones((2, 5), np.float32))
    assert shapes_of(report_of(shell, "verify", *flags, "--input", given)) == ["2x5"]


def test_a_fault_that_only_the_ranged_plan_has_is_blamed_on_its_layer(shell, device):
    squashing_model(shell)
    flags = *plant(shell), "--device", device
    assert report_of(shell, "verify", *flags, "--shape", "4x30")["passed"]
    report = report_of(shell, "verify", *flags, "--shape", "1..4x2..30", "--reproducer", "small", status=1)
    assert report["layer"] == "planted" and shapes_of(report) == ["1x2", "3x17"]
    assert "with inputs of 3x17" in report["conclusion"]
    assert "With fixed sizes, the same layers agree" in report["conclusion"]
    assert "softsign" in (shell.folder / "small/reproducer.net").read_text()


def test_only_sizes_that_the_model_takes_are_tried(shell):
    nodes = [node("Reshape", "x fours", "rows"), node("Softmax", "rows", "y")]
    shell.model(nodes, [declare("x", ["n"])], [declare("y", ["r", 4])], {"fours": np.int64([-1, 4])})
    assert shapes_of(report_of(shell, "verify", "model.onnx", "--shape", "1..40")) == ["4", "24", "40"]


def test_kernels_after_a_count_are_verified_as_they_run(shell, device):
    nodes = [
        node("Relu", "x", "positive"),
        node("NonZero", "positive", "places"),
        node("Cast", "places", "floats", to=TensorProto.FLOAT),
        node("Softsign", "floats", "planted"),
    ]
    shell.model(nodes, [declare("x", ["n", 8])], [declare("planted", [2, "count"])])
    for shape in ("6x8", "1..6x8"):
        flags = "--shape", shape, "--device", device
        assert report_of(shell, "verify", "model.onnx", *flags)["passed"]
        assert report_of(shell, "verify", *plant(shell), *flags, status=1)["layer"] == "planted"


@pytest.mark.parametrize("precision", ["f32", "f16"])
def test_both_plans_of_a_session_are_verified(shell, precision):
    stateful_nets.decoder(1).save(shell.folder)
    report = report_of(shell, "verify", "stateful.onnx", *DECODER, "--precision", precision)
    tokens_and_masks = {tuple(shapes.split(", ")[:2]) for shapes in shapes_of(report)}
    assert {("1x1", "1x1"), ("1x1", "1x13"), ("1x2", "1x2"), ("1x6", "1x18")} < tokens_and_masks
    assert {row["verdict"] for row in report["kernels"] + report["outputs"]} == {"agrees"}


@pytest.mark.parametrize(
    "make", [stateful_nets.recurrent, stateful_nets.fixed_cache, stateful_nets.distinct_values]
)
def test_other_kinds_of_state_are_verified(shell, make):
    make().save(shell.folder)
    assert report_of(shell, "verify", "stateful.onnx", "--state", "auto")["passed"]


def test_a_branch_that_has_no_meaning_at_some_sizes_is_no_fault(shell):
    def branch(*nodes):
        return helper.make_graph(nodes, "branch", [], [declare(nodes[-1].output[0], None)])

    nodes = [
        node("Size", "x", "length"),
        node("Greater", "length three", "is_long"),
    ]
    long = branch(node("Conv", "x w", "filtered"), node("ReduceMax", "filtered", "most"))
    choice = node("If", "is_long", "y", then_branch=long, else_branch=branch(node("ReduceSum", "x", "total")))
    weights = {"three": np.int64(3), "w": np.ones((1, 1, 4), np.float32)}
    shell.model([*nodes, choice], [declare("x", [1, 1, "n"])], [declare("y", [1, 1, 1])], weights)
    report = report_of(shell, "verify", "model.onnx", "--shape", "1x1x1..9")
    assert [output["shapes"] for output in report["outputs"]] == ["1x1x1", "1x1x5", "1x1x9"]


def slow_layers(bench, *flags):
    """Of the two that the bench has, and what the command said."""
    done = bench.shell.call("bench", *flags, "--runs=1", "--profile", "--json")
    return sum(launch["gflops"] > 0 for launch in json.loads(done.stdout)["profile"]), done.stderr


def test_records_for_a_range_serve_its_plan(heddle):
    bench = Bench(heddle)
    bench.model[-2:] = ["--shape", "1..64x32"]
    keys = {kernel["key"] for kernel in bench.tune()["kernels"]}
    assert keys == {"abs(f32[1..64x32])", "relu(f32[1..64x32])"}
    assert 'for "1..64x32" {' in bench.file.read_text()
    given = "--input", bench.shell.array(np.ones((7, 32), np.float32))
    assert slow_layers(bench, *bench.model, *given)[0] >= 2
    assert slow_layers(bench, *bench.model, *given, "--schedule", "tuned.sched") == (0, "")
    bench.shell.call("export", *bench.model, "--schedule", "tuned.sched", "--output", "net.hdb")
    assert slow_layers(bench, "net.hdb", *given)[0] == 0
    bench.model[-1] = "32x32"
    bench.tune()
    for shape in ("32x32", "1..64x32"):
        assert slow_layers(bench, *bench.model[:-1], shape, "--schedule", "tuned.sched") == (0, "")


def test_a_candidate_that_is_wrong_at_a_small_size_is_dropped(heddle):
    bench = Bench(heddle)
    ops = (heddle.folder / "own.op").read_text()
    wrong = "algorithm quick { y[n, c] = max(x[n, c], 0) + (n + N < 3 ? 1 : 0) }"
    bench.shell.file("own.op", ops.replace("algorithm quick { y[n, c] = max(x[n, c], 0) }", wrong).encode())
    bench.model[-2:] = ["--shape", "1..64x32"]
    assert bench.tune("--own-rules")["wrong"] > 0 and "own turned" not in bench.file.read_text()


def test_the_plan_of_a_session_is_tuned(heddle):
    bench = Bench(heddle)
    nodes = [
        node("Abs", "x", "new"),
        node("Concat", "past new", "present", axis=0),
        node("Relu", "present", "y"),
    ]
    inputs = [declare("x", [8, 32]), declare("past", ["p", 32])]
    bench.shell.model(nodes, inputs, [declare("y", ["n", 32]), declare("present", ["n", 32])])
    bench.model[-2:] = ["--state", "past=present@0", "--shape", "past=0..56x32"]
    report = bench.tune("--own-rules")
    assert report["wrong"] == report["failed"] == 0 and "relu(f32[8..64x32])" in bench.file.read_text()
    assert slow_layers(bench, *bench.model)[0] >= 2
    assert slow_layers(bench, *bench.model, "--schedule", "tuned.sched") == (0, "")


def work_of(shell, *flags):
    report = report_of(shell, "explain", "model.onnx", *flags, "--seconds", 0.01)
    return [report["launches"][-1][kind] for kind in ("operations", "bytes")]


def test_work_is_counted_at_the_live_sizes(shell):
    shell.model([node("MatMul", "x x", "y")], [declare("x", ["n", "n"])], [declare("y", ["n", "n"])])
    given = shell.array(np.ones((10, 10), np.float32))
    operations, size = work_of(shell, "--shape", "1..256x1..256", "--input", given)
    assert operations == 2 * 10**3 and 2 * 400 <= size <= 4 * 400


def test_work_is_counted_at_the_sizes_that_data_gives(shell):
    nodes = [node("Compress", "x keep", "rows", axis=0), node("MatMul", "rows w", "y")]
    inputs = [declare("x", [50, 16]), declare("keep", [50], np.bool_)]
    shell.model(nodes, inputs, [declare("y", ["n", 16])], {"w": np.ones((16, 16), np.float32)})
    few, more = (work_of(shell, "--input", "keep=" + shell.array(np.arange(50) < n)) for n in (3, 40))
    assert [few, more] == [[n * 2 * 16 * 16, 4 * (2 * n * 16 + 16 * 16)] for n in (3, 40)]


def test_a_condition_names_its_layer(shell):
    inputs = [declare("a", ["n"]), declare("b", ["m"])]
    shell.model([node("Add", "a b", "total")], inputs, [declare("total", ["n"])])
    shell.call("export", "model.onnx", "--shape", "a=2..9", "--shape", "b=2..9", "--output", "net.hdb")
    a, b = (shell.array(np.ones(n, np.float32), f"{n}.npy") for n in (3, 4))
    shell.refused(
        "run", "net.hdb", "--input", a, "--input", b, saying=["n must equal m, in node 'total' (Add)"]
    )
