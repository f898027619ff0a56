"""Times Heddle beside the other engines that are installed, and checks that their outputs agree.

Needs torch, torchvision, onnx and onnxruntime. Outputs are compared with ONNX Runtime's, or on a GPU with
PyTorch's in float64. GPU peers run at the row's precision, and CPU peers in float32.
The exit status is 1 if Heddle failed on a row. Examples:

    python3 tools/benchmark --networks lenet,resnet50 --devices cpu,cuda --batch 1,32
    python3 tools/benchmark --rows gpu
    python3 tools/benchmark --rows decoding --devices cpu,cuda

The rows for decoding need Heddle's Python package. They time llama.cpp too, if llama-bench is on the
path and the package gguf is installed.
"""

import argparse
import gc
import itertools
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cpu_peers
import gpu_peers
import heddle_command
import networks
import report
import torch
from decoders import DECODERS
from engine import Job
from measure import TOLERANCES, Settings
from workers import FORK, measure_all

BUILD = Path(__file__).resolve().parents[2] / "build"
CORES = len(os.sched_getaffinity(0))

# The network, batch size and precision of each row that docs/performance.md reports for GPUs.
GPU_ROWS = [
    ("lenet", 1, "f32"),
    ("denoiser", 1, "f32"),
    *itertools.product(["denoiser1k"], [1], ["f32", "f16"]),
    *itertools.product(["alexnet"], [1, 32], ["f16"]),
    *itertools.product(["resnet50"], [1, 32], ["f32", "tf32", "f16"]),
    *itertools.product(["mobilenetv2", "vit"], [1, 32], ["f16"]),
]


def names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [name for name in text.split(",") if name]
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]} is not one of {', '.join(known)}")
        return names

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is less than 1")
    return int(text)


def batch_sizes(text: str) -> list[int]:
    return [positive(size) for size in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/benchmark", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    peers = [*cpu_peers.PEERS, *gpu_peers.PEERS]
    add = parser.add_argument
    add(
        "--networks",
        type=names_from(networks.NETWORKS),
        default=[name for name, network in networks.NETWORKS.items() if network.standard],
        help=f"of {', '.join(networks.NETWORKS)}; by default the first nine",
    )
    add("--devices", type=lambda text: text.split(","), help="such as cpu,cuda,opencl:1; by default cpu")
    add("--batch", type=batch_sizes, help="batch sizes, such as 1,32; by default 1")
    add("--precision", type=names_from(TOLERANCES), help=f"of {', '.join(TOLERANCES)}; by default f32")
    add(
        "--rows",
        choices=["gpu", "decoding"],
        help="gpu: the sixteen standard rows, on cuda against all four peers; the flags above narrow them. "
        "decoding: a language model's tokens a second",
    )
    add("--decoder", choices=DECODERS, help="for --rows decoding; by default the largest only on a GPU")
    add("--jobs", type=positive, default=CORES, help="GPU rows prepared at once; 1 gives true compile times")
    add("--threads", type=positive, default=CORES, help="CPU threads for each engine")
    add(
        "--peers",
        type=names_from(peers),
        help=f"of {', '.join(peers)}; by default all installed, and the last only with --rows",
    )
    add("--rounds", type=positive, default=3, help="how many turns each engine gets")
    add("--seconds", type=float, help="the length of a turn; by default 0.5, or 0.15 with --rows")
    add("--models", type=Path, default=BUILD / "models", help="the folder that keeps the ONNX files")
    add("--export-only", action="store_true", help="write the ONNX files and stop")
    add("--heddle", default=os.environ.get("HEDDLE", str(BUILD / "bin/heddle")), help="the program to time")
    add("--heddle-flags", type=shlex.split, default=[], help="such as --heddle-flags='--schedule my.sched'")
    add("--json", type=Path, metavar="FILE", help="also write the results here, after every row")
    options = parser.parse_args()
    defaults = {"devices": ["cpu"], "seconds": 0.5}
    if options.rows == "gpu":
        defaults = {"devices": ["cuda"], "seconds": 0.15, "peers": list(gpu_peers.PEERS)}
    for name, value in defaults.items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    return options


def list_jobs(options: argparse.Namespace, settings: Settings) -> list[Job]:
    on_gpu = {device: heddle_command.is_gpu(settings.heddle, device) for device in options.devices}
    if options.rows:
        rows = [
            row for row in GPU_ROWS if row[0] in options.networks and row[1] in (options.batch or row[1:2])
        ]
        rows = [row for row in rows if row[2] in (options.precision or TOLERANCES)]
    else:
        rows = list(itertools.product(options.networks, options.batch or [1], options.precision or ["f32"]))
    folder = options.models.resolve()
    return [
        Job(name, folder / f"{name}.onnx", batch, device, on_gpu[device], options.threads, precision)
        for (name, batch, precision), device in itertools.product(rows, options.devices)
    ]


def export_all(names: list[str], folder: Path, width: int) -> None:
    with ProcessPoolExecutor(width, FORK) as workers:
        for path in workers.map(networks.export, names, itertools.repeat(folder)):
            print(path, flush=True)


def export_on_one_core(name: str, folder: Path) -> None:
    torch.set_num_threads(1)
    networks.export(name, folder)


def prepare_for_gpu_rows(jobs: list[Job], width: int) -> None:
    """Starts the exports, which several rows would each wait for, and shares the cores among the rows."""
    for model in dict.fromkeys(job.model for job in jobs):
        FORK.Process(target=export_on_one_core, args=(model.stem, model.parent), daemon=True).start()
    gpu_peers.limit_compiler(max(1, CORES // width))
    gc.freeze()  # or each worker's collector would walk and copy all of PyTorch's objects


def main() -> int:
    options = parse_arguments()
    if options.export_only:
        export_all(options.networks, options.models, options.jobs)
        return 0
    if options.rows == "decoding":
        import decoding  # the other rows do without Heddle's package

        return decoding.run_rows(options)
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        heddle = [options.heddle, *options.heddle_flags]
        settings = Settings(heddle, options.peers, options.rounds, options.seconds, Path(scratch))
        jobs = list_jobs(options, settings)
        # A CPU row's times to load and compile are results too, so nothing runs beside it.
        width = max(1, min(options.jobs, len(jobs))) if all(job.on_gpu for job in jobs) else 1
        if width > 1:
            prepare_for_gpu_rows(jobs, width)
        for row in measure_all(jobs, settings, width):
            rows.append(row)
            report.print_row(row)
            if options.json:
                report.write_json(rows, options.json)
    report.print_summary(rows)
    return int(any(row.results["heddle"].failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
