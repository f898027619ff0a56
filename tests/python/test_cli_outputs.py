"""What `heddle run` writes and prints."""

import numpy as np
import pytest
from cli_support import Shell, declare, limit_files
from onnx import helper
from PIL import Image

SCORES = np.float32([[1, 3, 2]])


@pytest.fixture
def shell(heddle):
    return Shell(heddle)


def two_outputs(shell, first, second):
    nodes = [helper.make_node("Neg", ["x"], [first]), helper.make_node("Abs", ["x"], [second])]
    model = shell.model(nodes, [declare("x", [2])], [declare(first, [2]), declare(second, [2])])
    return "run", model, "--input", shell.array(np.float32([1, -2]))


def summary(shell, values, *flags):
    model = shell.identity(values.shape, values.dtype)
    done = shell.call("run", model, "--input", shell.array(values), *flags)
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("name", ["plain", "/head/out:0", "../up", 'a "b"\n\\%s', "größe 大", "y.npy"])
def test_npz_holds_every_output_under_its_name(shell, name):
    done = shell.call(*two_outputs(shell, name, "other"), "--output", "out.npz")
    assert done.stdout == ""
    with np.load(shell.folder / "out.npz") as file:
        assert {key: file[key].tolist() for key in file} == {name: [-1, 2], "other": [1, 2]}


def test_npy_holds_the_output_that_is_named(shell):
    command = two_outputs(shell, "a", "b")
    shell.refused(*command, "--output", "out.npy", saying=["one output", '"a"', '"b"'])
    shell.call(*command, "--output", "b=b.npy", "--output", "a=a.npy")
    assert np.load(shell.folder / "a.npy").tolist() == [-1, 2]
    assert np.load(shell.folder / "b.npy").tolist() == [1, 2]


@pytest.mark.parametrize("flags", [[], ["--channels", "bgr"], ["--scale", 1, "--output-scale", 1]])
@pytest.mark.parametrize("shape", [[1, 3, 5, 7], [1, 5, 7, 3]])
def test_a_picture_comes_back_as_png(shell, shape, flags):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
    Image.fromarray(pixels).save(shell.folder / "in.png")
    shell.call("run", shell.identity(shape), "--input", "in.png", "--output", "out.png", *flags)
    np.testing.assert_array_equal(Image.open(shell.folder / "out.png"), pixels)


def test_png_values_are_clamped(shell):
    file = shell.array(np.float32([[-1, 0.2], [2, np.nan]]))
    shell.call("run", shell.identity([2, 2]), "--input", file, "--output", "out.png")
    assert np.array(Image.open(shell.folder / "out.png")).tolist() == [[0, 51], [255, 0]]


def test_a_failure_leaves_the_old_file(shell):
    shell.file("out.png", b"old")
    command = "run", shell.identity([4]), "--input", shell.array(np.zeros(4, np.float32))
    shell.refused(*command, "--output", "out.png", saying=["out.png", "not one picture"])
    assert [path.read_bytes() for path in shell.folder.glob("out*")] == [b"old"]
    shell.refused(*command, "--output", "absent/out.npy", saying=["absent/out.npy", "No such file"])


def test_a_limit_on_file_size_leaves_the_old_file(shell):
    old = shell.folder / shell.file("y.npy", b"old")
    run = ["run", shell.identity([64]), "--input", shell.array(np.ones(64, np.float32)), "--output", old]
    assert "File too large" in shell.call(*run, status=1, preexec_fn=limit_files(200)).stderr
    assert list(shell.folder.glob("y.npy*")) == [old] and old.read_bytes() == b"old"


def test_a_link_is_written_through(shell):
    (shell.folder / "y.npy").symlink_to(shell.file("target.npy", b"old"))
    shell.received(shell.array(SCORES), [1, 3])
    np.testing.assert_array_equal(np.load(shell.folder / "target.npy"), SCORES)


def test_summary_of_scores(shell):
    assert summary(shell, SCORES, "--top", 2) == [
        "y: f32 1x3",
        "class score softmax",
        "1 3 66.52%",
        "2 2 24.47%",
    ]


def test_summary_of_a_batch_of_probabilities(shell):
    lines = summary(shell, np.float32([[0.25, 0.75], [0.875, 0.125]]))
    assert lines[1:] == ["item class probability", "0 1 75.00%", "1 0 87.50%"]


def test_summary_of_other_values(shell):
    assert summary(shell, np.int64([2**62 + 1, -3])) == ["y: i64 2", f"values {2**62 + 1} -3"]
    assert summary(shell, np.float32([*range(9), np.nan]))[1:] == [
        "values 0 1 2 3 4 5 6 7 ...",
        "min 0, mean 4, max 8",
        "1 of 10 values are infinite or NaN",
    ]


@pytest.mark.parametrize(
    "content",
    [
        "café\nsea lion\nowl".encode(),
        "café\r\nsea lion\r\nowl\r\n\r\n".encode("utf-8-sig"),
        "café\r\nsea lion\r\nowl\r\n".encode("utf-16"),
        " café\t\rsea lion \r\rowl\r".encode(),
    ],
)
def test_labels_however_they_were_saved(shell, content):
    lines = summary(shell, SCORES, "--labels", shell.file("labels.txt", content))
    assert [line.split("% ")[1] for line in lines[2:]] == ["sea lion", "owl", "café"]


def test_the_wrong_number_of_labels_is_refused(shell):
    flags = "--input", shell.array(SCORES), "--labels", shell.file("labels.txt", b"a\nb\n")
    shell.refused("run", shell.identity([1, 3]), *flags, saying=["labels.txt has 2 labels", "3 classes"])


def test_names_cannot_drive_a_terminal(shell):
    model = shell.identity([1, 3], names=("x\x1b[2J", "y\x1b]0;title\x07\x9b"))
    labels = shell.file("labels.txt", b"a\n\x1b[1m\xff\nc\n")
    printed = shell.call("run", model, "--input", shell.array(SCORES), "--labels", labels).stdout
    assert r"y\x1b]0;title\x07\xc2\x9b: f32" in printed
    assert r"\x1b[1m\xff" in printed
    shell.refused("run", model, saying=[r"x\x1b[2J"])


def test_a_full_disk_is_a_failure(shell):
    with open("/dev/full", "w") as full:
        assert "standard output" in shell.call("--version", status=1, stdout=full).stderr
