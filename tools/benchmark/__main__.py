"""Times Heddle beside the other engines that are installed, and checks that their outputs agree.

Needs torch, torchvision, onnx and onnxruntime. Outputs are compared with ONNX Runtime's.
The exit status is 1 if Heddle failed on a row. Example:

    python3 tools/benchmark --networks lenet,resnet50 --devices cpu,cuda --batch 1,32
"""

import argparse
import itertools
import multiprocessing
import os
import shlex
import sys
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cpu_peers
import gpu_peers
import heddle_command
import networks
import report
from engine import Job
from measure import Result, Row, Settings, measure, recording_failure

BUILD = Path(__file__).resolve().parents[2] / "build"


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
        default=[name for name, network in networks.NETWORKS.items() if not network.pretrained],
        help=f"of {', '.join(networks.NETWORKS)}; by default all but the last, which timm downloads",
    )
    add("--devices", type=lambda text: text.split(","), default=["cpu"], help="such as cpu,cuda,opencl:1")
    add("--batch", type=batch_sizes, default=[1], help="batch sizes, such as 1,32")
    add("--threads", type=positive, default=len(os.sched_getaffinity(0)), help="CPU threads for each engine")
    add(
        "--peers",
        type=names_from(peers),
        help=f"of {', '.join(peers)}; by default all installed but the last",
    )
    add("--rounds", type=positive, default=3, help="how many turns each engine gets")
    add("--seconds", type=float, default=0.5, help="the length of a turn")
    add("--models", type=Path, default=BUILD / "models", help="the folder that keeps the ONNX files")
    add("--export-only", action="store_true", help="write the ONNX files and stop")
    add("--heddle", default=os.environ.get("HEDDLE", str(BUILD / "bin/heddle")), help="the program to time")
    add("--heddle-flags", type=shlex.split, default=[], help="such as --heddle-flags='--schedule my.sched'")
    add("--json", type=Path, metavar="FILE", help="also write the results here, after every row")
    return parser.parse_args()


def list_jobs(options: argparse.Namespace, settings: Settings) -> list[Job]:
    on_gpu = {device: heddle_command.is_gpu(settings.heddle, device) for device in options.devices}
    return [
        Job(name, options.models.resolve() / f"{name}.onnx", batch, device, on_gpu[device], options.threads)
        for name, batch, device in itertools.product(options.networks, options.batch, options.devices)
    ]


def measure_all(jobs: list[Job], settings: Settings) -> Iterator[Row]:
    """Rows run in a worker process, which is replaced after a failure: a CUDA fault outlasts its cause."""
    while jobs:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            while jobs:
                job, jobs = jobs[0], jobs[1:]
                row = Row(job, {"heddle": Result()})
                with recording_failure(row.results["heddle"]):
                    row = worker.submit(measure, job, settings).result()
                yield row
                peer_failed = any(result.failure for name, result in row.results.items() if name != "heddle")
                if peer_failed or row.onnxruntime_load_ms is None:
                    break


def main() -> int:
    options = parse_arguments()
    if options.export_only:
        for name in options.networks:
            print(networks.export(name, options.models), flush=True)
        return 0
    settings = Settings(
        [options.heddle, *options.heddle_flags], options.peers, options.rounds, options.seconds
    )
    rows = []
    for row in measure_all(list_jobs(options, settings), settings):
        rows.append(row)
        report.print_row(row)
        if options.json:
            report.write_json(rows, options.json)
    report.print_summary(rows)
    return int(any(row.results["heddle"].failure for row in rows))


if __name__ == "__main__":
    sys.exit(main())
