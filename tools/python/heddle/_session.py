"""State that stays on the device between runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from heddle._native import InvalidError
from heddle._native import Session as NativeSession
from heddle._ports import Port
from heddle._runner import Runner
from heddle._tensors import NUMPY, Shape, is_of, make_dense

ALL_STATES = -1


def fits(port: Port, array: Any) -> bool:
    declared = array.shape if port.shape is None else port.shape
    return (
        str(array.dtype).removeprefix("torch.") == port.dtype
        and len(declared) == len(array.shape)
        and all(a == b or not isinstance(a, int) for a, b in zip(declared, array.shape, strict=True))
    )


class Session(Runner):
    """The states of one sequence of runs. It is called as its model is, without the inputs and outputs that
    are states. A call that fails leaves them as they were.
    """

    _native: NativeSession

    def __init__(self, native: NativeSession, inputs: Sequence[Port], outputs: Sequence[Port]) -> None:
        super().__init__([p for p in inputs if not p.is_state], [p for p in outputs if not p.is_state])
        self._native = native
        self.states = tuple(port for port in inputs if port.is_state)
        self._numbers = {port.name: number for number, port in enumerate(self.states)}

    @property
    def length(self) -> int:
        """How far the first state that grows has grown. For a decoder, that is the tokens so far."""
        return self._native.length()

    def reset(self) -> None:
        """Makes the states as they were at first: empty if they grow, and else zeros."""
        self._native.reset()

    def cut(self, length: int, name: str | None = None) -> None:
        """Keeps the start of the growing axis, in one state or in all."""
        self._native.cut(ALL_STATES if name is None else self._number(name), length)

    def read(self, *names: str) -> dict[str, Any]:
        """Copies the states, or those that are named, into NumPy arrays."""
        return {name: self._read(self._number(name)) for name in names or self._numbers}

    def write(self, states: Mapping[str, Any]) -> None:
        """Replaces the states that are named. If a value is refused, none is written."""
        arrays = {}
        for name, value in states.items():
            port = self.states[self._number(name)]
            on_host = value.cpu() if is_of(value, "torch", "Tensor") else value
            arrays[port] = make_dense(on_host, port.name, port.dtype)
        # Those that do not fit come first, and so raise before anything has changed.
        for port in sorted(arrays, key=lambda port: fits(port, arrays[port])):
            self._native.write(self._number(port.name), NUMPY.lend(arrays[port]))

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            raise InvalidError(f"the session has no state {name!r}; it has {list(self._numbers)}")
        return self._numbers[name]

    def _read(self, number: int) -> Any:
        arrays = []

        def allocate(shape: Shape) -> object:
            arrays.append(NUMPY.empty(shape, self.states[number].dtype))
            return NUMPY.lend(arrays[0])

        self._native.read(number, allocate)
        return arrays[0]
