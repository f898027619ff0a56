"""Files with the names that users give them."""

import shutil

import numpy as np
import pytest
from cli_support import DIGIT, LENET, Shell
from PIL import Image


@pytest.mark.parametrize("stem", ["my résumé-模型", "lr=0.1,a:b", "100%s 'q\""])
def test_every_file_of_a_run_may_have_an_odd_name(heddle, stem):
    shell, folder = Shell(heddle), heddle.folder / stem
    folder.mkdir()
    shutil.copy(LENET, folder / f"{stem}.ONNX")
    shutil.copy(DIGIT, folder / f"{stem}.PNG")
    (folder / f"{stem}.OP").write_bytes(b"\xef\xbb\xbfop unused(x)\t= x\r\n")
    (folder / f"{stem}.SCHED").write_bytes(b"\xef\xbb\xbfdefine unused() {\r\n\tlet A = 1\r\n}\r\n")
    (folder / f"{stem}.TXT").write_text("".join(f"digit {digit}\r\n" for digit in range(10)))
    shell.call("run", LENET, "--input", DIGIT, "--output", "plain.npy")
    want = np.load(heddle.folder / "plain.npy")

    path = f"{stem}/{stem}"
    shell.environment["HEDDLE_CACHE_DIR"] = f"{path} cache"
    command = "run", f"{path}.ONNX", "--input", f"{path}.PNG", "--ops", stem, "--schedule", f"{path}.SCHED"
    assert f"digit {want.argmax()}" in shell.call(*command, "--labels", f"{path}.TXT").stdout
    shell.call(*command, "--output", f"{path}.NPY")
    np.testing.assert_array_equal(np.load(heddle.folder / f"{path}.NPY"), want)
    assert any((heddle.folder / f"{path} cache").glob("*.hdplan"))


def test_the_extension_of_an_output_may_be_in_upper_case(heddle):
    shell = Shell(heddle)
    command = "run", shell.identity([1, 1, 1, 2]), "--input", shell.array(np.float32([[[[0, 1]]]]))
    shell.call(*command, "--output", "y.NPZ")
    with np.load(heddle.folder / "y.NPZ") as archive:
        assert archive["y"].ravel().tolist() == [0, 1]
    shell.call(*command, "--output", "y.PNG")
    with Image.open(heddle.folder / "y.PNG") as picture:
        assert np.array(picture).tolist() == [[0, 255]]
