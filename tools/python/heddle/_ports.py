"""A model's inputs and outputs, and matching what a caller gives to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from heddle._native import InvalidError
from heddle._tensors import NUMPY, TYPE_NAMES, Shape, make_dense

# Tensors by name, or in the model's order, or the one tensor of a model that has one input.
Inputs = Mapping[str, Any] | tuple[Any, ...] | Any
# By the input's name, or the one shape of a model that has one input.
Shapes = Mapping[str, Sequence[int]] | Sequence[int]


@dataclass(frozen=True)
class Port:
    """An input or output, as the model declares it."""

    name: str
    dtype: str
    # A free axis is its name, or None. The whole is None if not even the rank is declared.
    shape: tuple[int | str | None, ...] | None
    usual_shape: Shape = field(default=(), repr=False)
    is_state: bool = field(default=False, repr=False)


def ports_of(described: Sequence[tuple[Any, ...]]) -> list[Port]:
    return [
        Port(name, TYPE_NAMES[code], None if axes is None else tuple(axes), usual, is_state)
        for name, code, axes, usual, is_state in described
    ]


def check_count(ports: Sequence[Port], values: Sequence[Any]) -> None:
    if len(values) != len(ports):
        names = [port.name for port in ports]
        raise InvalidError(f"the model takes {len(names)} inputs {names}, but was given {len(values)}")


def by_name(ports: Sequence[Port], given: Inputs) -> dict[str, Any]:
    names = [port.name for port in ports]
    if not isinstance(given, Mapping):
        values = given if isinstance(given, tuple) else (given,)
        check_count(ports, values)
        return dict(zip(names, values, strict=True))
    if unknown := [name for name in given if name not in names]:
        raise InvalidError(f"the model has no input {unknown[0]!r}; it has {names}")
    return dict(given)


def in_order(ports: Sequence[Port], given: Inputs) -> list[Any]:
    if type(given) is dict and len(given) == len(ports):
        try:
            return [given[port.name] for port in ports]
        except KeyError:
            pass  # what follows says which name is wrong
    named = by_name(ports, given)
    if missing := [port.name for port in ports if port.name not in named]:
        raise InvalidError(f"no value was given for the input {missing[0]!r}")
    return [named[port.name] for port in ports]


def default_shape(port: Port, extents: Mapping[str, int]) -> Shape:
    """A free axis takes its extent from another input with its name. Else the first is a batch of 1."""
    if port.shape is None:
        raise InvalidError(f"the model does not declare the shape of {port.name!r}; give it in shapes=")
    shape = []
    for axis, declared in enumerate(port.shape):
        usual = port.usual_shape[axis] if port.usual_shape else 1 if axis == 0 else None
        extent = declared if isinstance(declared, int) else extents.get(declared or "", usual)
        if extent is None:
            raise InvalidError(f"axis {axis} of {port.name!r} is free in {port.shape}; give it in shapes=")
        shape.append(extent)
    return tuple(shape)


def describe_inputs(ports: Sequence[Port], inputs: Inputs | None, shapes: Shapes | None) -> dict[Port, Any]:
    """For each input, its dense tensor where one is given, and else its shape as a tuple."""
    given = {} if inputs is None else by_name(ports, inputs)
    sized = {} if shapes is None else by_name(ports, shapes if isinstance(shapes, Mapping) else (shapes,))
    known: dict[Port, Any] = {}
    extents: dict[str, int] = {}
    for port in ports:
        if port.name in given:
            known[port] = make_dense(given[port.name], port.name, port.dtype)
            shape = known[port].shape
        elif port.name in sized:
            shape = known[port] = tuple(sized[port.name])
        else:
            continue
        extents |= {
            axis: n for axis, n in zip(port.shape or (), shape, strict=False) if isinstance(axis, str)
        }
    return {port: known[port] if port in known else default_shape(port, extents) for port in ports}


def lend_described(described: Mapping[Port, Any]) -> tuple[object, ...]:
    return tuple(
        (None, TYPE_NAMES.index(port.dtype), value) if isinstance(value, tuple) else NUMPY.lend(value)
        for port, value in described.items()
    )
