"""Small OpenCL devices, which allow a kernel few threads and a buffer few bytes."""

import json

import numpy as np
import pytest
from support import HEDDLE, Net, assert_close


@pytest.fixture
def limited(heddle, present_apis):
    """The command, with tests/fixtures/opencl_limits.c between it and the driver."""
    library = HEDDLE.parents[1] / "tests/fake/libopencl_limits.so"
    if "opencl" not in present_apis or not library.exists():
        pytest.skip("there is no OpenCL device, or the C tests are not built")
    heddle.environment |= {
        "LD_PRELOAD": f"{library} libOpenCL.so.1",
        "ASAN_OPTIONS": heddle.environment.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        "HEDDLE_OPENCL_AS_GPU": "1",
        "HEDDLE_CACHE_DIR": str(heddle.folder / "cache"),
    }
    return heddle


def layers_with_large_groups():
    net = Net()
    x = net.node("Conv", net.input(1, 8, 16, 16), net.weight(32, 8, 3, 3), pads=[1] * 4)
    x = net.node("LayerNormalization", net.node("Reshape", x, [32, 256]), net.weight(256))
    net.check("ReduceSum", net.check("MatMul", x, net.weight(256, 64)))
    net.check("MatMul", net.input(1, 1024), net.weight(1024, 24))
    return net


@pytest.mark.parametrize("limit", [192, 32])
def test_groups_shrink_to_what_a_kernel_is_allowed(limited, limit):
    limited.environment["FAKE_GROUP_LIMIT"] = str(limit)
    limited.compare(layers_with_large_groups(), "opencl")
    done = limited("bench", "model.onnx", "--device=opencl", "--runs=1", "--json")
    assert json.loads(done.stdout)["kernels_compiled"] == 0


def test_verify_keeps_to_the_limit(limited):
    net = Net()
    net.check("MatMul", net.input(1, 1024), net.weight(1024, 24))
    net.check("Add", net.node("MatMul", net.input(1, 64), net.weight(64, 8)), net.weight(8))
    done = limited(
        "verify", net.save(limited.folder / "model.onnx"), "--device=opencl", FAKE_GROUP_LIMIT="32"
    )
    assert done.returncode == 0 and "agree" in done.stdout, done.stderr


def test_tuning_keeps_to_the_limit(limited):
    net = Net()
    net.check("Relu", net.input(256))
    rule = "schedule relu on opencl { y.gpu_tile(i, group, t, min(128, max_threads)) }"
    (limited.folder / "own.sched").write_text(f"version 1\n{rule}\n")
    flags = ["--device=opencl", "--schedule=own.sched", "--own-rules", "--budget=60", "--output=tuned.sched"]
    done = limited("tune", net.save(limited.folder / "model.onnx"), *flags, FAKE_GROUP_LIMIT="32")
    assert done.returncode == 0 and "0 wrong, 0 crashed" in done.stdout, done.stderr


def test_a_segment_that_depends_on_data_shrinks_too(limited):
    limited.environment["FAKE_GROUP_LIMIT"] = "32"
    net = Net()
    rows = net.node("Compress", net.input(3, 1024), net.feed(np.array([True, False, True])), axis=0)
    net.check("MatMul", rows, net.weight(1024, 24))
    limited.compare(net, "opencl")


def wide_layers():
    """Weights of 16 KiB each, one of them used twice, and five tensors of 20 KiB alive at once."""
    net = Net()
    shared = net.weight(64, 64)
    branches = [net.node("MatMul", net.input(80, 64), shared)]
    for _ in range(4):
        branches.append(net.node("MatMul", branches[-1], net.constant(net.values(64, 64) / 8)))
    net.check("MatMul", net.node("Softmax", net.node("Mul", net.node("Sum", *branches), 0.05)), shared)
    return net


@pytest.mark.parametrize("as_gpu", ["0", "1"])
def test_weights_and_the_arena_take_several_buffers(limited, as_gpu):
    limited.environment |= {"FAKE_BUFFER_LIMIT": "45000", "HEDDLE_OPENCL_AS_GPU": as_gpu}
    net = wide_layers()
    limited.compare(net, "opencl")
    assert limited("export", "model.onnx", "--target=opencl", "--output=net.hdb").returncode == 0
    assert_close(limited.run(limited.folder / "net.hdb", net.feeds, "opencl"), net.expected())


def test_a_tensor_that_fits_no_buffer_is_an_error(limited):
    limited.environment["FAKE_BUFFER_LIMIT"] = "10000"
    net = Net()
    net.check("MatMul", net.input(1, 64), net.weight(64, 64))
    done = limited.attempt(net, None, "--device=opencl")
    assert (
        done.returncode == 1
        and "for the weights, and the device's largest allocation is 10000" in done.stderr
    )
