"""Checking each kernel against the reference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Unpack

import numpy as np

from heddle._interrupt import interruptibly
from heddle._model import Model, Options, Path, encode_path
from heddle._ports import Inputs, Shapes, describe_inputs, lend_described
from heddle._ranges import shapes_to_inspect
from heddle._tensors import NUMPY, Shape, is_dlpack, make_dense, numpy_type


@dataclass(frozen=True)
class Check:
    """Errors are the largest difference, as a share of the reference's largest magnitude."""

    name: str
    layer: str
    verdict: Literal["agrees", "departs", "overflows", "reordered", "not checked"]
    error: float  # a kernel's own
    drift: float  # from the model's inputs on
    details: str
    shapes: str = ""  # of the inputs in this check, where the plan is for a range


@dataclass(frozen=True)
class VerifyReport:
    passed: bool
    layer: str | None  # the first that departs
    conclusion: str
    kernels: list[Check]
    outputs: list[Check]
    expected: list[Check]

    def __bool__(self) -> bool:
        return self.passed


def random_tensor(shape: Shape, type_name: str, random: np.random.Generator) -> np.ndarray[Any, Any]:
    """Integers are 0 or 1, which serve as indices and as masks."""
    values = random.standard_normal(shape) if "float" in type_name else random.integers(0, 2, shape)
    return np.asarray(values).astype(numpy_type(type_name))


def lend_expected(name: str, value: Any) -> object:
    value = value if is_dlpack(value) else np.asarray(value)
    return NUMPY.lend(make_dense(value, name, "" if is_dlpack(value) else value.dtype.name))


def verify(
    path: Path,
    inputs: Inputs | None = None,
    *,
    shapes: Shapes | None = None,
    expected: Mapping[str, Any] | None = None,
    tolerance: float = 0,
    reproducer: Path | None = None,
    **options: Unpack[Options],
) -> VerifyReport:
    """Runs the kernels that `compile` would, and checks each. Inputs that are not given are random.

    `expected` has the training framework's tensors, by the name of a tensor or a layer. The first kernel that
    departs is written to the folder `reproducer` as a small model. A plan for `ranges` or for `state` is
    checked across its range, or at the size of `inputs`.
    """
    random = np.random.default_rng(0)
    expected = expected or {}
    with Model(path, **options) as model:
        spans_range = inputs is None and not expected
        shapes = shapes_to_inspect(model.inputs, model._bounds, shapes)
        values = {
            port: random_tensor(value, port.dtype, random) if isinstance(value, tuple) else value
            for port, value in describe_inputs(model.inputs, inputs, shapes).items()
        }
        passed, layer, conclusion, *lists = interruptibly(
            model._native.verify,
            lend_described(values),
            tuple(name.encode(errors="surrogateescape") for name in expected),
            tuple(lend_expected(name, value) for name, value in expected.items()),
            tolerance,
            encode_path(reproducer),
            spans_range,
        )
    kernels, outputs, compared = ([Check(**fields) for fields in checks] for checks in lists)
    return VerifyReport(passed, layer, conclusion, kernels, outputs, compared)
