"""Small models whose outputs feed their inputs, and what drives them."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import TensorProto, helper
from quiet_runtime import onnxruntime
from support import Net

WORDS, WIDTH, HEADS, DEPTH = 23, 16, 2, 8
FLOAT, LONG = TensorProto.FLOAT, TensorProto.INT64


class NamedNet(Net):
    """Its ports have names and declared shapes."""

    def port(self, name, shape, element=FLOAT):
        self.graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def give(self, name, value, shape, element=FLOAT):
        self.graph.node.append(helper.make_node("Identity", [value], [name]))
        self.graph.output.append(helper.make_tensor_value_info(name, element, shape))

    def project(self, x, rows, columns):
        return self.node("MatMul", x, self.values(rows, columns) / np.float32(rows**0.5))


@dataclass
class Stateful:
    """`draw(random, batch, length)` gives a run's other inputs, and `spoil` puts an index out of range."""

    model: onnx.ModelProto
    pairs: dict[str, str]
    first_shape: object  # of every state, for a batch
    draw: object
    axis: int | None = None  # that grows
    spoil: object = None
    reference: object = field(init=False)

    def __post_init__(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.reference = onnxruntime.InferenceSession(self.model.SerializeToString(), options)

    def save(self, folder):
        onnx.save(self.model, folder / "stateful.onnx")
        return folder / "stateful.onnx"

    def zeros(self, batch):
        return {name: np.zeros(self.first_shape(batch), np.float32) for name in self.pairs}

    def step(self, states, inputs):
        """ONNX Runtime's next states, and its other outputs."""
        names = [output.name for output in self.model.graph.output]
        outputs = dict(zip(names, self.reference.run(names, inputs | states), strict=True))
        return {name: outputs.pop(output) for name, output in self.pairs.items()}, outputs


def spoil_ids(inputs):
    return inputs | {"input_ids": inputs["input_ids"] + WORDS}


def decoder(layers=2):
    """A causal language model with the ports that Hugging Face's exporter gives one."""
    net = NamedNet()
    ids = net.port("input_ids", ["batch", "tokens"], LONG)
    mask = net.port("attention_mask", ["batch", "past + tokens"], LONG)
    positions = net.port("position_ids", ["batch", "tokens"], LONG)
    as_floats = net.node("Unsqueeze", net.node("Cast", positions, to=FLOAT), [2])
    waves = net.node("Sin", net.node("Mul", as_floats, net.weight(WIDTH)))
    x = net.node("Add", net.node("Gather", net.weight(WORDS, WIDTH), ids), waves)
    places = net.node("Unsqueeze", net.node("Sub", net.node("CumSum", mask, 1), 1), [1, 2])
    is_seen = net.node("LessOrEqual", places, net.node("Unsqueeze", positions, [1, 3]))
    bias = net.node("Where", is_seen, 0.0, -1e4)
    pairs, presents = {}, {}
    for layer in range(layers):
        heads = [
            net.node("Reshape", net.project(x, WIDTH, WIDTH), [0, 0, HEADS, DEPTH]) for _ in ("q", "k", "v")
        ]
        query, *new = (net.node("Transpose", each, perm=[0, 2, 1, 3]) for each in heads)
        for kind, added in zip(("key", "value"), new, strict=True):
            past = net.port(f"past_key_values.{layer}.{kind}", ["batch", HEADS, "past", DEPTH])
            pairs[past] = f"present.{layer}.{kind}"
            presents[pairs[past]] = net.node("Concat", past, added, axis=2)
        keys, values = list(presents.values())[-2:]
        scores = net.node("MatMul", query, net.node("Transpose", keys, perm=[0, 1, 3, 2]))
        weights = net.node("Softmax", net.node("Add", net.node("Mul", scores, DEPTH**-0.5), bias))
        mixed = net.node("Transpose", net.node("MatMul", weights, values), perm=[0, 2, 1, 3])
        x = net.node("Add", x, net.project(net.node("Reshape", mixed, [0, 0, WIDTH]), WIDTH, WIDTH))
    net.give("logits", net.project(x, WIDTH, WORDS), ["batch", "tokens", WORDS])
    for name, value in presents.items():
        net.give(name, value, ["batch", HEADS, "past + tokens", DEPTH])

    def draw(random, batch, length, count=None):
        count = count or int(random.choice([1, 1, 1, 2, 5]))
        return {
            "input_ids": random.integers(0, WORDS, (batch, count)),
            "attention_mask": np.ones((batch, length + count), np.int64),
            "position_ids": np.tile(np.arange(length, length + count), (batch, 1)),
        }

    return Stateful(net.model(), pairs, lambda batch: (batch, HEADS, 0, DEPTH), draw, 2, spoil_ids)


def draw_frames(*shape):
    return lambda random, batch, _length: {"x": random.standard_normal((batch, *shape), np.float32)}


def recurrent():
    """An LSTM, whose states have their batch on the second axis."""
    net = NamedNet()
    x = net.node("Transpose", net.port("x", ["batch", 2, 3]), perm=[1, 0, 2])
    h, c = (net.port(name, [1, "batch", 4]) for name in ("h0", "c0"))
    y, h, c = net.multiple(
        3, "LSTM", x, net.weight(1, 16, 3), net.weight(1, 16, 4), "", "", h, c, hidden_size=4
    )
    net.give("y", y, [2, 1, "batch", 4])
    net.give("hn", h, [1, "batch", 4])
    net.give("cn", c, [1, "batch", 4])
    return Stateful(net.model(), {"h0": "hn", "c0": "cn"}, lambda batch: (1, batch, 4), draw_frames(2, 3))


def streaming():
    """A causal convolution, which keeps the last two frames. Its axes have no names."""
    net = NamedNet()
    x = net.port("x", [None, 3, 4])
    frames = net.node("Concat", net.port("tail", [None, 3, 2]), x, axis=2)
    net.give("y", net.node("Conv", frames, net.weight(5, 3, 3)), [None, 5, 4])
    net.give("new_tail", net.node("Slice", frames, [-2], [99], [2]), [None, 3, 2])
    return Stateful(net.model(), {"tail": "new_tail"}, lambda batch: (batch, 3, 2), draw_frames(3, 4))


def window():
    """A cache that grows to three steps, and then drops its oldest."""
    net = NamedNet()
    x = net.port("x", ["batch", 1, 4])
    frames = net.node("Concat", net.port("past", ["batch", "length", 4]), x, axis=1)
    net.give("y", net.node("ReduceSum", frames, [1]), ["batch", 1, 4])
    net.give("present", net.node("Slice", frames, [-3], [99], [1]), ["batch", "kept", 4])
    return Stateful(net.model(), {"past": "present"}, lambda batch: (batch, 0, 4), draw_frames(1, 4), 1)


def fixed_cache(is_index_computed=False):
    """One of six rows is replaced. An index out of range may be found before that, or only afterwards."""
    net = NamedNet(opset=24)
    ids, row = net.port("input_ids", ["batch", 1], LONG), net.port("row", ["batch"], LONG)
    added = net.node("Gather", net.weight(2 * WORDS if is_index_computed else WORDS, 4), ids)
    cache = net.node("TensorScatter", net.port("cache_in", ["batch", 6, 4]), added, row, axis=1)
    y = net.project(cache, 4, 3)
    if is_index_computed:
        zero = net.node(
            "ArgMax", net.node("ReduceMax", net.node("ReduceMax", y, [2], keepdims=0), [1]), axis=1
        )
        y = net.node("Add", y, net.node("Gather", net.weight(WORDS, 3), net.node("Add", zero, ids)))
    net.give("y", y, ["batch", 6, 3])
    net.give("cache_out", cache, ["batch", 6, 4])

    def draw(random, batch, _length):
        return {"input_ids": random.integers(0, WORDS, (batch, 1)), "row": random.integers(0, 6, batch)}

    return Stateful(
        net.model(), {"cache_in": "cache_out"}, lambda batch: (batch, 6, 4), draw, None, spoil_ids
    )


def distinct_values():
    """Only a run tells how long its state becomes."""
    net = NamedNet()
    x = net.port("x", [2])
    seen = net.node("Unique", net.node("Concat", net.port("past", ["count"]), x, axis=0))
    net.give("y", net.node("ReduceSum", seen), [1])
    net.give("present", seen, ["new_count"])

    def draw(random, _batch, _length):
        return {"x": random.integers(0, 4, 2).astype(np.float32)}

    return Stateful(net.model(), {"past": "present"}, lambda _batch: (0,), draw, 0)


def positive_values():
    """Its state keeps the values that are above 0, which a kernel counts."""
    net = NamedNet()
    values = net.node("Concat", net.port("past", ["count"]), net.port("x", [2]), axis=0)
    kept = net.node("Compress", values, net.node("Greater", values, 0.0), axis=0)
    net.give("y", net.node("ReduceSum", kept), [1])
    net.give("present", kept, ["new_count"])

    def draw(random, _batch, _length):
        return {"x": random.standard_normal(2, np.float32)}

    return Stateful(net.model(), {"past": "present"}, lambda _batch: (0,), draw, 0)


KINDS = {
    "decoder": decoder,
    "recurrent": recurrent,
    "streaming": streaming,
    "window": window,
    "fixed_cache": fixed_cache,
    "fixed_cache_checked_late": lambda: fixed_cache(True),
    "positive_values": positive_values,
    "distinct_values": distinct_values,
}
