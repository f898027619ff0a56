"""Seeded random networks, with awkward sizes, shared tensors and several outputs. Every fourth has NaNs,
infinities and denormals in its input.

Run as a program, it compares a range of seeds with ONNX Runtime:

    python tests/python/random_networks.py --device opencl --first 1000 --count 500
"""

import argparse
import math
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto
from quiet_runtime import errors
from support import Array, Heddle, Net, Tensors, difference

# Of the largest value of an output. Errors add up over a dozen layers, and Winograd's are the largest.
TOLERANCE = 1e-4
MOST_ELEMENTS = 200_000
LONGEST_SUM = 2_000_000
SPECIAL_VALUES = np.float32([np.nan, np.inf, -np.inf, 1e-40, -1e-45, -0.0])
OPSET = 22  # before it, ONNX infers other shapes for pooling with ceil_mode than ONNX Runtime computes
# Primes, and the neighbours of vector widths and tile sizes.
EXTENTS = [
    1,
    1,
    2,
    2,
    3,
    3,
    4,
    5,
    6,
    7,
    8,
    9,
    11,
    12,
    13,
    15,
    16,
    17,
    23,
    24,
    31,
    32,
    33,
    48,
    63,
    64,
    65,
    97,
    129,
]


class Unfit(Exception):
    """A layer does not suit its input."""


def require(condition: bool) -> None:
    if not condition:
        raise Unfit


class Builder:
    """Adds one network to `net`. Each node runs as it is added, so a layer needs no shape rule here."""

    def __init__(self, net: Net, seed: int) -> None:
        self.net, self.seed = net, seed
        net.random = np.random.default_rng(seed)
        self.random = random.Random(seed)
        self.is_special = seed % 4 == 3
        self.values: dict[str, Array] = {}
        self.results: list[str] = []
        self.weights: dict[tuple[int, ...], str] = {}

    def pick(self, *choices: Any) -> Any:
        return self.random.choice(choices)

    def between(self, least: int, most: int) -> int:
        return self.random.randint(least, most)

    def extent(self, most: int = 200) -> int:
        return self.pick(*(extent for extent in EXTENTS if extent <= most))

    def shape(self, x: str) -> tuple[int, ...]:
        return self.values[x].shape

    def axis(self, x: str) -> int:
        rank = len(self.shape(x))
        require(rank > 0)
        return self.between(-rank, rank - 1)

    def input(self, *shape: int, dtype: Any = np.float32) -> str:
        require(math.prod(shape) <= MOST_ELEMENTS)
        name = self.net.input(*shape, dtype=dtype)
        self.values[name] = self.net.feeds[name]
        return name

    def weight(self, *shape: int, terms: int = 1) -> str:
        """Scaled for a sum of so many terms. Sometimes it is an earlier layer's, and sometimes an input."""
        require(math.prod(shape) <= MOST_ELEMENTS)
        key = (terms, *shape)
        if key in self.weights and self.pick(True, False):
            return self.weights[key]
        array = np.asarray(self.net.values(*shape) / math.sqrt(terms), np.float32)
        name = self.net.constant(array) if self.between(0, 9) else self.net.feed(array)
        self.values[name] = array
        self.weights[key] = name
        return name

    def run_alone(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[Array]:
        alone = Net(OPSET)
        operands = [alone.feed(self.values[x]) if isinstance(x, str) and x else x for x in inputs]
        alone.output(*alone.multiple(count, op, *operands, **attributes))
        try:
            return list(alone.expected().values())
        except (errors.Fail, errors.InvalidArgument, errors.RuntimeException, errors.NotImplemented) as error:
            raise Unfit from error

    def add(self, arrays: list[Array], op: str, *inputs: Any, **attributes: Any) -> list[str]:
        """A node that must give these values."""
        name = f"seed{self.seed}_{op}_{len(self.values)}"
        names = self.net.multiple(len(arrays), op, *inputs, name=name, **attributes)
        self.values.update(zip(names, arrays, strict=True))
        return names

    def nodes(self, count: int, op: str, *inputs: Any, **attributes: Any) -> list[str]:
        arrays = self.run_alone(count, op, *inputs, **attributes)
        if self.is_special and op in ("MaxPool", "GlobalMaxPool", "ReduceMax", "ReduceMin"):
            # ONNX Runtime may drop a NaN here, or give the largest finite number for an infinity.
            x = self.values[inputs[0]]
            numbers = np.clip(np.nan_to_num(x), -1e30, 1e30)
            (best,) = self.run_alone(1, op, numbers, *inputs[1:], **attributes)
            (nans,) = self.run_alone(
                1, op.replace("Min", "Max"), np.isnan(x).astype("f"), *inputs[1:], **attributes
            )
            arrays = [
                np.where(nans > 0, np.nan, np.where(np.abs(best) < 1e30, best, np.copysign(np.inf, best)))
            ]
        # Far from 1, rounding in earlier layers would swamp the comparison.
        largest = [np.abs(a[np.isfinite(a)]).max(initial=0) for a in arrays]
        require(all(a.size <= MOST_ELEMENTS for a in arrays) and all(0.05 < size < 50 for size in largest))
        return self.add(arrays, op, *inputs, **attributes)

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        return self.nodes(1, op, *inputs, **attributes)[0]

    def earlier(self, fits: Callable[[tuple[int, ...]], bool]) -> str:
        return self.pick(*(x for x in self.results if fits(self.shape(x))))

    def build(self) -> None:
        image = (self.pick(1, 1, 1, 2, 3), self.extent(65), self.extent(24), self.extent(33))
        other = tuple(self.extent(most) for most in (129, 65, 17, 5, 3)[: self.between(1, 5)])[::-1]
        self.results.append(
            self.input(*self.pick(image, image, other if math.prod(other) < 50_000 else image))
        )
        if self.is_special:
            first = self.values[self.results[0]]
            places = self.net.random.permutation(first.size)[: min(first.size // 8, self.between(1, 12))]
            first.flat[places] = self.net.random.choice(SPECIAL_VALUES, places.size)
        wanted = self.between(3, 10)
        while len(self.results) <= wanted:
            x = self.results[-1] if self.between(0, 3) else self.pick(*self.results)
            try:
                self.results.append(self.pick(*(PLAIN_LAYERS if self.is_special else LAYERS))(self, x))
            except Unfit:
                continue
        read = {name for node in self.net.graph.node for name in node.input}
        self.net.output(*(x for x in self.results[1:] if x not in read or not self.between(0, 5)))


# ---- Layers. Each is continuous in its input, so that rounding cannot flip a choice. ----


def window(b: Builder, x: str, most_stride: int = 3) -> dict[str, list[int]]:
    axes = len(b.shape(x)) - 2
    require(1 <= axes <= 3)
    if b.between(0, 2):
        size, stride = b.pick(1, 1, 2, 3, 3, 3, 5), b.pick(1, 1, 2)
        return {
            "kernel_shape": [size] * axes,
            "strides": [stride] * axes,
            "pads": [b.pick(0, size // 2)] * 2 * axes,
        }
    sizes = [b.pick(1, 2, 3, 4, 7 if axes < 3 else 1) for _ in range(axes)]
    return {
        "kernel_shape": sizes,
        "strides": [b.between(1, most_stride) for _ in sizes],
        "pads": [b.between(0, size - 1) for size in sizes * 2],
        "dilations": [b.pick(1, 1, 1, 2) for _ in sizes],
    }


def convolution(b: Builder, x: str) -> str:
    attributes = window(b, x)
    channels, sizes = b.shape(x)[1], attributes["kernel_shape"]
    groups = b.pick(1, 1, 1, channels, math.gcd(channels, 6))
    each = b.pick(1, 1, 1, 2) if groups == channels > 1 else b.extent(97 // groups)
    is_transposed = not b.between(0, 4)
    if b.is_special and len(sizes) == 2 and groups == 1:  # Winograd spreads a NaN over its tile
        strides = attributes["strides"]
        taps = max(math.ceil(size / stride) for size, stride in zip(sizes, strides, strict=True))
        require(taps < 3 or (max(strides) > 1 and not is_transposed))
    shape = (channels, each) if is_transposed else (groups * each, channels // groups)
    w = b.weight(*shape, *sizes, terms=channels // groups * math.prod(sizes))
    bias = b.pick([], [b.weight(groups * each)])
    if is_transposed:
        attributes["output_padding"] = [b.between(0, stride - 1) for stride in attributes["strides"]]
    return b.node("ConvTranspose" if is_transposed else "Conv", x, w, *bias, group=groups, **attributes)


def pool(b: Builder, x: str) -> str:
    attributes: dict[str, Any] = window(b, x)
    # docs/onnx.md lists the windows on which ONNX Runtime differs.
    attributes.pop("dilations", None)
    require(
        all(size <= extent for size, extent in zip(attributes["kernel_shape"], b.shape(x)[2:], strict=True))
    )
    if b.between(0, 1):
        return b.node("MaxPool", x, ceil_mode=b.pick(0, 1), **attributes)
    if b.between(0, 2):
        return b.node("AveragePool", x, count_include_pad=b.pick(0, 1), **attributes)
    return b.node(b.pick("GlobalAveragePool", "GlobalMaxPool"), x)


def bottleneck(b: Builder, x: str) -> str:
    """The chains that schedules fuse: expand, depthwise and project, or a convolution into pooling."""
    require(len(b.shape(x)) == 4)
    channels, wide, stride = b.shape(x)[1], b.extent(97), b.pick(1, 1, 2)
    y = b.node("Conv", x, b.weight(wide, channels, 1, 1, terms=channels), b.weight(wide))
    y = b.node("Clip", y, 0.0, 6.0)
    y = b.node("Conv", y, b.weight(wide, 1, 3, 3, terms=9), group=wide, pads=[1] * 4, strides=[stride] * 2)
    y = b.node("Conv", b.node("Relu", y), b.weight(channels, wide, 1, 1, terms=wide))
    return b.node("Add", x, y) if stride == 1 else y


def product(b: Builder, x: str) -> str:
    shape = b.shape(x)
    require(len(shape) > 0)
    depth, width = shape[-1], b.extent()
    if len(shape) == 2 and b.between(0, 1):
        w = b.weight(width, depth, terms=depth)
        return b.node("Gemm", x, w, b.weight(width), transB=1, alpha=b.pick(1.0, 0.5), beta=b.pick(1.0, 2.0))
    if len(shape) > 1 and not b.between(0, 3):
        return b.node("MatMul", b.weight(width, shape[-2], terms=shape[-2]), x)
    return b.node("MatMul", x, b.weight(*b.pick((), (), shape[:-2], shape[-3:-2]), depth, width, terms=depth))


def attention(b: Builder, x: str) -> str:
    shape = b.shape(x)
    require(len(shape) > 1 and np.abs(b.values[x]).max() < 6)
    rank, keys = len(shape), b.earlier(lambda other: other == shape)
    turned = b.node("Transpose", keys, perm=[*range(rank - 2), rank - 1, rank - 2])
    scores = b.node("MatMul", b.node("Mul", x, 1 / shape[-1]), turned)
    return b.node("MatMul", b.node("Softmax", scores), b.earlier(lambda other: other == shape))


def normalise(b: Builder, x: str) -> str:
    shape, axis = b.shape(x), b.axis(x)
    kind = b.pick("Softmax", "LogSoftmax", "Layer", "Batch", "Batch", "Instance", "LRN")
    if kind.endswith("Softmax"):
        return b.node(kind, x, axis=axis)
    if kind == "Layer":
        return b.node(
            "LayerNormalization", x, b.weight(*shape[axis:]), b.weight(*shape[axis:]), axis=axis, epsilon=0.1
        )
    require(len(shape) > 2)
    if kind == "LRN":
        return b.node("LRN", x, size=b.pick(1, 3, 5), alpha=0.1)
    scale, shift = b.weight(shape[1]), b.weight(shape[1])
    if kind == "Instance":
        return b.node("InstanceNormalization", x, scale, shift, epsilon=0.1)
    return b.node(
        "BatchNormalization", x, scale, shift, b.weight(shape[1]), 0.5 + np.abs(b.net.values(shape[1]))
    )


def activation(b: Builder, x: str) -> str:
    others = "LeakyRelu Sigmoid Tanh Elu Selu Gelu HardSwish HardSigmoid Softplus Erf Abs Neg Identity"
    if b.is_special:
        others = "LeakyRelu Abs Neg"
    return b.node(b.pick("Relu", "Relu", "Relu", *others.split()), x)


def arithmetic(b: Builder, x: str) -> str:
    shape = b.shape(x)
    part = [b.pick(1, extent) for extent in shape][b.between(0, len(shape)) :]

    def broadcasts(other: tuple[int, ...]) -> bool:
        return all(m == n or 1 in (m, n) for m, n in zip(shape[::-1], other[::-1], strict=False))

    y = b.earlier(broadcasts) if b.between(0, 2) else b.weight(*part)
    require(math.prod(np.broadcast_shapes(shape, b.shape(y))) <= MOST_ELEMENTS)
    operands = b.pick((x, y), (y, x))
    if not b.between(0, 7):
        return b.node("Where", b.input(*part, dtype=np.bool_), *operands)
    return b.node(b.pick("Add", "Add", "Sub", "Mul", "Max", "Min"), *operands)


def reduction(b: Builder, x: str) -> str:
    if not b.between(0, 5):
        return b.node("CumSum", x, np.int64(b.axis(x)), reverse=b.pick(0, 1), exclusive=b.pick(0, 1))
    axes = sorted({b.axis(x) % len(b.shape(x)) for _ in range(b.between(1, 2))})
    op = b.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp")
    require(not b.is_special or op != "ReduceLogSumExp")
    return b.node(op, x, axes, keepdims=b.pick(0, 1, 1))


def long_reduction(b: Builder, x: str) -> str:
    """A mean over many copies, which is the mean over one. Its terms are positive, so that errors add up."""
    axis = b.axis(x)
    sizes = np.abs(b.values[x])
    repeats = np.ones(sizes.ndim, np.int64)
    repeats[axis] = b.between(1, LONGEST_SUM // sizes.size)
    (copies,) = b.add([np.tile(sizes, repeats)], "Tile", b.node("Abs", x), repeats)
    mean = sizes.mean(axis, np.float64, keepdims=True).astype(np.float32)
    return b.add([mean], "ReduceMean", copies, [axis])[0]


def folded_steps(b: Builder, x: str) -> str:
    """Adds a constant that comes from arithmetic on whole numbers and decimals, and ends in a jump."""
    require(len(b.shape(x)) > 0)
    counts = b.between(0, 40) + np.arange(b.shape(x)[-1], dtype=np.float32)
    value = b.add([counts], "Identity", counts)[0]
    steps = [
        (b.pick("Mul", "Mul", "Div", "Add", "Sub"), b.between(1, 30) / 10) for _ in range(b.between(1, 3))
    ]
    steps += b.pick([("Floor",)], [("Ceil",)], [("Round",)], [("Mod", 1.0)], [("Cast",)])
    for op, *operands in steps:
        attributes = {"Mod": {"fmod": 1}, "Cast": {"to": TensorProto.INT32}}.get(op, {})
        value = b.add(b.run_alone(1, op, value, *operands, **attributes), op, value, *operands, **attributes)[
            0
        ]
    (whole,) = b.add([b.values[value].astype(np.float32)], "Cast", value, to=TensorProto.FLOAT)
    return b.node("Add", x, b.node("Sin", whole))


def concatenation(b: Builder, x: str) -> str:
    axis = b.axis(x)

    def joins(other: tuple[int, ...]) -> bool:
        return len(other) == len(b.shape(x)) and np.array_equal(
            np.delete(other, axis), np.delete(b.shape(x), axis)
        )

    parts = [x, *(b.earlier(joins) for _ in range(b.between(1, 3)))]
    b.random.shuffle(parts)
    return b.node("Concat", *parts, axis=axis)


def section(b: Builder, x: str) -> str:
    axis = b.axis(x)
    extent = b.shape(x)[axis]
    start, end = b.between(0, extent - 1), b.between(0, extent)
    kind = b.pick("Slice", "Slice", "Split", "Gather")
    if kind == "Slice":
        return b.node("Slice", x, [start], [end], [axis], [b.pick(1, 1, 2, 3) * (1 if start < end else -1)])
    if kind == "Gather":
        return b.node(
            "Gather", x, b.net.random.integers(-extent, extent, b.pick((), (b.extent(9),))), axis=axis
        )
    first, second = b.nodes(2, "Split", x, [start, extent - start], axis=axis)
    b.results.append(first)
    return second


def rearrangement(b: Builder, x: str) -> str:
    shape = b.shape(x)
    kind = b.pick(
        "Transpose", "Transpose", "Reshape", "Reshape", "Flatten", "DepthToSpace", "SpaceToDepth", "Tile"
    )
    require(len(shape) > 0)
    if kind == "Transpose":
        return b.node(kind, x, perm=b.random.sample(range(len(shape)), len(shape)))
    if kind == "Flatten":
        return b.node(kind, x, axis=b.axis(x))
    if kind == "Tile":
        return b.node(kind, x, [b.pick(1, 1, 2) for _ in shape])
    if kind != "Reshape":
        return b.node(kind, x, blocksize=b.pick(2, 2, 3))
    sizes, left = [], math.prod(shape)
    for _ in range(b.between(0, 4)):
        sizes.append(b.pick(*(size for size in range(1, 70) if left % size == 0)))
        left //= sizes[-1]
    return b.node(kind, x, [*sizes, -1])


def enlargement(b: Builder, x: str) -> str:
    shape = b.shape(x)
    require(len(shape) > 0)
    if len(shape) == 4 and b.between(0, 1):
        scales = [1.0, 1.0, b.pick(2.0, 3.0), b.pick(2.0, 4.0)]
        return b.node("Resize", x, "", scales, mode=b.pick("nearest", "linear"))
    pads = [min(b.pick(0, 0, 1, 2), extent - 1) for extent in shape * 2]
    return b.node("Pad", x, pads, b.pick(0.0, 0.5), mode=b.pick("constant", "constant", "reflect", "edge"))


LAYERS = [convolution] * 5 + [activation, arithmetic] * 3 + [pool, product, normalise, rearrangement] * 2
LAYERS += [bottleneck, attention, reduction, concatenation, concatenation, section, enlargement]
LAYERS += [long_reduction, folded_steps]
# Those whose results are the same in any order of arithmetic, even with infinities.
PLAIN_LAYERS = [convolution, pool, arithmetic] * 2 + [activation, product, reduction, long_reduction]
PLAIN_LAYERS += [concatenation, section, rearrangement]

# ---- Comparing ----


def networks(seeds: Sequence[int]) -> tuple[Net, Tensors]:
    """One model that holds a network for each seed, and its outputs. No network depends on its neighbours."""
    net, values = Net(OPSET), {}
    for seed in seeds:
        builder = Builder(net, seed)
        builder.build()
        values |= builder.values
    return net, {output.name: values[output.name] for output in net.graph.output}


def faults(heddle: Heddle, seeds: Sequence[int], *flags: str) -> list[str]:
    net, expected = networks(seeds)
    done = heddle.attempt(net, None, *flags)
    if done.returncode:
        return [f"seeds {seeds[0]} to {seeds[-1]}: exit status {done.returncode}: {done.stderr}"]
    with np.load(heddle.folder / "out.npz") as got:
        found = {name: difference(got[name], want, TOLERANCE) for name, want in expected.items()}
    return [f"{name} {fault}" for name, fault in found.items() if fault]


def main() -> int:
    parser = argparse.ArgumentParser(description="Compares random networks with ONNX Runtime.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--together", type=int, default=5, help="networks in one model")
    parser.add_argument("--seconds", type=float, default=math.inf, help="start no model after so long")
    options = parser.parse_args()
    seeds, deadline = range(options.first, options.first + options.count), time.monotonic() + options.seconds
    done = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        heddle = Heddle(Path(folder), os.environ | {"HEDDLE_CACHE_DIR": folder, "HEDDLE_CACHE_LIMIT": "0"})
        while done < len(seeds) and time.monotonic() < deadline:
            batch = seeds[done : done + options.together]
            # The schedules for CPUs cut the work by the number of threads.
            flags = (
                "--device",
                options.device,
                "--threads",
                str((1, 2, 3, 8)[batch[0] // options.together % 4]),
            )
            for fault in faults(heddle, batch, *flags):
                print(*flags, fault, flush=True)
                failed += 1
            done += len(batch)
    print(f"{done} networks on {options.device}, {failed} faults")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
