"""Calling a model or a session on tensors."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from heddle import _native
from heddle._interrupt import interruptibly
from heddle._native import InvalidError
from heddle._outputs import OutputPool, allocate_fresh
from heddle._ports import Inputs, Port, check_count, in_order
from heddle._tensors import PLAIN_TYPES, TYPE_NAMES, Shape, library_of, make_dense


class Runner:
    """What a model and a session have in common."""

    _native: _native.Model | _native.Session

    def __init__(self, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self._plain_types = [PLAIN_TYPES[TYPE_NAMES.index(port.dtype)] for port in inputs]
        self._has_plain_outputs = all(port.dtype != "bfloat16" for port in outputs)
        self._output_names = [port.name for port in outputs]
        self._pool = OutputPool()
        # A model that hands back caches has several outputs. Others are spared the pool's cost on each call.
        self._allocate_plain = self._pool.allocate if len(outputs) > 1 else allocate_fresh

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        """Takes the inputs in the model's order. Gives the one output, or a tuple of several.

        Outputs are of the inputs' kind: NumPy's, PyTorch's or CuPy's. `out` is a tensor to write in place of
        a new one, or a tuple of them. With tensors on a GPU, the run is queued on their current stream.
        """
        results = self._run(inputs, out)
        return results[0] if len(results) == 1 else results

    def run(self, inputs: Inputs) -> dict[str, Any]:
        """Takes the inputs by name, and gives the outputs by name."""
        results = self._run(tuple(in_order(self.inputs, inputs)), None)
        return dict(zip(self._output_names, results, strict=True))

    def _run(self, inputs: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
        if out is None and self._has_plain_outputs and len(inputs) == len(self._plain_types):
            for value, dtype in zip(inputs, self._plain_types, strict=False):
                if type(value) is not np.ndarray or value.dtype is not dtype:
                    break
                if not ((flags := value.flags).c_contiguous and flags.aligned):
                    break
            else:
                results: tuple[Any, ...] | None = self._native.run(inputs, self._allocate_plain, None, False)
                return self._compile_and_run(inputs) if results is None else results
        return self._run_converting(inputs, out)

    def _compile_and_run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """For plain NumPy arrays."""
        return self._run_converting(inputs, None)

    def _run_converting(self, inputs: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
        check_count(self.inputs, inputs)
        results = (
            [None] * len(self.outputs) if out is None else list(out) if isinstance(out, tuple) else [out]
        )
        if len(results) != len(self.outputs):
            raise InvalidError(f"the model gives {len(self.outputs)} outputs, but out= has {len(results)}")
        library = library_of(inputs)

        def allocate(index: int, shape: Shape, code: int) -> object:
            if results[index] is None:
                results[index] = library.empty(shape, TYPE_NAMES[code])
            return library.lend(results[index])

        dense = [make_dense(v, port.name, port.dtype) for v, port in zip(inputs, self.inputs, strict=True)]
        loans = tuple(map(library.lend, dense))
        if self._native.run(loans, allocate, library.stream, False) is None:
            # The run stays on this thread, whose stream and settings the tensors' library goes by.
            interruptibly(self._native.run, loans, None, library.stream, True)
            self._native.run(loans, allocate, library.stream, True)
        return tuple(results)

    def wait(self) -> None:
        """Waits for the runs that are queued on a GPU, and raises if one met an index out of range."""
        self._native.wait()

    def close(self) -> None:
        """Frees its memory on the device now, and not when it is collected."""
        self._native.close()
        self._pool.idle.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
