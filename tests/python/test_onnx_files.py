"""The ways in which a valid model may be stored."""

import re

import numpy as np
import onnx
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema
from support import ROOT, Net, assert_close

TYPES = [np.float16, np.float32, np.float64, np.bool_]
TYPES += [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


def test_every_type_in_raw_and_typed_fields(heddle):
    net, want = Net(), {}
    for dtype in TYPES:
        values = net.values(5, dtype=dtype)
        name = f"typed_{values.dtype}"
        net.graph.initializer.append(
            helper.make_tensor(name, helper.np_dtype_to_tensor_dtype(values.dtype), [5], values)
        )
        joined = net.check("Concat", name, values, net.feed(values), axis=0)
        want[joined] = np.tile(values, 3)
    assert_close(heddle.run(net), want, tolerance=0)


def test_unsorted_nodes_and_weights_listed_as_inputs(heddle):
    net = Net()
    weight = net.weight(4)
    net.check("Relu", net.node("Mul", net.node("Neg", net.input(4)), weight))
    want = net.expected()
    net.graph.node.reverse()
    net.graph.input.insert(0, helper.make_tensor_value_info(weight, onnx.TensorProto.FLOAT, [4]))
    assert_close(heddle.run(net), want)


def test_outputs_that_no_kernel_computes(heddle):
    net = Net()
    x = net.input(3)
    net.check("Identity", x)
    net.check("Identity", net.check("Neg", x))
    net.output(net.weight(2))
    heddle.compare(net)


def test_symbolic_dimensions_take_any_extent(heddle):
    net = Net()
    x = net.feed(net.values(1, 2, 3), declared=["batch", 2, None])
    net.check("Reshape", net.node("Relu", x), net.node("Concat", [-1], net.node("Shape", x, start=2), axis=0))
    for shape in (1, 2, 3), (4, 2, 5):
        net.feeds[x] = net.values(*shape)
        heddle.compare(net)


def test_an_input_whose_values_decide_a_shape(heddle):
    net = Net()
    halves = net.feed(np.int64([1, 3]))
    net.check("Reshape", net.input(12), net.node("Mul", halves, 2))
    for values in [1, 3], [3, 1]:
        net.feeds[halves] = np.int64(values)
        heddle.compare(net)


def test_external_data(heddle):
    net = Net()
    net.check("Gemm", net.input(2, 9), net.weight(9, 7), net.weight(7))
    (heddle.folder / "net/weights").mkdir(parents=True)
    path = heddle.folder / "net/model.onnx"
    onnx.save(net.model(), path, save_as_external_data=True, location="weights/all.bin", size_threshold=0)
    assert (heddle.folder / "net/weights/all.bin").stat().st_size >= 4 * 70
    assert_close(heddle.run(path, net.feeds), net.expected())


def test_the_listed_operators_are_spelt_as_models_have_them():
    section = (ROOT / "docs/layers.md").read_text().split("## ONNX")[1].split("\n## ")[0]
    listed = set(re.findall(r"`([\w.]+)`", section))
    schemas = [*onnx.defs.get_all_schemas(), *get_all_operator_schema()]
    assert len(listed) > 100
    assert listed <= {f"{schema.domain}.{schema.name}".lstrip(".") for schema in schemas}
