"""heddle export --emit c and --emit object, built into programs."""

import shutil
import subprocess

import numpy as np
import pytest
from support import HEDDLE, ROOT, Net, assert_close

STRICT = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror"]


def mixed_net():
    """Vectors with tails, strides, functions, integers, and a name that would end a comment."""
    net = Net()
    x = net.input(1, 3, 7, 7)
    conv = net.node("Conv", x, net.weight(8, 3, 1, 1), net.weight(8), strides=[2, 2], name="a */\n#error ??/")
    net.check("Softmax", net.node("Reshape", net.node("Erf", conv), [4, 32]))
    net.check("Cast", net.node("Mul", net.node("Transpose", x), 9.0), to=7)
    return net


def build_and_run(folder, compiler, program, *arguments):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    (folder / "main.c").write_text(program)
    built = subprocess.run(
        [compiler, *STRICT, "main.c", *arguments, "-lm"],
        cwd=folder,
        capture_output=True,
        text=True,
        check=False,
    )
    assert built.returncode == 0 and not built.stderr, built.stderr
    return subprocess.run([folder / "a.out"], cwd=folder, capture_output=True, check=True).stdout


def runtime_flags():
    runtime = HEDDLE.parents[1] / "lib/libheddle-runtime.a"
    sanitizers = ["-fsanitize=address,undefined"] if b"__asan_" in runtime.read_bytes() else []
    return [f"-I{ROOT}/include", runtime, "-pthread", "-ldl", *sanitizers]


def export(heddle, net, *flags):
    done = heddle("export", net.save(heddle.folder / "net.onnx"), *flags)
    assert done.returncode == 0, done.stderr


PROGRAM_OF_TWO = """
#include "mixed/mixed.h"
#include "twice/twice.h"
#include <stdio.h>
static mixed_memory first;
static twice_memory second;
static float x[MIXED_IN_X0_ELEMENTS], soft[128], doubled[128];
static int64_t whole[147];
int main(void) {
  FILE *file = fopen("x.bin", "rb");
  if (!file || !fread(x, sizeof x, 1, file)) return 1;
  mixed_run(&first, x, soft, whole);
  twice_run(&second, soft, doubled);
  return !fwrite(doubled, sizeof doubled, 1, stdout) || !fwrite(whole, sizeof whole, 1, stdout);
}
"""


@pytest.mark.parametrize("build", ["gcc -O2 -march=native", "clang -O2", "gcc -DHD_NO_VECTORS"])
def test_two_networks_in_plain_c_link_into_one_program(heddle, build):
    mixed, twice = mixed_net(), Net()
    export(heddle, mixed, "--emit", "c", "--output", "mixed")
    # The input that decides a shape is no parameter.
    twice.check("Reshape", twice.node("Mul", twice.input(128), 2.0), twice.feed(np.array([2, 64])))
    np.save(heddle.folder / "shape.npy", twice.feeds["x1"])
    export(heddle, twice, "--emit", "c", "--output", "twice/", "--input", "x1=shape.npy")
    mixed.feeds["x0"].tofile(heddle.folder / "x.bin")

    compiler, *flags = build.split()
    stored = build_and_run(heddle.folder, compiler, PROGRAM_OF_TWO, *flags, *heddle.folder.glob("*/*.c"))
    soft, whole = mixed.expected().values()
    got = {"soft": np.frombuffer(stored[:512], np.float32), "whole": np.frombuffer(stored[512:], np.int64)}
    assert_close(got, {"soft": 2 * soft.ravel(), "whole": whole.ravel()})
    assert b"malloc" not in (heddle.folder / "a.out").read_bytes()


PROGRAM_OF_OBJECTS = """
#include "a.h"
#include "b-net.h"
#include <stdio.h>
int main(void) {
  const float x[4] = {1, 2, 3, 4};
  float y[4], z[4];
  a_net a;
  b_net_net b;
  if (a_open(&a, NULL) || b_net_open(&b, NULL) || a_run(&a, x, y) || b_net_run(&b, y, z)) return 1;
  a_close(&a);
  b_net_close(&b);
  printf("%g %g %g %g", z[0], z[1], z[2], z[3]);
}
"""


def test_two_object_files_link_into_one_program(heddle):
    for op, output in (("Add", "a.o"), ("Mul", "b-net.o")):
        net = Net()
        net.check(op, net.input(4), [1.0, 10.0, 100.0, 1000.0])
        export(heddle, net, "--emit", "object", "--output", output, "--target", "cpu")
    arguments = ["a.o", "b-net.o", *runtime_flags()]
    assert build_and_run(heddle.folder, "gcc", PROGRAM_OF_OBJECTS, *arguments) == b"2 120 10300 1.004e+06"
