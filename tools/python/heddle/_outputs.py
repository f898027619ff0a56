"""Memory for NumPy outputs.

The C library gives a large array fresh pages, and takes them back when it is freed. Touching them costs more
than writing the output does, which adds up where a decoder gives sixty caches for each token.
"""

import math
from typing import Any

import numpy as np

from heddle._tensors import PLAIN_TYPES, Shape

Array = np.ndarray[Any, Any]

LEAST_POOLED_BYTES = 1 << 16


def allocate_fresh(_index: int, shape: Shape, code: int) -> Array:
    return np.empty(shape, PLAIN_TYPES[code])


class Lease:
    """The base of an output. Once no array refers to it, its memory serves that output again."""

    __slots__ = ("__array_interface__", "idle", "index", "memory")

    def __init__(self, idle: dict[int, Array], index: int, memory: Array, interface: dict[str, Any]) -> None:
        self.idle, self.index, self.memory = idle, index, memory
        self.__array_interface__ = interface

    def __del__(self) -> None:
        self.idle[self.index] = self.memory


class OutputPool:
    """Keeps one spare block for each output that has changed its shape."""

    def __init__(self) -> None:
        self.idle: dict[int, Array] = {}
        self.first_shapes: dict[int, Shape] = {}

    def allocate(self, index: int, shape: Shape, code: int) -> Array:
        dtype: Any = PLAIN_TYPES[code]
        if self.first_shapes.setdefault(index, shape) == shape:
            return np.empty(shape, dtype)
        size = math.prod(shape) * dtype.itemsize
        if size < LEAST_POOLED_BYTES:
            return np.empty(shape, dtype)
        memory = self.idle.pop(index, None)
        if memory is None or not size <= len(memory) <= 2 * size:
            memory = np.empty(size + size // 4, np.uint8)
        interface = {**memory.__array_interface__, "shape": shape, "typestr": dtype.str, "descr": dtype.descr}
        return np.asarray(Lease(self.idle, index, memory, interface))
