"""Heddle compiles a neural network into native kernels for the machine at hand.

model = heddle.compile("resnet50.onnx", device="cuda")
scores = model(picture)
"""

from heddle._device import Device, devices
from heddle._export import ExportReport, export
from heddle._model import Model, Options, compile
from heddle._native import (
    DeviceError,
    Error,
    FileError,
    InternalError,
    InvalidError,
    Note,
    OutOfMemoryError,
    UnavailableError,
    UnsupportedError,
)
from heddle._native import version as __version__
from heddle._ports import Port
from heddle._session import Session
from heddle._tune import TunedKernel, TuneProgress, TuneReport, tune
from heddle._verify import Check, VerifyReport, verify

__all__ = [
    "Check",
    "Device",
    "DeviceError",
    "Error",
    "ExportReport",
    "FileError",
    "InternalError",
    "InvalidError",
    "Model",
    "Note",
    "Options",
    "OutOfMemoryError",
    "Port",
    "Session",
    "TuneProgress",
    "TuneReport",
    "TunedKernel",
    "UnavailableError",
    "UnsupportedError",
    "VerifyReport",
    "__version__",
    "compile",
    "devices",
    "export",
    "tune",
    "verify",
]
