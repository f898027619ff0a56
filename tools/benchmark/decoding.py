"""The rows for language models: tokens a second while a cache grows, through Heddle's Python package."""

import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import heddle
import numpy as np
import onnxruntime
import torch
from decoders import DECODERS, Decoder, seeded_weights, write_onnx
from decoding_peers import TorchDecoder, layer, llama_cpp_rate, write_gguf

PROMPT = 128  # tokens in one run
CACHES = (128, 1920)  # their lengths before the first step
STEPS = 32
TYPES: dict[str, type[np.floating]] = {"f32": np.float32, "f16": np.float16}
TOLERANCES = {"f32": 1e-4, "f16": 3e-2}  # of the largest logit
BYTES_A_SECOND = {"H100 80GB HBM3": 3.35e12, "H100 PCIe": 2.0e12, "H200": 4.8e12, "A100-SXM4-80GB": 2.039e12}


@dataclass
class Generator:
    """An engine with its cache. `run(tokens, past)` keeps `past` tokens, and gives the last logits."""

    run: Callable[[Any, int], Any]
    place: Callable[[np.ndarray], Any] = np.asarray  # brings tokens to where `run` wants them
    chooses: bool = (
        False  # the likeliest token each time, and reads it, as a loop must that looks for the end
    )


def token_inputs(room: int, place: Callable[[np.ndarray], Any]) -> Callable[[Any, int], list[Any]]:
    ones, positions = place(np.ones((1, room), np.int64)), place(np.arange(room)[None])
    return lambda tokens, past: [
        tokens[None],
        ones[:, : past + len(tokens)],
        positions[:, past : past + len(tokens)],
    ]


def in_session(model: heddle.Model, room: int, place: Callable[[np.ndarray], Any]) -> Generator:
    session, inputs = model.session(), token_inputs(room, place)

    def run(tokens: Any, past: int) -> Any:
        if past < session.length:
            session.cut(past)
        return session(*inputs(tokens, past))[0, -1]

    return Generator(run, place)


def in_usual_loop(call: Callable[..., Any], decoder: Decoder, dtype: type, room: int) -> Generator:
    """Hands `present` back as `past`."""
    inputs = token_inputs(room, np.asarray)
    caches: list[np.ndarray] = [
        np.zeros((1, decoder.key_heads, 0, decoder.features), dtype) for _ in decoder.caches()
    ]

    def run(tokens: Any, past: int) -> Any:
        kept = [np.ascontiguousarray(cache[:, :, :past]) for cache in caches]
        logits, *caches[:] = call(*inputs(tokens, past), *kept)
        return logits[0, -1]

    return Generator(run)


def on_onnxruntime(path: Path, threads: int) -> Callable[..., Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    names = [port.name for port in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def in_pytorch(model: TorchDecoder, step_layer: Callable[..., torch.Tensor] | None = None) -> Generator:
    """With `step_layer`, a single token replays a CUDA graph of such layers."""
    token, at = model.places[:1].clone(), model.places[-1:].clone()
    if step_layer:
        model.logits(token, at, step_layer)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            logits = model.logits(token, at, step_layer)

    def run(tokens: Any, past: int) -> Any:
        if not step_layer or len(tokens) > 1:
            return model.logits(tokens, model.places[past : past + len(tokens)])
        token.copy_(tokens)
        at.fill_(past)
        graph.replay()
        return logits

    return Generator(run, lambda array: torch.from_numpy(array).to(model.places.device))


def as_array(logits: Any) -> np.ndarray:
    return np.asarray(logits.cpu() if isinstance(logits, torch.Tensor) else logits, np.float32)


def read_text(engine: Generator, text: np.ndarray, cached: int) -> np.ndarray:
    """Fills the cache, and gives the logits after that and after each of a few more tokens."""
    tokens = engine.place(text)
    for past in range(0, cached, PROMPT):
        logits = engine.run(tokens[past : past + PROMPT], past)
    rows = [as_array(logits)]
    rows += [as_array(engine.run(tokens[past : past + 1], past)) for past in range(cached, cached + 3)]
    return np.stack(rows)


def rate(engine: Generator, text: np.ndarray, count: int, cached: int, steps: int) -> float:
    """Tokens a second, over `steps` runs of `count`. As in llama-bench, the tokens are given."""
    pieces = [engine.place(text[step : step + count]) for step in range(steps)]
    start, chosen = time.perf_counter(), None
    for step, piece in enumerate(pieces):
        logits = engine.run(piece if chosen is None else chosen, cached + step)
        if engine.chooses:
            chosen = logits.argmax().view(1)
            int(chosen[0])
    float(logits[0])  # waits for a GPU
    return steps * count / (time.perf_counter() - start)


@dataclass
class Subject:
    name: str
    precision: str
    device: str
    threads: int
    folder: Path

    def engines(self, peers: list[str] | None, room: int) -> tuple[Generator, dict[str, Generator]]:
        """The reference, which is PyTorch in float32, and the engines to time."""
        decoder, dtype = DECODERS[self.name], TYPES[self.precision]
        weights = seeded_weights(decoder, dtype)
        path = self.folder / f"{self.name}-{self.precision}.onnx"
        if not path.exists():
            write_onnx(decoder, weights, path)
        on_gpu = self.device.startswith("cuda")
        tensors = {
            name: torch.from_numpy(w).to(self.device if on_gpu else "cpu") for name, w in weights.items()
        }
        reference = in_pytorch(TorchDecoder(decoder, {name: w.float() for name, w in tensors.items()}, room))
        stateful = heddle.compile(path, device=self.device, threads=self.threads, state="auto")
        engines = {"heddle": in_session(stateful, room, reference.place if on_gpu else np.asarray)}
        if on_gpu:
            engines["heddle, choosing"] = replace(in_session(stateful, room, reference.place), chooses=True)
            for name, step_layer in {"eager": layer, "compiled": torch.compile(layer, dynamic=False)}.items():
                if name == "eager" or peers is None or name in peers:
                    engines[f"torch-{name}"] = in_pytorch(TorchDecoder(decoder, tensors, room), step_layer)
            return reference, engines
        plain = heddle.compile(path, device=self.device, threads=self.threads)
        engines["heddle, no state"] = in_usual_loop(plain, decoder, dtype, room)
        if self.precision == "f32" and (peers is None or "onnxruntime" in peers):
            engines["onnxruntime"] = in_usual_loop(on_onnxruntime(path, self.threads), decoder, dtype, room)
        if peers is None and shutil.which("llama-bench") and not path.with_suffix(".gguf").exists():
            write_gguf(decoder, weights, path.with_suffix(".gguf"))
        return reference, engines

    def share_of_bandwidth(self, tokens_a_second: float) -> str:
        card = torch.cuda.get_device_name(self.device) if self.device.startswith("cuda") else ""
        read = tokens_a_second * DECODERS[self.name].parameters() * np.dtype(TYPES[self.precision]).itemsize
        shares = [
            f", {read / most:.1%} of the card's" for name, most in BYTES_A_SECOND.items() if name in card
        ]
        return f"weights at {read / 1e9:.0f} GB/s{''.join(shares)}"


def measure(subject: Subject, peers: list[str] | None, rounds: int) -> bool:
    """Prints the subject's rows, each with every engine's best round. Gives whether Heddle was right."""
    steps = STEPS * (4 if subject.device.startswith("cuda") else 1)
    room = max(CACHES) + steps
    reference, engines = subject.engines(peers, room)
    text = np.random.default_rng(0).integers(DECODERS[subject.name].vocabulary, size=room)
    gguf = subject.folder / f"{subject.name}-{subject.precision}.gguf"
    has_llama_cpp = (
        peers is None and subject.device == "cpu" and gguf.exists() and shutil.which("llama-bench")
    )
    is_right = True
    for cached, count in [(0, PROMPT), *((cached, 1) for cached in CACHES)]:
        expected = read_text(reference, text, cached or PROMPT)
        errors = {
            name: np.abs(read_text(engine, text, cached or PROMPT) - expected).max() / np.abs(expected).max()
            for name, engine in engines.items()
        }
        runs = steps if count == 1 else 1
        turns = [
            [rate(engine, text, count, cached, runs) for engine in engines.values()] for _ in range(rounds)
        ]
        rates = dict(zip(engines, np.max(turns, 0), strict=True))
        if has_llama_cpp:
            sizes = (0, steps) if count == 1 else (count, 0)
            rates["llama.cpp"] = llama_cpp_rate(gguf, subject.threads, cached, *sizes)
        work = f"a cache of {cached} to {cached + steps}" if count == 1 else f"a prompt of {count}"
        print(f"{subject.name} on {subject.device}, {subject.precision}, {work}")
        for name, tokens_a_second in rates.items():
            line = f"  {name:18}{tokens_a_second:9.1f} tokens/s"
            line += f"   error {errors[name]:.1e}" if name in errors else ""
            line += f"   {subject.share_of_bandwidth(tokens_a_second)}" if count == 1 else ""
            if not errors.get(name, 0) <= TOLERANCES[subject.precision]:
                line += "   FAILED"
                is_right &= not name.startswith("heddle")
            print(line, flush=True)
    return is_right


def run_rows(options: Any) -> int:
    """`options` are the benchmark's flags."""
    options.models.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(options.threads)
    is_right = True
    for device in options.devices:
        name, precisions = ("smollm2-135m", ["f32", "f16"]) if device == "cpu" else ("llama-3.2-1b", ["f16"])
        for precision in options.precision or precisions:
            subject = Subject(options.decoder or name, precision, device, options.threads, options.models)
            with torch.no_grad():
                is_right &= measure(subject, options.peers, options.rounds)
    return int(not is_right)
