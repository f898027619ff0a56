"""No command writes over one of its inputs, or over a file that Heddle did not make and nobody named."""

import subprocess

import numpy as np
import pytest
from cli_support import DIGIT, Shell
from support import HEDDLE
from test_verify import plant

NET = b'weights "w.npy"\nx: f32[1, 4] = input\noutput "y" = mul(x, weights[4])\n'
FLAGS = ["n.net", "--input", "x=x.npy", "--ops", "ops", "--schedule", "s.sched"]


@pytest.fixture
def shell(heddle):
    shell = Shell(heddle)
    (shell.folder / "ops").mkdir()
    (shell.folder / "in").mkdir()
    for name in "ops/a.op", "s.sched":
        shell.file(name, b"# mine\n")
    shell.file("n.net", NET)
    shell.array(np.full(4, 2, np.float32), "w.npy")
    for name in "x.npy", "in/a.npy", "in/b.npy":
        shell.array(np.ones((1, 4), np.float32), name)
    return shell


def contents(shell):
    return {path: path.read_bytes() for path in shell.folder.rglob("*") if path.is_file()}


def refuses(shell, *arguments, saying, program=HEDDLE):
    before = contents(shell)
    done = subprocess.run(
        [program, *arguments],
        cwd=shell.folder,
        env=shell.environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1 and saying in done.stderr, done.stderr
    assert contents(shell) == before


@pytest.mark.parametrize(
    "command",
    ["run --output", "export --output", "explain --html", "explain --trace", "show graph --save-weights"],
)
def test_no_output_replaces_an_input(shell, command):
    *words, flag = command.split()
    link = shell.folder / "link.npy"
    for name in "n.net", "w.npy", "x.npy", "ops/a.op", "s.sched":
        for make in link.symlink_to, link.hardlink_to:
            make(shell.folder / name)
            refuses(shell, *words, *FLAGS, flag, "in/../link.npy", saying="replace the input")
            link.unlink()


def test_tuning_replaces_no_input(shell):
    for name in "ops/a.op", "s.sched":
        refuses(shell, "tune", *FLAGS, "--budget", "9", "--output", name, saying="replace the input")


def test_labels_are_an_input(shell):
    labels = shell.file("labels.npy", b"a\nb\nc\nd\n")
    refuses(shell, "run", *FLAGS, "--labels", labels, "--output", labels, saying="replace the input")


def test_heddle_run_replaces_no_input(shell):
    shell.call("export", "n.net", "--output", "n.hdb")
    for name in "n.hdb", "x.npy":
        flags = ["n.hdb", "--input", "x.npy", "--output", f"./{name}"]
        refuses(shell, *flags, saying="replace the input", program=HEDDLE.with_name("heddle-run"))


@pytest.mark.parametrize("output", ["in/{}.npy", "in/b.npy"])
def test_results_replace_no_file_of_the_input_folder(shell, output):
    refuses(shell, "run", "n.net", "--input", "in", "--output", output, saying="replace the input")


def test_results_replace_earlier_results_alone(shell):
    flags = ["run", "n.net", "--input", "in", "--output", "out/{}.npy"]
    for weight in 2, 3:
        shell.array(np.full(4, weight, np.float32), "w.npy")
        shell.call(*flags)
        assert (np.load(shell.folder / "out/b.npy") == weight).all()
    shell.array(np.zeros(4), "out/a.npy")
    refuses(shell, *flags, saying="out/a.npy: a file is there")


@pytest.mark.parametrize(
    ("form", "output", "derived"),
    [("object", "net.o", ["net.h"]), ("c", ".", ["net.h", "net.c", "net_weights.c"])],
)
def test_an_export_replaces_exported_source_alone(shell, form, output, derived):
    flags = ["export", "n.net", "--target", "cpu", "--emit", form, "--name", "net", "--output", output]
    shell.call(*flags)
    for path in (shell.folder / name for name in derived):
        exported = path.read_bytes()
        path.write_bytes(b"// The network is mine.\n")
        refuses(shell, *flags, saying=f"{path.name}: a file is there")
        path.unlink()
        path.write_bytes(exported + b"// as version control gives back an older one\n")
        shell.call(*flags)
        assert path.read_bytes() == exported


def test_a_reproducer_replaces_a_reproducer_alone(shell):
    shell.file("n.net", b'x: f32[1, 4] = input\noutput "fc2" = exp(x)\noutput "y" = softsign(x)\n')
    flags = ["verify", "n.net", *plant(shell, "softsign"), "--reproducer", "."]
    for inputs in [], ["--input", "x.npy"]:
        assert "reproducer.net" in shell.call(*flags, *inputs, status=1).stdout
    refuses(shell, *flags, "--input", "reproducer-x0.npy", saying="replace the input")
    shell.file("reproducer.sh", b"echo mine\n")
    refuses(shell, *flags, saying="reproducer.sh: a file is there")


def test_the_denoiser_keeps_a_picture_of_that_name(shell):
    shell.file("a.png", DIGIT.read_bytes())
    shell.file("a_denoised.png", b"mine")
    refuses(shell, "a.png", saying="a file is there", program=HEDDLE.with_name("heddle-denoise"))
