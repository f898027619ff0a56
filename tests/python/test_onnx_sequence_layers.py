"""Attention, and the normalisations, indexing and losses that go with it."""

import numpy as np
from onnx.reference import ReferenceEvaluator
from support import Net, assert_close


def compare_with_reference(heddle, net):
    """For what ONNX Runtime lacks."""
    names = [output.name for output in net.graph.output]
    want = ReferenceEvaluator(net.model()).run(names, net.feeds)
    assert_close(heddle.run(net), dict(zip(names, want, strict=True)))


def test_attention(heddle):
    net = Net(opset=25)
    mask = net.values(3, 6, dtype=bool)
    mask[1] = False
    packed = net.input(2, 3, 16), net.input(2, 2, 8), net.input(2, 2, 6)
    past = net.input(2, 2, 4, 4), net.input(2, 2, 4, 3)
    heads = {"q_num_heads": 4, "kv_num_heads": 2}
    options = {"softcap": 2.0, "qk_matmul_output_mode": 3}
    net.output(*net.multiple(4, "Attention", *packed, net.feed(mask), *past, **heads, **options))
    q, k, lengths = net.input(2, 2, 3, 4), net.input(2, 1, 5, 4), net.feed(np.int64([2, 5]))
    net.check("Attention", q, k, k, "", "", "", lengths, is_causal=1, left_window_size=1)
    angles = net.weight(9, 2), net.weight(9, 2), net.feed(np.int64([[0, 8, 3], [1, 1, 2]]))
    net.check("RotaryEmbedding", q, *angles, interleaved=1)
    net.check("RotaryEmbedding", packed[0], *angles, num_heads=2, rotary_embedding_dim=4)
    net.check("TensorScatter", k, net.input(2, 1, 2, 4), net.feed(np.int64([4, 1])), mode="circular")
    compare_with_reference(heddle, net)


def test_layers_with_a_state(heddle):
    net = Net(opset=29)
    tokens = net.input(2, 3, 8), net.input(2, 3, 4), net.input(2, 3, 6)
    gates = net.input(2, 2, 2, 3), net.input(2, 3, 2), net.input(2, 3, 1)
    net.output(*net.multiple(3, "LinearAttention", *tokens, *gates, q_num_heads=4, kv_num_heads=2))
    operands = tokens[0], net.weight(3, 1, 3), net.weight(3), net.input(2, 3, 4)
    net.output(*net.multiple(2, "CausalConvWithState", *operands, dilation=2, activation="silu"))
    experts = net.weight(3, 5, 4), net.feed(np.int64([[2, 0], [1, 1]])), net.weight(3, 5)
    net.check("GroupedMatMul", net.input(2, 4), *experts, transB=1)
    net.check("LogCumSumExp", net.feed(np.float32([-np.inf, -np.inf, 200, 199, -3])))
    net.check("Gemm", tokens[0], net.weight(3, 2), net.weight(2), transA=1)
    net.check("CumProd", tokens[0], 1, exclusive=1, reverse=1)
    at, updates = net.feed(np.int64([0, 2, 0])), net.feed(np.int32([-7, 4, 1]))
    net.check("ScatterElements", net.feed(np.int32([1, 2, 3])), at, updates, reduction="mean")
    compare_with_reference(heddle, net)


def test_normalisations(heddle):
    net = Net(opset=23)
    x = net.input(2, 6, 3, 2)
    net.check("GroupNormalization", x, net.weight(6), net.weight(6), num_groups=2)
    net.check("RMSNormalization", x, net.weight(3, 2), axis=2)
    net.check("LayerNormalization", x, net.weight(6, 3, 2), net.weight(2))
    net.check("LpNormalization", net.feed(np.float32([[0, 3], [0, -4]])), axis=0)
    net.check("MeanVarianceNormalization", x)
    statistics = [net.weight(6) for _ in range(4)]
    net.output(*net.multiple(3, "BatchNormalization", x, *statistics, training_mode=1, momentum=0.8))
    compare_with_reference(heddle, net)


def test_indexing_and_losses(heddle):
    net = Net()
    x, targets = net.input(2, 4, 3), net.feed(np.int64([[0, 3, -100], [2, 2, 1]]))
    net.check("GatherElements", x, net.feed(net.random.integers(-4, 4, (2, 5, 2))), axis=1)
    net.check("GatherND", x, net.feed(np.int64([[[3], [-4]], [[1], [1]]])), batch_dims=1)
    net.check("OneHot", net.feed(np.int64([[1, -1], [7, 0]])), 3, [0.5, 2.0], axis=1)
    net.check("Hardmax", net.feed(np.float32([[1, 3, 3], [2, 2, -1]])))
    net.check("Add", net.node("Trilu", x, net.feed(np.array(-1))), net.node("EyeLike", net.input(4, 3), k=1))
    net.check("CenterCropPad", x, [1, 6], axes=[1, 2])
    net.check("BitShift", net.feed(np.uint8([255, 3])), net.feed(np.uint8([7, 1])), direction="LEFT")
    net.output(
        *net.multiple(2, "SoftmaxCrossEntropyLoss", x, targets, [0.5, 1.0, 2.0, 3.0], ignore_index=-100)
    )
    net.check("NegativeLogLikelihoodLoss", x, targets, ignore_index=-100, reduction="none")
    heddle.compare(net)
