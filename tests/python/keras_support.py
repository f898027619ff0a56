"""Writing small models as Keras 3 does, with no Keras."""

import io
import json
import re
import zipfile
from collections import Counter

import h5py
import numpy as np


def layer(kind, name, *calls, weights=(), entry=(), **config):
    """A kind such as "ops.Add" is a function. `entry` replaces what stands beside the configuration."""
    module = "keras.src.ops.numpy" if kind.startswith("ops.") else "keras.layers"
    written = {"module": module, "class_name": kind.removeprefix("ops."), "name": name, "weights": weights}
    return written | {"config": {"name": name, **config}, "inbound_nodes": calls} | dict(entry)


def tensor(name, node=0):
    return {"class_name": "__keras_tensor__", "config": {"keras_history": [name, node, 0]}}


def call(*arguments, **keywords):
    """A string stands for the first result of that layer."""
    return {
        "args": [tensor(each) if isinstance(each, str) else each for each in arguments],
        "kwargs": keywords,
    }


def source(name, *shape, dtype="float32"):
    return layer("InputLayer", name, batch_shape=[None, *shape], dtype=dtype, optional=False)


def functional(name, layers, outputs, *calls):
    """The first layer is the input. An output is a layer's name, or a reference as Keras writes it."""
    listed = [[each, 0, 0] if isinstance(each, str) else each for each in outputs]
    first = [[layers[0]["name"], 0, 0]]
    return layer("Functional", name, *calls, layers=layers, input_layers=first, output_layers=listed)


def sequential(name, layers, *calls):
    return layer("Sequential", name, *calls, layers=layers)


def store(file, path, entry):
    for index, values in enumerate(entry.pop("weights")):
        file[f"{path}/vars/{index}"] = np.float32(values)
    seen = Counter()
    for inner in entry["config"].get("layers", []):
        name = re.sub("(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", inner["class_name"]).lower()
        store(file, f"{path}/layers/{name}" + (f"_{seen[name]}" if seen[name] else ""), inner)
        seen[name] += 1


def save(folder, model, version="3.16.0"):
    weights = io.BytesIO()
    with h5py.File(weights, "w") as file:
        file.create_group("vars")
        store(file, "", model)
    with zipfile.ZipFile(folder / "model.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": version} if version else {}))
        archive.writestr("config.json", json.dumps(model))
        archive.writestr("model.weights.h5", weights.getvalue())
    return folder / "model.keras"
