"""An op file defines a layer that an ONNX or a Caffe model names."""

import json

import numpy as np
from caffe_support import CaffeNet, convolve
from onnx import numpy_helper
from support import ROOT, Net, assert_close

EXAMPLE = ROOT / "examples/waifu2x/layers.op"


def ops(heddle, text):
    (heddle.folder / "own.op").write_text(text)
    return ["--ops", "own.op"]


def waifu2x_block():
    net = CaffeNet()
    x, gate, w = net.input(1, 4, 8, 9), net.input(1, 4), net.values(4, 4, 3, 3)
    settings = "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }"
    y = net.layer("Convolution", [x], settings, convolve(x.value, w), weights=[w])
    settings = "crop_center_param { crop_size: 0 crop_size: 0 crop_size: 1 crop_size: 1 }"
    middle = net.layer("CropCenter", [x], settings, x.value[..., 1:-1, 1:-1])
    net.layer("Axpy", [gate, y, middle], "", gate.value[..., None, None] * y.value + middle.value)
    return net


def test_the_example_runs_on_each_device(heddle, device):
    waifu2x_block().compare(heddle, device, ["--ops", EXAMPLE])


def test_they_fuse_with_their_neighbours(heddle):
    path = waifu2x_block().save(heddle.folder)
    done = heddle("bench", path, "--ops", EXAMPLE, "--device", "cpu", "--runs", "1", "--json", "--profile")
    labels = [launch["label"] for launch in json.loads(done.stdout)["profile"]]
    assert any("Convolution" in label and "Axpy" in label for label in labels), labels


def test_a_schedule_can_name_one(heddle):
    net = waifu2x_block()
    net.layer(
        "Axpy",
        [net.input(2, 40), x := net.input(2, 40, 3, 2), x],
        "",
        (net.feeds["x2"][..., None, None] + 1) * x.value,
    )
    flags = ["--ops", EXAMPLE, "--schedule", EXAMPLE.with_suffix(".sched")]
    net.compare(heddle, flags=flags)
    assert "ci_lane" in heddle("show", "loops", "net.prototxt", "--device", "cpu", *flags).stdout


def test_all_unknown_layers_are_named_with_the_way_out(heddle):
    net = waifu2x_block()
    path = net.save(heddle.folder)
    message = heddle.refusal(path, net.feeds)
    assert "CropCenter (layer 'CropCenter3'), Axpy (layer 'Axpy4')" in message and "--ops" in message
    message = heddle.attempt(path, net.feeds, *ops(heddle, "op CropCenter(x; crop_size) = x")).stderr
    assert "Axpy" in message and "CropCenter" not in message


CAFFE_OPS = """
op L2_Mix(x[N, C], w[K, C], b[K]; num_output, mode, ramp_gain = 1.0, taps = [0]) -> y[N, K], z[N] {
  require mode == "SOFT" and len(taps) == 1 and K == num_output
  y[n, k] = (sum(c) x[n, c] * w[k, c]) * (1 / ramp_gain) + b[k]
  z[n] = x[n, taps[0]]
}
op Shifted(x; amount, negate) = negate ? -x - amount : x + amount
op Sigmoid(x) = x + 1
"""


def test_a_caffe_layer_passes_its_settings_and_weights(heddle):
    net = CaffeNet()
    x, w, b = net.input(2, 3), net.values(4, 3), net.values(1, 1, 1, 4)
    settings = (
        'mix_param { num_output: 4 mode: SOFT ramp { gain: 2 } taps: 1 weight_filler { type: "xavier" } }'
    )
    y = net.layer("L2-Mix", [x], settings, x.value @ w.T / 2 + b.ravel(), x.value[:, 1], weights=[w, b])
    settings = (
        """python_param { module: "m" layer: "Shifted" param_str: "{'amount': 0.5, 'negate': True}" }"""
    )
    y = net.layer("Python", [y], settings, -y.value - 0.5)
    net.layer("Sigmoid", [y], "", y.value + 1)
    net.compare(heddle, flags=ops(heddle, CAFFE_OPS))


def test_its_weights_can_be_made_up(heddle):
    net = CaffeNet()
    x = net.layer("PReLU", [net.input(2, 3)], "", 0)
    net.layer("Mix", [x], "mix_param { num_output: 5 }", 0)
    text = """op Mix(x[N, C], w[num_output, C]; num_output) -> y[N, num_output] {
      y = dense(x, w, transposed = true)
    }"""
    done = heddle("show", "graph", net.save(heddle.folder), *ops(heddle, text))
    assert "[5, 3]" in done.stdout, done.stderr


ONNX_OPS = """
op com_example_Poly(x[N, C], table[C], z[N, C]; terms, how, shift = 0, gain = 1.0) -> y[N, C], rows[N] {
  require how == "horner"
  y[n, c] = (terms[0] + terms[1] * x[n, c]) * gain * table[c] + z[n, (c + shift) % C]
  rows[n] = sum(c) x[n, c]
}
op Poly(x) = 0 * x
op Twice(x) = 2 * x
"""


def test_an_onnx_node_passes_its_attributes(heddle):
    net = Net()
    x, z, table = net.input(2, 3), net.input(2, 3), net.values(3)
    attributes = {
        "terms": [0.5, 2.0],
        "how": "horner",
        "shift": 1,
        "gain": 0.25,
        "table": numpy_helper.from_array(table),
    }
    y, rows = net.multiple(2, "Poly", x, z, domain="com.example", **attributes)
    net.output(rows, net.node("Twice", y, domain="other", name="twice"))
    x, z = net.feeds.values()
    want = {rows: x.sum(1), "twice_0": 2 * ((0.5 + 2 * x) * 0.25 * table + np.roll(z, -1, 1))}
    assert_close(heddle.run(net, flags=ops(heddle, ONNX_OPS)), want)


def test_no_attribute_is_passed_over_and_no_built_in_op_stands_in(heddle):
    net = Net()
    net.check("Twice", net.input(2), domain="other", bias=1.0)
    done = heddle.attempt(net, None, *ops(heddle, ONNX_OPS))
    assert done.returncode == 1 and "Twice has no attribute 'bias'" in done.stderr
    net = Net()
    net.check("gelu", net.input(2), domain="other")
    assert "unsupported operator: other.gelu" in heddle.refusal(net)
