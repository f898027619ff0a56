"""Language models of the Llama kind with seeded weights, as ONNX files with Optimum's ports."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

EPSILON = 1e-5
ROTARY_BASE = 100000.0
POOL = 1 << 22  # random numbers, from which all weights are cut


@dataclass(frozen=True)
class Decoder:
    layers: int
    width: int
    inner_width: int
    heads: int
    key_heads: int
    vocabulary: int

    @property
    def features(self) -> int:
        return self.width // self.heads

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of its weights, by their names in GGUF. A matrix is [outputs, inputs]."""
        width, inner, keys = self.width, self.inner_width, self.key_heads * self.features
        layer = {"attn_norm": (width,), "attn_q": (width, width), "attn_k": (keys, width)}
        layer |= {"attn_v": (keys, width), "attn_output": (width, width), "ffn_norm": (width,)}
        layer |= {"ffn_gate": (inner, width), "ffn_up": (inner, width), "ffn_down": (width, inner)}
        shapes = {"token_embd": (self.vocabulary, width), "output_norm": (width,)}
        return shapes | {
            f"blk.{i}.{name}": shape for i in range(self.layers) for name, shape in layer.items()
        }

    def parameters(self) -> int:
        """A step reads each once, since the last layer's weights are the embeddings."""
        return sum(int(np.prod(shape)) for shape in self.shapes().values())

    def caches(self) -> list[str]:
        return [f"{layer}.{kind}" for layer in range(self.layers) for kind in ("key", "value")]


DECODERS = {
    "tiny": Decoder(2, 128, 256, 4, 2, 256),
    "smollm2-135m": Decoder(30, 576, 1536, 9, 3, 49152),
    "llama-3.2-1b": Decoder(16, 2048, 8192, 32, 8, 128256),
}


def seeded_weights(decoder: Decoder, dtype: type[np.floating]) -> dict[str, np.ndarray]:
    """Drawing a billion numbers would take long, so each matrix repeats a run of a prime number of them."""
    random = np.random.default_rng(0)
    pool = random.standard_normal(2 * POOL, np.float32)
    weights = {}
    for name, shape in decoder.shapes().items():
        if len(shape) == 1:
            weights[name] = random.uniform(0.5, 1.5, shape).astype(dtype)
            continue
        run = pool[random.integers(POOL) :][: min(POOL - 3, shape[0] * shape[1])]
        weights[name] = np.resize((run / np.sqrt(shape[1])).astype(dtype), shape)
    return weights


class Builder:
    """Spells the layers out as PyTorch's exporters do."""

    def __init__(self, decoder: Decoder, dtype: type[np.floating]) -> None:
        self.decoder, self.dtype = decoder, dtype
        self.type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes: list[onnx.NodeProto] = []

    def op(self, kind: str, *inputs: str, output: str = "", **attributes: object) -> str:
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [output], output, **attributes))  # type: ignore[arg-type]
        return output

    def constant(self, value: object, dtype: type[np.generic] = np.int64) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape))

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.constant(axes))

    def dense(self, x: str, weights: str, output: str = "") -> str:
        return self.op("MatMul", x, self.op("Transpose", weights), output=output)

    def norm(self, x: str, scale: str) -> str:
        x = self.op("Cast", x, to=TensorProto.FLOAT)
        mean = self.op("ReduceMean", self.op("Pow", x, self.constant(2, np.float32)), axes=[-1])
        root = self.op("Sqrt", self.op("Add", mean, self.constant(EPSILON, np.float32)))
        normal = self.op("Mul", x, self.op("Reciprocal", root))
        return self.op("Mul", scale, self.op("Cast", normal, to=self.type))

    def rotary_tables(self) -> list[str]:
        features = self.decoder.features
        frequencies = self.constant(ROTARY_BASE ** -(np.arange(0, features, 2) / features), np.float32)
        positions = self.unsqueeze(self.op("Cast", "position_ids", to=TensorProto.FLOAT), 1, 3)
        angles = self.op("Mul", positions, frequencies)
        angles = self.op("Concat", angles, angles, axis=3)
        return [self.op("Cast", self.op(wave, angles), to=self.type) for wave in ("Cos", "Sin")]

    def mask(self) -> str:
        keys = self.op("Gather", self.op("Shape", "attention_mask"), self.constant(1))
        places = self.op("Range", self.constant(0), keys, self.constant(1))
        is_earlier = self.op("LessOrEqual", places, self.unsqueeze("position_ids", 1, 3))
        is_token = self.unsqueeze(self.op("Cast", "attention_mask", to=TensorProto.BOOL), 1, 2)
        lowest = self.constant(np.finfo(self.dtype).min, self.dtype)
        return self.op("Where", self.op("And", is_earlier, is_token), self.constant(0, self.dtype), lowest)

    def heads(self, x: str, weights: str, count: int) -> str:
        x = self.reshape(self.dense(x, weights), 0, 0, count, self.decoder.features)
        return self.op("Transpose", x, perm=[0, 2, 1, 3])

    def rotate(self, x: str, cosine: str, sine: str) -> str:
        half = self.decoder.features // 2
        lower, upper = (
            self.op("Slice", x, self.constant([start]), self.constant([start + half]), self.constant([3]))
            for start in (0, half)
        )
        swapped = self.op("Concat", self.op("Neg", upper), lower, axis=3)
        return self.op("Add", self.op("Mul", x, cosine), self.op("Mul", swapped, sine))

    def cached(self, x: str, name: str) -> str:
        """All of a layer's keys or values so far, repeated for each head of queries."""
        d = self.decoder
        x = self.op("Concat", f"past_key_values.{name}", x, axis=2, output=f"present.{name}")
        x = self.op("Expand", self.unsqueeze(x, 2), self.constant([1, 1, d.heads // d.key_heads, 1, 1]))
        return self.reshape(x, 0, d.heads, -1, d.features)

    def attention(self, x: str, layer: int, tables: list[str], mask: str) -> str:
        d, name = self.decoder, f"blk.{layer}.attn"
        queries = self.rotate(self.heads(x, f"{name}_q", d.heads), *tables)
        keys = self.cached(self.rotate(self.heads(x, f"{name}_k", d.key_heads), *tables), f"{layer}.key")
        values = self.cached(self.heads(x, f"{name}_v", d.key_heads), f"{layer}.value")
        scores = self.op("MatMul", queries, self.op("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.op("Add", self.op("Mul", scores, self.constant(d.features**-0.5, self.dtype)), mask)
        weights = self.op("Softmax", self.op("Cast", scores, to=TensorProto.FLOAT), axis=-1)
        mixed = self.op("MatMul", self.op("Cast", weights, to=self.type), values)
        mixed = self.reshape(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), 0, 0, d.width)
        return self.dense(mixed, f"{name}_output")

    def gated_layer(self, x: str, name: str) -> str:
        gate = self.dense(x, f"{name}_gate")
        gate = self.op("Mul", gate, self.op("Sigmoid", gate))
        return self.dense(self.op("Mul", gate, self.dense(x, f"{name}_up")), f"{name}_down")

    def graph(self) -> onnx.GraphProto:
        d, port = self.decoder, helper.make_tensor_value_info
        tables, mask = self.rotary_tables(), self.mask()
        x = self.op("Gather", "token_embd", "input_ids")
        for i in range(d.layers):
            x = self.op("Add", x, self.attention(self.norm(x, f"blk.{i}.attn_norm"), i, tables, mask))
            x = self.op("Add", x, self.gated_layer(self.norm(x, f"blk.{i}.ffn_norm"), f"blk.{i}.ffn"))
        self.dense(self.norm(x, "output_norm"), "token_embd", output="logits")

        def caches(prefix: str, length: str) -> list[onnx.ValueInfoProto]:
            shape: list[str | int] = ["batch", d.key_heads, length, d.features]
            return [port(f"{prefix}.{name}", self.type, shape) for name in d.caches()]

        lengths = {"input_ids": "tokens", "attention_mask": "past + tokens", "position_ids": "tokens"}
        inputs = [port(name, TensorProto.INT64, ["batch", length]) for name, length in lengths.items()]
        outputs = [port("logits", self.type, ["batch", "tokens", d.vocabulary])]
        inputs += caches("past_key_values", "past")
        return helper.make_graph(self.nodes, "decoder", inputs, outputs + caches("present", "past + tokens"))


def write_onnx(decoder: Decoder, weights: dict[str, np.ndarray], path: Path) -> None:
    """The weights go to a file beside it, since an ONNX file holds at most 2 GB."""
    builder = Builder(decoder, weights["token_embd"].dtype.type)
    graph = builder.graph()
    with path.with_suffix(".data").open("wb") as data:
        for name, array in weights.items():
            tensor = TensorProto(name=name, data_type=builder.type, dims=array.shape)
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": Path(data.name).name, "offset": data.tell(), "length": array.nbytes}
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            graph.initializer.append(tensor)
            array.tofile(data)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
