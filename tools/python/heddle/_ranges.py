"""Ranges of sizes that a caller declares ahead."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from heddle._native import InvalidError
from heddle._ports import Port, Shapes, by_name, default_shape
from heddle._tensors import Shape

# "1..8x1..512", or for each axis an extent, a pair of the least and the most, or None to leave it open.
Range = str | Sequence[int | tuple[int, int] | None]
# By the input's name, or the text for a model that has one input. A list holds several such sets.
Ranges = Mapping[str, Range] | str | list[Mapping[str, Range] | str]
# The least and the most shape of each input that is named.
Bounds = dict[str, tuple[Shape, Shape]]


def bounds_of(given: Range) -> tuple[Shape, Shape]:
    if isinstance(given, str):
        matches = [re.fullmatch(r"([0-9]+)(?:\.\.([0-9]+))?", axis) for axis in given.split("x")]
        if not all(matches):
            raise InvalidError(f"a range is like '1..8x1..512', and not {given!r}")
        given = [(int(match[1]), int(match[2] or match[1])) for match in matches if match]
    pairs = [
        (-1, -1) if axis is None else axis if isinstance(axis, Sequence) else (axis, axis) for axis in given
    ]
    return tuple(least for least, _ in pairs), tuple(most for _, most in pairs)


def read_ranges(ports: Sequence[Port], ranges: Ranges | None) -> list[Bounds]:
    sets = [] if ranges is None else ranges if isinstance(ranges, list) else [ranges]
    return [{name: bounds_of(given) for name, given in by_name(ports, each).items()} for each in sets]


def largest_shapes(ports: Sequence[Port], bounds: Bounds) -> dict[str, Shape]:
    """An axis that is left open has the extent that it would have with no range."""
    shapes = {}
    for port in ports:
        if port.name not in bounds:
            continue
        shape = bounds[port.name][1]
        if -1 in shape:
            known = zip(shape, port.shape or [None] * len(shape), strict=True)
            shape = default_shape(replace(port, shape=tuple(n if n >= 0 else axis for n, axis in known)), {})
        shapes[port.name] = shape
    return shapes


def shapes_to_inspect(ports: Sequence[Port], sets: Sequence[Bounds], shapes: Shapes | None) -> Shapes | None:
    """Those that are given, or else the end of the first set of ranges."""
    return largest_shapes(ports, sets[0]) if shapes is None and sets else shapes
