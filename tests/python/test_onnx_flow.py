"""Branches and loops that are parts of one plan: their values, and what each tool makes of them."""

import json

import numpy as np
import pytest
from flow_support import FLOAT, INT64, Body, FlowNet, RandomNet, branch, is_one_plan, loop_body, total
from onnx import helper
from support import assert_close
from test_export import deploy, export
from test_export_code import build_and_run, runtime_flags
from test_tune import OPS, RULES


def recurrence(steps=60, width=8, dtype=np.float32):
    """A Scan, and a branch on its last state."""
    net = FlowNet()
    element = FLOAT if dtype == np.float32 else 10
    weights = net.constant(net.values(width, width, dtype=dtype) / dtype(width))
    body = Body(net, (element, [2, width]), (element, [2, width]))
    state = body.node("Tanh", body.node("Add", body.node("MatMul", body.inputs[0], weights), body.inputs[1]))
    starts = net.input(2, width, dtype=dtype), net.input(steps, 2, width, dtype=dtype)
    last, states = net.multiple(
        2, "Scan", *starts, body=body.end(state, state), num_scan_inputs=1, name="scan"
    )
    chosen = net.node(
        "If",
        net.node("Greater", total(net, last), dtype(0)),
        then_branch=branch(net, "MatMul", last, weights),
        else_branch=branch(net, "Exp", last),
        name="choice",
    )
    net.output(chosen, states)
    return net


def flags_for(heddle, net):
    for name, array in net.feeds.items():
        np.save(heddle.folder / f"{name}.npy", array)
    return [net.save(heddle.folder / "model.onnx"), *(f"--input={name}={name}.npy" for name in net.feeds)]


def test_a_recurrence_and_a_branch_are_one_plan(heddle, back_end):
    net = recurrence()
    for _ in range(2):
        heddle.compare(net, back_end)
        net.feeds = {name: -array for name, array in net.feeds.items()}
    assert is_one_plan(heddle, net, back_end)


def test_halves_and_lower_precisions(heddle):
    heddle.compare(recurrence(dtype=np.float16))
    net = recurrence()
    assert_close(heddle.run(net, flags=["--precision=f16"]), net.expected(), 2e-2)


def test_carried_values_change_together(heddle, device):
    """They rotate, one through an op that a rewrite removes, and the stack takes an old value."""
    net = FlowNet()
    body = loop_body(net, 4)
    a, b, c, d = body.inputs[2:]
    graph = body.end(body.inputs[1], body.node("Mul", b, 1.0), c, body.node("Add", a, b), d, a)
    starts = [net.feed(np.full(3, value / 1e9, np.float32)) for value in range(4)]
    net.output(*net.multiple(5, "Loop", 91, "", *starts, body=graph))
    heddle.compare(net, device)


def test_a_loop_updates_its_cache_in_place(heddle):
    net = FlowNet()
    body = loop_body(net)
    index, goes_on, cache = body.inputs
    row = body.node(
        "Sin", body.node("Gather", cache, body.node("Unsqueeze", body.node("Sub", index, 1), [0]))
    )
    graph = body.end(goes_on, body.node("ScatterND", cache, body.node("Reshape", index, [1, 1]), row))
    net.check("Loop", net.feed(np.array(40)), "", net.input(50, 4), body=graph)
    heddle.compare(net)
    shown = heddle("show", "passes", *flags_for(heddle, net), "--after=assign_in_place").stdout
    assert shown.count("elided") == 2  # the cache and the counter


def mapping_loop(net, x, trips):
    """Adds a function of each row of x to a list, as PyTorch exports a loop over `x.unbind()`."""
    rows = net.node("SplitToSequence", x, keepdims=0)
    first = net.node("SequenceConstruct", net.weight(2, 3))
    trips = trips or net.node("SequenceLength", rows)
    body = loop_body(net)
    index, goes_on, items = body.inputs
    body.declared[2].type.CopyFrom(
        helper.make_sequence_type_proto(helper.make_tensor_type_proto(FLOAT, None))
    )
    longer = body.node("SequenceInsert", items, body.node("Sin", body.node("SequenceAt", rows, index)))
    mapped = net.node("Loop", trips, "", first, body=body.end(goes_on, longer))
    net.check("ConcatFromSequence", mapped, axis=-1)
    net.check("ConcatFromSequence", net.node("SequenceInsert", mapped, net.weight(2, 3)), axis=1, new_axis=1)
    net.check("SequenceAt", mapped, -2)
    return net


def test_a_loop_reads_one_list_and_adds_to_another(heddle, device):
    net = FlowNet()
    heddle.compare(mapping_loop(net, net.input(90, 2, 3), None), device)
    assert is_one_plan(heddle, net, device)


def test_a_fault_ends_a_loop_that_nothing_else_would(heddle, device):
    net = FlowNet()
    rows = net.input(5, 2)
    body = loop_body(net)
    more = body.node("Add", body.inputs[2], body.node("Gather", rows, body.inputs[0]))
    net.check("Loop", "", True, net.input(2), body=body.end(body.inputs[1], more))
    done = heddle.attempt(net, None, "--device", device)
    assert done.returncode == 1 and "an index must be from -5 to 4" in done.stderr


def test_a_branch_that_would_fail_does_so_only_if_it_is_taken(heddle):
    net = FlowNet()
    x = net.feed(np.ones(6, np.float32))
    unfit = branch(net, "Reshape", x, [4])
    net.check(
        "If", net.node("Less", total(net, x), 0.0), then_branch=unfit, else_branch=branch(net, "Neg", x)
    )
    assert heddle.run(net)[net.graph.output[0].name].tolist() == [-1] * 6
    net.feeds[x] = -net.feeds[x]
    assert "(Reshape)" in heddle.refusal(net)


def test_a_deep_nest_that_cannot_be_one_plan_is_not_tried_forever(heddle):
    net = FlowNet()
    x = net.input(70)
    bodies = [loop_body(net) for _ in range(28)]
    is_positive = net.node("Greater", total(net, x), 0.0)
    ranks = {"then_branch": branch(net, "Neg", x), "else_branch": branch(net, "Unsqueeze", x, [0])}
    value = total(net, net.node("If", is_positive, **ranks))
    for body in reversed(bodies):
        value = net.node("Loop", 1, "", 0.0, body=body.end(body.inputs[1], value), name=f"{body.prefix}_loop")
    net.output(value)
    shown = heddle("show", "graph", net.save(heddle.folder / "model.onnx"))
    assert "# the rest is compiled when a run reaches it" in shown.stdout, shown.stderr


def test_show_and_bench_see_every_part(heddle, device):
    flags = flags_for(heddle, recurrence())
    lines = [line.strip() for line in heddle("show", "graph", *flags).stdout.splitlines()]
    steps = [line.split()[0] for line in lines if line.split()[0] in ("loop", "if", "else", "end")]
    assert steps == ["loop", "end", "if", "else", "end"]
    assert 'loop 60 times as "scan"' in lines
    report = json.loads(heddle("bench", *flags, "--device", device, "--runs=1", "--profile", "--json").stdout)
    times = {
        op: sum(launch["ms"] for launch in report["profile"] if op in launch["label"])
        for op in ("body1_MatMul", "body2_MatMul", "body3_Exp")
    }
    assert times["body1_MatMul"] > 0 and (times["body2_MatMul"] > 0) != (times["body3_Exp"] > 0)
    explained = heddle("explain", *flags, "--device", device, "--json")
    assert all(op in explained.stdout for op in times), explained.stderr


def test_verify_checks_both_branches_and_follows_the_steps(heddle):
    net = recurrence()
    flags = flags_for(heddle, net)
    expected = net.expected()
    np.savez(heddle.folder / "right.npz", **expected)
    np.savez(heddle.folder / "wrong.npz", **{name: array + 1 for name, array in expected.items()})
    done = heddle("verify", *flags, "--device=cpu", "--expected=right.npz", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert all(op in str(report["kernels"]) for op in ("body1_MatMul", "body2_MatMul", "body3_Exp"))
    assert [each["verdict"] for each in report["outputs"] + report["expected"]] == ["agrees"] * 4
    assert heddle("verify", *flags, "--device=cpu", "--expected=wrong.npz").returncode == 1


def test_tune_reaches_a_loop_and_a_branch_that_is_not_taken(heddle):
    net = FlowNet()
    x, rounds = net.input(64, 32), net.feed(np.array(3))
    body = loop_body(net)
    rectified = body.node("Relu", body.inputs[2])
    graph = body.end(body.inputs[1], rectified, rectified)
    last, stack = net.multiple(2, "Loop", rounds, "", x, body=graph)
    never = net.node("Greater", total(net, x), 1e9)
    net.check("If", never, then_branch=branch(net, "Abs", last), else_branch=branch(net, "Neg", last))
    net.output(stack)
    (heddle.folder / "own.op").write_text(OPS)
    (heddle.folder / "own.sched").write_text(RULES)
    flags = *flags_for(heddle, net), "--ops=own.op", "--schedule=own.sched", "--own-rules"
    done = heddle("tune", *flags, "--device=cpu", "--budget=40", "--output=tuned.sched")
    assert done.returncode == 0, done.stderr
    text = (heddle.folder / "tuned.sched").read_text()
    assert 'relu: rule = "own turned"' in text and "abs.magnitude: PACE = 2" in text


def test_a_bundle_holds_them(heddle, device):
    net = recurrence()
    export(heddle, net, "--device", device)
    for _ in range(2):
        assert_close(heddle.run(heddle.folder / "net.hdb", net.feeds, device), net.expected())
        net.feeds = {name: -array for name, array in net.feeds.items()}
    done = deploy(heddle, "net.hdb", "--device", device)
    assert done.returncode == 0, done.stderr


PROGRAM = """
#include <stdio.h>
static float x[61 * 16], y[61 * 16];
int main(void) {
  FILE *file = fopen("x.bin", "rb");
  if (!file || OPEN) return 1;
  while (fread(x, sizeof x, 1, file))
    if (flow_run(&flow, x, x + 16, y, y + 16) || !fwrite(y, sizeof y, 1, stdout)) return 1;
  return 0;
}
"""


@pytest.mark.parametrize("kind", ["c", "object"])
def test_exported_code_holds_them(heddle, kind):
    net = recurrence()
    if kind == "c":
        export(heddle, net, "--emit=c", output="flow")
        head = '#include "flow/flow.h"\nstatic flow_memory flow;\n#define OPEN 0'
        arguments = list((heddle.folder / "flow").glob("*.c"))
    else:
        export(heddle, net, "--emit=object", "--target=cpu", output="flow.o")
        head = '#include "flow.h"\nstatic flow_net flow;\n#define OPEN flow_open(&flow, NULL)'
        arguments = ["flow.o", *runtime_flags()]
    given, wanted = [], []
    for _ in range(2):
        given += [array.ravel() for array in net.feeds.values()]
        wanted += [array.ravel() for array in net.expected().values()]
        net.feeds = {name: -array for name, array in net.feeds.items()}
    np.concatenate(given).tofile(heddle.folder / "x.bin")
    printed = build_and_run(heddle.folder, "gcc", head + PROGRAM, *arguments)
    assert_close({"y": np.frombuffer(printed, np.float32)}, {"y": np.concatenate(wanted)})


class Grower(RandomNet):
    """Random nests over matrices of small whole numbers, so that no rounding can tip a condition."""

    def numbers(self):
        return self.random.integers(-3, 4, (4, 4)).astype(np.float32)

    def whole(self, at, values, below):
        return at.node("Mod", at.node("Cast", at.node("Abs", total(at, self.pick(values))), to=INT64), below)

    def compute(self, at, values, _):
        a, b = self.pick(values), self.pick(values)
        place = lambda: at.node("Reshape", self.whole(at, values, 4), [1, 1])  # noqa: E731
        small = lambda x: at.node("Mod", x, 7.0, fmod=1)  # noqa: E731
        kinds = [
            lambda: small(at.node("Add", a, b)),
            lambda: small(at.node("MatMul", a, self.pick([b, self.numbers()]))),
            lambda: at.node("Transpose", a),
            lambda: at.node("Neg", self.pick([a, self.numbers()])),
            lambda: at.node("ScatterND", a, place(), at.node("Slice", b, [1], [2])),
            lambda: at.node("Concat", at.node("Slice", a, [3], [4]), at.node("Slice", b, [0], [3]), axis=0),
        ]
        return [self.pick(kinds)()]

    def choose(self, at, values, depth):
        condition, branches = at.node("Equal", self.whole(at, values, 2), 0), {}
        for name in "then_branch", "else_branch":
            body = Body(self.net)
            inner = self.grow(body, values, depth + 1)
            branches[name] = body.end(inner[-1], self.pick(inner))
        return self.net.multiple(2, "If", condition, **branches, name=f"{body.prefix}_if")

    def repeat(self, at, values, depth):
        trips = self.pick([2, 70 if depth == 0 else 3, self.whole(at, values, 5)])
        body = loop_body(self.net, 3)
        inner = self.grow(body, values[-3:] + body.inputs[2:], depth + 1)
        goes_on = self.pick([body.inputs[1], body.node("Less", self.whole(body, inner, 5), 4)])
        graph = body.end(goes_on, inner[-1], self.pick(inner), self.pick(inner))
        starts = [self.pick(values) for _ in range(3)]
        return self.net.multiple(3, "Loop", trips, True, *starts, body=graph, name=f"{body.prefix}_loop")

    def grow(self, at, values, depth):
        kinds = [self.compute] * 2 + [self.choose, self.repeat] * (2 - depth)
        for _ in range(3):
            values = values + self.pick(kinds)(at, values[-7:], depth)
        return values


@pytest.mark.parametrize("seed", range(4))
def test_random_nests_are_one_plan(heddle, seed):
    grower = Grower(seed)
    net = grower.net
    net.output(*grower.grow(net, [net.feed(grower.numbers()) for _ in range(2)], 0)[2:])
    for _ in range(3):
        heddle.compare(net, tolerance=0)
        net.feeds = {name: grower.numbers() for name in net.feeds}
    assert is_one_plan(heddle, net)
