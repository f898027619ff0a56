"""What the tests of the command line share: calling it, and making tiny models."""

import resource
import subprocess

import numpy as np
import onnx
from onnx import helper, numpy_helper
from support import HEDDLE, ROOT

LENET = ROOT / "examples/lenet/lenet.onnx"
DIGIT = ROOT / "examples/lenet/digit.png"


def declare(name, shape, dtype=np.float32):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def limit_files(size):
    """A `preexec_fn` that does what `ulimit -f` does."""
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


class Shell:
    """Runs heddle on the CPU in a test's folder, and checks its exit status."""

    def __init__(self, heddle):
        self.folder = heddle.folder
        self.environment = heddle.environment | {"HEDDLE_DEVICE": "cpu"}

    def call(self, *arguments, status=0, **redirections):
        done = subprocess.run(
            [HEDDLE, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment,
            encoding="utf-8",
            timeout=120,
            check=False,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **redirections},
        )
        assert done.returncode == status, done.stderr
        return done

    def refused(self, *arguments, saying, status=1):
        done = self.call(*arguments, status=status)
        assert done.stdout == ""
        for words in saying:
            assert words in done.stderr

    def model(self, nodes, inputs, outputs, weights=None):
        tensors = [numpy_helper.from_array(array, name) for name, array in (weights or {}).items()]
        graph = helper.make_graph(nodes, "test", inputs, outputs, tensors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, self.folder / "model.onnx")
        return "model.onnx"

    def identity(self, shape, dtype=np.float32, names=("x", "y")):
        node = helper.make_node("Identity", names[:1], names[1:])
        return self.model([node], [declare(names[0], shape, dtype)], [declare(names[1], shape, dtype)])

    def array(self, values, name="x.npy"):
        with open(self.folder / name, "wb") as file:
            np.save(file, values)
        return name

    def file(self, name, content):
        (self.folder / name).write_bytes(content)
        return name

    def received(self, file, shape, *flags, dtype=np.float32):
        """The tensor that a model with such an input gets from the file."""
        self.call("run", self.identity(shape, dtype), "--input", file, "--output", "y.npy", *flags)
        return np.load(self.folder / "y.npy")
