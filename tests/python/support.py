"""Building small ONNX models, running them through the heddle command, and comparing with ONNX Runtime."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper
from quiet_runtime import onnxruntime

ROOT = Path(__file__).resolve().parents[2]
HEDDLE = Path(os.environ.get("HEDDLE", ROOT / "build/bin/heddle")).resolve()

Array = NDArray[Any]
Tensors = dict[str, Array]


class Net:
    """An ONNX model under construction, with seeded values for its inputs. Tensors go by their names.

    net = Net()
    net.check("Conv", net.input(1, 3, 8, 8), net.weight(4, 3, 3, 3), strides=[2, 2])
    heddle.compare(net, device)
    """

    def __init__(self, opset: int = 21, seed: int = 0) -> None:
        self.opset = opset
        self.random = np.random.default_rng(seed)
        self.graph = helper.make_graph([], "net", [], [])
        self.feeds: Tensors = {}

    def values(self, *shape: int, dtype: DTypeLike = np.float32) -> Array:
        kind = np.dtype(dtype).kind
        if kind == "f":
            return np.asarray(self.random.standard_normal(shape)).astype(dtype)
        return np.asarray(
            self.random.integers(-9 if kind == "i" else 0, 2 if kind == "b" else 10, shape)
        ).astype(dtype)

    def feed(self, array: Array, declared: Sequence[int | str | None] | None = None) -> str:
        """An input with these values. `declared` is its shape in the model, where that is not the array's."""
        name = f"x{len(self.feeds)}"
        self.feeds[name] = array
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, element, declared or array.shape))
        return name

    def input(self, *shape: int, dtype: DTypeLike = np.float32) -> str:
        return self.feed(self.values(*shape, dtype=dtype))

    def constant(self, value: Any) -> str:
        """An initialiser. Python's floats become float32, and its integers int64."""
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32)
        name = f"w{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def weight(self, *shape: int, dtype: DTypeLike = np.float32) -> str:
        return self.constant(self.values(*shape, dtype=dtype))

    def multiple(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A node with `count` results. An input is a tensor's name, "" for none, or a constant's value."""
        name = attributes.pop("name", f"{op}_{len(self.graph.node)}")
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        results = [f"{name}_{index}" for index in range(count)]
        self.graph.node.append(helper.make_node(op, names, results, name, **attributes))
        return results

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.multiple(1, op, *inputs, **attributes)[0]

    def output(self, *names: str) -> None:
        self.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)

    def check(self, op: str, *inputs: Any, **attributes: Any) -> str:
        """A node whose result is also an output of the model."""
        result = self.node(op, *inputs, **attributes)
        self.output(result)
        return result

    def model(self) -> onnx.ModelProto:
        return helper.make_model(
            self.graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=10
        )

    def save(self, path: Path) -> Path:
        onnx.save(self.model(), path)
        return path

    def expected(self) -> Tensors:
        """ONNX Runtime's outputs, with each node run as it is written."""
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        session = onnxruntime.InferenceSession(
            self.model().SerializeToString(), options, ["CPUExecutionProvider"]
        )
        names = [output.name for output in self.graph.output]
        return dict(zip(names, session.run(names, self.feeds), strict=True))


def difference(got: Array, want: Array, tolerance: float) -> str | None:
    """Floats agree within `tolerance` of the largest expected magnitude. All else must be equal."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    exact = ~np.isfinite(want) if want.dtype.kind == "f" else np.full(want.shape, True)
    if not np.array_equal(got[exact], want[exact], equal_nan=want.dtype.kind == "f"):
        return f"is {got[exact]}, not {want[exact]}"
    if exact.all():
        return None
    a, b = got[~exact].astype(np.float64), want[~exact].astype(np.float64)
    error = np.abs(a - b).max() / max(np.abs(b).max(), 1e-3)
    allowed = (
        max(tolerance, 2e-3) if want.dtype == np.float16 else tolerance
    )  # two units in a half's last place
    return None if error <= allowed else f"has a relative error of {error:.3g}"


def assert_close(got: Tensors, want: Tensors, tolerance: float = 1e-5) -> None:
    assert want and sorted(got) == sorted(want)
    faults = [f"{name} {fault}" for name in want if (fault := difference(got[name], want[name], tolerance))]
    assert not faults, "\n".join(faults)


@dataclass
class Heddle:
    """The heddle command, run in a test's own folder."""

    folder: Path
    environment: dict[str, str]

    def __call__(self, *arguments: str | Path, **variables: str) -> subprocess.CompletedProcess[str]:
        """Runs the command. Keywords are added to its environment."""
        return subprocess.run(
            [HEDDLE, *arguments],
            cwd=self.folder,
            env=self.environment | variables,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=600,
            check=False,
        )

    def attempt(
        self, model: Net | Path, inputs: Tensors | None, *flags: str | Path
    ) -> subprocess.CompletedProcess[str]:
        """`heddle run`, writing out.npz. Without `inputs`, a Net is given its own."""
        if isinstance(model, Net):
            inputs = model.feeds if inputs is None else inputs
            model = model.save(self.folder / "model.onnx")
        for index, (name, array) in enumerate((inputs or {}).items()):
            np.save(self.folder / f"input{index}.npy", array)
            flags += ("--input", f"{name}=input{index}.npy")
        (self.folder / "out.npz").unlink(missing_ok=True)
        return self("run", model, "--output", "out.npz", *flags)

    def run(
        self,
        model: Net | Path,
        inputs: Tensors | None = None,
        device: str = "cpu",
        flags: Sequence[str | Path] = (),
    ) -> Tensors:
        done = self.attempt(model, inputs, "--device", device, *flags)
        assert done.returncode == 0, done.stderr
        with np.load(self.folder / "out.npz") as outputs:
            return dict(outputs)

    def compare(self, net: Net, device: str = "cpu", tolerance: float = 1e-5) -> None:
        assert_close(self.run(net, device=device), net.expected(), tolerance)

    def refusal(self, model: Net | Path, inputs: Tensors | None = None) -> str:
        """The message of a run that must fail with exit status 1 and write nothing."""
        done = self.attempt(model, inputs, "--device", "cpu")
        assert done.returncode == 1, done.stderr
        assert not (self.folder / "out.npz").exists()
        return done.stderr
