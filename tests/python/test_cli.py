"""The commands, their flags and their errors."""

import json
import re

import numpy as np
import pytest
from cli_support import DIGIT, LENET, Shell, declare
from onnx import helper
from quiet_runtime import onnxruntime
from support import ROOT

COMMANDS = ["run", "bench", "tune", "export", "verify", "explain", "show", "devices", "layers", "cache"]
OWN_PAGES = {"tune": "tuning.md", "export": "bundles.md", "verify": "verify.md", "explain": "explain.md"}


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


def bench(shell, model, *flags):
    return json.loads(shell.call("bench", model, "--json", "--runs", 3, *flags).stdout)


def test_lenet_reads_its_digit(shell):
    del shell.environment["HEDDLE_DEVICE"]
    done = shell.call("run", LENET, "--input", DIGIT)
    digit, probability = done.stdout.splitlines()[2].split()
    assert digit == "7"
    assert float(probability.rstrip("%")) > 90
    assert re.search(r"running on (cpu|cuda|opencl)", done.stderr)
    assert "\r" not in done.stderr, "progress is for terminals"


def test_lenet_agrees_with_onnx_runtime(shell):
    x = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    done = shell.call("run", LENET, "--input", shell.array(x), "--output", "y.npy", "--threads", 1)
    assert done.stderr == ""
    (want,) = onnxruntime.InferenceSession(LENET, providers=["CPUExecutionProvider"]).run(
        None, {"picture": x}
    )
    np.testing.assert_allclose(np.load(shell.folder / "y.npy"), want, atol=1e-5)


def test_version(shell):
    assert re.fullmatch(r"heddle \d+\.\d+\.\d+\n", shell.call("--version").stdout)


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_the_manual_cover_every_flag(shell, command):
    assert f"heddle {command}" in shell.call("--help").stdout
    flags = set(re.findall(r"--[a-z-]+", shell.call(command, "--help").stdout))
    assert flags
    assert shell.call("help", command).stdout == shell.call(command, "--help").stdout
    pages = {"command-line.md", OWN_PAGES.get(command, "command-line.md")}
    assert flags <= set(
        re.findall(r"--[a-z-]+", "".join((ROOT / "docs" / page).read_text() for page in pages))
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "a command is needed"),
        ("walk", 'no command "walk"'),
        ("run", "needs a model"),
        ("run m.onnx photo.jpg", "put --input before it"),
        ("run m.onnx --inptu x", "no flag --inptu"),
        ("run m.onnx --json", "no flag --json"),
        ("run m.onnx --input", "--input needs a value"),
        ("run m.onnx --input --top 3", "--input needs a value"),
        ("run m.onnx --imagenet=yes", "takes no value"),
        ("run m.onnx --threads 0", "from 1 up"),
        ("run m.onnx --batch 2x", '"2x"'),
        ("run m.onnx --index=-1", "from 0 up"),
        ("run m.onnx --shape x=1x", "1x3x224x224"),
        ("run m.onnx --resize 0x4", "size"),
        ("run m.onnx --mean 1,2", "three"),
        ("run m.onnx --mean 1,2,3,4", "three"),
        ("run m.onnx --std 0", "other than 0"),
        ("run m.onnx --scale 1/0", "above 0"),
        ("run m.onnx --channels cmyk", "rgb, bgr or grey"),
        ("run m.onnx --precision f8", "f32"),
        ("run m.onnx --output y.txt", ".npz"),
        ("bench m.onnx --runs 2 --seconds 1", "not both"),
        ("show m.onnx", "graph|loops|source"),
        ("cache", "info|clear"),
        ("devices all", '"all"'),
    ],
)
def test_wrong_usage(shell, words, cause):
    shell.refused(*words.split(), saying=[cause, "--help"], status=2)


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        (["--device", "cuda:99"], ["cuda"]),
        (["--device", "opencl:99"], ["opencl"]),
        (["--weights", "w.bin"], ["lenet.onnx", "own weights"]),
        (["--input", "absent.npy"], ["absent.npy", "No such file"]),
        (["--ops", "absent.op"], ["absent.op", "No such file"]),
        (["--shape", "picture=1x3x28x28"], ["picture", "28"]),
        (["--shape", "photo=1x1x28x28"], ['no input "photo"', '"picture"']),
        (["--imagenet"], ["--imagenet", "no input is one"]),
        (["--index", 3], ["--index", "IDX"]),
    ],
)
def test_flags_that_cannot_be_met(shell, flags, saying):
    shell.refused("bench", LENET, *flags, saying=saying)


def test_an_absent_model(shell):
    shell.refused("run", "absent.onnx", saying=["absent.onnx", "No such file"])


def test_a_truncated_model(shell):
    model = shell.file("cut.onnx", LENET.read_bytes()[:100_000])
    shell.refused("run", model, "--input", DIGIT, saying=["cut.onnx", "truncated"])


def test_an_unknown_op_is_named_with_or_without_inputs(shell):
    node = helper.make_node("Whittle", ["x"], ["y"], name="second_layer")
    model = shell.model([node], [declare("x", ["n"])], [declare("y", ["n"])])
    for flags in [], ["--input", shell.array(np.float32([1]))]:
        shell.refused("run", model, *flags, saying=["model.onnx", "Whittle", "second_layer"])


def test_a_wrong_input_shape(shell):
    file = shell.array(np.zeros((1, 1, 28, 27), np.float32))
    shell.refused(
        "run", LENET, "--input", file, saying=["x.npy", "1x1x28x27", '"picture"', "<batch>x1x28x28"]
    )


def test_a_typo_in_a_schedule(shell):
    file = shell.file("mine.sched", b"schedule matmul on cpu {\n  out.vectorise(n)\n}\n")
    shell.refused("run", LENET, "--input", DIGIT, "--schedule", file, saying=["mine.sched:2:", "vectorise"])


def test_a_typo_in_an_op_file(shell):
    file = shell.file("mine.op", b"op twice(x[N]) -> y[N] {\n  y[i] = x[i] * * 2\n}\n")
    shell.refused("run", LENET, "--input", DIGIT, "--ops", file, saying=["mine.op:2:"])


def test_the_device_flag_beats_the_environment(shell):
    shell.environment["HEDDLE_DEVICE"] = "cuda:99"
    shell.refused("bench", LENET, saying=["HEDDLE_DEVICE"])
    assert bench(shell, shell.identity([4]), "--device=cpu")["device"] == "cpu"


def test_bench_and_the_cache(shell):
    shell.environment["HEDDLE_CACHE_DIR"] = str(shell.folder / "cache")
    cold, warm = bench(shell, LENET), bench(shell, LENET, "--profile")
    assert cold["kernels_compiled"] > 0
    assert (warm["kernels_compiled"], warm["from_cache"], warm["runs"]) == (0, True, 3)
    assert 0 < warm["min_ms"] <= warm["median_ms"] <= warm["max_ms"]
    assert 0 < cold["compile_ms"] <= cold["ready_ms"]
    assert len(warm["profile"]) == warm["launches"]
    assert max(launch["gflops"] for launch in warm["profile"]) > 0
    assert bench(shell, LENET, "--no-cache")["kernels_compiled"] == cold["kernels_compiled"]

    assert json.loads(shell.call("cache", "info", "--json").stdout)["plans"] == 1
    assert str(shell.folder / "cache") in shell.call("cache", "clear").stdout
    assert json.loads(shell.call("cache", "info", "--json").stdout)["plans"] == 0


def test_bench_for_people(shell):
    printed = shell.call("bench", LENET, "--seconds", 0.01, "--profile").stdout
    assert re.search(r"launch +ms +share +GFLOP/s", printed)
    assert re.search(r"median +[\d.e-]+ ms", printed)


def test_bench_shapes(shell):
    name = 'x "\\\n\x1b é'
    model = shell.identity(["n", 2], names=(name, "y"))
    assert bench(shell, model)["inputs"] == {name: "1x2"}
    assert bench(shell, model, "--batch", 5)["inputs"] == {name: "5x2"}

    model = shell.identity([1, "length"])
    assert bench(shell, model, "--shape", "x=1x7")["inputs"] == {"x": "1x7"}
    shell.refused("bench", model, saying=['"x"', "--shape"])
    shell.refused("bench", model, "--batch", 2, saying=["--batch 2", "fixes the first axis"])


def test_show(shell):
    assert "conv" in shell.call("show", "graph", LENET).stdout.lower()
    assert "__global__" in shell.call("show", "source", LENET, "--target", "cuda:sm_90").stdout
    whole = shell.call("show", "loops", LENET).stdout
    assert 0 < len(shell.call("show", "loops", LENET, "--layer", "/3/Conv").stdout) < len(whole)
    shell.refused("show", "loops", LENET, "--layer", "absent", saying=["absent"])


def test_devices(shell):
    ids = [device["id"] for device in json.loads(shell.call("devices", "--json").stdout)]
    assert "cpu" in ids
    printed = shell.call("devices").stdout
    assert all(word in printed for word in [*ids, "cuda", "opencl"])
