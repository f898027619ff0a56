"""A Caffe layer's own phase, and other fields beside its settings that change the result."""

import numpy as np
import pytest
from caffe_support import CaffeNet, blob, field
from support import assert_close

STATISTICS = [np.float32([1, 2]), np.float32([4, 9]), np.float32([1])]


def normalised(x, mean, variance):
    return (x - mean) / np.sqrt(variance + np.float32(1e-5))


def test_batch_norm_in_training_takes_the_statistics_of_the_batch(heddle):
    net = CaffeNet()
    x = net.input(5, 2)
    own, kept = normalised(x.value, x.value.mean(0), x.value.var(0)), normalised(x.value, *STATISTICS[:2])
    net.layer("BatchNorm", [x], "phase: TRAIN", own, weights=STATISTICS)
    net.layer("BatchNorm", [x], "phase: TEST", kept, weights=STATISTICS)
    net.layer(
        "BatchNorm", [x], "phase: TRAIN batch_norm_param { use_global_stats: true }", kept, weights=STATISTICS
    )
    net.layer("Dropout", [x], "phase: TRAIN dropout_param { dropout_ratio: 0 }", x.value)
    net.compare(heddle)


def test_a_net_saved_from_training_infers(heddle):
    layer = field(1, "bn") + field(2, "BatchNorm") + field(3, "x") + field(4, "y") + field(10, 0)
    layer += b"".join(field(7, blob(each)) for each in STATISTICS)
    (heddle.folder / "net.caffemodel").write_bytes(field(3, "x") + field(100, layer))
    x = np.float32([[3, 5], [0, 1]])
    assert_close(
        heddle.run(heddle.folder / "net.caffemodel", {"x": x}), {"y": normalised(x, *STATISTICS[:2])}
    )


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("Dropout", "phase: TRAIN", "random"),
        ("Pooling", "phase: TRAIN pooling_param { pool: STOCHASTIC kernel_size: 2 }", "random"),
        ("ReLU", "phase: train", "one of TRAIN, TEST"),
        ("ReLU", "include { phase: Train }", "one of TRAIN, TEST"),
        ("ReLU", "exclude { stages: 'deploy' }", "'stages'"),
        ("ReLU6", "relu_param { negative_slope: 0.1 }", "negative_slope"),
        ("Twice", "phase: TRAIN", "phase"),
        ("Twice", "gain: 3", "'gain'"),
    ],
)
def test_fields_that_cannot_be_followed(heddle, kind, fields, words):
    net = CaffeNet()
    net.layer(kind, [net.input(1, 1, 2, 2)], fields, 0)
    (heddle.folder / "own.op").write_text("op Twice(x) = 2 * x")
    done = heddle.attempt(net.save(heddle.folder), net.feeds, "--ops", "own.op")
    assert done.returncode == 1 and words in done.stderr, done.stderr


def test_a_setting_is_a_float(heddle):
    net = CaffeNet()
    net.layer("Threshold", [net.feed([[0.1, 0.11]])], "threshold_param { threshold: 0.1 }", [[0, 1]])
    net.compare(heddle)


def test_nan_is_the_largest(heddle, device):
    net = CaffeNet()
    x = net.feed([[1, np.nan, 7, np.nan], [2, 5, 5, 0]])
    net.layer("ArgMax", [x], "argmax_param { axis: 1 }", [[1], [2]])
    net.layer("ArgMax", [x], "argmax_param { axis: 1 top_k: 3 }", [[1, 3, 2], [2, 1, 0]])
    net.compare(heddle, device)
