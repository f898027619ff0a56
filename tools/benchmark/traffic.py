"""Times a sentence encoder on requests of many sizes, from an empty cache, beside ONNX Runtime on the CPU.

Each engine has a process of its own. A first pass includes loading and compiling, and a second has other
sizes. Needs onnxruntime and the heddle package. The exit status is 1 if the outputs differ. Example:

    hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir minilm
    python3 tools/benchmark/traffic.py minilm/onnx/model.onnx
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

REQUESTS = 200
TOLERANCE = 1e-4

Request = dict[str, np.ndarray]


@dataclass
class Result:
    seconds: list[float]  # of each pass
    peak_bytes: int
    last_bytes: int
    later_compiles: int  # the entries that the cache gained in the second pass
    samples: list[np.ndarray]


def make_passes(seed: int) -> list[list[Request]]:
    random = np.random.default_rng(seed)
    sizes = random.permutation([(batch, tokens) for batch in range(1, 9) for tokens in range(5, 129)])
    requests = []
    for batch, tokens in sizes[: 2 * REQUESTS]:
        lengths = random.integers(1, tokens, (batch, 1), endpoint=True)
        mask = (np.arange(tokens) < lengths).astype(np.int64)
        ids = random.integers(1000, 30000, mask.shape) * mask
        requests.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask})
    return [requests[:REQUESTS], requests[REQUESTS:]]


def load(engine: str, path: Path, threads: int, cache: Path) -> Callable[[Request], np.ndarray]:
    """Imports here, so that neither engine's memory counts toward the other's."""
    if engine == "heddle":
        import heddle

        model = heddle.compile(path, device="cpu", threads=threads, cache_dir=cache)
        return lambda request: next(iter(model.run(request).values()))
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda request: session.run(None, request)[0]


def memory(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def serve(engine: str, path: Path, threads: int, seed: int) -> Result:
    passes = make_passes(seed)
    seconds, entries, samples = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        run = load(engine, path, threads, Path(folder))
        for requests in passes:
            samples += [run(request)[-1, -1].copy() for request in requests]
            seconds.append(time.perf_counter() - start)
            entries.append(len(list(Path(folder).rglob("*"))))
            start = time.perf_counter()
    return Result(seconds, memory("VmHWM"), memory("VmRSS"), entries[1] - entries[0], samples)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path, help="an ONNX file that takes BERT's three inputs")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    results = []
    for engine in ("heddle", "onnxruntime"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            result = pool.submit(serve, engine, options.model, options.threads, options.seed).result()
        results.append(result)
        print(
            f"{engine:12} first pass {result.seconds[0]:.2f} s, second {result.seconds[1]:.2f} s;",
            f"{result.peak_bytes / 1e6:.0f} MB at most, and {result.last_bytes / 1e6:.0f} MB at the end",
        )
    ours, theirs = results
    error = np.abs(np.array(ours.samples) - theirs.samples).max()
    print(
        f"The second pass is {theirs.seconds[1] / ours.seconds[1]:.2f} times as fast,",
        f"and adds {ours.later_compiles} entries to the cache. The outputs differ by {error:.1e} at most.",
    )
    return int(not error <= TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
