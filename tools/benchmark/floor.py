"""The least time that a row could take on this GPU, from its arithmetic and its bytes."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import gpu_peers
import numpy as np
import torch
from engine import Job
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

MATRIX_SIZE = 8192
COPY_BYTES = 1 << 29


@dataclass
class Floor:
    """The ceilings are the rates of a large cuBLAS product and a large copy, and zero until measured."""

    operations: int  # of the products, by their definitions
    bytes: int  # the input, the output and the weights, each moved once
    peak_tflops: float = 0
    peak_gb_per_s: float = 0

    def ms(self) -> float:
        return max(self.operations / self.peak_tflops / 1e9, self.bytes / self.peak_gb_per_s / 1e6)


@torch.no_grad()
def run_reference(job: Job, model: nn.Module, x: np.ndarray) -> tuple[np.ndarray, Floor]:
    """The network's output in float64, and the work that it took."""
    exact = copy.deepcopy(model).cuda().double()
    # The counter does not see into the fused attention of PyTorch's fast path.
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.cudnn.enabled = False  # it would time its kernels first
    try:
        with FlopCounterMode(display=False) as counter:
            y = exact(torch.from_numpy(x).cuda().double()).float().cpu().numpy()
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
        torch.backends.cudnn.enabled = True
    weights = sum(parameter.numel() for parameter in model.parameters())
    moved = x.nbytes + y.nbytes + weights * gpu_peers.TYPES[job.precision].itemsize
    return y, Floor(counter.get_total_flops(), moved)


def least_ms(run: Callable[[], object]) -> float:
    return min(gpu_peers.repeat_ms(run, 1) for _ in range(4))


def measure_ceilings(job: Job, floor: Floor) -> None:
    a = torch.randn(MATRIX_SIZE, MATRIX_SIZE, device="cuda", dtype=gpu_peers.TYPES[job.precision])
    floor.peak_tflops = 2 * MATRIX_SIZE**3 / least_ms(lambda: a @ a.T) / 1e9
    source, target = torch.zeros(2, COPY_BYTES, device="cuda", dtype=torch.uint8)
    floor.peak_gb_per_s = 2 * COPY_BYTES / least_ms(lambda: target.copy_(source)) / 1e6
