"""Searching for faster schedules."""

import os
import sys
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Unpack

from heddle import _native
from heddle._model import Model, Options, Path
from heddle._ports import Inputs, Shapes, describe_inputs, lend_described
from heddle._ranges import shapes_to_inspect


@dataclass(frozen=True)
class TuneProgress:
    phase: str
    kernel: str | None
    event: str | None  # something to tell the user once, such as a candidate that crashed
    trials: int
    default_ms: float  # of the whole network; 0 until it has been timed
    best_ms: float
    seconds_left: float


@dataclass(frozen=True)
class TunedKernel:
    label: str
    key: str
    count: int
    trials: int
    default_ms: float
    tuned_ms: float
    is_tuned: bool


@dataclass(frozen=True)
class TuneReport:
    """The fields are those of `heddle tune --json`."""

    default_ms: float
    tuned_ms: float
    seconds: float
    trials: int
    recalled: int
    pruned: int
    wrong: int
    failed: int
    is_confirmed: bool
    is_exhausted: bool
    was_stopped: bool
    kernels: list[TunedKernel]


def worker_command() -> tuple[bytes, ...]:
    script = os.path.join(os.path.dirname(__file__), "_worker.py")
    # An editable install keeps the extension in another folder than the scripts.
    return tuple(map(os.fsencode, (sys.executable, "-I", "-S", script, _native.__file__)))


def tune(
    path: Path,
    output: Path,
    *,
    budget: float,
    inputs: Inputs | None = None,
    shapes: Shapes | None = None,
    shard: tuple[int, int] = (1, 1),
    jobs: int = 0,
    own_rules: bool = False,
    progress: Callable[[TuneProgress], bool | None] | None = None,
    **options: Unpack[Options],
) -> TuneReport:
    """Searches for `budget` seconds, and writes a schedule file for `schedule=`, or adds to one.

    `shard` is (I, N), counted from 1. `progress` is called from another thread, and may return False to stop.
    What was found is kept then too, and after Ctrl-C. A plan for `ranges` or for `state` is timed across its
    range, or at the size of `inputs`.
    """
    if not 1 <= shard[0] <= shard[1]:
        raise _native.InvalidError(f"shard is (I, N) with I from 1 to N, and not {shard}")
    interruptions: list[BaseException] = []

    def goes_on(fields: dict[str, Any]) -> bool:
        try:
            if progress is None and fields["event"]:
                warnings.warn(fields["event"], _native.Note, stacklevel=1)
            return not interruptions and (progress is None or progress(TuneProgress(**fields)) is not False)
        except BaseException as error:  # noqa: BLE001 - raised again below, in the caller's thread
            interruptions.append(error)
            return False

    # The search has a thread of its own, because Python handles signals only while its main thread is free.
    with Model(path, **options) as model, ThreadPoolExecutor(1) as thread:
        shapes = shapes_to_inspect(model.inputs, model._bounds, shapes)
        loans = lend_described(describe_inputs(model.inputs, inputs, shapes))
        arguments = (budget, os.fsencode(output), shard[0] - 1, shard[1], jobs, own_rules, inputs is None)
        search = thread.submit(model._native.tune, loans, *arguments, worker_command(), goes_on)
        try:
            fields = search.result()
        except BaseException as error:  # noqa: BLE001 - raised below, once the search has ended
            interruptions.append(error)
    if interruptions:
        raise interruptions[0]
    fields["kernels"] = [TunedKernel(**kernel) for kernel in fields["kernels"]]
    return TuneReport(**fields)
