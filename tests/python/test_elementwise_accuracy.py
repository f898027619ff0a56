"""Every elementwise function against a wider reference, over the whole range of each float type."""

import math

import numpy as np
import pytest
from support import Net
from test_export_code import build_and_run, export

# In units in the last place. A half is computed in float32, by cheaper forms on CUDA, and rounded once.
ALLOWED = {np.float16: 2, np.float32: 6, np.float64: 6}
# In float64 these do not make up for the rounding of an exponent, which reaches 745 in the tail.
STEEP = {"Gelu", "Gelu tanh", "Swish 1.702", "Swish -0.3"}
ALLOWED_WHERE_STEEP = 3000


def single(number):
    return float(np.float32(number))


def sigmoid(x):
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def softplus(x):
    return np.logaddexp(x, 0)


def by_math(function, x):
    return np.array([function(each) for each in x.astype(np.float64)], x.dtype)


def elu(x, alpha=1.0):
    return np.where(x < 0, alpha * np.expm1(x), x)


# The name, which starts with the operator; its attributes; the reference. A number in `exponent` is an input.
FUNCTIONS = {
    "Exp": ({}, np.exp),
    "Expm1": ({}, np.expm1),
    "Log": ({}, np.log),
    "Log1p": ({}, np.log1p),
    "Sqrt": ({}, np.sqrt),
    "Reciprocal": ({}, np.reciprocal),
    "Erf": ({}, lambda x: by_math(math.erf, x)),
    "Sin": ({}, np.sin),
    "Cos": ({}, np.cos),
    "Tan": ({}, np.tan),
    "Asin": ({}, np.arcsin),
    "Acos": ({}, np.arccos),
    "Atan": ({}, np.arctan),
    "Sinh": ({}, np.sinh),
    "Cosh": ({}, np.cosh),
    "Tanh": ({}, np.tanh),
    "Asinh": ({}, np.arcsinh),
    "Acosh": ({}, np.arccosh),
    "Atanh": ({}, np.arctanh),
    "Sign": ({}, np.sign),
    "Floor": ({}, np.floor),
    "Ceil": ({}, np.ceil),
    "Round": ({}, np.rint),
    "Pow 3": ({"exponent": 3}, lambda x: x**3),
    "Pow -7": ({"exponent": -7}, lambda x: x**-7),
    "Pow 0.375": ({"exponent": 0.375}, lambda x: x**0.375),
    "Pow 40.5": ({"exponent": 40.5}, lambda x: x**40.5),
    "Relu": ({}, lambda x: np.maximum(x, 0)),
    "LeakyRelu": ({"alpha": 0.1}, lambda x: np.where(x < 0, single(0.1) * x, x)),
    "Elu": ({}, elu),
    "Celu": ({"alpha": 0.7}, lambda x: np.where(x < 0, single(0.7) * np.expm1(x / single(0.7)), x)),
    "Selu": ({}, lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "Sigmoid": ({}, sigmoid),
    "Swish": ({}, lambda x: x * sigmoid(x)),
    "Swish 1.702": ({"alpha": 1.702}, lambda x: x * sigmoid(single(1.702) * x)),
    "Swish -0.3": ({"alpha": -0.3}, lambda x: x * sigmoid(single(-0.3) * x)),
    "Gelu": ({}, lambda x: 0.5 * x * by_math(math.erfc, -x / np.sqrt(x.dtype.type(2)))),
    "Gelu tanh": (
        {"approximate": "tanh"},
        lambda x: x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    ),
    "HardSigmoid": ({"alpha": 0.25}, lambda x: np.clip(0.25 * x + 0.5, 0, 1)),
    "HardSwish": ({}, lambda x: x * (np.clip(x + 3, 0, 6) / 6)),
    "Softsign": ({}, lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x)))),
    "Softplus": ({}, softplus),
    "Mish": ({}, lambda x: x * np.tanh(softplus(x))),
}


def sweep(dtype, count=2048):
    """Any bits at all; ranges where the functions bend and die out; and the neighbours of special points."""
    random, facts = np.random.default_rng(0), np.finfo(dtype)
    parts = [np.frombuffer(random.bytes(count * facts.bits // 8), dtype)]
    parts += [random.uniform(-end, end, count) for end in (1, 4, 16, 1.1 * -np.log(facts.smallest_subnormal))]
    steps = 2.0 ** -np.arange(facts.nmant + 2)
    points = [0, facts.smallest_subnormal, facts.smallest_normal, facts.max, np.inf, np.nan]
    points += [each * (1 + side * steps) for each in (1, 3, 80, np.pi) for side in (-1, 1)]
    points += [np.log(facts.max) * (1 + side * steps[:20]) for side in (-1, 1)]
    parts += [sign * np.hstack(points) for sign in (-1, 1)]
    return np.concatenate([part.astype(dtype) for part in parts])


def all_functions(x, is_constant=False):
    """A model whose one output has the results of each function in turn."""
    net = Net(opset=24)
    source = net.constant(x) if is_constant else net.feed(x)
    results = []
    for name, (attributes, _) in FUNCTIONS.items():
        if "exponent" in attributes:
            results.append(net.node("Pow", source, x.dtype.type(attributes["exponent"])))
        else:
            results.append(net.node(name.split()[0], source, **attributes))
    net.check("Concat", *results, axis=0)
    return net


def errors_in_units(got, want):
    """`want` is of a wider type. An infinity counts as the number that would follow the greatest."""
    facts = np.finfo(got.dtype)
    past = np.ldexp(want.dtype.type(1), facts.maxexp)
    a, b = np.clip(got.astype(want.dtype), -past, past), np.clip(want, -past, past)
    _, exponent = np.frexp(np.maximum(np.abs(b), facts.smallest_normal))
    errors = np.abs(a - b) / np.ldexp(want.dtype.type(facts.eps), exponent - 1)
    return np.where(np.isnan(a) | np.isnan(b), np.where(np.isnan(a) == np.isnan(b), 0, np.inf), errors)


def assert_accurate(x, results):
    faults = []
    for (name, (_, reference)), got in zip(FUNCTIONS.items(), results.reshape(-1, x.size), strict=True):
        with np.errstate(all="ignore"):
            want = reference(x.astype(np.longdouble if x.dtype == np.float64 else np.float64))
            errors = errors_in_units(got, want)
        # An infinity times a gate of 0 may give NaN, as the formula does, or the limit.
        errors[np.isinf(x) & np.isnan(want) & (got == 0)] = 0
        at = np.argmax(errors)
        is_steep = x.dtype == np.float64 and name in STEEP
        if errors[at] > (ALLOWED_WHERE_STEEP if is_steep else ALLOWED[x.dtype.type]):
            faults.append(f"{name} of {x[at]!r} is {got[at]!r}, not {want[at]}: {errors[at]:.1f} units")
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("dtype", list(ALLOWED))
def test_functions_on_a_device(heddle, device, dtype):
    x = sweep(dtype)
    (results,) = heddle.run(all_functions(x), device=device).values()
    assert_accurate(x, results)


@pytest.mark.parametrize("dtype", list(ALLOWED))
def test_functions_of_constants(heddle, dtype):
    x = sweep(dtype)
    (results,) = heddle.run(all_functions(x, is_constant=True)).values()
    assert_accurate(x, results)


@pytest.mark.parametrize("shape", [(64, 3), (64, 100), (8, 2000), (16, 10, 8)])
def test_log_softmax_keeps_its_digits_where_one_class_dominates(heddle, device, shape):
    net = Net()
    x = net.values(*shape)
    x[:, 0] += np.linspace(0, 80, shape[0], dtype=np.float32).reshape(-1, *[1] * (x.ndim - 2))
    x[1, 1], x[2, 1], x[3, 1] = x[1].max(0), -np.inf, np.nan
    net.check("LogSoftmax", net.feed(x), axis=1)
    (got,) = heddle.run(net, device=device).values()

    below = x.astype(np.float64) - x.max(1, keepdims=True)
    want = below - np.log1p(np.exp(np.sort(below, 1)[:, :-1]).sum(1, keepdims=True))
    assert errors_in_units(got, want).max() <= ALLOWED[np.float32]


PROGRAM = """
#include "all/all.h"
#include <stdio.h>
static all_memory memory;
static float x[ALL_IN_X0_ELEMENTS], y[FUNCTIONS * ALL_IN_X0_ELEMENTS];
int main(void) {
  FILE *file = fopen("x.bin", "rb");
  if (!file || !fread(x, sizeof x, 1, file)) return 1;
  all_run(&memory, x, y);
  return !fwrite(y, sizeof y, 1, stdout);
}
"""


def test_functions_in_plain_c_with_no_fused_multiply_add(heddle):
    x = sweep(np.float32)
    export(heddle, all_functions(x), "--emit", "c", "--output", "all")
    x.tofile(heddle.folder / "x.bin")
    flags = [f"-DFUNCTIONS={len(FUNCTIONS)}", *heddle.folder.glob("all/*.c")]
    assert_accurate(x, np.frombuffer(build_and_run(heddle.folder, "gcc", PROGRAM, *flags), np.float32))
