"""Compiling ahead of time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Unpack

from heddle._interrupt import interruptibly
from heddle._model import Model, Options, Path, choose
from heddle._ports import Inputs, Shapes, describe_inputs, lend_described
from heddle._ranges import largest_shapes

FORMS = ("bundle", "c", "object")


@dataclass(frozen=True)
class ExportReport:
    variants: int
    bytes: int
    weight_bytes: int
    targets: list[str]  # with those that were added, such as PTX


def list_sets(shapes: Shapes | Sequence[Shapes] | None) -> Sequence[Shapes | None]:
    if not isinstance(shapes, Sequence):
        return [shapes]
    sets = [each for each in shapes if not hasattr(each, "__index__")]
    return sets or [shapes]  # type: ignore[return-value, list-item]


def export(
    path: Path,
    output: Path,
    *,
    target: str | Sequence[str] | None = None,
    emit: Literal["bundle", "c", "object"] = "bundle",
    inputs: Inputs | None = None,
    shapes: Shapes | Sequence[Shapes] | None = None,
    name: str | None = None,
    sample: bool = False,
    **options: Unpack[Options],
) -> ExportReport:
    """Writes a bundle, C source or an object file. A list of `shapes` or of `ranges` makes a plan for each.

    `sample` stores inputs with their outputs, so that a deployment can test itself.
    """
    form = choose("emit", emit, FORMS)
    targets = target if target is None or isinstance(target, str) else ",".join(target)
    with Model(path, **options) as model:
        if shapes is None and model._bounds:
            shapes = [largest_shapes(model.inputs, bounds) for bounds in model._bounds]
        sets = [lend_described(describe_inputs(model.inputs, inputs, each)) for each in list_sets(shapes)]
        variants, size, weight_bytes, written = interruptibly(
            model._native.export, sum(sets, ()), len(sets), os.fsencode(output), targets, form, name, sample
        )
    return ExportReport(variants, size, weight_bytes, written.split(", "))
