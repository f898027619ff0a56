"""Other engines on the CPU, in float32. Each imports its package when it starts, as it may be absent."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import networks
import numpy as np
import torch
from engine import Engine, Job, host_timer


def from_function(run: Callable[[], np.ndarray], version: str) -> Engine:
    return Engine(np.array(run()), host_timer(run), {"version": version})


def onnx_runtime(job: Job, x: np.ndarray) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.threads
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(job.model, options, providers=["CPUExecutionProvider"])
    load_ms = (time.perf_counter() - start) * 1e3
    engine = from_function(lambda: session.run(None, {"input": x})[0], onnxruntime.__version__)
    engine.facts["load_ms"] = load_ms
    return engine


def opencv(job: Job, x: np.ndarray) -> Engine:
    import cv2

    cv2.setNumThreads(job.threads)
    net = cv2.dnn.readNetFromONNX(str(job.model))

    def run() -> np.ndarray:
        net.setInput(x)
        return net.forward()

    return from_function(run, cv2.__version__)


def pytorch_frozen(job: Job, x: np.ndarray) -> Engine:
    torch.set_num_threads(job.threads)
    tensor = torch.from_numpy(x)
    traced = torch.jit.trace(networks.build(job.network), tensor, check_trace=False)
    model = torch.jit.optimize_for_inference(torch.jit.freeze(traced))
    model(tensor)  # TorchScript profiles its first call, and optimises in the second.
    return from_function(lambda: model(tensor).numpy(), torch.__version__)


def intel_openvino(job: Job, x: np.ndarray) -> Engine:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # without it, nothing is reported
    import openvino

    core = openvino.Core()
    model = core.read_model(job.model)
    model.reshape(list(x.shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": job.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_HYPER_THREADING": True,  # else it may take fewer threads than it is given
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return from_function(
        lambda: request.infer([x], share_inputs=True, share_outputs=True)[0], openvino.__version__
    )


def tencent_ncnn(job: Job, x: np.ndarray) -> Engine:
    import ncnn
    import pnnx

    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for option in "use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage":
        setattr(net.opt, option, False)
    with tempfile.TemporaryDirectory() as folder:
        picture = torch.from_numpy(x[:1])
        torch.jit.trace(networks.build(job.network), picture, check_trace=False).save(f"{folder}/net.pt")
        shape = ",".join(map(str, picture.shape))
        convert = [pnnx.EXEC_PATH, "net.pt", f"inputshape=[{shape}]", "fp16=0"]
        subprocess.run(convert, cwd=folder, capture_output=True, check=True)
        if net.load_param(f"{folder}/net.ncnn.param") or net.load_model(f"{folder}/net.ncnn.bin"):
            raise RuntimeError("ncnn cannot load the converted network")

    def run_one(picture: np.ndarray) -> np.ndarray:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(picture).clone())
            return np.array(extractor.extract("out0")[1])

    # ncnn has no batch axis.
    return from_function(lambda: np.stack([run_one(picture) for picture in x]), ncnn.__version__)


# The packages that each needs, and how it starts.
PEERS = {
    "onnxruntime": (["onnxruntime"], onnx_runtime),
    "opencv": (["cv2"], opencv),
    "pytorch": (["torch"], pytorch_frozen),
    "openvino": (["openvino"], intel_openvino),
    "ncnn": (["ncnn", "pnnx"], tencent_ncnn),
}
