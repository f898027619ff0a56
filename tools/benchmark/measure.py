"""Measures one row: every engine on one network, in turn, over several rounds."""

import contextlib
import importlib.util
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import cpu_peers
import gpu_peers
import heddle_command
import networks
import numpy as np
import torch
from engine import Engine, Job
from floor import Floor, measure_ceilings, run_reference

TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 3e-2, "bf16": 1e-1}
HEDDLE_CUDA = "heddle-cuda"  # no peer: it shows what OpenCL costs on the same card
# Thread pools spin for a while after a run, which would take cores from the next engine.
SETTLE_SECONDS = 0.2
# A GPU's times are steady, so a peer this far behind the fastest gets no more rounds.
SLOW_PEER_RATIO = 1.2


@dataclass(frozen=True)
class Settings:
    heddle: list[str]
    peers: list[str] | None  # None is every installed one but "compiled"
    rounds: int
    seconds: float
    scratch: Path  # a folder that the workers share


@dataclass
class Result:
    """What one engine did on one row."""

    median_ms: float | None = None
    rounds_ms: list[float] = field(default_factory=list)
    error: float | None = None  # relative to the reference's largest magnitude
    failure: str | None = None
    facts: dict[str, float | str] = field(default_factory=dict)


@dataclass
class Row:
    job: Job
    results: dict[str, Result]
    onnxruntime_load_ms: float | None = None
    floor: Floor | None = None


@contextlib.contextmanager
def recording_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever one engine raises, the others go on
        result.failure = " ".join(f"{type(error).__name__}: {error}".split())[:600]


def check(output: np.ndarray, expected: np.ndarray, tolerance: float, result: Result) -> None:
    if output.shape != expected.shape:
        result.failure = f"the output's shape is {output.shape}, not {expected.shape}"
    elif not np.isfinite(output).all():
        result.failure = "the output has an infinity or NaN"
    else:
        result.error = float(np.abs(output - expected).max() / np.abs(expected).max())
        if result.error > tolerance:
            result.failure = f"the output is off by {result.error:.2g}, and {tolerance:g} is allowed"


def is_peer(name: str) -> bool:
    return name not in ("heddle", HEDDLE_CUDA)


def good_time(result: Result) -> float | None:
    return None if result.failure else result.median_ms


def fastest_peer(row: Row) -> str | None:
    times = {name: ms for name, result in row.results.items() if is_peer(name) and (ms := good_time(result))}
    return min(times, key=times.__getitem__, default=None)


class Measurement:
    """One row's engines, loaded and checked. Rows can be prepared side by side, but are timed alone."""

    def __init__(
        self,
        job: Job,
        settings: Settings,
        left_out: dict[str, Result],
        compiles_first: bool,
        announce: Callable[[str], None],
    ) -> None:
        """`announce` is told which engine is at work, and "" when none is."""
        warnings.simplefilter("ignore")
        self.settings, self.compiles_first, self.announce = settings, compiles_first, announce
        self.row = Row(job, {"heddle": Result()} | left_out)
        self.engines: dict[str, Engine] = {}
        self.scratch = tempfile.TemporaryDirectory(dir=settings.scratch)
        shape = (job.batch, *networks.NETWORKS[job.network].shape)
        self.x = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)

    @contextlib.contextmanager
    def working(self, name: str) -> Iterator[Result]:
        result = self.row.results.setdefault(name, Result())
        self.announce(name)
        with recording_failure(result):
            yield result
        if result.failure and self.row.floor and not gpu_peers.is_usable():
            print(f"{name} left CUDA unusable: {result.failure}", file=sys.stderr, flush=True)
            os._exit(1)
        self.announce("")

    def start(self, name: str, create: Callable[[], Engine]) -> None:
        if name in self.row.results and is_peer(name):
            return
        with self.working(name) as result:
            engine = self.engines[name] = create()
            result.facts = engine.facts
            check(engine.output, self.expected, TOLERANCES[self.row.job.precision], result)

    def start_heddle(self, name: str, job: Job) -> None:
        folder = Path(self.scratch.name) / name
        self.start(name, partial(heddle_command.start, self.settings.heddle, job, self.x, folder))

    def start_cpu_peers(self, job: Job) -> None:
        networks.export(job.network, job.model.parent)
        reference = cpu_peers.onnx_runtime(job, self.x)
        self.expected = reference.output
        self.row.onnxruntime_load_ms = float(reference.facts["load_ms"])
        time.sleep(SETTLE_SECONDS)
        asked = [] if job.on_gpu else self.settings.peers
        for name, (packages, start) in cpu_peers.PEERS.items():
            if name in asked if asked is not None else all(map(importlib.util.find_spec, packages)):
                self.start(
                    name, (lambda: reference) if name == "onnxruntime" else partial(start, job, self.x)
                )

    def start_gpu_peers(self, job: Job) -> None:
        asked = self.settings.peers
        names = [name for name in gpu_peers.PEERS if (name != "compiled" if asked is None else name in asked)]
        if self.compiles_first:
            names.sort(key=lambda name: name != "compiled")
        lock = self.settings.scratch / "gpu.lock"
        for name in names:
            self.start(name, partial(gpu_peers.PEERS[name], job, self.x, self.network, lock))

    def use_gpu_freely(self) -> None:
        """What would disturb the peers of other rows while they choose their kernels."""
        job = self.row.job
        if not (job.on_gpu and torch.cuda.is_available()):
            return
        torch.set_num_threads(1)  # the other cores are preparing other rows
        gpu_peers.configure(job)
        self.network = networks.build(job.network)
        self.expected, self.row.floor = run_reference(job, self.network, self.x)
        gpu_peers.load_libraries(job, self.x, self.network)
        torch.cuda.empty_cache()

    def start_engines(self) -> None:
        job = self.row.job
        if self.row.floor:
            self.start_gpu_peers(job)
        else:
            self.start_cpu_peers(job)
        networks.export(job.network, job.model.parent)
        self.start_heddle("heddle", job)
        if self.row.floor and job.device.startswith("opencl"):
            self.start_heddle(HEDDLE_CUDA, replace(job, device="cuda"))

    def drop_slow_peers(self) -> None:
        results = self.row.results
        if fastest := fastest_peer(self.row):
            limit = SLOW_PEER_RATIO * min(results[fastest].rounds_ms)
            for name in filter(is_peer, list(self.engines)):
                if min(results[name].rounds_ms, default=0) > limit:
                    del self.engines[name]

    def finish(self) -> Row:
        row = self.row
        for _ in range(self.settings.rounds):
            for name, engine in self.engines.items():
                if not row.job.on_gpu:
                    time.sleep(SETTLE_SECONDS)
                with self.working(name) as result:
                    result.rounds_ms.append(engine.median_ms(self.settings.seconds))
                    result.median_ms = statistics.median(result.rounds_ms)
            if row.job.on_gpu:
                self.drop_slow_peers()
        self.scratch.cleanup()
        if row.floor:
            measure_ceilings(row.job, row.floor)
            torch.cuda.empty_cache()
        return row


# Rows that are prepared together all end one step before any begins the next.
STEPS: list[Callable[[Measurement], Row | None]] = [
    Measurement.use_gpu_freely,
    Measurement.start_engines,
    Measurement.finish,
]
