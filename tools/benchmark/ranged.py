"""Times a plan for a range of sizes beside the exact plan for each of several sizes in it.

Needs torch, torchvision and onnx. The networks have seeded weights, and the two plans' outputs must agree.
The exit status is 1 if any did not. Examples:

    python3 tools/benchmark/ranged.py --device cuda --precision f16
    python3 tools/benchmark/ranged.py --networks bert --sizes 1x32,4x100
"""

import argparse
import json
import math
import os
import shlex
import sys
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import networks
import numpy as np
import torch
from heddle_command import call
from measure import TOLERANCES
from torch import nn

BUILD = Path(__file__).resolve().parents[2] / "build"
VOCABULARY = 30522


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.features = heads, width // heads
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.dense = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        batch, tokens, width = x.shape
        q, k, v = (
            layer(x).view(batch, tokens, self.heads, self.features).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        weights = (q @ k.transpose(2, 3) / math.sqrt(self.features) + mask).softmax(3)
        x = self.first_norm(x + self.mix((weights @ v).transpose(1, 2).reshape(batch, tokens, width)))
        return self.second_norm(x + self.dense(x))


class Bert(nn.Module):
    """BERT-base. Token 0 is padding."""

    def __init__(self, layers: int = 12, width: int = 768, heads: int = 12) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(512, width)
        self.norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(layers))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.words(ids) + self.places.weight[: ids.shape[1]])
        mask = (ids == 0)[:, None, None, :] * -10000.0
        for layer in self.layers:
            x = layer(x, mask)
        return x


def two_convolutions(inputs: int, outputs: int) -> nn.Module:
    first, second = nn.Conv2d(inputs, outputs, 3, padding=1), nn.Conv2d(outputs, outputs, 3, padding=1)
    for layer in (first, second):
        nn.init.kaiming_normal_(layer.weight)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())


class UNet(nn.Module):
    """A picture's sides must be multiples of 16."""

    def __init__(self, widths: tuple[int, ...] = (32, 64, 128, 256, 512)) -> None:
        super().__init__()
        self.down = nn.ModuleList(map(two_convolutions, (3, *widths), widths))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in widths[-2::-1])
        self.up = nn.ModuleList(two_convolutions(2 * width, width) for width in widths[-2::-1])
        self.last = nn.Conv2d(widths[0], 2, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skipped = [self.down[0](x)]
        for layers in self.down[1:]:
            skipped.append(layers(nn.functional.max_pool2d(skipped[-1], 2)))
        x = skipped.pop()
        for grow, layers in zip(self.grow, self.up, strict=True):
            x = layers(torch.cat([skipped.pop(), grow(x)], 1))
        return self.last(x)


@dataclass(frozen=True)
class Subject:
    create: Callable[[], nn.Module]
    shape: str  # of the input, with {} for each size that varies
    ranges: str
    sizes: str
    takes_tokens: bool = False

    def shape_at(self, sizes: str) -> str:
        return self.shape.format(*sizes.split("x"))

    def example(self, sizes: str) -> np.ndarray:
        shape, random = tuple(map(int, self.shape_at(sizes).split("x"))), np.random.default_rng(0)
        return (
            random.integers(0, VOCABULARY, shape)
            if self.takes_tokens
            else random.standard_normal(shape, np.float32)
        )


SUBJECTS = {
    "bert": Subject(
        Bert, "{}x{}", "1..8x1..512", "1x16,1x128,3x50,2x300,8x128,5x333,8x512", takes_tokens=True
    ),
    "resnet50": Subject(lambda: networks.build("resnet50"), "{}x3x224x224", "1..32", "1,3,8,11,20,32"),
    "unet": Subject(
        UNet, "1x3x{}x{}", "16..1024x16..1024", "64x96,256x256,304x400,512x512,720x960,1024x1024"
    ),
}


def export(name: str, folder: Path) -> Path:
    """Writes NAME-ranged.onnx, unless the folder already has it."""
    subject, path = SUBJECTS[name], folder / f"{name}-ranged.onnx"
    if path.exists():
        return path
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(0)
    free = {axis: f"size{axis}" for axis, size in enumerate(subject.shape.split("x")) if size == "{}"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            subject.create().eval().requires_grad_(False),
            (torch.from_numpy(subject.example(subject.sizes.split(",")[0])),),
            str(path.with_suffix(".partial")),
            input_names=["input"],
            output_names=["output"],
            dynamic_axes={"input": free},
            opset_version=networks.OPSET,
            dynamo=False,
        )
    return path.with_suffix(".partial").replace(path)


@dataclass(frozen=True)
class Row:
    name: str
    sizes: str
    model: Path
    options: argparse.Namespace
    scratch: Path

    def file(self, kind: str) -> str:
        return str(self.scratch / f"{self.name}-{self.sizes}-{kind}.npy")

    def heddle(self, verb: str, is_ranged: bool, *flags: str) -> str:
        subject, options = SUBJECTS[self.name], self.options
        program, *own_flags = shlex.split(options.heddle)
        command = [program, verb, str(self.model), "--input", self.file("input"), *own_flags, *flags]
        command += ["--device", options.device, "--precision", options.precision]
        command += ["--shape", subject.shape_at(subject.ranges)] if is_ranged else []
        # In one cache, either plan could be taken for the other.
        return call(command, self.scratch / ("ranged" if is_ranged else "exact"))

    def difference(self) -> float:
        """Compiles and runs both plans. Gives their outputs' largest difference, over the largest value."""
        np.save(self.file("input"), SUBJECTS[self.name].example(self.sizes))
        for kind in ("exact", "ranged"):
            self.heddle("run", kind == "ranged", "--output", self.file(kind))
        exact, ranged = np.load(self.file("exact")), np.load(self.file("ranged"))
        return float(np.abs(ranged - exact).max() / np.abs(exact).max())

    def best_ms(self) -> tuple[float, float]:
        """Of the exact plan and of the ranged one, which take turns."""
        flags = ["--json", "--seconds", str(self.options.seconds)]
        turns = [False, True] * self.options.rounds
        times = [json.loads(self.heddle("bench", is_ranged, *flags))["median_ms"] for is_ranged in turns]
        return min(times[::2]), min(times[1::2])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--networks", default=",".join(SUBJECTS), help="with commas (default: %(default)s)")
    parser.add_argument("--sizes", help="the sizes that vary, such as 1x32,4x100, for one network")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="f32", choices=TOLERANCES)
    parser.add_argument("--seconds", type=float, default=0.5, help="of each measurement")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--models", type=Path, default=BUILD / "models", help="where ONNX files are kept")
    parser.add_argument(
        "--heddle", default=os.environ.get("HEDDLE", str(BUILD / "bin/heddle")), help="with any flags"
    )
    options = parser.parse_args()
    if unknown := set(options.networks.split(",")) - set(SUBJECTS):
        parser.error(f"{unknown.pop()} is not one of {', '.join(SUBJECTS)}")
    return options


def main() -> int:
    options = parse_options()
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(len(os.sched_getaffinity(0)) // 2 or 1) as pool,
    ):
        rows = [
            Row(name, sizes, export(name, options.models), options, Path(scratch))
            for name in options.networks.split(",")
            for sizes in (options.sizes or SUBJECTS[name].sizes).split(",")
        ]
        differences = list(pool.map(Row.difference, rows))
        print("| Network | Sizes | Exact, ms | Ranged, ms | Ratio | Difference |\n|---|---|--:|--:|--:|--:|")
        for row, difference in zip(rows, differences, strict=True):
            exact, ranged = row.best_ms()
            cells = f"{exact:.3f} | {ranged:.3f} | {ranged / exact:.2f} | {difference:.0e}"
            print(f"| {row.name} | {row.sizes} | {cells} |", flush=True)
    return int(not all(difference <= TOLERANCES[options.precision] for difference in differences))


if __name__ == "__main__":
    sys.exit(main())
