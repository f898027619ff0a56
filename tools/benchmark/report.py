"""Prints the benchmark's rows, and writes them as JSON."""

import json
import statistics
from dataclasses import asdict
from pathlib import Path

from measure import HEDDLE_CUDA, Row, fastest_peer, good_time

FORMAT_VERSION = 1
SMALL_NETWORKS = ("lenet", "denoiser", "denoiser1k")


def speed_ratio(row: Row, peer: str) -> float | None:
    """How many times as fast as the peer Heddle is. A wrong answer on either side gives no ratio."""
    ours, theirs = good_time(row.results["heddle"]), good_time(row.results[peer])
    return theirs / ours if ours and theirs else None


def ratio_to_fastest(row: Row) -> float | None:
    peer = fastest_peer(row)
    return speed_ratio(row, peer) if peer else None


def print_row(row: Row) -> None:
    job = row.job
    threads = "" if job.on_gpu else f", {job.threads} threads"
    print(f"{job.network} on {job.device}, batch {job.batch}, {job.precision}{threads}")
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
            f"({facts['warm_kernels_compiled']} compiled). It has {facts['launches']} launches."
        )
    if row.onnxruntime_load_ms is not None:
        print(f"  ONNX Runtime loads in {row.onnxruntime_load_ms:.1f} ms.")
    if floor := row.floor:
        print(
            f"  The floor is {floor.ms():.4f} ms: {floor.operations / 1e9:.3g} GFLOP "
            f"at {floor.peak_tflops:.0f} TFLOP/s, "
            f"or {floor.bytes / 1e6:.3g} MB at {floor.peak_gb_per_s:.0f} GB/s."
        )
    print(flush=True)


def print_table(rows: list[Row]) -> None:
    def microseconds(ms: float | None) -> str:
        return f"{ms * 1e3:.1f}" if ms else "-"

    heads = ["Network", "Batch", "Precision", "Floor, µs", "Peer, µs", "Heddle, µs", "Ratio", "Error"]
    heads += ["Compile, s", "Fastest peer"]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    for row in rows:
        ours, ratio = row.results["heddle"], ratio_to_fastest(row)
        peer = fastest_peer(row)
        peer_ms = good_time(row.results[peer]) if peer else None
        cells = [
            *(row.job.network, str(row.job.batch), row.job.precision),
            *map(microseconds, (row.floor.ms() if row.floor else None, peer_ms, good_time(ours))),
            f"{ratio:.2f}" if ratio else "-",
            f"{ours.error:.0e}" if ours.error is not None else "-",
            f"{float(ours.facts['cold_compile_ms']) / 1e3:.1f}" if ours.facts else "-",
            peer or "-",
        ]
        print(f"| {' | '.join(cells)} |")
    print()
    for row in rows:
        if failed := [name for name, result in row.results.items() if result.failure]:
            print(
                f"{row.job.network}, batch {row.job.batch}, {row.job.precision}: {', '.join(failed)} FAILED"
            )


def print_mean(subject: str, rival: str, found: list[float | None]) -> None:
    if ratios := list(filter(None, found)):
        print(
            f"{subject}: Heddle is {statistics.geometric_mean(ratios):.2f} times as fast as {rival} "
            f"(geometric mean of {len(ratios)} of {len(found)} rows; the least is {min(ratios):.2f})"
        )


def print_summary(all_rows: list[Row]) -> None:
    for device in dict.fromkeys(row.job.device for row in all_rows):
        rows = [row for row in all_rows if row.job.device == device]
        if rows[0].job.on_gpu:
            print_table(rows)
        groups = {device: rows}
        small = [row for row in rows if row.job.network in SMALL_NETWORKS]
        if 0 < len(small) < len(rows):
            groups[f"{device}, lenet and denoiser"] = small
            groups[f"{device}, the others"] = [row for row in rows if row not in small]
        for subject, group in groups.items():
            print_mean(subject, "each row's fastest peer", [ratio_to_fastest(row) for row in group])
        twins = [speed_ratio(row, HEDDLE_CUDA) for row in rows if HEDDLE_CUDA in row.results]
        print_mean(device, "it is on cuda", twins)


def write_json(rows: list[Row], path: Path) -> None:
    entries = [asdict(row) | {"ratio_to_fastest": ratio_to_fastest(row)} for row in rows]
    path.write_text(json.dumps({"version": FORMAT_VERSION, "rows": entries}, indent=1, default=str) + "\n")
