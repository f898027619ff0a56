"""`heddle run` on a folder, and on a whole IDX file."""

import struct

import numpy as np
import pytest
from cli_support import Shell, declare
from onnx import helper
from PIL import Image

PICTURES = np.random.default_rng(0).integers(0, 256, (7, 2, 3), dtype=np.uint8)
NAMES = ["a/x.png", "a/y.png", "b.PNG", "c 1.png", "c10.png", "c2.png", "é.png"]


@pytest.fixture
def shell(heddle):
    shell = Shell(heddle)
    (shell.folder / "in/a").mkdir(parents=True)
    for name, picture in zip(NAMES, PICTURES, strict=True):
        Image.fromarray(picture).save(shell.folder / "in" / name)
    shell.file("in/._b.png", b"what a Mac leaves")
    shell.file("all.idx", struct.pack(">4I", 0x803, *PICTURES.shape) + PICTURES.tobytes())
    return shell


def flattening(shell, batch="n"):
    node = helper.make_node("Flatten", ["x"], ["y"])
    return shell.model([node], [declare("x", [batch, 1, 2, 3])], [declare("y", None)])


@pytest.mark.parametrize(
    ("batch", "flags", "first"),
    [
        ("n", ["--input", "in"], 0),
        ("n", ["--input", "x=in/", "--batch", 3], 0),
        (3, ["--input", "in"], 0),
        ("n", ["--input", "all.idx", "--all"], 0),
        (3, ["--input", "all.idx", "--all", "--index", 2], 2),
    ],
)
def test_one_file_holds_all_results_in_order(shell, batch, flags, first):
    done = shell.call("run", flattening(shell, batch), *flags, "--scale", 1, "--output", "y.npy")
    np.testing.assert_array_equal(np.load(shell.folder / "y.npy"), PICTURES.reshape(7, 6)[first:])
    assert f"ran {7 - first} inputs" in done.stderr
    assert done.stderr.count("as f32") == 1


def test_each_input_gets_a_line_and_a_bad_file_costs_only_its_own(shell):
    shell.file("in/b2.jpg", b"\xff\xd8\xff cut short")
    shell.file("in/notes.txt", b"")
    shell.file("labels.txt", b"u\nv\nw\nx\ny\nz\n")
    done = shell.call(
        "run", flattening(shell), "--input", "in", "--scale", 1, "--labels", "labels.txt", status=1
    )
    rows = PICTURES.reshape(7, 6)
    assert done.stdout.splitlines() == [
        f"{name}\t{row.argmax()}\t{row.max()}\t{'uvwxyz'[row.argmax()]}"
        for name, row in zip(NAMES, rows, strict=True)
    ]
    for words in ["in/b2.jpg", "passing over 1 file", "1 of 8 inputs could not be read"]:
        assert words in done.stderr
    shell.refused("run", "model.onnx", "--input", "in", "--output", "y.npy", saying=["in/b2.jpg"])
    assert not (shell.folder / "y.npy").exists()


def test_pictures_of_several_sizes_get_a_file_each(shell):
    wide = np.arange(10, dtype=np.uint8).reshape(2, 5)
    Image.fromarray(wide).save(shell.folder / "in/c.png")
    model = shell.identity(["n", 1, "h", "w"])
    shell.call("run", model, "--input", "in", "--batch", 2, "--output", "out/{}-same.png")
    for name, picture in [*zip(NAMES, PICTURES, strict=True), ("c.png", wide)]:
        np.testing.assert_array_equal(Image.open(shell.folder / f"out/{name[:-4]}-same.png"), picture)
    shell.refused("run", model, "--input", "in", "--output", "y.npy", saying=["c.png", "put {}"])
    shell.refused("run", model, "--input", "in", "--output", "y.png", saying=["put {}"])


def test_folders_pair_up_and_one_file_serves_all(shell):
    (shell.folder / "more").mkdir()
    for number in range(7):
        shell.array(np.full((1, 1, 2, 3), number, np.float32), f"more/{number}.npy")
    inputs = [declare(name, [1, 1, 2, 3]) for name in "xzw"]
    model = shell.model([helper.make_node("Sum", ["x", "z", "w"], ["y"])], inputs, [declare("y", None)])
    flags = ["--input", "in", "--input", "more", "--input", "more/5.npy", "--scale", 1, "--output", "y.npz"]
    shell.call("run", model, *flags)
    expected = PICTURES[:, None] + np.arange(5, 12).reshape(7, 1, 1, 1)
    np.testing.assert_array_equal(np.load(shell.folder / "y.npz")["y"], expected)
    (shell.folder / "more/6.npy").unlink()
    shell.refused("run", model, *flags, saying=["more has 6 inputs, but in has 7"])


def test_nothing_to_run_is_an_error(shell):
    (shell.folder / "empty").mkdir()
    model = flattening(shell)
    shell.refused("run", model, "--input", "empty", saying=["empty has no .png"])
    shell.refused("run", model, "--input", "in/b.PNG", "--all", saying=["--all is for IDX files"])


def fill_folder(shell, shape):
    (shell.folder / "arrays").mkdir()
    for number in range(2):
        shell.array(np.full(shape, number, np.float32), f"arrays/{number}.npy")
    return "arrays"


def test_an_output_with_its_batch_on_a_later_axis_is_not_cut_by_the_first(shell):
    node = helper.make_node("Transpose", ["x"], ["y"])
    model = shell.model([node], [declare("x", ["n", 4])], [declare("y", [4, "n"])])
    flags = ["run", model, "--input", fill_folder(shell, (1, 4))]
    shell.refused(*flags, "--batch", 2, saying=['output "y" is 4x2 for a batch of 2', "told apart"])
    assert shell.call(*flags).stdout == "0.npy\t0\t0\t0\t0\n1.npy\t1\t1\t1\t1\n"


def test_rows_need_room_for_another_axis(shell):
    shape = [2] + [1] * 11
    flags = ["run", shell.identity(shape), "--input", fill_folder(shell, shape)]
    shell.refused(*flags, "--output", "y.npy", saying=["12 axes", "put {} in"])
