"""The example programs, heddle-denoise and heddle-lenet."""

import gzip
import re
import shutil
import struct
import subprocess

import numpy as np
import pytest
from PIL import Image
from quiet_runtime import onnxruntime
from support import HEDDLE, ROOT, Net

EXAMPLES = ROOT / "examples"


def call(heddle, program, *arguments):
    command = [HEDDLE.with_name(program), "--device", "cpu", *arguments]
    return subprocess.run(
        command,
        cwd=heddle.folder,
        env=heddle.environment,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def reference(picture, numbers):
    """The denoiser as an ONNX model, in ONNX Runtime."""
    net = Net()

    def layer(op, x, inputs, outputs, **attributes):
        nonlocal numbers
        kernel, bias, numbers = np.split(numbers, [9 * inputs * outputs, (9 * inputs + 1) * outputs])
        return net.node(
            op, x, kernel.reshape(3, 3, inputs, outputs).transpose(3, 2, 0, 1), bias, **attributes
        )

    x = net.feed(picture[None, None].astype(np.float32) / 255)
    for inputs in 1, 32:
        x = net.node("Relu", layer("Conv", x, inputs, 32, pads=[1] * 4))
        x = net.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    for _ in range(2):
        x = net.node("Relu", layer("ConvTranspose", x, 32, 32, strides=[2, 2], pads=[0, 0, 1, 1]))
    result = net.check("Sigmoid", layer("Conv", x, 32, 1, pads=[1] * 4))
    return 255 * net.expected()[result][0, 0, : picture.shape[0], : picture.shape[1]]


def denoise(heddle, image, *flags):
    image.save(heddle.folder / "a.b.png")
    done = call(heddle, "heddle-denoise", "a.b.png", *flags)
    assert done.returncode == 0, done.stderr
    return np.asarray(Image.open(heddle.folder / "a.b_denoised.png"), float), done.stdout


def test_the_denoiser_takes_noise_out_of_any_kind_of_png(heddle):
    clean = np.full((21, 30), 60.0)
    clean[5:16, 8:20] = 200
    noisy = (clean + np.random.default_rng(0).normal(0, 40, clean.shape)).clip(0, 255).astype(np.uint8)
    want = reference(noisy, np.loadtxt(EXAMPLES / "denoise/model.txt", np.float32))
    assert np.std(want - clean) < np.std(noisy - clean) / 2
    grey = Image.fromarray(noisy)
    for image in *map(grey.convert, ["L", "LA", "P", "RGBA"]), Image.fromarray(noisy * np.uint16(257)):
        assert np.abs(denoise(heddle, image)[0] - want).max() < 0.51


def test_the_denoiser_with_other_weights_and_a_benchmark(heddle):
    random = np.random.default_rng(0)
    numbers = random.normal(0, 0.1, 28353).astype(np.float32)
    picture = random.integers(0, 256, (21, 30), np.uint8)
    np.savetxt(heddle.folder / "model.txt", numbers)
    got, printed = denoise(heddle, Image.fromarray(picture), "--model", "model.txt", "--benchmark", "2")
    assert np.abs(got - reference(picture, numbers)).max() < 0.51
    assert re.search(r"mean time: \d+\.\d+ ms over 2 runs", printed)

    np.savetxt(heddle.folder / "model.txt", numbers[:1000])
    done = call(heddle, "heddle-denoise", "a.b.png", "--model", "model.txt")
    assert done.returncode == 1 and re.search("'conv2'.* expects 9216 numbers.* finds 680", done.stderr)


def write_idx(path, items):
    path.write_bytes(
        gzip.compress(struct.pack(f">4B{items.ndim}I", 0, 0, 8, items.ndim, *items.shape) + items.tobytes())
    )


@pytest.fixture
def digits(heddle):
    """Pictures in images.gz: a seven, shifted and turned in many ways."""
    seven = Image.open(EXAMPLES / "lenet/digit.png").convert("L").resize((28, 28))
    pictures = np.stack([seven.rotate(7 * step, translate=(step % 3, 0)) for step in range(130)])
    write_idx(heddle.folder / "images.gz", pictures)
    return pictures


def test_lenet_agrees_with_the_same_network_in_onnx(heddle, digits):
    session = onnxruntime.InferenceSession(EXAMPLES / "lenet/lenet.onnx")
    want = session.run(None, {"picture": digits[:, None].astype(np.float32) / 255})[0]
    labels = want.argmax(1).astype(np.uint8)
    labels[[3, 129]] ^= 1
    write_idx(heddle.folder / "labels.gz", labels)
    assert "98.46% (128 of 130)" in call(heddle, "heddle-lenet", "images.gz", "--labels", "labels.gz").stdout

    lines = call(heddle, "heddle-lenet", "images.gz", "--index", "9").stdout.splitlines()
    drawn = np.array([[shade != " " for shade in line[::2]] for line in lines[:28]])
    np.testing.assert_array_equal(drawn, digits[9] > 25)
    np.testing.assert_allclose([float(line.split()[1]) for line in lines[28:38]], want[9], atol=1e-4)
    assert lines[38] == f"digit 9 is read as {want[9].argmax()}"


def test_lenet_takes_a_folder_of_raw_files(heddle, digits):
    shutil.copytree(EXAMPLES / "lenet/weights", heddle.folder / "mine")
    last = np.zeros(850, np.float32)
    last[-7] = 9
    last.tofile(heddle.folder / "mine/dense3.bin")
    assert "read as 3" in call(heddle, "heddle-lenet", "images.gz", "--weights", "mine").stdout


@pytest.mark.parametrize("shape", ["?, ?, ?, ?", "?, ?, ?, 1", "1, 1, 28, 28"])
def test_lenet_takes_a_model_with_free_axes_or_a_fixed_batch(heddle, digits, shape):
    (heddle.folder / "mine.net").write_text(
        f"x: f32[{shape}] = input\n"
        'output "y" = dense(flatten(x, order = "channels_first"), weights[in: 784, out: 10])\n'
    )
    weights = np.random.default_rng(0).normal(size=(784, 10)).astype(np.float32)
    np.save(heddle.folder / "mine.npy", weights)
    write_idx(heddle.folder / "labels.gz", (digits.reshape(-1, 784) @ weights).argmax(1).astype(np.uint8))
    flags = ["--labels", "labels.gz", "--model", "mine.net", "--weights", "mine.npy"]
    assert "130 of 130" in call(heddle, "heddle-lenet", "images.gz", *flags).stdout


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("heddle-lenet images.gz --index 130", 1, "no digit 130"),
        ("heddle-lenet images.gz --labels images.gz", 1, "not labels"),
        ("heddle-lenet images.gz --index x", 2, "Usage"),
        ("heddle-denoise images.gz", 1, "PNG"),
        ("heddle-denoise", 2, "Usage"),
    ],
)
def test_the_programs_refuse_what_does_not_fit(heddle, digits, arguments, status, cause):
    done = call(heddle, *arguments.split())
    assert done.returncode == status and cause in done.stderr, done.stderr
