"""Each op that the importer uses, on every device. Operators share models, since kernels build slowly."""

import numpy as np
from onnx import TensorProto
from support import Net


def test_convolutions(heddle, device):
    net = Net()
    x = net.input(2, 6, 9, 7)
    net.check("Conv", x, net.weight(5, 6, 3, 2), net.weight(5), strides=[2, 1], pads=[1, 0, 2, 1])
    net.check("Conv", x, net.weight(4, 3, 3, 3), group=2, dilations=[2, 1], pads=[2, 1, 2, 1])
    net.check("Conv", net.input(1, 3, 17), net.weight(4, 3, 5), strides=[3], auto_pad="SAME_UPPER")
    net.check("Conv", net.input(1, 2, 4, 5, 6), net.input(3, 2, 2, 3, 3), pads=[1, 0, 1, 0, 1, 1])
    net.check("ConvTranspose", x, net.weight(6, 3, 4, 4), net.weight(3), strides=[2, 2], pads=[1, 1, 1, 1])
    net.check("ConvTranspose", x, net.weight(6, 2, 3, 2), group=3, strides=[2, 3], pads=[0, 1, 1, 0])
    net.check("ConvTranspose", x, net.weight(6, 2, 2, 3), strides=[2, 1], dilations=[3, 2])
    heddle.compare(net, device)


def test_matrix_products(heddle, device):
    net = Net()
    net.check("Gemm", net.input(5, 7), net.weight(3, 7), net.weight(3), transB=1)
    net.check("Gemm", net.input(7, 5), net.input(7, 3), net.input(5, 1), transA=1, alpha=0.5, beta=-2.0)
    net.check("MatMul", net.input(2, 3, 7), net.weight(7, 5))
    net.check("MatMul", net.input(2, 1, 3, 4), net.input(3, 4, 5))
    net.check("MatMul", net.input(3, 4, dtype=np.int32), net.weight(4, 2, dtype=np.int32))
    heddle.compare(net, device)


def test_pooling(heddle, device):
    net = Net()
    x = net.input(2, 3, 8, 7)
    window = {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 0, 1, 1], "ceil_mode": 1}
    net.check("MaxPool", x, dilations=[1, 2], **window)
    net.check("AveragePool", x, **window)
    net.check("AveragePool", x, count_include_pad=1, **window)
    net.check("LpPool", x, p=3, kernel_shape=[2, 3], pads=[1, 1, 0, 1])
    net.check("GlobalAveragePool", x)
    net.check("GlobalMaxPool", x)
    heddle.compare(net, device)


def test_normalisations(heddle, device):
    net = Net()
    x = net.input(2, 6, 5, 3)
    variance = np.abs(net.values(6)) + np.float32(0.1)
    net.check("BatchNormalization", x, net.weight(6), net.weight(6), net.weight(6), variance, epsilon=0.01)
    net.check("InstanceNormalization", x, net.weight(6), net.weight(6))
    net.check("LayerNormalization", x, net.weight(5, 3), net.weight(5, 3), axis=2)
    net.check("LRN", x, size=5, alpha=0.5)
    net.check("Softmax", net.feed(net.values(3, 7, 2) * 100), axis=1)
    net.check("LogSoftmax", x)
    heddle.compare(net, device)


def test_activations(heddle, device):
    net = Net(opset=22)
    x = net.feed(np.float32([-100, -7, -3, -1, -0.4, 0, 0.3, 0.5, 1, 2.5, 3, 8, 20]))
    results = [net.node(op, x) for op in ("Relu", "Sigmoid", "Tanh", "HardSwish", "Softplus", "Softsign")]
    results += [net.node(op, x) for op in ("Mish", "Gelu", "Selu", "HardSigmoid", "Erf", "Shrink")]
    results += [net.node(op, x, alpha=0.7) for op in ("LeakyRelu", "Elu", "Celu", "ThresholdedRelu")]
    results += [net.node("Gelu", x, approximate="tanh"), net.node("Clip", x, -1.0, 6.0)]
    results += [net.node("PRelu", x, net.weight(13))]
    net.check("Concat", *results, axis=0)
    heddle.compare(net, device, tolerance=1e-6)


def test_arithmetic(heddle, device):
    net = Net()
    a, b = net.input(2, 1, 5), net.feed(np.abs(net.values(3, 1)) + np.float32(0.5))
    results = [net.node(op, a, b) for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Mean")]
    results += [net.node("Pow", b, a), net.node("Mod", a, b, fmod=1)]
    net.check("Concat", *results, axis=0)
    x = net.feed(np.float32([-0.9, -0.5, 0, 0.25, 0.5, 0.8]))
    results = [net.node(op, x) for op in ("Abs", "Neg", "Sign", "Floor", "Ceil", "Round", "Exp")]
    results += [net.node(op, x) for op in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")]
    net.check("Concat", *results, axis=0)
    net.check("Concat", *(net.node(op, x) for op in ("Sqrt", "Log", "Reciprocal")), axis=0)
    heddle.compare(net, device)


def test_integers_and_logic(heddle, device):
    net = Net()
    a, b = net.feed(np.int64([-7, 7, -7, 7, 0, 2**40 + 1])), net.feed(np.int64([2, -2, -3, 7, 5, 3]))
    ops = ("Div", "Mod", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor")
    net.check("Concat", *(net.node(op, a, b) for op in ops), axis=0)
    tests = [net.node(op, a, b) for op in ("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual")]
    tests += [net.node(op, tests[0], tests[3]) for op in ("And", "Or", "Xor")]
    x = net.feed(np.float32([np.nan, np.inf, -np.inf, 0, 1.5]))
    tests += [net.node("Not", tests[0]), net.node("IsNaN", x), net.node("IsInf", x, detect_negative=0)]
    net.check("Concat", *tests, axis=0)
    net.check("Where", tests[0], a, b)
    y = net.feed(np.float32([-2.7, -0.5, 0, 0.9, 100.6]))
    for to in (TensorProto.INT8, TensorProto.BOOL, TensorProto.FLOAT16):
        net.check("Cast", y, to=to)
    heddle.compare(net, device)


def test_reductions(heddle, device):
    net = Net()
    x = net.input(3, 4, 5, 2)
    net.check("ReduceSum", x, [0, 2])
    net.check("ReduceMean", x, [-1, -2], keepdims=0)
    net.check("ReduceMin", x)
    net.check("ReduceProd", x, [1], keepdims=0)
    net.check("ReduceLogSumExp", x, [2])
    ties = net.feed(np.float32([[1, 3, 3, 0], [2, 2, -1, -1]]))
    net.check("ArgMax", ties, axis=1)
    net.check("ArgMin", ties, axis=-1, keepdims=0, select_last_index=1)
    heddle.compare(net, device)


def test_shuffles(heddle, device):
    net = Net()
    x = net.input(2, 8, 4, 6)
    net.check("Reshape", net.node("Transpose", x, perm=[2, 0, 3, 1]), [0, -1, 3])
    net.check("Tile", net.node("Expand", net.input(3, 1), [2, 1, 4]), [1, 2, 3])
    net.check("DepthToSpace", x, blocksize=2, mode="CRD")
    net.check("SpaceToDepth", x, blocksize=2)
    net.check("Concat", *reversed(net.multiple(3, "Split", x, [1, 5, 2], axis=1)), axis=1)
    net.check("Pad", x, [0, 0, 1, -2, 0, -1, 2, 3], 1.5)
    for mode in ("reflect", "edge", "wrap"):
        net.check("Pad", x, [0, 0, 1, 2, 0, 0, 3, 1], mode=mode)
    heddle.compare(net, device)


def test_resizing(heddle, device):
    net = Net()
    x = net.input(1, 3, 5, 7)
    net.check("Resize", x, "", [1.0, 1.0, 2.0, 3.0])
    net.check("Resize", x, "", "", [1, 3, 8, 3])
    net.check("Resize", x, "", [1.0, 1.0, 2.0, 2.0], mode="linear")
    net.check("Resize", x, "", "", [1, 3, 9, 4], mode="cubic")
    heddle.compare(net, device)


def test_indices_from_data_and_ordered_updates(heddle, device):
    net = Net()
    x = net.input(4, 5, 3)
    net.check("Gather", x, net.feed(np.int64([[4, -1], [0, -5]])), axis=1)
    net.check("CumSum", x, 1)
    net.check("CumSum", x, -1, exclusive=1, reverse=1)
    repeated = net.feed(net.random.integers(-5, 5, (3, 7, 2)))
    net.check("ScatterElements", x, repeated, net.input(3, 7, 2), axis=1, reduction="add")
    tuples = net.feed(np.int64([[3, 1], [0, -1], [3, 1]]))
    net.check("ScatterND", x, tuples, net.input(3, 3), reduction="max")
    net.check("ScatterND", x, [[2], [0]], net.input(2, 5, 3))
    heddle.compare(net, device)
