"""PyTorch with cuDNN, replayed as a CUDA graph with its input already on the device, in its type and layout.

At a layer's first run cuDNN and Triton choose among kernels by timing them, so such runs take turns. The
turns of all rows add up, so whatever can be done outside them is.
"""

import contextlib
import copy
import itertools
import signal
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from engine import LEAST_RUNS, Engine, Job
from locks import exclusive
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Forward = Callable[[torch.Tensor], torch.Tensor]
TYPES = {"f32": torch.float32, "tf32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
SAMPLE_MS = 2.0
WARM_UP_RUNS = 4
LONGEST_TURN_SECONDS = 60


class Turn(contextlib.ExitStack):
    """The GPU to one process, from `claim` to `close`. One that hangs in its turn is ended."""

    def __init__(self, lock: Path) -> None:
        super().__init__()
        self.lock = lock

    def claim(self) -> None:
        self.close()
        self.enter_context(exclusive(self.lock))
        signal.alarm(LONGEST_TURN_SECONDS)
        self.callback(signal.alarm, 0)


def fold_batch_norms(model: nn.Module) -> nn.Module:
    """In these networks a batch norm always directly follows its convolution in their parent module."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return model


def eager(model: nn.Module, _: torch.Tensor, turn: Turn) -> Forward:
    turn.claim()
    return model


def frozen(model: nn.Module, x: torch.Tensor, turn: Turn) -> Forward:
    """TorchScript, which calls cuDNN's fused convolution, add and ReLU."""
    turn.claim()
    model(x)  # so that the run which is traced has no kernels left to choose
    torch.cuda.synchronize()
    turn.close()
    script = torch.jit.optimize_for_inference(torch.jit.freeze(torch.jit.trace(model, x, check_trace=False)))
    turn.claim()
    return script


def limit_compiler(threads: int) -> None:
    from torch._inductor import config

    config.compile_threads = threads


def compiled(model: nn.Module, _: torch.Tensor, turn: Turn) -> Forward:
    from torch._inductor import config
    from torch._inductor.compile_fx import compile_fx

    def inductor(graph: torch.fx.GraphModule, inputs: list[torch.Tensor]) -> Any:
        kernels = compile_fx(graph, inputs)
        turn.claim()
        return kernels

    config.freezing = True
    torch.compiler.reset()
    return torch.compile(model, backend=inductor, dynamic=False)


def capture(forward: Forward, x: torch.Tensor) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP_RUNS):
            forward(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):  # restored after a failure
        y = forward(x)
    return graph, y


def repeat_ms(run: Callable[[], object], count: int) -> float:
    """The mean of `count` runs in a row, so that the host's launch and wait are not counted."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count


def configure(job: Job) -> None:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job.precision == "tf32"
    torch.cuda.set_device(torch.device(job.device).index or 0 if job.device.startswith("cuda") else 0)


def is_usable() -> bool:
    """A kernel's fault outlasts its cause, and so may a failed capture."""
    try:
        torch.randn(1, device="cuda").item()
    except RuntimeError:
        return False
    return True


def place(
    job: Job, x: np.ndarray, network: nn.Module, layout: torch.memory_format
) -> tuple[nn.Module, torch.Tensor]:
    dtype = TYPES[job.precision]
    model = fold_batch_norms(copy.deepcopy(network)).to("cuda", dtype).to(memory_format=layout)
    return model, torch.from_numpy(x).to("cuda", dtype).contiguous(memory_format=layout)


@torch.no_grad()
def load_libraries(job: Job, x: np.ndarray, network: nn.Module) -> None:
    """An untuned run. Its batch is not the row's, or PyTorch would keep these kernels for the peers."""
    torch.backends.cudnn.benchmark = False
    for layout in (torch.contiguous_format, torch.channels_last):
        model, tensor = place(job, np.concatenate([x, x[:1]]), network, layout)
        model(tensor)
    torch.cuda.synchronize()
    torch.backends.cudnn.benchmark = True


@torch.no_grad()
def start(
    prepare: Callable[[nn.Module, torch.Tensor, Turn], Forward],
    layout: torch.memory_format,
    job: Job,
    x: np.ndarray,
    network: nn.Module,
    gpu_lock: Path,
) -> Engine:
    model, tensor = place(job, x, network, layout)
    with Turn(gpu_lock) as turn:
        forward = prepare(model, tensor, turn)
        graph, y = capture(forward, tensor)
        repeat_ms(graph.replay, 1)

    # The graph holds bare addresses, so the timer has to keep their owners alive.
    def median_ms(seconds: float, _owners: object = (model, forward, tensor, y)) -> float:
        count = max(1, round(SAMPLE_MS / repeat_ms(graph.replay, 2)))
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < LEAST_RUNS or time.perf_counter() < end:
            times.append(repeat_ms(graph.replay, count))
        return statistics.median(times)

    version = f"{torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    return Engine(
        y.float().cpu().numpy(), median_ms, {"version": version, "device_name": torch.cuda.get_device_name()}
    )


PEERS = {
    "eager-nchw": partial(start, eager, torch.contiguous_format),
    "eager-nhwc": partial(start, eager, torch.channels_last),
    "frozen": partial(start, frozen, torch.channels_last),
    "compiled": partial(start, compiled, torch.channels_last),
}
