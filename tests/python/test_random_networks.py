"""A few dozen of the networks of random_networks.py, which can also run thousands."""

from random_networks import faults


def test_random_networks_agree_with_onnx_runtime(heddle, device):
    seeds = range(24) if device == "cpu" else range(30, 34)  # compiling for the others is slower
    assert faults(heddle, seeds, "--device", device) == []
