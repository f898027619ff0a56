"""Measures one row: every engine on one network, in turn, over several rounds."""

import contextlib
import importlib.util
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import cpu_peers
import gpu_peers
import heddle_command
import networks
import numpy as np
from engine import Engine, Job

TOLERANCE = 1e-4
# Thread pools spin for a while after a run, which would take cores from the next engine.
SETTLE_SECONDS = 0.2


@dataclass(frozen=True)
class Settings:
    heddle: list[str]
    peers: list[str] | None  # None is every installed one but "compiled"
    rounds: int
    seconds: float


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


@contextlib.contextmanager
def recording_failure(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # noqa: BLE001 - whatever one engine raises, the others go on
        result.failure = " ".join(f"{type(error).__name__}: {error}".split())[:600]


def choose_peers(job: Job, asked: list[str] | None) -> dict[str, Callable[[Job, np.ndarray], Engine]]:
    if job.on_gpu:
        names = asked if asked is not None else [name for name in gpu_peers.PEERS if name != "compiled"]
        return {name: start for name, start in gpu_peers.PEERS.items() if name in names}
    return {
        name: start
        for name, (packages, start) in cpu_peers.PEERS.items()
        if (name in asked if asked is not None else all(map(importlib.util.find_spec, packages)))
    }


def check(output: np.ndarray, expected: np.ndarray, result: Result) -> None:
    if output.shape != expected.shape:
        result.failure = f"the output's shape is {output.shape}, not {expected.shape}"
    elif not np.isfinite(output).all():
        result.failure = "the output has an infinity or NaN"
    else:
        result.error = float(np.abs(output - expected).max() / np.abs(expected).max())
        if result.error > TOLERANCE:
            result.failure = f"the output is off by {result.error:.2g}, and {TOLERANCE:g} is allowed"


def time_in_turn(engines: dict[str, Engine], results: dict[str, Result], settings: Settings) -> None:
    for _ in range(settings.rounds):
        for name, engine in engines.items():
            result = results[name]
            time.sleep(SETTLE_SECONDS)
            with recording_failure(result):
                result.rounds_ms.append(engine.median_ms(settings.seconds))
                result.median_ms = statistics.median(result.rounds_ms)


def measure(job: Job, settings: Settings) -> Row:
    warnings.simplefilter("ignore")
    networks.export(job.network, job.model.parent)
    shape = (job.batch, *networks.NETWORKS[job.network].shape)
    x = np.random.default_rng(0).standard_normal(shape, dtype=np.float32)
    reference = cpu_peers.onnx_runtime(job, x)
    row = Row(job, {}, float(reference.facts["load_ms"]))
    time.sleep(SETTLE_SECONDS)

    with tempfile.TemporaryDirectory() as scratch:
        starts = {"heddle": partial(heddle_command.start, settings.heddle, job, x, Path(scratch))}
        starts |= {name: partial(start, job, x) for name, start in choose_peers(job, settings.peers).items()}
        engines = {}
        for name, start in starts.items():
            result = row.results[name] = Result()
            with recording_failure(result):
                engine = engines[name] = reference if name == "onnxruntime" else start()
                result.facts = engine.facts
                check(engine.output, reference.output, result)
        time_in_turn(engines, row.results, settings)
    return row
