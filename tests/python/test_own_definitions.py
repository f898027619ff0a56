"""A user's own reductions, rewrites, updates in place and imports, through the command line."""

import numpy as np
import pytest

X = np.arange(24, dtype=np.float32).reshape(4, 6) % 7

TOTALS = """reduction totals(total = 0, count = 0) {
  total = a.total + b.total
  count = a.count + b.count
}
"""
MEAN = """reduction running(count = 0, mean = 0) {
  count = a.count + b.count
  mean = a.mean + (b.mean - a.mean) * (b.count / max(count, 1))
}
"""


def over_rows(body):
    return f"op f(x[A, C]) -> y[A] {{\n{body}\n}}\n"


def model(heddle, ops, layers="f(x)"):
    (heddle.folder / "m.net").write_text(f'version 1\nx: f32[4, 6] = input\noutput "y" = {layers}\n')
    (heddle.folder / "own.op").write_text(ops)
    np.save(heddle.folder / "x.npy", X)
    return "m.net", "--ops", "own.op", "--input", "x.npy"


def result(heddle, *arguments):
    done = heddle("run", *arguments, "--output", "y.npy")
    assert done.returncode == 0, done.stderr
    return np.load(heddle.folder / "y.npy")


def refusal(heddle, *arguments):
    done = heddle("run", *arguments)
    assert done.returncode == 1
    return done.stderr


def test_a_count_takes_the_type_of_what_it_meets(heddle):
    ops = TOTALS + over_rows("s[a] = totals(c) (x[a, c], 1)\ny[a] = s[a].total / s[a].count")
    np.testing.assert_allclose(result(heddle, *model(heddle, ops)), X.mean(1), rtol=1e-6)


def test_a_member_can_be_read_with_a_border(heddle):
    ops = TOTALS + over_rows("s[a] = totals(c) (x[a, c], 1)\ny[a] = s[a + 1].total outside -1")
    np.testing.assert_array_equal(result(heddle, *model(heddle, ops)), [*X.sum(1)[1:], -1])


def test_a_combiner_does_not_drop_a_fraction_in_silence(heddle):
    ops = MEAN + over_rows("y[a] = running(c) (1, x[a, c]).mean")
    assert "own.op:6:8: 'count' is an integer here" in refusal(heddle, *model(heddle, ops))
    mended = model(heddle, ops.replace("(1, ", "(1.0, "))
    np.testing.assert_allclose(result(heddle, *mended), X.mean(1), rtol=1e-6)


@pytest.mark.parametrize("text", [TOTALS, "rewrite r {\n  match y = abs(abs(x))\n  replace abs(x)\n}\n"])
def test_a_second_definition_in_one_file_is_refused(heddle, text):
    assert "is defined already, on line 1" in refusal(heddle, *model(heddle, text * 2, "relu(x)"))


def test_a_model_with_an_update_in_place_can_be_verified(heddle):
    ops = """op f(x[A, C]) -> y[A, C] replaces x {
      y[a, c] = x[a, c]
      for u < 2 { y[u, c] = y[u, c] + y[u + 1, c] }
    }"""
    arguments = model(heddle, ops, "softmax(f(softmax(x, axis = 0)), axis = 1)")
    assert "replaces it" in heddle("show", "passes", *arguments[:3], "--after", "update_in_place").stdout
    done = heddle("verify", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(("op", "status"), [("relu", 0), ("tanh", 1)])
@pytest.mark.parametrize("operand", ["x", "softmax(x, axis = 1)"])
def test_verify_sees_a_rewrite_that_drops_the_last_layer(heddle, op, status, operand):
    ops = f"rewrite drop {{\n  match y = {op}(x)\n  replace x\n}}\n"
    done = heddle("verify", *model(heddle, ops, f"{op}({operand})"))
    assert done.returncode == status and ("a rewrite has replaced it" in done.stdout) == bool(status)


def test_an_import_that_fits_two_files_is_refused(heddle):
    for folder, width in ("one", 2), ("two", 3):
        (heddle.folder / folder).mkdir()
        (heddle.folder / folder / "sizes.sched").write_text(f"version 2\nlet WIDTH = {width}\n")
    arguments = *model(heddle, TOTALS, "relu(x)"), "--schedule", "one", "--schedule", "two"
    rules = heddle.folder / "two" / "rules.sched"
    rules.write_text('version 2\nfrom "sizes" import WIDTH\n')
    assert "could be two/sizes.sched or one/sizes.sched" in refusal(heddle, *arguments)
    rules.write_text('version 2\nfrom "two/sizes" import WIDTH\n')
    np.testing.assert_array_equal(result(heddle, *arguments), X)


def test_a_reduction_with_a_built_in_name_changes_no_built_in_op(heddle):
    ops = TOTALS.replace("totals", "below_and_level").replace("+", "*")
    got = result(heddle, *model(heddle, ops, "log_softmax(x, axis = 1)"))
    np.testing.assert_allclose(got, X - np.log(np.exp(X).sum(1, keepdims=True)), rtol=1e-5)
