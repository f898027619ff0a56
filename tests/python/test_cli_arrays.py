"""Inputs in .npy and IDX files."""

import gzip
import struct

import numpy as np
import pytest
from cli_support import Shell, declare
from onnx import helper

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


def idx(values, code=0x08):
    return struct.pack(f">2xBB{values.ndim}I", code, values.ndim, *values.shape) + values.tobytes()


@pytest.mark.parametrize("code", TYPES)
def test_every_type_in_big_endian_fortran_order(shell, code):
    values = (np.arange(24).reshape(2, 3, 4) % (2 if code == "?" else 24)).astype(code)
    file = shell.array(np.asfortranarray(values).astype(f">{code}"))
    got = shell.received(file, values.shape, dtype=code)
    assert got.dtype == values.dtype
    np.testing.assert_array_equal(got, values)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_every_version(shell, version):
    with open(shell.folder / "x.npy", "wb") as file:
        np.lib.format.write_array(file, np.float32([1, 2, 3]), version)
    assert shell.received("x.npy", [3]).tolist() == [1, 2, 3]


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_scalar_and_empty_shapes(shell, shape):
    values = np.full(shape, 2.5, np.float32)
    np.testing.assert_array_equal(shell.received(shell.array(values), shape), values, strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (np.float64([0.1, -1e-50, np.inf, np.nan]), np.float32),
        (np.float32([0.1, 65519, 2049, 2051, 3e-8, 1e-7, 6.1e-5, -0.0, -np.inf]), np.float16),
        (np.arange(65536, dtype=np.uint16).view(np.float16), np.float32),
        (np.float32([3, -7]), np.int64),
        (np.uint64([2**63 - 1]), np.int64),
        (np.uint8([0, 255]), np.float32),
        (np.int32([0, 1]), np.bool_),
    ],
)
def test_safe_conversions(shell, values, dtype):
    got = shell.received(shell.array(values), values.shape, dtype=dtype)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, values.astype(dtype), strict=True)


@pytest.mark.parametrize(
    ("values", "dtype", "value"),
    [
        (np.float32([1, 3.5]), np.int32, "3.5"),
        (np.float32([1, np.nan]), np.int32, "nan"),
        (np.int32([1, 300]), np.uint8, "300"),
        (np.int8([1, -1]), np.uint64, "-1"),
        (np.int64([1, 2**24 + 1]), np.float32, "16777217"),
        (np.float32([1, 65520]), np.float16, "65520"),
        (np.int32([1, 2]), np.bool_, "2"),
    ],
)
def test_a_conversion_that_changes_a_value_is_refused(shell, values, dtype, value):
    model = shell.identity([2], dtype)
    shell.refused("run", model, "--input", shell.array(values), saying=["x.npy", f"value {value} at index 1"])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: data + b"1234", "too long"),
        (lambda data: b"", "empty"),
        (lambda data: b"1, 2, 3\n", "not a .npy, PNG, JPEG or IDX"),
        (lambda data: data.replace(b"<f4", b"<c8"), "'c8'"),
        (lambda data: data.replace(b"(3,), }" + b" " * 18, b"(9223372036854775807,), }"), "too large"),
        (lambda data: data.replace(b"(3,)", b"(-3)"), "shape"),
        (lambda data: gzip.compress(data)[:-12], "gzip data is truncated"),
    ],
)
def test_a_damaged_file_is_refused(shell, damage, cause):
    data = (shell.folder / shell.array(np.float32([1, 2, 3]))).read_bytes()
    file = shell.file("bad.npy", damage(data))
    shell.refused("run", shell.identity([3]), "--input", file, saying=["bad.npy", cause])


@pytest.mark.parametrize("name", ["with space.npy", "lr=0.1.npy", "x=1.npy", "no-extension", "wrong.png"])
def test_odd_file_names(shell, name):
    shell.array(np.float32([4]), name)
    assert shell.received(name, [1]).tolist() == [4]
    assert shell.received(f"x={name}", [1]).tolist() == [4]


def test_a_pipe(shell):
    with open(shell.folder / shell.array(np.float32([4]))) as file:
        done = shell.call("run", shell.identity([1]), "--input", "/dev/stdin", stdin=file)
    assert "values 4" in done.stdout


def test_inputs_go_by_name_and_then_in_order(shell):
    node = helper.make_node("Sub", ["a", "a=b"], ["y"])
    model = shell.model([node], [declare("a", [1]), declare("a=b", [1])], [declare("y", [1])])
    five, two = shell.array(np.float32([5]), "five.npy"), shell.array(np.float32([2]), "two.npy")
    for first, second in (five, two), (f"a=b={two}", f"a={five}"), (two, f"a={five}"):
        assert "values 3" in shell.call("run", model, "--input", first, "--input", second).stdout
    shell.refused("run", model, "--input", five, saying=['"a=b" is missing'])
    shell.refused("run", model, "--input", f"c={five}", saying=['no input "c"', '"a" (f32 1)'])
    shell.refused("run", model, *["--input", f"a={five}"] * 2, saying=["twice"])
    shell.refused("run", model, *["--input", five] * 3, saying=["too many"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_idx_pictures(shell, pack):
    pictures = np.random.default_rng(0).integers(0, 256, (5, 4, 6), np.uint8)
    file = shell.file("images-idx3-ubyte", pack(idx(pictures)))
    got = shell.received(file, ["n", 1, 4, 6], "--index", 2, "--batch", 3)
    np.testing.assert_allclose(got[:, 0], pictures[2:] / 255, rtol=1e-6)
    np.testing.assert_allclose(shell.received(file, ["n", 24]), pictures[:1].reshape(1, 24) / 255, rtol=1e-6)
    shell.refused("run", "model.onnx", "--input", file, "--index", 5, saying=["5 items", "no item 5"])


def test_idx_numbers(shell):
    data = idx(np.arange(6).reshape(3, 2).astype(">f4"), 0x0D)
    assert shell.received(shell.file("x.idx", data), ["n", 2], "--index", 1).tolist() == [[2, 3]]
    shell.refused("run", "model.onnx", "--input", shell.file("x.idx", data[:-1]), saying=["truncated"])
