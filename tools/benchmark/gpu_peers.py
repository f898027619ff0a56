"""PyTorch with cuDNN in float32, replayed as a CUDA graph with its input already on the device."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import networks
import numpy as np
import torch
from engine import LEAST_RUNS, Engine, Job
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

Forward = Callable[[torch.Tensor], torch.Tensor]
SAMPLE_MS = 2.0
WARM_UP_RUNS = 4


def fold_batch_norms(model: nn.Module) -> nn.Module:
    """In these networks a batch norm always directly follows its convolution in their parent module."""
    for parent in list(model.modules()):
        for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
    return model


def eager(model: nn.Module, _: torch.Tensor) -> Forward:
    return model


def frozen(model: nn.Module, x: torch.Tensor) -> Forward:
    """TorchScript, which calls cuDNN's fused convolution, add and ReLU."""
    return torch.jit.optimize_for_inference(torch.jit.freeze(torch.jit.trace(model, x, check_trace=False)))


def compiled(model: nn.Module, _: torch.Tensor) -> Forward:
    from torch._inductor import config

    config.freezing = True
    torch.compiler.reset()
    return torch.compile(model, dynamic=False)


def capture(forward: Forward, x: torch.Tensor) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UP_RUNS):
            forward(x)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = forward(x)
    return graph, y


def replay_ms(graph: torch.cuda.CUDAGraph, count: int) -> float:
    """The mean of `count` replays in a row, so that the host's launch and wait are not counted."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / count


@torch.no_grad()
def start(
    prepare: Callable[[nn.Module, torch.Tensor], Forward],
    layout: torch.memory_format,
    job: Job,
    x: np.ndarray,
) -> Engine:
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.cuda.set_device(torch.device(job.device).index or 0 if job.device.startswith("cuda") else 0)
    model = fold_batch_norms(networks.build(job.network)).cuda().to(memory_format=layout)
    tensor = torch.from_numpy(x).cuda().contiguous(memory_format=layout)
    forward = prepare(model, tensor)
    graph, y = capture(forward, tensor)
    replay_ms(graph, 1)

    # The graph holds bare addresses, so the timer has to keep their owners alive.
    def median_ms(seconds: float, _owners: object = (model, forward, tensor, y)) -> float:
        count = max(1, round(SAMPLE_MS / replay_ms(graph, 2)))
        times: list[float] = []
        end = time.perf_counter() + seconds
        while len(times) < LEAST_RUNS or time.perf_counter() < end:
            times.append(replay_ms(graph, count))
        return statistics.median(times)

    version = f"{torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    return Engine(
        y.cpu().numpy(), median_ms, {"version": version, "device_name": torch.cuda.get_device_name()}
    )


PEERS = {
    "eager-nchw": partial(start, eager, torch.contiguous_format),
    "eager-nhwc": partial(start, eager, torch.channels_last),
    "frozen": partial(start, frozen, torch.channels_last),
    "compiled": partial(start, compiled, torch.channels_last),
}
