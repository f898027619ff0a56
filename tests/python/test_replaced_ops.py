"""An op file may replace a built-in op, so no rewrite of the graph may assume what that name means."""

import numpy as np
import pytest
from cli_support import Shell
from support import ROOT, Net, assert_close

X = np.array([[[1, -2, 4], [3, 0.5, -1]]], np.float32)
CENTRED = X - X.mean(-1, keepdims=True)
VARIANCE = (CENTRED**2).mean(-1, keepdims=True) + 1

FOLDED = """c = conv(x, constant f32[2, 2, 1](1, 0, 0, 1))
y = scale_channels(c, constant f32[2](2, 2), constant f32[2](1, 1))"""
NORMALISED = """d = sub(x, reduce_mean(x, axis = 2, count = 1, keep = 1))
y = div(d, sqrt(add(reduce_mean(square(d), axis = 2, count = 1, keep = 1), 1)))"""
SCALED = "y = batch_matmul(mul(x, 2), constant f32[1, 3, 1](1, 1, 1))"
JOINED = "y = relu(concat(abs(x), exp(x), axis = 1))"

CASES = {
    "scale_channels": (
        FOLDED,
        "(x[N, C, I], scale[C], shift[C]) -> y[N, C, I] { y[n, c, i] = abs(x[n, c, i]) * scale[c] }",
        2 * abs(X),
    ),
    "add_channels": (FOLDED, "(x[N, C, I], bias[C]) -> y[N, C, I] { y[n, c, i] = bias[c] }", 2 * X + 1),
    "div": (NORMALISED, "(a, b) = a / (b + 1)", CENTRED / (np.sqrt(VARIANCE) + 1)),
    "layer_norm": (NORMALISED, "(x) = x", CENTRED / np.sqrt(VARIANCE)),
    "mul": (SCALED, "(a, b) = min(a * b, 3)", np.minimum(2 * X, 3).sum(-1, keepdims=True)),
    "concat": (
        JOINED,
        "(a[N, I, T], b[N, J, T]; axis) -> y[N, P, T] {\n P = I + J\n"
        " y[n, p, t] = b[n, p, t] outside (a[n, p - J, t] outside 0)\n}",
        np.concatenate([np.exp(X), abs(X)], 1),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_replacement_is_what_runs(heddle, name):
    layers, definition, expected = CASES[name]
    shell = Shell(heddle)
    net = shell.file("a.net", f"x: f32[1, 2, 3] = input\n{layers}\noutput y\n".encode())
    ops = shell.file("own.op", f"op {name}{definition}\n".encode())
    shell.call("run", net, "--ops", ops, "--input", shell.array(X), "--output", "y.npy")
    assert_close({"y": np.load(shell.folder / "y.npy")}, {"y": expected})


def test_a_built_in_rule_is_not_for_an_op_that_lacks_its_algorithm(heddle):
    shell = Shell(heddle)
    x = np.arange(300, dtype=np.float32)
    net = shell.file("a.net", b"x: f32[300] = input\ny = cumulative_sum(x)\noutput y\n")
    ops = shell.file("own.op", b"op cumulative_sum(x[T]) -> y[T] { y[t] = sum(u < T) (u <= t ? x[u] : 0) }\n")
    shell.call("run", net, "--ops", ops, "--input", shell.array(x), "--output", "y.npy")
    assert np.array_equal(np.load(shell.folder / "y.npy"), x.cumsum())


def test_a_users_op_keeps_a_name_that_a_function_has(heddle):
    (heddle.folder / "own.op").write_text(
        "op rounded(x; step) = round(x / step) * step\nop log1p(x) = 2 * log1p(x)\n"
        "op mine(x) = rounded(x, step = 0.5) + log1p(x)\n"
    )
    net = Net()
    x = np.float32([0.3, 1.2, 7])
    y = net.check("mine", net.feed(x), domain="mine")
    got = heddle.run(net, flags=["--ops", "own.op"])[y]
    np.testing.assert_allclose(got, np.round(2 * x) / 2 + 2 * np.log1p(x), rtol=1e-6)


def test_the_compilers_own_copies_ignore_a_replaced_op(heddle):
    shell = Shell(heddle)
    net = shell.file("a.net", b'x: f32[1, 2, 3] = input\noutput "y" = x\n')
    ops = shell.file("own.op", b"op identity(x) = x + 1\n")
    shell.call("run", net, "--ops", ops, "--input", shell.array(X), "--output", "y.npy")
    np.testing.assert_array_equal(np.load(shell.folder / "y.npy"), X)


ATTENTION = """q: f32[2, 64, 32] = input
k: f32[2, 32, 64] = input
v: f32[2, 64, 32] = input
p = softmax(batch_matmul(mul(q, 0.25), k), axis = 2)
y = batch_matmul(p, v)"""
LAYERS = f"""x: f32[1, 2, 3] = input
{FOLDED.replace("y =", "n =")}
{NORMALISED.replace("y =", "m =")}
y = relu(concat(n, exp(m), axis = 1))"""


@pytest.mark.parametrize("layers", [ATTENTION, LAYERS], ids=["attention", "layers"])
@pytest.mark.parametrize("flags", [("--target", "cuda:sm_90", "--precision", "f16"), ("--target", "cpu")])
def test_copies_of_the_built_in_files_change_no_code(heddle, layers, flags):
    shell = Shell(heddle)
    show = ("show", "loops", shell.file("a.net", f"{layers}\noutput y\n".encode()), *flags)
    assert shell.call(*show, "--ops", ROOT / "ops").stdout == shell.call(*show).stdout


def test_a_users_concatenation_is_written_in_place(heddle):
    shell = Shell(heddle)
    ops = shell.file(
        "own.op",
        b"op rows(a[I, T], b[J, T]) -> y[P, T] {\n P = I + J\n"
        b" y[p, t] = b[p - I, t] outside (a[p, t] outside 0)\n}\n",
    )
    loops = []
    for joined in "rows(a, b)", "concat(a, b, axis = 0)":
        text = f"x: f32[2, 8] = input\na = exp(x)\nb = abs(x)\ny = {joined}\noutput y\n"
        loops.append(shell.call("show", "loops", shell.file("a.net", text.encode()), "--ops", ops).stdout)
    assert loops[0] == loops[1]
    assert '"y"' not in loops[0]


def test_the_manuals_rewrite_finds_an_rms_norm(heddle):
    shell = Shell(heddle)
    ops = shell.file("own.op", (ROOT / "docs/rewrites.md").read_text().split("```")[1].encode())
    net = shell.file(
        "a.net",
        b"x: f32[1, 2, 3] = input\nm = reduce_mean(square(x), axis = 2, keep = 1)\n"
        b"y = mul(constant f32[3](1, 2, 3), mul(x, div(1, sqrt(add(m, 0.5)))))\noutput y\n",
    )
    assert "rms_norm(" in shell.call("show", "passes", net, "--ops", ops, "--after", "rewrite").stdout
    shell.call("run", net, "--ops", ops, "--input", shell.array(X), "--output", "y.npy")
    expected = X / np.sqrt((X**2).mean(-1, keepdims=True) + 0.5) * np.float32([1, 2, 3])
    assert_close({"y": np.load(shell.folder / "y.npy")}, {"y": expected})
