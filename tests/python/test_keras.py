"""Keras models. tests/fixtures/keras has files that Keras 2 and 3 saved, with what they computed."""

import json
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import ROOT, assert_close

MODELS = ["windows", "values", "functions", "nested", "lenet"]


@pytest.fixture(scope="session")
def saved(tmp_path_factory):
    """The folder of each version's files."""
    folders = {version: tmp_path_factory.mktemp(f"keras{version}") for version in (2, 3)}
    for version, folder in folders.items():
        with tarfile.open(ROOT / f"tests/fixtures/keras/keras{version}.tar.xz") as archive:
            for member in archive:
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return folders


def tensors(model, kind):
    return dict(np.load(model.with_suffix(f".{kind}.npz")))


def check(heddle, original, given=None, device="cpu", flags=()):
    got = heddle.run(given or original, tensors(original, "inputs"), device, flags)
    assert_close(got, tensors(original, "expected"))


def refusal(heddle, model, *flags):
    done = heddle("show", "graph", model, *flags)
    assert done.returncode == 1, done.stdout
    return done.stderr


def copy_of(heddle, model):
    return shutil.copy(model, heddle.folder)


def edited(heddle, model, edit):
    """A copy of an .h5 model, whose layers `edit` has changed. It gets them by name."""
    path = copy_of(heddle, model)
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        edit({layer["config"]["name"]: layer for layer in config["config"]["layers"]})
        file.attrs["model_config"] = json.dumps(config)
    return path


def of_class(layers, name):
    return next(layer for layer in layers.values() if layer["class_name"] == name)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize(("version", "extension"), [(2, "h5"), (3, "keras")])
def test_layers_compute_what_keras_does(heddle, saved, version, extension, name):
    check(heddle, saved[version] / f"{name}.{extension}")


@pytest.mark.parametrize("name", ["2/windows.keras", "2/nested.keras", "3/functions.h5", "3/nested.h5"])
def test_each_version_also_writes_the_other_format(heddle, saved, name):
    check(heddle, saved[int(name[0])] / name[2:])


def test_a_classifier_on_each_device(heddle, saved, device):
    check(heddle, saved[3] / "lenet.keras", device=device)


@pytest.mark.parametrize(("version", "weights"), [(2, "nested-weights.h5"), (3, "nested.weights.h5")])
def test_a_description_with_its_weights_apart(heddle, saved, version, weights):
    check(heddle, saved[version] / "nested.json", flags=["--weights", saved[version] / weights])
    assert "model.to_json()" in refusal(heddle, saved[version] / weights)
    alone = Path(copy_of(heddle, saved[version] / "nested.json"))
    assert "--weights" in heddle.refusal(alone, tensors(saved[version] / "nested", "inputs"))
    assert "random" in heddle("show", "graph", alone).stderr


def test_weights_under_the_name_that_keras_3_demands_are_found(heddle, saved):
    copy_of(heddle, saved[3] / "nested.weights.h5")
    check(heddle, saved[3] / "nested.json", copy_of(heddle, saved[3] / "nested.json"))


def test_the_contents_tell_the_format(heddle, saved):
    for extension, name in ("h5", "old.keras"), ("h5", "best.model"), ("keras", "download.zip"):
        model = saved[2] / f"lenet.{extension}"
        check(heddle, model, shutil.copy(model, heddle.folder / name))


def test_weights_with_other_names_go_in_order(heddle, saved):
    """As after a model is built a second time, or loaded and saved again."""
    path = copy_of(heddle, saved[2] / "nested-weights.h5")
    with h5py.File(path, "r+") as file:
        names = list(file.attrs.pop("layer_names"))
        for name in names:
            group = file[name]
            weights = list(group.attrs["weight_names"])
            for index, weight in enumerate(weights):
                group.move(weight, f"param_{index}")
            group.attrs["weight_names"] = np.array([f"param_{index}" for index in range(len(weights))], "S")
            file.move(name, f"{name}_again")
        file.attrs["layer_names0"], file.attrs["layer_names1"] = np.split(
            np.array([f"{name}_again" for name in names], "S"), [2]
        )
    check(heddle, saved[2] / "nested.json", flags=["--weights", path])


def test_an_early_sequential(heddle, saved):
    """Keras 2.1 wrote a bare list, whose first layer has the input's shape."""
    model = saved[2] / "lenet.json"
    first, *layers = json.loads(model.read_text())["config"]["layers"]
    layers = [{"class_name": layer["class_name"], "config": layer["config"]} for layer in layers]
    layers[0]["config"] |= {"batch_input_shape": first["config"]["batch_input_shape"], "note": float("nan")}
    (heddle.folder / "early.json").write_text(json.dumps({"class_name": "Sequential", "config": layers}))
    shutil.copy(saved[2] / "lenet-weights.h5", heddle.folder / "early.h5")
    inputs = {layers[0]["config"]["name"] + "_input": tensors(model, "inputs")["digit"]}
    assert_close(heddle.run(heddle.folder / "early.json", inputs), tensors(model, "expected"))


def test_an_archive_saved_on_windows_and_packed_again(heddle, saved):
    model = saved[2] / "lenet.keras"
    with zipfile.ZipFile(model) as archive:
        archive.extractall(heddle.folder / "unpacked")
    with h5py.File(heddle.folder / "unpacked/model.weights.h5", "r+") as file:
        for name in list(file["layers"]):
            file.move(f"layers/{name}", f"_layer_checkpoint_dependencies\\{name}")
    check(heddle, model, shutil.make_archive(heddle.folder / "again", "zip", heddle.folder, "unpacked"))


@pytest.mark.parametrize("name", ["2/own.h5", "3/own.keras"])
def test_a_users_own_layers(heddle, saved, name):
    model = saved[int(name[0])] / name[2:]
    message = refusal(heddle, model)
    assert all(word in message for word in ("Gate", "Lambda_size", "--ops")), message
    (heddle.folder / "own.op").write_text(
        "op Gate(x, slope; gain = 1.0) = x * slope + gain / 2\nop Lambda_size(x) = abs(x)\n"
    )
    check(heddle, model, flags=["--ops", "own.op"])


def test_a_convolutional_network_has_no_transposes_between_its_layers(heddle, saved):
    lines = heddle("show", "graph", saved[3] / "lenet.keras").stdout.splitlines()
    ops = [line.split(" = ")[1].split("(")[0] for line in lines[2:-1]]
    assert ops[:6] == ["transpose", "conv", "add_channels", "relu", "max_pool", "transpose"]


@pytest.mark.parametrize(
    ("layer", "settings", "words"),
    [
        ("Dense", {"units": 9}, ["'classes' (Dense)", "needs 288 numbers", "has 320"]),
        ("Conv2D", {"use_bias": False}, ["takes 1 arrays", "has 2"]),
        ("Conv2D", {"strides": [0, 1]}, ["stride [0, 1]"]),
        ("Conv2D", {"padding": "full"}, ["padding 'full'"]),
        ("Conv2D", {"activation": "wiggle"}, ["'wiggle'", "Activation_wiggle"]),
        ("InputLayer", {"batch_input_shape": [None, 28, 28]}, ["has 3 axes, and needs 4"]),
    ],
)
def test_settings_that_do_not_fit(heddle, saved, layer, settings, words):
    path = edited(
        heddle, saved[2] / "lenet.h5", lambda layers: of_class(layers, layer)["config"].update(settings)
    )
    message = refusal(heddle, path)
    assert all(word in message for word in words), message


@pytest.mark.parametrize(
    ("layer", "node", "cause"),
    [
        ("Activation", ["twice", 0, 0, {}], "depends on itself"),
        ("Activation", ["nobody", 0, 0, {}], "'nobody'"),
        ("Activation", ["x", 0, 0, {"mask": ["other", 0, 0]}], "mask"),
        ("Activation", ["x", 0, 0, {"power": 2}], "argument 'power'"),
    ],
)
def test_calls_that_cannot_be_followed(heddle, saved, layer, node, cause):
    def edit(layers):
        of_class(layers, layer)["inbound_nodes"][0] = [node]

    assert cause in refusal(heddle, edited(heddle, saved[2] / "nested.h5", edit))


@pytest.mark.parametrize(
    ("name", "value", "cause"), [("keras_version", "1.2.2", "Keras 1.2.2"), ("backend", "theano", "Theano")]
)
def test_files_with_other_conventions(heddle, saved, name, value, cause):
    path = copy_of(heddle, saved[2] / "lenet.h5")
    with h5py.File(path, "r+") as file:
        file.attrs[name] = value
    assert cause in refusal(heddle, path)


@pytest.mark.parametrize("kind", ["link", "storage", "size", "chunk"])
def test_a_model_reaches_no_other_file_and_no_great_size(heddle, saved, kind):
    path = copy_of(heddle, saved[2] / "lenet.h5")
    (heddle.folder / "other.bin").write_bytes(bytes(40))
    with h5py.File(path, "r+") as file:
        group = file["model_weights/classes/classes"]
        del group["bias:0"]
        if kind == "link":
            group["bias:0"] = h5py.ExternalLink(saved[2] / "lenet.h5", group.name + "/bias:0")
        elif kind == "storage":
            group.create_dataset("bias:0", (10,), "f4", external=[("other.bin", 0, 40)])
        elif kind == "chunk":
            # Where malloc gives NULL, AddressSanitizer would end the reader.
            options = heddle.environment.get("ASAN_OPTIONS", "")
            heddle.environment["ASAN_OPTIONS"] = f"{options}:allocator_may_return_null=1"
            bias = group.create_dataset(
                "bias:0", (10,), "f4", maxshape=(None,), chunks=(1 << 25,), compression=1
            )
            bias.id.write_direct_chunk((0,), zlib.compress(bytes(1 << 27), 4))
        else:
            group.create_dataset("bias:0", (1 << 20, 1 << 20), "f4", chunks=(1, 1))
    assert ("far more" if kind in ("size", "chunk") else "not allowed") in refusal(heddle, path)


@pytest.mark.parametrize("name", ["lenet.h5", "lenet.keras"])
def test_damaged_files_are_refused_or_read(heddle, saved, name):
    whole = (saved[3] / name).read_bytes()
    path = heddle.folder / name
    path.write_bytes(whole[: len(whole) // 2])
    assert "truncated" in refusal(heddle, path)
    random = np.random.default_rng(0)
    for _ in range(8):
        damaged = np.frombuffer(whole, np.uint8).copy()
        damaged[random.integers(0, len(whole), 30)] = 255
        path.write_bytes(damaged)
        done = heddle("show", "graph", path)
        assert done.returncode == 0 or (done.returncode == 1 and name in done.stderr), done.stderr


def test_hdf5_is_needed_for_keras_alone(heddle, saved):
    absent = str(heddle.folder / "absent.so")
    assert "install libhdf5" in heddle("show", "graph", saved[3] / "lenet.keras", HEDDLE_HDF5=absent).stderr
    assert heddle("show", "graph", ROOT / "examples/lenet/lenet.onnx", HEDDLE_HDF5=absent).returncode == 0
