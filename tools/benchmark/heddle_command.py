"""Heddle as an engine, through its command line."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from engine import Engine, Job

TIMEOUT_SECONDS = 600


def call(command: list[str], cache: Path | None = None) -> str:
    environment = {**os.environ, "HEDDLE_CACHE_DIR": str(cache)} if cache else None
    done = subprocess.run(
        command, capture_output=True, text=True, env=environment, timeout=TIMEOUT_SECONDS, check=False
    )
    if done.returncode != 0:
        raise RuntimeError(f"exit status {done.returncode}: {done.stderr.strip()}")
    return done.stdout


def is_gpu(heddle: list[str], device: str) -> bool:
    if not device.startswith("opencl"):
        return device.startswith("cuda")
    devices = json.loads(call([heddle[0], "devices", "--json"]))
    matches = [entry for entry in devices if device in (entry["id"], entry["id"].split(":")[0])]
    return any(entry["is_gpu"] for entry in matches)  # a bare "opencl" chooses a GPU if there is one


def start(heddle: list[str], job: Job, x: np.ndarray, scratch: Path) -> Engine:
    """`heddle` is the program, and then any flags to add to each call."""
    scratch.mkdir()
    np.save(scratch / "input.npy", x)
    flags = ["--input", str(scratch / "input.npy"), "--device", job.device, "--threads", str(job.threads)]
    flags += ["--precision", job.precision]

    def command(name: str, *more: str) -> str:
        return call([heddle[0], name, str(job.model), *flags, *heddle[1:], *more], scratch / "cache")

    def bench(*more: str) -> dict[str, Any]:
        return json.loads(command("bench", "--json", *more))

    cold, warm = bench("--runs", "1"), bench("--runs", "1")
    command("run", "--output", str(scratch / "output.npy"))
    facts = {
        "cold_compile_ms": cold["compile_ms"],
        "cold_ready_ms": cold["ready_ms"],
        "cold_kernels_compiled": cold["kernels_compiled"],
        "launches": cold["launches"],
        "warm_ready_ms": warm["ready_ms"],
        "warm_kernels_compiled": warm["kernels_compiled"],
        "device_name": warm["device_name"],
    }
    return Engine(
        np.load(scratch / "output.npy"), lambda seconds: bench("--seconds", str(seconds))["median_ms"], facts
    )
