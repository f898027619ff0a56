"""What docs/limits.md promises. Each command runs under a cap on CPU time, and must stay small."""

import gzip
import os
import re
import resource
import struct
import subprocess
import zipfile
import zlib

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import HEDDLE, Net

# Both leave room for sanitizers. Without its limit, each case would take hours or many gigabytes.
MOST_SECONDS = 60
MOST_BYTES = 1500 << 20


def capped(heddle, *arguments):
    """The exit status, the messages, and the most memory that the command held."""
    with subprocess.Popen(
        [HEDDLE, *arguments],
        cwd=heddle.folder,
        env=heddle.environment | {"HEDDLE_DEVICE": "cpu"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
        messages = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), messages, usage.ru_maxrss << 10


def refusal(heddle, net, *flags, command="bench"):
    status, messages, memory = capped(heddle, command, net.save(heddle.folder / "model.onnx"), *flags)
    assert status == 1, messages
    assert memory < MOST_BYTES
    return messages


def counting(net, count):
    return net.node("Range", np.int64(0), np.int64(count), np.int64(1))


def spread(net, x):
    return net.node("Expand", x, [2**36, 2, 2])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda net, x: net.node("Reshape", x, [1] * 12 + [4]), "12 axes"),
        (lambda net, x: net.node("Expand", x, [2**39, 2, 2]), "2^40 elements"),
        (lambda net, x: net.node("Reshape", x, counting(net, 2**28)), "short list"),
        (lambda net, x: net.node("Reshape", x, net.node("ReduceMax", counting(net, 2**39))), "2^36"),
        (
            lambda net, x: net.node(
                "Add", x, net.node("ReduceSum", net.node("ConstantOfShape", [2**38, 2]), [0])
            ),
            "2^36",
        ),
        (spread, f"{2**40} bytes were needed"),
        (
            lambda net, x: net.node("ReduceSum", net.node("Softmax", spread(net, x), axis=0)),
            "bytes were needed for intermediate tensors",
        ),
        (
            lambda net, x: net.node(
                "Add", net.node("ReduceSum", x), net.node("Cast", counting(net, 2**39), to=TensorProto.FLOAT)
            ),
            "bytes were needed for the weights",
        ),
    ],
    ids=["rank", "elements", "shape", "steps of a shape", "steps of a weight", "output", "arena", "weights"],
)
def test_a_small_model_that_asks_for_too_much(heddle, build, cause):
    net = Net()
    net.output(build(net, net.input(2, 2)))
    assert cause in refusal(heddle, net)


def test_too_much_device_memory(heddle, device):
    net = Net()
    net.check("ReduceSum", net.node("Softmax", spread(net, net.input(2, 2)), axis=0))
    messages = refusal(heddle, net, "--device", device)
    assert str(2**40)[:7] in messages and "were needed" in messages


def test_too_many_nodes(heddle):
    net = Net()
    net.check("Relu", net.input(1))
    net.graph.node.extend([helper.make_node("Relu", ["x0"], [])] * 100_000)
    assert "more than 100000 nodes" in refusal(heddle, net)


def relu(*shape):
    net = Net()
    net.check("Relu", net.feed(net.values(1), shape))
    return net


def doubling(levels):
    calls = "".join(f"op f{n + 1}(x) = f{n}(x) + f{n}(x + 1)\n" for n in range(levels))
    return f"op f0(x) = x * x\n{calls}op relu(x) = f{levels}(x)\n"


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--schedule", "schedule relu on cpu { y.unroll(i) }", "more than 32768 statements"),
        ("--ops", doubling(60), "too many steps"),
        ("--ops", "op relu(x) = " + "(" * 100_000, "deep"),
    ],
    ids=["unrolling", "expansion", "nesting"],
)
def test_text_that_asks_for_too_much(heddle, flag, text, cause):
    (heddle.folder / "text").write_text(text)
    assert cause in refusal(heddle, relu(1000, 1000), flag, "text")


def png_header(side):
    chunks = [b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0), b"IDAT"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gzip.compress(bytes(1 << 22)) * 2000, "100 times its size"),
        (lambda: png_header(17_000), "2^28"),
    ],
    ids=["gzip", "png"],
)
def test_an_input_that_unpacks_to_too_much(heddle, make, cause):
    (heddle.folder / "input").write_bytes(make())
    assert cause in refusal(heddle, relu(1, 3, "h", "w"), "--input", "input", command="run")


def test_an_archive_that_unpacks_to_too_much(heddle):
    with zipfile.ZipFile(heddle.folder / "zeros.npz", "w") as archive:
        archive.writestr("y.npy", b"")
        archive.getinfo("y.npy").file_size = 1 << 30  # the claim is judged before any data
    (heddle.folder / "scale.net").write_text("x: f32[1] = input\ny = mul(x, weights[1])\noutput y\n")
    relu(1).save(heddle.folder / "relu.onnx")
    for command in ("bench", "scale.net", "--weights"), ("verify", "relu.onnx", "--expected"):
        status, messages, _ = capped(heddle, *command, "zeros.npz")
        assert status == 1 and "100 times its size" in messages


def test_an_error_in_a_long_line_shows_its_place(heddle):
    (heddle.folder / "text").write_text("op relu(x) =" + " " * 10_000 + "x $" + " " * 10_000 + "\n")
    *_, line, caret = refusal(heddle, relu(1), "--ops", "text").splitlines()
    assert len(line) < 500 and line[caret.index("^")] == "$"


def test_a_graph_of_5000_nodes(heddle):
    net = Net()
    x = net.input(4, 8)
    for _ in range(1667):
        x = net.node("Sub", net.node("Relu", x), net.node("Sigmoid", x))
    net.output(x)
    heddle.compare(net)


def test_a_kernel_with_many_operands(heddle):
    """OpenCL promises a kernel 1,024 bytes of arguments, which is 64 tensors."""
    net = Net()
    y = net.node("MatMul", net.input(2, 3), net.weight(3, 4))
    for _ in range(50):
        y = net.node("Where", net.input(2, 4, dtype=np.bool_), y, net.input(2, 4))
    z = net.input(2, 4)
    for _ in range(40):
        z = net.node("Where", net.input(2, 4, dtype=np.bool_), z, net.input(2, 4))
    net.check("Add", y, z)
    heddle.compare(net)
    source = heddle("show", "source", "model.onnx", "--target", "opencl").stdout
    counts = [parameters.count("*") for parameters in re.findall(r"kernel_\w+\((.*?)\{", source, re.DOTALL)]
    assert 30 < max(counts) <= 64
