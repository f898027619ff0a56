"""Loading and running a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict, Unpack

from heddle import _native
from heddle._device import Device
from heddle._interrupt import interruptibly
from heddle._native import InvalidError
from heddle._ports import ports_of
from heddle._ranges import Ranges, read_ranges
from heddle._runner import Runner
from heddle._session import Session

Path = str | os.PathLike[str]
# "auto", pairs as the command takes them, or outputs by the inputs that they feed.
State = str | Mapping[str, str] | None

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
    state: State
    ranges: Ranges | None
    exact_shapes: bool


def choose(name: str, value: object, choices: Sequence[object]) -> int:
    if value not in choices:
        raise InvalidError(f"{name} is one of {', '.join(map(repr, choices))}, and not {value!r}")
    return choices.index(value)


def list_paths(paths: Path | Iterable[Path]) -> list[Path]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def encode_path(path: Path | None) -> bytes | None:
    return None if path is None else os.fsencode(path)


def spell_state(state: State) -> str | None:
    if isinstance(state, Mapping):
        return ",".join(f"{name}={output}" for name, output in state.items())
    return state


class Model(Runner):
    """A network on a device. A call with shapes that no plan serves yet compiles one, or reads the cache.

    Threads may share it. Their calls release the GIL and run one at a time.
    """

    _native: _native.Model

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
            spell_state(options.get("state")),
            options.get("exact_shapes", False),
        )
        device, inputs, outputs, self.has_random_weights = self._native.describe()
        self.path = os.fspath(path)
        self.device = Device(**device)
        super().__init__(ports_of(inputs), ports_of(outputs))
        self._bounds = read_ranges(self.inputs, options.get("ranges"))
        for bounds in self._bounds:
            self._native.declare(tuple(bounds.get(port.name, ((), ())) for port in self.inputs))

    def _compile_and_run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        # The first run goes with the compile, since an OpenCL driver may finish compiling in it.
        results: tuple[Any, ...] = interruptibly(self._native.run, inputs, self._allocate_plain, None, True)
        return results

    def session(self) -> Session:
        """Starts a sequence of runs with states of its own. Sessions share the weights and the kernels."""
        return Session(self._native.session(), self.inputs, self.outputs)

    def __repr__(self) -> str:
        return f"<heddle.Model {self.path!r} on {self.device.id}>"


def compile(path: Path, **options: Unpack[Options]) -> Model:
    """Loads a model of any format that the command reads, or a bundle, and gives a callable."""
    return Model(path, **options)
