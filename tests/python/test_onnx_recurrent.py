"""RNN, GRU and LSTM against ONNX Runtime, both step by step and as scans."""

import numpy as np
import pytest
from support import Net, assert_close

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS = {"steps": 3, "scan": 18}


def add_recurrence(net, op, x, hidden, *optional, **attributes):
    sides = 2 if attributes.get("direction") == "bidirectional" else 1
    rows, features = GATES[op] * hidden, net.feeds[x].shape[2]
    shapes = (sides, rows, features), (sides, rows, hidden), (sides, 2 * rows)
    weights = [net.values(*shape) / np.float32(hidden) for shape in shapes]
    count = 3 if op == "LSTM" else 2
    results = net.multiple(count, op, x, *weights, *optional, hidden_size=hidden, **attributes)
    net.output(*results)
    return results


@pytest.mark.parametrize("way", STEPS)
def test_recurrences(heddle, device, way):
    net, steps = Net(), STEPS[way]
    x, first = net.input(steps, 3, 4), net.input(1, 3, 5)
    lengths = net.feed(np.int32([steps, 1, steps - 1]))
    add_recurrence(
        net, "LSTM", x, 5, lengths, first, net.input(1, 3, 5), net.weight(1, 15), direction="reverse"
    )
    heddle.compare(net, device)


@pytest.mark.parametrize("way", STEPS)
def test_attributes(heddle, way):
    net = Net()
    x = net.input(STEPS[way], 2, 3)
    tuned = {"activation_alpha": [0.3, 0.9], "activation_beta": [0.4, 1.2], "clip": 0.6}
    add_recurrence(
        net, "LSTM", x, 4, input_forget=1, activations=["HardSigmoid", "ScaledTanh", "Softsign"], **tuned
    )
    add_recurrence(net, "GRU", x, 4, linear_before_reset=1)
    add_recurrence(net, "GRU", x, 4, net.feed(np.int32([2, STEPS[way]])), net.input(1, 2, 4))
    add_recurrence(net, "RNN", x, 4, direction="bidirectional", activations=["Relu", "Tanh"])
    heddle.compare(net)


def test_the_batch_may_come_first(heddle):
    """ONNX Runtime lacks this layout, so it runs the usual one."""
    usual, other = Net(), Net()
    x, first = usual.values(3, 2, 4), usual.values(1, 2, 5)
    other.random = np.random.default_rng(1)
    usual.random = np.random.default_rng(1)
    y, last = add_recurrence(usual, "GRU", usual.feed(x), 5, "", first)
    add_recurrence(other, "GRU", other.feed(x.swapaxes(0, 1).copy()), 5, "", first.swapaxes(0, 1), layout=1)
    want = usual.expected()
    assert_close(heddle.run(other), {y: want[y].transpose(2, 0, 1, 3), last: want[last].swapaxes(0, 1)})


def kernels_of(heddle, steps):
    net = Net()
    add_recurrence(net, "LSTM", net.input(steps, 1, 4), 32)
    done = heddle("show", "source", net.save(heddle.folder / "model.onnx"), "--target", "opencl")
    assert done.returncode == 0, done.stderr
    return done.stdout.count("__kernel")


@pytest.mark.parametrize("steps", [128, 100_000])
def test_a_long_sequence_has_few_kernels(heddle, steps):
    assert 2 <= kernels_of(heddle, steps) <= 16
