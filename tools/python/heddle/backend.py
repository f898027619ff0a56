"""Heddle as an `onnx.backend`, which ONNX's own test runner can drive. It needs the onnx package."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

import heddle

PROTOBUF_LIMIT = 2**31 - 1


def device_id(device: str) -> str:
    """ONNX's "CPU" and "CUDA:1" are Heddle's names in capitals, and so "OPENCL" works too."""
    return "cpu" if device.upper().startswith("CPU") else device.lower()


class PreparedModel(base.BackendRep):
    def __init__(self, model: onnx.ModelProto, device: str, options: heddle.Options) -> None:
        # The file is read again for each new shape, so it lasts as long as the model.
        self.folder = tempfile.TemporaryDirectory(prefix="heddle-")
        path = os.path.join(self.folder.name, "model.onnx")
        if sum(tensor.ByteSize() for tensor in model.graph.initializer) < PROTOBUF_LIMIT // 2:
            onnx.save(model, path)
        else:
            copy = onnx.ModelProto()  # saving the weights apart takes them out of the message
            copy.CopyFrom(model)
            onnx.save(copy, path, save_as_external_data=True)
        options["device"] = device_id(device)
        self.model = heddle.compile(path, **options)
        self.outputs = base.namedtupledict("Outputs", [port.name for port in self.model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dictionary, or one array."""
        if isinstance(inputs, Mapping):
            named = self.model.run(inputs)
        else:
            named = self.model.run(tuple(inputs) if isinstance(inputs, list | tuple) else (inputs,))
        return self.outputs(*(named[port.name] for port in self.model.outputs))


def value_info(name: str, array: np.ndarray[Any, Any]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(
        name, onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Keywords that `heddle.compile` knows go to it. The test runner passes others, such as `rtol`."""
        options: Any = {
            name: value for name, value in kwargs.items() if name in heddle.Options.__annotations__
        }
        return PreparedModel(model, device, options)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(given[name]) for name in names}
        graph = onnx.helper.make_graph(
            [node],
            "node",
            [value_info(name, array) for name, array in arrays.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opsets = {"": kwargs.get("opset_version", onnx.defs.onnx_opset_version())}
        opsets.setdefault(node.domain, 1)
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid(*o) for o in opsets.items()]
        )
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        wanted = device_id(device)
        return wanted == "cpu" or any(wanted in (each.id, each.api) for each in heddle.devices())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
