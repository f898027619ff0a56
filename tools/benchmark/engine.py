"""What Heddle and its peers have in common: they give an output, and a time."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

LEAST_RUNS = 3


@dataclass(frozen=True)
class Job:
    """One row of the table: a network at one batch size and precision on one device."""

    network: str
    model: Path
    batch: int
    device: str
    on_gpu: bool
    threads: int
    precision: str = "f32"


@dataclass
class Engine:
    """A network that one engine has loaded and run once."""

    output: np.ndarray
    median_ms: Callable[[float], float]  # runs it for about that many seconds
    facts: dict[str, float | str] = field(default_factory=dict)


def host_timer(run: Callable[[], object]) -> Callable[[float], float]:
    def median_ms(seconds: float) -> float:
        run()
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < LEAST_RUNS or time.perf_counter() < end:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        return statistics.median(times) * 1e3

    return median_ms
