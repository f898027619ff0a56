"""Lends arrays of NumPy, PyTorch and CuPy to the extension, and makes outputs of the same kind."""

import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from heddle._native import InvalidError, UnsupportedError

Shape = tuple[int, ...]

# In the order of hd_dtype. The three libraries use the same names.
TYPE_NAMES = (
    *("float32", "float16", "bfloat16", "float64", "int8", "int16", "int32", "int64"),
    *("uint8", "uint16", "uint32", "uint64", "bool"),
)
BFLOAT16 = TYPE_NAMES.index("bfloat16")
# NumPy has bfloat16 only through ml_dtypes, and gives no buffer of it.
PLAIN_TYPES = tuple(None if name == "bfloat16" else np.dtype(name) for name in TYPE_NAMES)
DLPACK_GPUS = (2, 13)  # CUDA's device memory and managed memory
DLPACK_DEFAULT_STREAM = 1


@functools.cache
def numpy_type(name: str) -> np.dtype[Any]:
    if name != "bfloat16":
        return np.dtype(name)
    try:
        return np.dtype(importlib.import_module("ml_dtypes").bfloat16)
    except ImportError:
        raise UnsupportedError("NumPy needs the ml_dtypes package to hold bfloat16") from None


def is_dlpack(value: object) -> bool:
    return not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__")


def convert(value: Any, name: str, type_name: str) -> np.ndarray[Any, Any]:
    """A dense array of the model's type. Floats may be rounded; other values must stay as they are."""
    array, wanted = np.asarray(value), numpy_type(type_name)
    if array.dtype == wanted and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    if array.dtype.newbyteorder("=") == wanted or ("float" in array.dtype.name and "float" in type_name):
        return np.require(array, wanted, ("C", "A"))
    # Bytes given for floats are most often pixels that nobody has scaled.
    is_typed = isinstance(value, np.ndarray | np.generic)
    if array.dtype.kind not in "iubf" or (
        is_typed and (array.dtype.kind not in "iu" or wanted.kind not in "iu")
    ):
        raise InvalidError(f"{name} takes {type_name}, but was given {array.dtype}")
    with np.errstate(invalid="ignore"):
        converted = np.require(array, wanted, ("C", "A"))
    if "float" not in type_name and not np.array_equal(converted, array):
        raise InvalidError(f"{name} takes {type_name}, which cannot hold all the values given")
    return converted


def is_of(value: object, module: str, class_name: str) -> bool:
    """Imports nothing: a library that has not been imported has no tensors."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def is_on_gpu(tensor: Any) -> bool:
    return (
        tensor.is_cuda if is_of(tensor, "torch", "Tensor") else tensor.__dlpack_device__()[0] in DLPACK_GPUS
    )


def make_dense(value: Any, name: str, type_name: str) -> Any:
    """The value itself if the extension can read it where it lies, and else a copy."""
    if not is_dlpack(value):
        return convert(value, name, type_name)
    if is_of(value, "torch", "Tensor"):
        return (value.detach() if value.requires_grad else value).resolve_neg().contiguous()
    if is_of(value, "cupy", "ndarray") and not value.flags.c_contiguous:
        return value.copy(order="C")
    return value


class Library:
    """Where a call's outputs come from, and the CUDA stream that it runs on. This one is NumPy."""

    stream: int | None = None

    def empty(self, shape: Shape, type_name: str) -> Any:
        return np.empty(shape, numpy_type(type_name))

    def lend(self, value: Any) -> object:
        """What the extension borrows. DLPack has the owner of a GPU tensor make the stream wait for it."""
        if isinstance(value, np.ndarray):
            is_bfloat = value.dtype.kind == "V" and value.dtype.name == "bfloat16"
            return (value.view(np.uint16), BFLOAT16, value.shape) if is_bfloat else value
        if not is_dlpack(value):
            raise InvalidError(f"a {type(value).__name__} is no array")
        if self.stream is None or not is_on_gpu(value):
            return value.__dlpack__()
        return value.__dlpack__(stream=self.stream or DLPACK_DEFAULT_STREAM)


NUMPY = Library()


class Torch(Library):
    def __init__(self, tensor: Any) -> None:
        self.torch = sys.modules["torch"]
        self.device = tensor.device
        if tensor.is_cuda:
            self.stream = self.torch.cuda.current_stream(self.device).cuda_stream

    def empty(self, shape: Shape, type_name: str) -> Any:
        return self.torch.empty(shape, dtype=getattr(self.torch, type_name), device=self.device)

    def lend(self, value: Any) -> object:
        """Its own tensors are in the stream's order already, and this way is several times as quick."""
        return self.torch.to_dlpack(value) if isinstance(value, self.torch.Tensor) else super().lend(value)


class CuPy(Library):
    def __init__(self, array: Any) -> None:
        self.cupy = sys.modules["cupy"]
        self.device_id = array.device.id
        with self.cupy.cuda.Device(self.device_id):
            self.stream = self.cupy.cuda.get_current_stream().ptr

    def empty(self, shape: Shape, type_name: str) -> Any:
        with self.cupy.cuda.Device(self.device_id):
            return self.cupy.empty(shape, numpy_type(type_name))


class OtherGpuLibrary(Library):
    stream = 0

    def empty(self, shape: Shape, type_name: str) -> Any:
        raise UnsupportedError(
            "for GPU tensors that are neither PyTorch's nor CuPy's, give the outputs in out="
        )


def library_of(inputs: Sequence[Any]) -> Library:
    """That of the first input on a GPU, or else PyTorch if it has one of them."""
    library = NUMPY
    for value in filter(is_dlpack, inputs):
        if is_of(value, "torch", "Tensor"):
            library = Torch(value)
        elif is_on_gpu(value):
            library = CuPy(value) if is_of(value, "cupy", "ndarray") else OtherGpuLibrary()
        if library.stream is not None:
            break
    return library
