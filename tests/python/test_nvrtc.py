"""Each major version of NVRTC compiles the kernels for each kind of GPU, and the right one is found.

`bash .ci/run nvrtc` installs pip's packages, and names their folder in HEDDLE_TEST_NVRTC.
"""

import os
import re
from pathlib import Path

import numpy as np
import pytest
from support import HEDDLE, Net, assert_close

OLD_GPU = ["f32", "f16"]
ANY = ["f32", "tf32", "f16", "bf16"]
COMPILES = {
    11: {61: OLD_GPU, 80: ANY, 90: ["f16"], 120: ["bf16"]},
    12: {61: ["f32", "bf16"], 70: ["f16"], 86: ["tf32"], 90: ANY, 120: ["f16"]},
    13: {75: OLD_GPU, 89: ["bf16"], 90: ["tf32", "f16"], 100: ["f16"], 120: ANY},
}


def environment_with(major):
    """A folder like a virtual environment, with that NVRTC alone."""
    if "HEDDLE_TEST_NVRTC" not in os.environ:
        pytest.skip("HEDDLE_TEST_NVRTC is not set")
    return Path(os.environ["HEDDLE_TEST_NVRTC"], str(major)).resolve()


def toolkit_with(major):
    return str(next(environment_with(major).rglob("libnvrtc.so.*")).parents[1])


def stand_in(folder, sm):
    """The variables that make a driver of the tests' own show two such GPUs."""
    path = HEDDLE.parents[1] / "tests" / folder
    if not path.exists():
        pytest.skip("the C tests are not built")
    return {"LD_LIBRARY_PATH": str(path), "FAKE_CUDA_SM": str(sm)}


def layers_of_each_kind():
    net = Net()
    x = net.node("Relu", net.node("Conv", net.input(8, 3, 128, 128), net.weight(32, 3, 3, 3), pads=[1] * 4))
    x = net.node("Conv", x, net.weight(32, 1, 3, 3), group=32, pads=[1] * 4, strides=[2, 2])
    x = net.node("Conv", x, net.weight(64, 32, 3, 3), pads=[1] * 4)
    net.check("MaxPool", net.node("Mul", x, net.node("Sigmoid", x)), kernel_shape=[2, 2], strides=[2, 2])
    x = net.node("LayerNormalization", net.input(2, 4, 128, 64), net.weight(64), net.weight(64))
    scores = net.node(
        "MatMul", net.node("MatMul", x, net.weight(64, 64)), net.node("Transpose", x, perm=[0, 1, 3, 2])
    )
    net.check("MatMul", net.node("Softmax", scores), x)
    return net


def small_net():
    net = Net()
    net.check("Exp", net.input(40))
    return net


def exported(heddle, net, *flags, **variables):
    done = heddle("export", net.save(heddle.folder / "m.onnx"), "--output=m.hdb", *flags, **variables)
    assert done.returncode == 0, done.stderr
    return (heddle.folder / "m.hdb").read_bytes()


def version_for(heddle, sm, **variables):
    """Of the NVRTC that is chosen, which signs its PTX."""
    stored = exported(heddle, small_net(), f"--target=cuda:compute_{sm}", "--no-cache", **variables)
    return int(re.search(rb"Cuda compilation tools, release (\d+)", stored)[1])


@pytest.mark.parametrize(
    ("major", "sm", "precision"),
    [(major, sm, each) for major, gpus in COMPILES.items() for sm in gpus for each in gpus[sm]],
)
def test_compile_only(heddle, major, sm, precision):
    flags = [f"--target=cuda:sm_{sm}a", f"--precision={precision}"]
    stored = exported(heddle, layers_of_each_kind(), *flags, CUDA_HOME=toolkit_with(major))
    is_newer_than_nvrtc = major == 11 and sm > 90
    assert stored.count(b"\n.target sm_90\n" if is_newer_than_nvrtc else b"\x7fELF") >= 6


def test_a_tile_that_no_thread_has_registers_for_is_refused(heddle):
    net = Net()
    net.check("MatMul", net.input(384, 128, dtype=np.float16), net.weight(128, 256, dtype=np.float16))
    rule = "schedule matmul on cuda { use streamed_tiles(192, 256, 64, 64, 256, 4, 1, 2, 132) }"
    (heddle.folder / "own.sched").write_text(f"version 1\n{rule}\n")
    flags = ["--target=cuda:sm_90a", "--schedule=own.sched", "--output=m.hdb"]
    done = heddle("export", net.save(heddle.folder / "m.onnx"), *flags, CUDA_HOME=toolkit_with(13))
    assert done.returncode == 1 and "too few registers for its tile" in done.stderr


@pytest.mark.parametrize("variable", ["VIRTUAL_ENV", "CONDA_PREFIX"])
def test_pips_package_serves_the_gpus_that_the_named_toolkit_has_dropped(heddle, variable):
    variables = {"CUDA_HOME": toolkit_with(13), variable: str(environment_with(12))}
    assert version_for(heddle, 61, **variables) == 12
    assert version_for(heddle, 80, **variables) == 13


def test_the_newest_is_taken(heddle):
    both = {"VIRTUAL_ENV": str(environment_with(11)), "CONDA_PREFIX": str(environment_with(12))}
    assert version_for(heddle, 61, CUDA_HOME="", CUDA_PATH="", **both) == 12


@pytest.mark.parametrize(
    ("driver", "sm", "cause"), [("fake", 30, "cannot compile for sm_30"), ("fake_old", 90, "CUDA 11.2")]
)
def test_a_gpu_that_cannot_be_compiled_for_gives_way(heddle, driver, sm, cause):
    net = small_net()
    heddle.environment |= stand_in(driver, sm) | {"CUDA_HOME": toolkit_with(13)}
    if driver == "fake_old" and version_for(heddle, 61, VIRTUAL_ENV=str(environment_with(12))) < 12:
        pytest.skip("this machine has an NVRTC that the old driver can use")
    for _ in "cold", "warm":
        done = heddle.attempt(net, None)
        assert done.returncode == 0, done.stderr
        assert "in place of cuda:1 (Fake)" in done.stderr and cause in done.stderr
        assert_close(dict(np.load(heddle.folder / "out.npz")), net.expected())
