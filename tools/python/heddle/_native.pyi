from collections.abc import Callable
from typing import Any, final

# An object with the buffer protocol, a DLPack capsule, or (bytes or None, type, shape).
_Loan = object
_Port = tuple[str, int, list[int | str | None] | None, tuple[int, ...], bool]
_Fields = dict[str, Any]

version: str

class Error(Exception): ...
class InvalidError(Error, ValueError): ...
class UnsupportedError(Error, NotImplementedError): ...
class UnavailableError(Error, RuntimeError): ...
class FileError(Error, OSError): ...
class OutOfMemoryError(Error, MemoryError): ...
class DeviceError(Error, RuntimeError): ...
class InternalError(Error, RuntimeError): ...
class Note(UserWarning): ...

def devices() -> list[_Fields]: ...
def serve_tuner() -> None: ...
def stop_when(flag: bytearray, /) -> None: ...

@final
class Model:
    def __init__(
        self,
        path: bytes,
        device: str | None,
        threads: int,
        precision: int,
        engine: int,
        ops: tuple[bytes, ...],
        schedules: tuple[bytes, ...],
        weights: bytes | None,
        allow_random_weights: bool,
        cache_dir: bytes | None,
        no_cache: bool,
        state: str | None,
        exact_shapes: bool,
        /,
    ) -> None: ...
    def describe(self) -> tuple[_Fields, list[_Port], list[_Port], bool]: ...
    def declare(self, ranges: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...], /) -> None: ...
    def run(
        self,
        inputs: tuple[_Loan, ...],
        allocate: Callable[[int, tuple[int, ...], int], _Loan] | None,  # None only compiles
        stream: int | None,
        may_compile: bool,
        /,
    ) -> Any: ...  # a tuple of the outputs, or None if it did not run
    def tune(
        self,
        inputs: tuple[_Loan, ...],
        budget: float,
        output: bytes,
        shard: int,
        shard_count: int,
        jobs: int,
        own_rules_only: bool,
        spans_range: bool,
        worker: tuple[bytes, ...],
        progress: Callable[[_Fields], bool],
        /,
    ) -> _Fields: ...
    def export(
        self,
        inputs: tuple[_Loan, ...],
        set_count: int,
        output: bytes,
        targets: str | None,
        form: int,
        name: str | None,
        with_sample: bool,
        /,
    ) -> tuple[int, int, int, str]: ...
    def verify(
        self,
        inputs: tuple[_Loan, ...],
        names: tuple[bytes, ...],
        expected: tuple[_Loan, ...],
        tolerance: float,
        reproducer: bytes | None,
        spans_range: bool,
        /,
    ) -> tuple[bool, str | None, str, list[_Fields], list[_Fields], list[_Fields]]: ...
    def session(self) -> Session: ...
    def wait(self) -> None: ...
    def close(self) -> None: ...

@final
class Session:
    def run(  # as a model's
        self,
        inputs: tuple[_Loan, ...],
        allocate: Callable[[int, tuple[int, ...], int], _Loan] | None,
        stream: int | None,
        may_compile: bool,
        /,
    ) -> Any: ...
    def length(self) -> int: ...
    def reset(self) -> None: ...
    def cut(self, index: int, length: int, /) -> None: ...
    def read(self, index: int, allocate: Callable[[tuple[int, ...]], _Loan], /) -> None: ...
    def write(self, index: int, values: _Loan, /) -> None: ...
    def wait(self) -> None: ...
    def close(self) -> None: ...
