"""Loading and running a model."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Self, TypedDict, Unpack

import numpy as np

from heddle import _native
from heddle._device import Device
from heddle._interrupt import interruptibly
from heddle._native import InvalidError
from heddle._ports import Inputs, Port, check_count, in_order
from heddle._tensors import PLAIN_TYPES, TYPE_NAMES, Shape, library_of, make_dense

Path = str | os.PathLike[str]

PRECISIONS = ("f32", "tf32", "f16", "bf16")
ENGINES = (None, "heddle", "cudnn")


class Options(TypedDict, total=False):
    """How a model is loaded. They mean what the command's flags of the same names do."""

    device: str | None
    threads: int
    precision: Literal["f32", "tf32", "f16", "bf16"]
    engine: Literal["heddle", "cudnn"] | None
    weights: Path | None
    allow_random_weights: bool
    ops: Path | Iterable[Path]
    schedule: Path | Iterable[Path]
    cache_dir: Path | None
    no_cache: bool


def choose(name: str, value: object, choices: Sequence[object]) -> int:
    if value not in choices:
        raise InvalidError(f"{name} is one of {', '.join(map(repr, choices))}, and not {value!r}")
    return choices.index(value)


def list_paths(paths: Path | Iterable[Path]) -> list[Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def encode_path(path: Path | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def allocate_plain(_index: int, shape: Shape, code: int) -> object:
    return np.empty(shape, PLAIN_TYPES[code])


class Model:
    """A network on a device. The first call with each set of shapes compiles it, or reads the cache.

    Threads may share it. Their calls release the GIL and run one at a time.
    """

    def __init__(self, path: Path, **options: Unpack[Options]) -> None:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"there is no option {unknown[0]!r}; there are {known}")
        self._native = interruptibly(
            _native.Model,
            os.fsencode(path),
            options.get("device"),
            options.get("threads", 0),
            choose("precision", options.get("precision", "f32"), PRECISIONS),
            choose("engine", options.get("engine"), ENGINES),
            tuple(map(os.fsencode, list_paths(options.get("ops", ())))),
            tuple(map(os.fsencode, list_paths(options.get("schedule", ())))),
            encode_path(options.get("weights")),
            options.get("allow_random_weights", False),
            encode_path(options.get("cache_dir")),
            options.get("no_cache", False),
        )
        device, inputs, outputs, self.has_random_weights = self._native.describe()
        self.path = os.fspath(path)
        self.device = Device(**device)
        self.inputs, self.outputs = (
            tuple(
                Port(name, TYPE_NAMES[code], None if axes is None else tuple(axes), usual)
                for name, code, axes, usual in ports
            )
            for ports in (inputs, outputs)
        )
        self._plain_types = [PLAIN_TYPES[code] for _, code, _, _ in inputs]
        self._has_plain_outputs = all(port.dtype != "bfloat16" for port in self.outputs)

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
        return {port.name: result for port, result in zip(self.outputs, results, strict=True)}

    def _run(self, inputs: tuple[Any, ...], out: Any) -> tuple[Any, ...]:
        if out is None and self._has_plain_outputs and len(inputs) == len(self._plain_types):
            for value, dtype in zip(inputs, self._plain_types, strict=False):
                if type(value) is not np.ndarray or value.dtype is not dtype:
                    break
                if not ((flags := value.flags).c_contiguous and flags.aligned):
                    break
            else:
                results: tuple[Any, ...] | None = self._native.run(inputs, allocate_plain, None, False)
                # The first run goes with the compile, since an OpenCL driver may finish compiling in it.
                return results or interruptibly(self._native.run, inputs, allocate_plain, None, True)
        return self._run_converting(inputs, out)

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
        """Frees the device's memory now, and not when the model is collected."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<heddle.Model {self.path!r} on {self.device.id}>"


def compile(path: Path, **options: Unpack[Options]) -> Model:
    """Loads a model of any format that the command reads, or a bundle, and gives a callable."""
    return Model(path, **options)
