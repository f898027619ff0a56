"""What a Keras file says beside its layers' sizes: modes, users' classes, types, and the version."""

import numpy as np
import pytest
from keras_support import call, functional, layer, save, sequential, source, tensor
from support import assert_close

X = np.float32([[1, -2], [3, 5], [8, 0]])


def run(heddle, layers, outputs, version="3.16.0", x=X, flags=()):
    model = functional("model", [source("x", *x.shape[1:], dtype=x.dtype.name), *layers], outputs)
    return heddle.run(save(heddle.folder, model, version), {"x": x}, flags=flags)


def refusal(heddle, *layers):
    model = functional("model", [source("x", 2), *layers], [layers[-1]["name"]])
    return heddle.refusal(save(heddle.folder, model), {"x": X})


# ---- training=True ----


def norm(name, *calls, **config):
    return layer("BatchNormalization", name, *calls, weights=[[2, 2], [1, 1], [5, 5], [4, 4]], **config)


def inferred(x):
    return 2 * (x - 5) / np.sqrt(np.float32(4.001)) + 1


def trained(x):
    return 2 * (x - x.mean(0)) / np.sqrt(x.var(0) + np.float32(0.001)) + 1


@pytest.mark.parametrize(
    ("version", "first", "later"),
    [
        ("2.15.0", trained, inferred),
        ("3.15.1", inferred, inferred),
        ("3.16.0", trained, trained),
        (None, trained, trained),
    ],
)
def test_training_lasts_as_long_as_in_the_version_that_saved_the_file(heddle, version, first, later):
    layers = [
        sequential("a", [norm("inner")], call("x", training=True)),
        norm("b", call("a")),
        norm("frozen", call("b"), trainable=False),
        norm("c", call("frozen", training=False)),
    ]
    want = {"a": first(X), "b": later(first(X)), "c": inferred(inferred(later(first(X))))}
    assert_close(run(heddle, layers, list(want), version), want)


def test_training_reaches_the_calls_that_keras_runs_later(heddle):
    """Keras runs the calls furthest from the outputs first."""
    layers = [
        norm("early", call("x")),
        layer("Identity", "b", call("early")),
        layer("Identity", "c", call("b")),
        norm("marked", call("x", training=True)),
        layer("Identity", "d", call("marked")),
        norm("late", call("x")),
    ]
    want = {"late": trained(X), "c": inferred(X), "d": trained(X)}
    assert_close(run(heddle, layers, list(want)), want)


def test_a_description_from_an_earlier_keras_3_is_told_by_its_masks(heddle):
    layers = [layer("RandomFlip", "a", call("x", training=True)), norm("b", call("a", mask=None))]
    assert_close(run(heddle, layers, ["b"], None), {"b": inferred(X)})


def test_random_layers_in_training_are_refused(heddle):
    inner = sequential("block", [layer("Dropout", "drop", rate=0.5)], call("x", training=True))
    assert "'drop' (Dropout): it runs with training=True" in refusal(heddle, inner)
    assert "training=True" in refusal(heddle, layer("RandomFlip", "flip", call("x", training=True)))


# ---- Users' classes and functions with the names of Keras's ----


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ({"module": None, "registered_name": "Mine>ReLU"}, "Mine>ReLU"),
        ({"class_name": "Mine>ReLU"}, "Mine>ReLU"),
        ({"module": "Mine"}, "Mine>ReLU"),
    ],
)
def test_a_users_layer_is_not_the_built_in_one(heddle, entry, name):
    assert name in refusal(heddle, layer("ReLU", "own", call("x"), entry=entry))
    (heddle.folder / "own.op").write_text("op Mine_ReLU(x) = x + 1")
    layers = [layer("ReLU", "own", call("x"), entry=entry), layer("ReLU", "usual", call("x"))]
    got = run(heddle, layers, ["own", "usual"], flags=["--ops", "own.op"])
    assert_close(got, {"own": X + 1, "usual": np.maximum(X, 0)})


@pytest.mark.parametrize(
    "activation", ["Mine>relu", {"module": "Mine", "class_name": "function", "config": "relu"}]
)
def test_a_users_activation_is_not_the_built_in_one(heddle, activation):
    assert "Mine>relu" in refusal(heddle, layer("Activation", "y", call("x"), activation=activation))
    (heddle.folder / "own.op").write_text("op Activation_relu(x) = x + 1")
    layers = [layer("Activation", "y", call("x"), activation=activation)]
    assert_close(run(heddle, layers, ["y"], flags=["--ops", "own.op"]), {"y": X + 1})


def test_a_users_class_is_no_activation_layer_and_no_model(heddle):
    own = {"class_name": "Mine>ReLU", "config": {}}
    assert "Mine>ReLU" in refusal(heddle, layer("Activation", "y", call("x"), activation=own))
    model = functional("model", [source("x", 2), layer("ReLU", "y", call("x"))], ["y"]) | {
        "class_name": "Mine"
    }
    assert "keras.Model(model.input" in heddle.refusal(save(heddle.folder, model), {"x": X})


def test_the_gelu_of_keras_ops_is_the_approximate_one(heddle):
    gelu = {"module": "keras.ops", "class_name": "function", "config": "gelu"}
    want = X / 2 * (1 + np.tanh(np.float32(2 / np.pi) ** 0.5 * (X + 0.044715 * X**3)))
    assert_close(
        run(heddle, [layer("Activation", "y", call("x"), activation=gelu)], ["y"]), {"y": want}, 1e-6
    )


# ---- Settings and types ----


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"gain": 2}, "setting 'gain'"),
        ({"dtype": "int32"}, "dtype policy 'int32'"),
        ({"dtype": {"config": {"mode": "float8", "source_name": "float32"}}}, "dtype policy 'float8'"),
    ],
)
def test_a_setting_that_is_not_followed_is_refused(heddle, config, words):
    assert f"'y' (Rescaling): its {words}" in refusal(
        heddle, layer("Rescaling", "y", call("x"), scale=2, **config)
    )


def test_integers_stay_integers(heddle):
    x = np.uint8([[3, 200]])
    layers = [
        layer("ops.Subtract", "wraps", call("x", 128)),
        layer("ops.Subtract", "real", call("x", 128.0)),
        layer("ops.TrueDivide", "ratio", call("x", 2)),
        layer("ops.Sum", "sum", call("wraps"), axis=1),
    ]
    want = {"wraps": [[131, 72]], "real": [[-125, 72]], "ratio": [[1.5, 100]], "sum": [203]}
    assert_close(run(heddle, layers, list(want), x=x), {name: np.float32(y) for name, y in want.items()})


def test_casts_round(heddle):
    x = np.float32([[2049.5, -1.7]])
    inner = functional(
        "whole", [source("i", 2, dtype="int32"), layer("Identity", "j", call("i"))], ["j"], call("x")
    )
    got = run(
        heddle, [layer("ops.Cast", "half", call("x"), dtype="float16"), inner], ["half", ["whole", 1, 0]], x=x
    )
    assert_close(got, {"half": np.float32(np.float16(x)), "whole": np.trunc(x)}, 0)


# ---- Nested models ----


def test_a_dictionary_goes_to_the_inputs_that_it_names(heddle):
    difference = layer("Subtract", "y", call([tensor("b"), tensor("a")]))
    given = call({"a": tensor("x"), "b": tensor("positive")})
    inner = functional("inner", [source("b", 2), source("a", 2), difference], ["y"], given)
    inner["config"]["input_layers"].append(["a", 0, 0])
    got = run(heddle, [layer("ReLU", "positive", call("x")), inner], [["inner", 1, 0]])
    assert_close(got, {"inner": np.maximum(X, 0) - X})


def test_an_input_gains_the_last_axis_that_it_declares(heddle):
    inner = sequential("inner", [source("i", 2, 1), layer("Softmax", "y")], call("x"))
    assert_close(run(heddle, [inner], ["inner"]), {"inner": np.ones((3, 2, 1), np.float32)})


# ---- Versions ----


def test_calls_of_a_nested_model_are_numbered_in_two_ways(heddle):
    """As an output, its first call is 1. As an argument, its second is."""
    inner = [source("i", 2), layer("Rescaling", "triple", call("i"), scale=3)]
    layers = [
        layer("ReLU", "positive", call("x")),
        functional("inner", inner, ["triple"], call("x"), call("positive")),
        layer("Identity", "second", call(tensor("inner", 1))),
    ]
    assert_close(
        run(heddle, layers, [["inner", 1, 0], "second"]), {"inner": 3 * X, "second": 3 * np.maximum(X, 0)}
    )


@pytest.mark.parametrize(("version", "want"), [("2.2.4", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4])])
def test_standalone_keras_aligns_the_corners_of_pixels(heddle, version, want):
    layers = [layer("UpSampling2D", "y", call("x"), size=[1, 2], interpolation="bilinear")]
    got = run(heddle, layers, ["y"], version, np.float32([0, 4]).reshape(1, 1, 2, 1))
    assert got["y"].ravel().tolist() == want


@pytest.mark.parametrize(("version", "middle"), [("2.15.0", 0), ("3.16.0", 1)])
def test_tensorflow_finds_the_nearest_pixel_with_a_rounded_scale(heddle, version, middle):
    layers = [layer("Resizing", "y", call("x"), height=1, width=41, interpolation="nearest")]
    got = run(heddle, layers, ["y"], version, np.float32([0, 1]).reshape(1, 1, 2, 1))
    assert got["y"].ravel().tolist() == [0] * 20 + [middle] + [1] * 20
