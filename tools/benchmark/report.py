"""Prints the benchmark's rows, and writes them as JSON."""

import json
import statistics
from dataclasses import asdict
from pathlib import Path

from measure import Result, Row

FORMAT_VERSION = 1


def good_time(result: Result) -> float | None:
    return None if result.failure else result.median_ms


def speed_ratio(row: Row, peer: str) -> float | None:
    """How many times as fast as the peer Heddle is. A wrong answer on either side gives no ratio."""
    ours, theirs = good_time(row.results["heddle"]), good_time(row.results[peer])
    return theirs / ours if ours and theirs else None


def ratio_to_fastest(row: Row) -> float | None:
    ratios = [speed_ratio(row, name) for name in row.results if name != "heddle"]
    return min(filter(None, ratios), default=None)


def print_row(row: Row) -> None:
    job = row.job
    threads = "" if job.on_gpu else f", {job.threads} threads"
    print(f"{job.network} on {job.device}, batch {job.batch}{threads}")
    for name, result in row.results.items():
        line = f"  {name:12}"
        if result.median_ms is not None:
            line += (
                f"{result.median_ms:10.4f} ms ({min(result.rounds_ms):.4g} to {max(result.rounds_ms):.4g})"
            )
        if result.error is not None:
            line = f"{line:50} error {result.error:.1e}"
        if name != "heddle" and (ratio := speed_ratio(row, name)):
            line += f"   Heddle is {ratio:.2f} times as fast"
        print(line + (f"   FAILED: {result.failure}" if result.failure else ""))
    if facts := row.results["heddle"].facts:
        print(
            f"  Heddle compiles {facts['cold_kernels_compiled']} kernels "
            f"in {facts['cold_compile_ms']:.0f} ms, and starts warm in {facts['warm_ready_ms']:.1f} ms "
            f"({facts['warm_kernels_compiled']} compiled). "
            f"ONNX Runtime loads in {row.onnxruntime_load_ms:.1f} ms."
        )
    print(flush=True)


def print_summary(rows: list[Row]) -> None:
    for device in dict.fromkeys(row.job.device for row in rows):
        found = [ratio_to_fastest(row) for row in rows if row.job.device == device]
        if ratios := list(filter(None, found)):
            print(
                f"{device}: Heddle is {statistics.geometric_mean(ratios):.2f} times as fast as each row's "
                f"fastest peer (geometric mean of {len(ratios)} of {len(found)} rows; "
                f"the least is {min(ratios):.2f})"
            )


def write_json(rows: list[Row], path: Path) -> None:
    entries = [asdict(row) | {"ratio_to_fastest": ratio_to_fastest(row)} for row in rows]
    path.write_text(json.dumps({"version": FORMAT_VERSION, "rows": entries}, indent=1, default=str) + "\n")
