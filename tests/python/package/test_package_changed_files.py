"""A start sees what the files hold now, and a running model keeps what they held."""

import shutil

import heddle
import numpy as np
import onnx
import pytest
from support import Net

X = np.ones((1, 4), np.float32)


@pytest.fixture(autouse=True)
def network(tmp_path, monkeypatch):
    """n.net multiplies by the weights in a.bin, of which the folders v1 and v2 each have a version."""
    monkeypatch.chdir(tmp_path)
    text = 'weights "a.bin"\nx: f32[batch, 4] = input\noutput "y" = mul(x, weights[4])\n'
    for version in 1, 2:
        (tmp_path / f"v{version}").mkdir()
        (tmp_path / f"v{version}/n.net").write_text(text)
        np.full(4, version, np.float32).tofile(f"v{version}/a.bin")


def load(path, **options):
    return heddle.compile(path, device="cpu", cache_dir="cache", **options)


def test_edits_through_a_memory_map_are_seen():
    weights = np.memmap("v1/a.bin", np.float32)
    for value in 3, 4, 3:
        weights[:] = value
        assert (load("v1/n.net")(X) == value).all()


@pytest.mark.parametrize(
    ("path", "weights"), [("v1/n.net", "link"), ("v1/n.net", "link/a.bin"), ("link/n.net", None)]
)
def test_a_link_is_followed_at_each_start_and_then_no_more(tmp_path, path, weights):
    models = []
    for version in 1, 2, 1:
        (tmp_path / "link").unlink(missing_ok=True)
        (tmp_path / "link").symlink_to(f"v{version}")
        models.append(load(path, weights=weights))
        assert (models[-1](X) == version).all()
    assert (models[1](np.ones((3, 4), np.float32)) == 2).all()


def test_no_plan_is_kept_under_the_digest_of_other_weights():
    model = load("v1/n.net")
    model(X)
    shutil.copy("v2/a.bin", "v1/a.bin")
    two = np.ones((2, 4), np.float32)
    with pytest.raises(heddle.FileError, match=r"a\.bin has changed"):
        model(two)
    np.ones(4, np.float32).tofile("v1/a.bin")
    assert (load("v1/n.net")(two) == 1).all()
    assert (model(two) == 1).all()


def test_overwriting_a_bundle_changes_nothing(tmp_path):
    shapes = [{"x": (1, 4)}, {"x": (2, 4)}]
    for version in 1, 2:
        heddle.export(f"v{version}/n.net", f"{version}.hdb", device="cpu", shapes=shapes)
    model = load("1.hdb")
    model(X)
    shutil.copy("2.hdb", "1.hdb")
    assert (model(X) == 1).all()
    (tmp_path / "1.hdb").write_bytes(b"")
    assert (model(np.ones((2, 4), np.float32)) == 1).all()


def test_emptying_the_entries_of_the_cache_changes_nothing(tmp_path):
    load("v2/n.net")(X)
    model = load("v2/n.net")
    model(X)
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(b"")
    assert (model(X) == 2).all()


def test_a_model_that_compiles_as_it_runs_keeps_its_external_data(tmp_path):
    net = Net()
    x = net.input(4)
    kept = net.node("Squeeze", net.node("Compress", x, net.node("Greater", x, 0.0)))  # data decides its rank
    net.check("Mul", kept, net.constant([[2.0], [3.0]]))
    onnx.save(net.model(), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    model = load("m.onnx")
    model(np.ones(4, np.float32))
    (tmp_path / "m.data").write_bytes(b"")
    assert model(np.float32([1, 2, 0, 0])).tolist() == [[2, 4], [3, 6]]
