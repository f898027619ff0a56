"""The peers that run a decoder from its weights, and not from its ONNX file: PyTorch and llama.cpp."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from decoders import EPSILON, ROTARY_BASE, Decoder
from torch import Tensor
from torch.nn import functional


def norm(x: Tensor, scale: Tensor) -> Tensor:
    return functional.rms_norm(x, scale.shape, scale, EPSILON)


def layer(x: Tensor, w: dict[str, Tensor], caches: Tensor, at: Tensor, turn: Tensor, mask: Tensor) -> Tensor:
    """`x` is [tokens, width], and `caches` is [2, heads, room, features]."""
    _, key_heads, _, features = caches.shape
    heads = functional.linear(norm(x, w["attn_norm"]), w["qkv"]).view(len(x), -1, features).transpose(0, 1)
    turned, values = heads[:-key_heads], heads[-key_heads:]
    lower, upper = turned.chunk(2, -1)
    turned = turned * turn[0] + torch.cat([-upper, lower], -1) * turn[1]
    caches[:, :, at] = torch.stack([turned[-key_heads:], values])
    queries = turned[:-key_heads].reshape(key_heads, -1, len(x), features)
    scores = queries.flatten(1, 2) @ caches[0].mT * features**-0.5
    weights = (scores.view(*queries.shape[:3], -1) + mask).softmax(-1)
    mixed = (weights.flatten(1, 2) @ caches[1]).view(-1, len(x), features).transpose(0, 1)
    x = x + functional.linear(mixed.flatten(1), w["attn_output"])
    gate, up = functional.linear(norm(x, w["ffn_norm"]), w["gate_up"]).chunk(2, -1)
    return x + functional.linear(functional.silu(gate) * up, w["ffn_down"])


class TorchDecoder:
    """With fixed caches and joined projections, so that a step can be a CUDA graph of few kernels."""

    def __init__(self, decoder: Decoder, weights: dict[str, Tensor], room: int) -> None:
        self.embeddings, self.last_scale = weights["token_embd"], weights["output_norm"]
        self.layers = []
        for i in range(decoder.layers):
            own = {name.split(".")[2]: w for name, w in weights.items() if name.startswith(f"blk.{i}.")}
            own["qkv"] = torch.cat([own.pop(f"attn_{name}") for name in "qkv"])
            own["gate_up"] = torch.cat([own.pop("ffn_gate"), own.pop("ffn_up")])
            self.layers.append(own)
        self.caches = [
            self.embeddings.new_zeros(2, decoder.key_heads, room, decoder.features) for _ in self.layers
        ]
        self.places = torch.arange(room, device=self.embeddings.device)
        steps = torch.arange(0, decoder.features, 2, device=self.places.device) / decoder.features
        angles = (self.places[:, None] * ROTARY_BASE**-steps).repeat(1, 2)
        self.turns = torch.stack([angles.cos(), angles.sin()]).to(self.embeddings.dtype)

    def logits(self, tokens: Tensor, at: Tensor, run_layer: Callable[..., Tensor] = layer) -> Tensor:
        x, turn = self.embeddings[tokens], self.turns[:, at]
        mask = torch.where(self.places <= at[:, None], 0, -torch.inf).to(x.dtype)
        for weights, caches in zip(self.layers, self.caches, strict=True):
            x = run_layer(x, weights, caches, at, turn, mask)
        return functional.linear(norm(x[-1:], self.last_scale), self.embeddings)[0]


def write_gguf(decoder: Decoder, weights: dict[str, np.ndarray], path: Path) -> None:
    import gguf

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(decoder.layers)
    writer.add_context_length(8192)
    writer.add_embedding_length(decoder.width)
    writer.add_feed_forward_length(decoder.inner_width)
    writer.add_head_count(decoder.heads)
    writer.add_head_count_kv(decoder.key_heads)
    writer.add_layer_norm_rms_eps(EPSILON)
    writer.add_rope_freq_base(ROTARY_BASE)
    writer.add_vocab_size(decoder.vocabulary)
    writer.add_tokenizer_model("none")
    for name, array in weights.items():
        writer.add_tensor(f"{name}.weight", array.astype(np.float32) if array.ndim == 1 else array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def llama_cpp_rate(path: Path, threads: int, cached: int, prompt: int, steps: int) -> float:
    """Tokens a second, with the better of its two kinds of attention. It gives no outputs to check."""
    command = ["llama-bench", "--model", str(path), "--threads", str(threads), "--n-depth", str(cached)]
    command += ["--n-prompt", str(prompt), "--n-gen", str(steps), "--flash-attn", "0,1"]
    command += ["--repetitions", "3", "--output", "json"]
    runs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return max(max(run["samples_ts"]) for run in runs)
