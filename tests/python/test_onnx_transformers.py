"""The forms in which exporters write transformers."""

import json

import numpy as np
from support import Net


def spelt_out_norm(net, x, axis=-1, scale=None, shift=None, by_product=False):
    centred = net.node("Sub", x, net.node("ReduceMean", x, axes=[axis]))
    squares = net.node("Mul", centred, centred) if by_product else net.node("Pow", centred, 2.0)
    deviation = net.node("Sqrt", net.node("Add", net.node("ReduceMean", squares, axes=[axis]), 0.01))
    y = net.node("Div", centred, deviation)
    y = net.node("Mul", net.weight(*scale), y) if scale else y
    return net.node("Add", y, net.weight(*shift)) if shift else y, centred


def test_an_encoder_block_at_several_lengths(heddle):
    net = Net(opset=13)
    ids = net.feed(np.zeros((2, 1), np.int64), ["batch", "length"])
    mask = net.feed(np.zeros((2, 1), np.int64), ["batch", "length"])
    length = net.node("Slice", net.node("Shape", ids), [1], [2])
    places = net.node("Slice", net.weight(64, 16), [0], length)
    x = net.node("Add", net.node("Gather", net.weight(50, 16), ids), places)
    x, _ = spelt_out_norm(net, x, scale=[16], shift=[16])

    def heads(*order):
        split = net.node("Reshape", net.node("MatMul", x, net.weight(16, 16)), [0, 0, 2, 8])
        return net.node("Transpose", split, perm=order)

    scores = net.node("Div", net.node("MatMul", heads(0, 2, 1, 3), heads(0, 2, 3, 1)), 40.0)
    hidden = net.node("Sub", 1.0, net.node("Cast", net.node("Unsqueeze", mask, [1, 2]), to=1))
    scores = net.node("Add", scores, net.node("Mul", hidden, np.finfo(np.float32).min))
    net.check("MatMul", net.node("Softmax", scores), heads(0, 2, 1, 3))
    for count in 1, 37:
        net.feeds[ids] = net.random.integers(0, 50, (2, count))
        net.feeds[mask] = (np.arange(count) < [[count], [count // 2]]).astype(np.int64)
        heddle.compare(net)


def test_a_spelt_out_layer_norm_is_one_kernel(heddle):
    net = Net(opset=13)
    for form in {}, {"scale": [24]}, {"shift": [24]}, {"scale": [24], "shift": [24], "by_product": True}:
        net.output(spelt_out_norm(net, net.input(2, 5, 24), **form)[0])
    heddle.compare(net)
    report = heddle("bench", "model.onnx", "--device=cpu", "--runs=1", "--json")
    assert json.loads(report.stdout)["launches"] == 4


def test_what_only_looks_like_a_layer_norm_keeps_its_values(heddle):
    net = Net(opset=13)
    x = net.input(6, 6, 6)
    for form in {"axis": 1}, {"scale": [6, 1], "shift": [6]}, {"scale": [6], "shift": [2, 1, 1, 6]}:
        net.output(*spelt_out_norm(net, x, **form))
    heddle.compare(net)
