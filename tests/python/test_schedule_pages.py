"""The code on the pages about schedules runs, and does what they say."""

import re
import shlex

import pytest
from support import ROOT, Net, assert_close

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
FILES = dict(re.findall(r"Save\s+this\s+as\s+`(\S+)`:\s+```\n(.*?)```", TUTORIAL, re.DOTALL))
COMMANDS = re.findall(r"^heddle (.*)", TUTORIAL, re.MULTILINE)
IN_THE_LOOPS = {
    None: ["launch task in 0..524288", "max("],
    "cpu.sched": ["private y_acc: f32[64]", "max("],
    "shared.sched": ["shared a", "barrier", "async", "private y_acc: f32[16]"],
    "tensor.sched": ["load_matrices", "mma_m16n8k16"],
    "library.sched": ["launch block in 0..64, thread in 0..128", "mma_m16n8k16"],
}


def flag(words, name):
    return words[words.index(name) + 1] if name in words else None


@pytest.fixture
def reader(heddle):
    for name, text in FILES.items():
        (heddle.folder / name).write_text(text)
    return heddle


@pytest.mark.parametrize("command", COMMANDS)
def test_the_tutorials_commands(reader, present_apis, command):
    words = shlex.split(command)
    device = flag(words, "--device")
    if device and device not in present_apis:
        pytest.skip(f"no {device} device")
    done = reader(*words, *(["--seconds=0.01"] if words[0] == "bench" else []))
    assert done.returncode == 0, done.stderr
    expected = {"show": IN_THE_LOOPS[flag(words, "--schedule")], "bench": ["median"], "verify": ["agrees"]}
    assert [text for text in expected[words[0]] if text not in done.stdout] == []


@pytest.mark.parametrize("command", [each for each in COMMANDS if "--target cuda" in each])
def test_the_tutorials_kernels_compile_for_cuda_without_running(reader, command):
    done = reader("export", *shlex.split(command)[2:], "--output=search.hdb")
    if done.returncode and "libnvrtc" in done.stderr:
        pytest.skip("no NVRTC")
    assert done.returncode == 0, done.stderr
    assert b"\x7fELF" in (reader.folder / "search.hdb").read_bytes()


def test_the_tutorials_wrong_order_of_threads_is_explained(reader):
    wrong = FILES["tensor.sched"].replace("mv, member, group", "mv, group, member")
    (reader.folder / "tensor.sched").write_text(wrong)
    done = reader(*shlex.split(next(each for each in COMMANDS if "tensor.sched" in each)))
    assert done.returncode == 1 and "tensor.sched:" in done.stderr and "threads" in done.stderr


def examples():
    for page in ["schedules.md", "schedule-library.md", "cpu.md"]:
        text = (ROOT / "docs" / page).read_text()
        for number, example in enumerate(
            re.findall(r"^```\n(version 2\n.*?)```", text, re.DOTALL | re.MULTILINE)
        ):
            yield pytest.param(example, id=f"{page}-{number}")


@pytest.mark.parametrize("example", list(examples()))
def test_each_example_applies(heddle, example):
    net = Net()
    x = net.node("Conv", net.input(1, 3, 20, 20), net.weight(8, 3, 3, 3))
    net.check("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    net.check("Softmax", net.node("MatMul", net.input(130, 70), net.weight(70, 90)))
    net.check("MatMul", net.input(9, 70), net.weight(70, 1))
    net.check("Exp", net.input(3, 50))
    (heddle.folder / "s.sched").write_text(example)
    model = net.save(heddle.folder / "m.onnx")
    target = "cpu" if " on cpu" in example else "cuda:sm_90"
    plain, ruled = (
        heddle("show", "loops", model, "--target", target, *flags) for flags in ([], ["--schedule=s.sched"])
    )
    assert ruled.returncode == 0, ruled.stderr
    assert ruled.stdout != plain.stdout
    if target == "cpu":
        assert_close(heddle.run(net, flags=["--schedule=s.sched"]), net.expected())
