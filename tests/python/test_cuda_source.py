"""What generated CUDA must keep to, so that a kernel can start before those that it depends on end."""

import re

from support import Net


def source(heddle, target, *flags):
    net = Net()
    net.check("Add", net.node("MatMul", net.input(8, 256), net.weight(256, 64)), net.input(8, 64))
    done = heddle("show", "source", net.save(heddle.folder / "model.onnx"), "--target", target, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_only_weights_are_touched_before_the_wait(heddle):
    kernel = source(heddle, "cuda:sm_90").split("__global__")[1]
    parameters, before = kernel.split("griddepcontrol.wait")[0].split(") {", 1)
    assert len(re.findall(r"\bt\d+_", parameters)) == 4
    weights = re.findall(r"__restrict__ (t\d+_)", parameters)
    assert len(weights) == 1 and re.findall(r"\bt\d+_", before) == weights


def test_earlier_gpus_do_not_wait(heddle):
    assert "griddepcontrol" not in source(heddle, "cuda:sm_89")


def test_an_overlapping_launch_lets_later_ones_start_before_its_wait(heddle):
    schedule = heddle.folder / "overlap.sched"
    schedule.write_text(
        "version 2\nschedule matmul on cuda {\n  y.gpu_blocks(m).gpu_threads(n).gpu_overlap()\n}\n"
    )
    assert "launch_dependents" not in source(heddle, "cuda:sm_90").split("griddepcontrol.wait")[0]
    early = source(heddle, "cuda:sm_90", "--schedule", schedule)
    assert "launch_dependents" in early.split("griddepcontrol.wait")[0]
    assert "griddepcontrol" not in source(heddle, "cuda:sm_89", "--schedule", schedule)
