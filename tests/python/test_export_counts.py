"""Exports of models whose results have sizes that depend on data."""

import subprocess

import numpy as np
from support import HEDDLE, ROOT, Net, assert_close
from test_export import deploy, export


def small_detector():
    """It scales a picture by its size, scores each cell, and suppresses among the best."""
    net = Net(opset=17)
    x = net.feed(net.values(1, 3, 30, 40), [1, 3, "h", "w"])
    sides = net.node("Cast", net.node("Slice", net.node("Shape", x), [2], [4]), to=1)
    scale = net.node("Div", 48.0, net.node("ReduceMax", sides))
    scaled = net.node("Cast", net.node("Floor", net.node("Mul", sides, scale)), to=7)
    x = net.node("Resize", x, "", "", net.node("Concat", [1, 3], scaled, axis=0), mode="linear")
    cells = net.node("Conv", x, net.weight(5, 3, 3, 3), pads=[1] * 4, strides=[2, 2])
    cells = net.node("Transpose", net.node("Reshape", cells, [5, -1]))
    found = net.node(
        "Compress", cells, net.node("Greater", net.node("Gather", cells, 4, axis=1), 1.0), axis=0
    )
    boxes, scores = net.node("Slice", found, [0], [4], [1]), net.node("Gather", found, 4, axis=1)
    kept = net.node(
        "NonMaxSuppression",
        net.node("Unsqueeze", boxes, [0]),
        net.node("Unsqueeze", scores, [0, 1]),
        [999],
        [0.3],
    )
    net.check("Gather", found, net.node("Gather", kept, 2, axis=1))
    return net


def test_a_detector_runs_from_one_bundle_at_sizes_never_named(heddle, device):
    net = small_detector()
    export(heddle, net, "--device", device, "--shape", "x0=1x3x16..99x16..99", "--sample")
    assert deploy(heddle, "net.hdb", "--device", device, "--test").returncode == 0
    counts = set()
    for height, width, gain in (30, 40, 1), (97, 23, 1), (16, 99, 1), (50, 50, 0):
        net.feeds["x0"] = net.values(1, 3, height, width) * np.float32(gain)
        np.save(heddle.folder / "x.npy", net.feeds["x0"])
        done = deploy(heddle, "net.hdb", "--device", device, "--input", "x.npy", "--output", "y.npy")
        assert done.returncode == 0, done.stderr
        ((name, want),) = net.expected().items()
        assert_close({name: np.load(heddle.folder / "y.npy")}, {name: want}, 1e-4)
        counts.add(len(want))
    assert 0 in counts and len(counts) > 2


PROGRAM = r"""
#include "net.h"
#include <stdio.h>

int main(void) {
  net_net net;
  hd_program *program;
  if (net_open(&net, NULL) || net_run(&net, (float[]){0, 5, 0, 7}, &program)) return 1;
  const hd_tensor *places = hd_program_result(program, 0);
  for (int at = 0; at < places->shape.dims[1]; at++) printf("%d;", (int)((const int64_t *)places->data)[at]);
  net_close(&net);
  return 0;
}
"""


def test_an_object_file_holds_such_a_model_and_plain_c_does_not(heddle):
    net = Net()
    net.check("NonZero", net.input(4))
    export(heddle, net, "--emit", "object", "--target", "cpu", output="net.o")
    (heddle.folder / "main.c").write_text(PROGRAM)
    runtime = HEDDLE.parents[1] / "lib/libheddle-runtime.a"
    sanitizers = ["-fsanitize=address,undefined"] if b"__asan_" in runtime.read_bytes() else []
    build = ["gcc", f"-I{ROOT}/include", "main.c", "net.o", runtime, "-pthread", "-ldl", "-lm", *sanitizers]
    subprocess.run(build, cwd=heddle.folder, check=True)
    assert subprocess.check_output(["./a.out"], cwd=heddle.folder) == b"1;3;"
    done = heddle("export", "net.onnx", "--emit", "c", "--output", "plain")
    assert done.returncode == 1 and "sizes that depend on data" in done.stderr
