"""heddle verify: planted faults are found, and blamed on the right layer."""

import json

import numpy as np
import pytest
from onnx import TensorProto
from support import Net, assert_close

# An op whose second algorithm, which the rule picks, starts its window one place late.
WRONG_OP = """
op max_pool(x[N, C, I...]; window, stride = 1, dilation = 1, before = 0, after = 0, ceil_mode = false)
    -> y[N, C, P...] {
  R = I * 0 + window
  SPAN = R
  P = (I - SPAN) / stride + 1
  algorithm right {
    y[n, c, p] = maximum(r) x[n, c, p * stride + r]
  }
  algorithm late {
    y[n, c, p] = maximum(r) (x[n, c, p * stride + r + 1] outside 0)
  }
}
op softsign(x[I...]) -> y[I...] {
  algorithm right {
    y[i] = x[i] / (1 + abs(x[i]))
  }
  algorithm late {
    y[i] = x[i] / (2 + abs(x[i]))
  }
}
op add_channels(x[N, C, I...], bias[C]) -> y[N, C, I...] {
  algorithm right {
    y[n, c, i] = x[n, c, i] + bias[c]
  }
  algorithm late {
    y[n, c, i] = x[n, c, i] + bias[(c + 1) % C]
  }
}
"""


def network(change=lambda name, weights: weights):
    """`change` may alter a layer's weights."""
    net = Net()

    def weights(name, *shape):
        return np.ascontiguousarray(change(name, net.values(*shape) / 4))

    x = net.node("Conv", net.input(1, 3, 13, 13), weights("conv1", 8, 3, 3, 3), net.weight(8), name="conv1")
    x = net.node("MaxPool", net.node("Relu", x, name="relu1"), kernel_shape=[2, 2], name="pool1")
    x = net.node("Conv", x, weights("conv2", 8, 8, 3, 3), net.weight(8), name="conv2")
    x = net.node(
        "MaxPool", net.node("Tanh", x, name="tanh2"), kernel_shape=[3, 3], strides=[3, 3], name="pool2"
    )
    x = net.node("MatMul", net.node("Flatten", x, name="flat"), weights("fc1", 32, 32), name="fc1")
    net.check("MatMul", net.node("Tanh", x, name="tanh3"), weights("fc2", 32, 5), name="fc2")
    return net


def verify(heddle, net, *flags, device="cpu"):
    net.save(heddle.folder / "model.onnx")
    done = heddle("verify", "model.onnx", "--device", device, "--json", *flags)
    assert done.stdout, done.stderr
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["passed"] else 1)
    return report


def plant(heddle, head):
    (heddle.folder / "wrong.op").write_text(WRONG_OP)
    (heddle.folder / "parts.sched").write_text("version 2\ndefine be_late() { algorithm late }\n")
    rules = 'version 2\nfrom "parts" import be_late\n'
    rules += f"schedule {head} on cpu, cuda, opencl {{\n  use be_late()\n}}\n"
    rules += 'schedule layer "fc2" on cpu, cuda, opencl {\n}\n'
    (heddle.folder / "wrong.sched").write_text(rules)
    return "--ops", "wrong.op", "--schedule", "parts.sched", "--schedule", "wrong.sched"


def framework_tensors(net, *layers):
    """What ONNX Runtime computes, under the layers' names, with the inputs."""
    net.output(*(f"{layer}_0" for layer in layers))
    return {name.removesuffix("_0"): array for name, array in net.expected().items()} | net.feeds


def against(heddle, net, tensors):
    np.savez_compressed(heddle.folder / "expected.npz", **tensors)
    return verify(heddle, net, "--expected", "expected.npz")


@pytest.mark.parametrize(("precision", "least", "most"), [("f32", 0, 1e-5), ("bf16", 1e-4, 2e-2)])
def test_right_kernels_agree(heddle, precision, least, most):
    report = verify(heddle, network(), "--precision", precision)
    assert report["passed"] and report["layer"] is None
    assert {kernel["verdict"] for kernel in report["kernels"] + report["outputs"]} == {"agrees"}
    assert least < max(kernel["error"] for kernel in report["kernels"]) < most
    assert any("conv1, relu1" in kernel["name"] for kernel in report["kernels"])


def test_a_wrong_kernel_is_blamed_and_no_other(heddle, device):
    report = verify(heddle, network(), *plant(heddle, 'layer "pool1"'), device=device)
    assert report["layer"] == "pool1" and 'Layer "pool1" is the first' in report["conclusion"]
    departing = [kernel for kernel in report["kernels"] if kernel["verdict"] != "agrees"]
    assert [kernel["layer"] for kernel in departing] == ["pool1"]
    assert report["outputs"][0]["drift"] > 0.01


def test_the_layer_at_fault_in_a_fused_kernel_is_cut_out_as_a_model(heddle):
    net = Net()
    x = net.node("Conv", net.input(1, 3, 9, 9), net.weight(16, 3, 3, 3), name="first")
    x = net.node("Conv", x, net.weight(16, 16, 3, 3), name="second")
    x = net.node("Sigmoid", net.node("Softsign", net.node("Relu", x), name="planted"))
    net.check("MatMul", x, net.weight(5, 2), name="fc2")
    flags = plant(heddle, "softsign")
    report = verify(heddle, net, *flags, "--reproducer", "small")
    assert report["layer"] == "planted" and "with the same fault is in small" in report["conclusion"]

    heddle.folder /= "small"
    text = (heddle.folder / "reproducer.net").read_text()
    assert "softsign" in text and "first" not in text and "sigmoid" not in text
    assert np.load(heddle.folder / "reproducer-x0.npy").size > 0
    done = heddle(*(heddle.folder / "reproducer.sh").read_text().split()[1:])
    assert done.returncode == 1 and 'Layer "planted" is the first' in done.stdout


def test_kernels_after_a_size_from_data_are_checked(heddle):
    def dynamic():
        net = Net()
        x = net.node("Relu", net.input(6, 6), name="fc2")
        places = net.node("Cast", net.node("NonZero", x), to=TensorProto.FLOAT)
        net.check("NonZero", net.check("Softsign", net.node("Sub", places, 1.0), name="after"), name="last")
        return net

    tensors = framework_tensors(dynamic(), "fc2")
    tensors["last_0"] = tensors.pop("last")
    report = against(heddle, dynamic(), tensors)
    assert report["passed"] and [result["verdict"] for result in report["expected"]] == ["agrees"] * 4
    assert not against(heddle, dynamic(), tensors | {"last_0": tensors["last_0"] + 1})["passed"]
    assert verify(heddle, dynamic(), *plant(heddle, "softsign"))["layer"] == "after"


def test_a_wrong_sum_in_a_large_layer_is_found(heddle):
    net = Net()
    net.check("Conv", net.input(1, 32, 34, 34), net.weight(32, 32, 3, 3), net.weight(32), name="large")
    report = verify(heddle, net, "--ops", plant(heddle, "add_channels")[1])
    assert report["passed"] and not report["kernels"][0]["interpreted"]
    (heddle.folder / "wrong.sched").write_text("schedule add_channels on cpu {\n  algorithm late\n}\n")
    assert verify(heddle, net, "--ops", "wrong.op", "--schedule", "wrong.sched")["layer"] == "large"


@pytest.mark.parametrize(
    ("layer", "change", "words"),
    [
        ("fc1", lambda w: w.T, "are transposed"),
        ("conv2", lambda w: w.transpose(1, 0, 2, 3), "in the order (1, 0, 2, 3)"),
        ("conv1", lambda w: w[:, :, ::-1, ::-1], "are flipped"),
    ],
)
@pytest.mark.parametrize("given", [("conv1", "pool1", "conv2", "pool2", "fc1"), ()])
def test_misordered_weights_are_blamed(heddle, layer, change, words, given):
    tensors = framework_tensors(network(), *given)
    report = against(heddle, network(lambda name, w: change(w) if name == layer else w), tensors)
    assert report["layer"] == layer and words in report["conclusion"]
    assert {kernel["verdict"] for kernel in report["kernels"]} == {"agrees"}


def test_a_tensor_in_another_order_is_said_to_be(heddle):
    tensors = framework_tensors(network(), "conv1", "pool1")
    tensors["pool1"] = tensors["pool1"].transpose(0, 2, 3, 1).astype(np.float64)
    report = against(heddle, network(), tensors | {"nothing": np.ones(3)})
    results = {result["name"]: result for result in report["expected"]}
    assert report["passed"] and results["conv1"]["verdict"] == "agrees"
    assert results["pool1"]["verdict"] == "reordered" and "(0, 2, 3, 1)" in results["pool1"]["details"]
    assert results["nothing"]["verdict"] == "not checked" and '"nothing"' in report["conclusion"]


@pytest.mark.parametrize("shape", [(6,), (3, 2)])
def test_another_shape_is_a_fault_only_in_an_output(heddle, shape):
    net = Net()
    x = net.values(2, 3)
    y = net.check("Neg", net.node("Abs", net.feed(x), name="hidden"))
    given = net.feeds | {"hidden": np.abs(x).reshape(shape), y: -np.abs(x)[None]}
    report = against(heddle, net, given)
    assert report["passed"]
    assert [result["verdict"] for result in report["expected"]] == ["agrees", "reordered", "agrees"]
    report = against(heddle, net, given | {y: -np.abs(x).reshape(shape)})
    assert not report["passed"] and "but for its shape" in report["conclusion"]


def test_expected_tensors_need_their_inputs_and_a_sound_file(heddle):
    network().save(heddle.folder / "model.onnx")
    np.savez(heddle.folder / "lacking.npz", fc2=np.ones((1, 5)))
    whole = (heddle.folder / "lacking.npz").read_bytes()
    (heddle.folder / "cut.npz").write_bytes(whole[:100])
    (heddle.folder / "flipped.npz").write_bytes(whole[:200] + bytes([whole[200] ^ 1]) + whole[201:])
    for name, words in [
        ("lacking.npz", 'put input "x0" into lacking.npz'),
        ("cut.npz", "cut short"),
        ("flipped.npz", '"fc2.npy": it is damaged'),
        ("model.onnx", "not a .npz file"),
    ]:
        done = heddle("verify", "model.onnx", "--device", "cpu", "--expected", name)
        assert done.returncode == 1 and words in done.stderr and not done.stdout


@pytest.mark.parametrize("scales", [(1000, 1000), (1, 1e6)], ids=["values", "weights"])
def test_an_overflow_is_named_and_its_advice_mends_it(heddle, scales):
    net = Net()
    x = net.node("MatMul", net.input(4, 16), net.values(16, 16) * scales[0], name="small")
    x = net.node("Relu", net.node("MatMul", x, net.values(16, 16) * scales[1], name="large"), name="relu")
    x = net.node("MatMul", x, net.values(16, 16) / 1e7, name="shrinks")
    net.check("MatMul", x, net.values(16, 4), name="last")
    report = verify(heddle, net, "--precision", "f16")
    assert report["layer"] == "large" and 'Layer "large" overflows f16' in report["conclusion"]

    (heddle.folder / "kept.sched").write_text(report["conclusion"].split("file:")[1])
    flags = ["--precision", "f16", "--schedule", "kept.sched"]
    assert verify(heddle, net, *flags)["passed"]
    assert_close(heddle.run(net, flags=flags), net.expected(), 5e-3)
    assert ": f16[" in heddle("show", "loops", "model.onnx", "--layer", "last", *flags).stdout
