"""Tuning and batch inference on a Ray cluster. It needs the extra `heddle[ray]`, on every machine.

Files travel through Ray's object store, so the machines need no shared folder.
"""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import ray
import ray.data

import heddle
from heddle._model import Path as AnyPath
from heddle._model import list_paths
from heddle._parcel import Files, pack, unpack
from heddle._ports import Shapes

Batch = dict[str, np.ndarray[Any, Any]]


def default_resources(device: str | None, threads: int) -> dict[str, Any]:
    resources = {"num_cpus": threads or 1}
    return resources | {"num_gpus": 1} if device and device.startswith("cuda") else resources


def tune_shard(
    files: Files, model: str, paths: dict[str, list[str]], arguments: dict[str, Any]
) -> tuple[bytes, heddle.TuneReport]:
    with tempfile.TemporaryDirectory(prefix="heddle-") as name:
        folder = Path(name)
        unpack(files, folder)
        placed: dict[str, Any] = {key: [folder / each for each in value] for key, value in paths.items()}
        placed["weights"] = next(iter(placed["weights"]), None)
        output = folder / "tuned.sched"
        report = heddle.tune(folder / model, output, **arguments | placed)
        return output.read_bytes() if output.exists() else b"", report


def replace_file(path: Path, content: bytes) -> None:
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def tune(
    path: AnyPath,
    output: AnyPath,
    *,
    budget: float,
    shards: int,
    shapes: Shapes | None = None,
    files: Iterable[AnyPath] = (),
    resources: Mapping[str, Any] | None = None,
    **options: Unpack[heddle.Options],
) -> list[heddle.TuneReport]:
    """Runs `heddle.tune` as one task for each shard, each for `budget` seconds, and merges their records.

    `files` are those that the model itself names, such as external data, relative to its folder. `resources`
    are a task's Ray options; by default `threads` CPUs, and a GPU for a cuda device. The output grows as
    shards end, so one that fails loses no other's work. Records already there are the starting point.
    """
    if shards < 1:
        raise heddle.InvalidError(f"shards must be at least 1, and not {shards}")
    output = Path(output)
    earlier = output.read_bytes() if output.exists() else b""
    packed: Files = {}
    model = pack(packed, "model", path, "")
    for name in files:
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise heddle.InvalidError(f"{name} is not a relative path inside the model's folder")
        packed[f"model/{Path(name)}"] = (Path(path).parent / name).read_bytes()
    sources = {
        "weights": (list_paths(options.pop("weights", None) or ()), ""),
        "ops": (list_paths(options.pop("ops", ())), ".op"),
        "schedule": (list_paths(options.pop("schedule", ())) + [output] * bool(earlier), ".sched"),
    }
    paths = {
        key: [pack(packed, f"{key}{index}", each, suffix) for index, each in enumerate(given)]
        for key, (given, suffix) in sources.items()
    }
    resources = resources or default_resources(options.get("device"), options.get("threads", 0))
    cores = max(1, int(resources.get("num_cpus", 1)))
    arguments = {"threads": cores, "jobs": cores, "budget": budget, "shapes": shapes, **options}
    task = ray.remote(tune_shard).options(**{"scheduling_strategy": "SPREAD", **resources})
    stored = ray.put(packed)
    jobs = [task.remote(stored, model, paths, arguments | {"shard": (i + 1, shards)}) for i in range(shards)]

    found, pending = b"", jobs
    while pending:
        (done,), pending = ray.wait(pending)
        try:
            found += ray.get(done)[0]
        except ray.exceptions.RayError:
            continue  # raised below, once the others have ended
        replace_file(output, found + earlier)  # of two records for a kernel, the first wins
    return [report for _, report in ray.get(jobs)]


class Predictor:
    """An actor of Ray Data that runs a bundle on batches, which have a column for each of its inputs."""

    def __init__(
        self,
        bundle: "ray.ObjectRef[bytes]",
        columns: Sequence[str] | None,
        rows: int,
        options: heddle.Options,
    ) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="heddle-")
        path = Path(self.folder.name) / "network.hdb"
        path.write_bytes(ray.get(bundle))
        self.model = heddle.compile(path, **options)
        self.columns = columns or [port.name for port in self.model.inputs]
        declared = self.model.inputs[0].shape
        self.rows = declared[0] if declared and isinstance(declared[0], int) else rows

    def run_padded(self, inputs: list[np.ndarray[Any, Any]]) -> Batch:
        """A bundle has plans for certain batch sizes alone, so a short batch repeats its last row."""
        count = len(inputs[0])
        if count < self.rows:
            inputs = [array[np.minimum(np.arange(self.rows), count - 1)] for array in inputs]
        outputs = self.model.run(tuple(inputs))
        for name, array in outputs.items():
            if array.shape[:1] != (self.rows,):
                raise heddle.InvalidError(
                    f"the output {name!r}, of shape {array.shape}, has no row for each input"
                )
        return {name: array[:count] for name, array in outputs.items()}

    def __call__(self, batch: Batch) -> Batch:
        if missing := [name for name in self.columns if name not in batch]:
            raise heddle.InvalidError(f"the data has no column {missing[0]!r}; it has {list(batch)}")
        inputs = [batch[name] for name in self.columns]
        starts = range(0, len(inputs[0]), self.rows)
        parts = [self.run_padded([array[start : start + self.rows] for array in inputs]) for start in starts]
        kept = {name: column for name, column in batch.items() if name not in self.columns}
        return kept | {name: np.concatenate([part[name] for part in parts]) for name in (parts or [{}])[0]}


def predict(
    dataset: ray.data.Dataset,
    bundle: AnyPath,
    *,
    batch_size: int,
    actors: int = 1,
    columns: Sequence[str] | None = None,
    device: str = "cpu",
    threads: int = 1,
    resources: Mapping[str, Any] | None = None,
) -> ray.data.Dataset:
    """Replaces the bundle's input columns by its outputs, and keeps the other columns.

    `columns` names the inputs in the model's order, where the data calls them otherwise. A bundle that has
    several batch sizes must have `batch_size`. `resources` are an actor's Ray options, as for `tune`.
    """
    options = heddle.Options(device=device, threads=threads)
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(ray.put(Path(bundle).read_bytes()), columns, batch_size, options),
        batch_size=batch_size,
        batch_format="numpy",
        compute=ray.data.ActorPoolStrategy(size=actors),
        **resources or default_resources(device, threads),
    )
