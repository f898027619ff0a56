"""Writing small Caffe models, and what their layers should give, in NumPy."""

import itertools
import math
import struct
from dataclasses import dataclass

import numpy as np
from support import Array, assert_close

# ---- The binary form ----


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value % 128 + 128]) + varint(value // 128)


def field(number, value):
    """An integer, a float, or a string or message."""
    if isinstance(value, int):
        return varint(number * 8) + varint(value)
    if isinstance(value, float):
        return varint(number * 8 + 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number * 8 + 2) + varint(len(data)) + data


def blob(array):
    return field(7, field(1, b"".join(map(varint, array.shape)))) + field(5, array.astype("<f4").tobytes())


def stored(layers):
    """A .caffemodel with these weights for each layer's name."""
    return b"".join(
        field(100, field(1, name) + b"".join(field(7, blob(array)) for array in arrays))
        for name, arrays in layers.items()
    )


# ---- Nets ----


@dataclass
class Blob:
    name: str
    value: Array


class CaffeNet:
    """A net under construction. Each layer is told what it should give, and the unread tops are compared."""

    def __init__(self):
        self.random = np.random.default_rng(0)
        self.lines = []
        self.weights = {}
        self.feeds = {}
        self.expected = {}

    def values(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def feed(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array, np.float32)
        dims = " ".join(f"dim: {extent}" for extent in self.feeds[name].shape)
        self.lines.append(
            f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ shape {{ {dims} }} }} }}'
        )
        return Blob(name, self.feeds[name])

    def input(self, *shape):
        return self.feed(self.values(*shape))

    def layer(self, kind, bottoms, settings, *results, weights=(), in_place=False):
        """Gives the first top."""
        name = f"{kind}{len(self.lines)}"
        tops = [bottoms[0].name] if in_place else [f"{name}_{index}" for index in range(len(results))]
        ports = [f'bottom: "{bottom.name}"' for bottom in bottoms] + [f'top: "{top}"' for top in tops]
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {settings} }}')
        for bottom in bottoms:
            self.expected.pop(bottom.name, None)
        self.expected |= {
            top: np.asarray(value, np.float32) for top, value in zip(tops, results, strict=True)
        }
        if weights:
            self.weights[name] = weights
        return Blob(tops[0], self.expected[tops[0]])

    def save(self, folder):
        if self.weights:
            (folder / "net.caffemodel").write_bytes(stored(self.weights))
        (folder / "net.prototxt").write_text("\n".join(self.lines))
        return folder / "net.prototxt"

    def compare(self, heddle, device="cpu", flags=()):
        assert_close(heddle.run(self.save(heddle.folder), self.feeds, device, flags), self.expected)


# ---- Layers ----


def convolve(x, w, stride=1, pad=0, dilation=1, groups=1):
    rank = x.ndim - 2
    stride, pad, dilation = (np.broadcast_to(each, rank) for each in (stride, pad, dilation))
    x = np.pad(x, [(0, 0), (0, 0), *((amount, amount) for amount in pad)])
    size = (x.shape[2:] - (np.array(w.shape[2:]) - 1) * dilation - 1) // stride + 1
    y = np.zeros((len(x), groups, len(w) // groups, *size))
    for tap in np.ndindex(w.shape[2:]):
        places = (
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, size, stride, strict=True)
        )
        taken = x[(..., *places)].reshape(len(x), groups, -1, *size)
        y += np.einsum("ngc...,gkc->ngk...", taken, w[(..., *tap)].reshape(groups, len(w) // groups, -1))
    return y.reshape(len(x), len(w), *size)


def pool(x, how, kernel, stride, pad=0):
    """`how` is given each window's values, their places in the channel, and its area within the padding."""
    spans = []
    for extent in x.shape[2:]:
        count = math.ceil((extent + 2 * pad - kernel) / stride) + 1
        count -= pad > 0 and (count - 1) * stride >= extent + pad
        spans.append(
            [range(at * stride - pad, min(at * stride - pad + kernel, extent + pad)) for at in range(count)]
        )
    cells = []
    for rows, columns in itertools.product(*spans):
        places = [
            r * x.shape[3] + c for r in rows for c in columns if 0 <= r < x.shape[2] and 0 <= c < x.shape[3]
        ]
        cells.append(
            how(x.reshape(*x.shape[:2], -1)[..., places], np.array(places), len(rows) * len(columns))
        )
    return np.stack(cells, -1).reshape(*x.shape[:2], *map(len, spans))


def maximum(values, places, area):
    return values.max(-1, initial=np.finfo(np.float32).min)


def average(values, places, area):
    return values.sum(-1) / area


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)
