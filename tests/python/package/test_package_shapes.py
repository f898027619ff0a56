"""The plans for a model's many shapes share its weights."""

import heddle
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

WIDTH = 1024
WEIGHT_BYTES = WIDTH * WIDTH * 4


def write_model(path, factor=1.0):
    """y = max(x @ w + b, c), where b and c differ in their values alone."""
    random = np.random.default_rng(0)
    w = np.float32(random.integers(-2, 3, (WIDTH, WIDTH)) * factor)
    b, c = np.float32(random.integers(-9, 9, (2, WIDTH)))
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"]),
        helper.make_node("Add", ["p", "b"], ["q"]),
        helper.make_node("Max", ["q", "c"], ["y"]),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", WIDTH]) for name in "xy")
    weights = [numpy_helper.from_array(array, name) for array, name in zip((w, b, c), "wbc", strict=True)]
    onnx.save(helper.make_model(helper.make_graph(nodes, "g", [x], [y], weights)), path)
    return lambda x: np.maximum(x @ w + b, c)


def check(model, expected, rows):
    x = np.float32(np.arange(rows * WIDTH).reshape(rows, WIDTH) % 5)
    assert np.array_equal(model(x), expected(x))


def large_entries(folder):
    return [path for path in folder.iterdir() if path.stat().st_size >= WEIGHT_BYTES]


def test_the_cache_holds_a_packing_once(tmp_path):
    expected = write_model(tmp_path / "m.onnx")
    options = {"device": "cpu", "threads": 1, "cache_dir": tmp_path / "c", "exact_shapes": True}
    for rows in (96, 192):
        with heddle.compile(tmp_path / "m.onnx", **options) as model:
            check(model, expected, rows)
            check(model, expected, rows + 6)
    assert len(list((tmp_path / "c").glob("*.hdplan"))) == 4
    packings = [path.read_bytes()[:WEIGHT_BYTES] for path in large_entries(tmp_path / "c")]
    assert 1 <= len(set(packings)) == len(packings) <= 2


def test_other_weights_of_the_same_shape_are_not_confused(tmp_path):
    for factor in (1, 2):
        expected = write_model(tmp_path / "m.onnx", factor)
        check(heddle.compile(tmp_path / "m.onnx", device="cpu", cache_dir=tmp_path / "c"), expected, 3)


@pytest.mark.parametrize("harm", ["delete", "overwrite"])
def test_a_lost_weight_is_packed_again(tmp_path, harm):
    expected = write_model(tmp_path / "m.onnx")
    options = {"device": "cpu", "cache_dir": tmp_path / "c"}
    check(heddle.compile(tmp_path / "m.onnx", **options), expected, 3)
    warm = heddle.compile(tmp_path / "m.onnx", **options)
    check(warm, expected, 3)
    (entry,) = large_entries(tmp_path / "c")
    content = entry.read_bytes()
    if harm == "delete":
        entry.unlink()
    else:
        entry.chmod(0o600)
        entry.write_bytes(bytes(4096) + content[4096:])
    check(warm, expected, 3)
    check(heddle.compile(tmp_path / "m.onnx", **options), expected, 3)
    assert entry.read_bytes() == content
