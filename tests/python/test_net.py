""".net files: their language, the formats of their weights, and printing any model as one."""

import io
import json

import numpy as np
import pytest
from support import Net, assert_close

DENSE = """x: f32[batch, 3] = input
fc = dense(x, weights[in: 3, out: 2], bias = weights[2])
output fc
"""
KERNEL = np.array([[0.5, -0.0625], [1250, 2], [-3.25, 1.5e-5]], np.float32)
BIAS = np.array([0, 0.75], np.float32)
FLAT = np.concatenate([KERNEL.ravel(), BIAS])
WORDS = ["0.5", "-0.0625", "1250", "2", "-3.25", "1.5e-5", "0", "0.75"]
COMMAS = [word.replace(".", ",") for word in WORDS]


def write(heddle, name, contents):
    path = heddle.folder / name
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return path


def numpy_bytes(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def safetensors(**arrays):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": f"F{8 * array.itemsize}", "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def weights_as_read(heddle, *flags):
    """What net.net's weights are, in a row, without compiling."""
    done = heddle("show", "graph", "net.net", "--save-weights", "seen.safetensors", *flags)
    assert done.returncode == 0, done.stderr
    saved = (heddle.folder / "seen.safetensors").read_bytes()
    bias = done.stdout.split("constant f32[2](")[1].split(")")[0].split(",")
    kernel = np.frombuffer(saved[8 + int.from_bytes(saved[:8], "little") :], np.float32)
    return np.concatenate([kernel, np.array(bias, np.float32)])


def refusal(heddle, text, *flags):
    done = heddle("show", "graph", write(heddle, "net.net", text), *flags)
    assert done.returncode == 1, done.stdout
    return done.stderr


# ---- Weights ----

FILES = {
    "lines.txt": "\n".join(WORDS),
    "windows.txt": "\ufeff" + "\r\n".join(WORDS) + "\r\n\r\n",
    "powershell.dat": "\r\n".join(WORDS).encode("utf-16"),
    "rows.csv": ",".join(WORDS[:4]) + ",\r" + ",".join(WORDS[4:]),
    "printed.dat": f"# layer 1, of 3,0 x 2\n{KERNEL!r}\n{BIAS}",
    "spellings.h": "{+.5f, \u22126.25E-02, 1.25D+3, 2.}; // 4 so far\n(-325e-2\t15e-6\u00a0-0 000.750)",
    "decimal-commas.txt": "\n".join(COMMAS),
    "decimal-commas.csv": ";".join(COMMAS),
    "decimal-commas-listed.txt": f"[{', '.join(COMMAS)}]",
    "raw.bin": FLAT.tobytes(),
    "flat.npy": numpy_bytes(np.save, FLAT.astype(">f8")),
    "in-turn.npz": numpy_bytes(np.savez_compressed, np.asfortranarray(KERNEL), BIAS),
    "named.npz": numpy_bytes(np.savez, **{"fc.bias": BIAS, "unused": FLAT, "fc.weight": KERNEL}),
    "named.safetensors": safetensors(**{"fc.bias": BIAS.astype(np.float16), "fc.weight": KERNEL}),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_weights_reads_the_same(heddle, name):
    write(heddle, "net.net", DENSE)
    np.testing.assert_array_equal(
        weights_as_read(heddle, "--weights", write(heddle, name, FILES[name])), FLAT
    )


FAULTS = {
    "short.txt": (" ".join(WORDS[:4]), "layer 'fc' (line 2) expects 6 numbers", "finds 4", "8 are expected"),
    "long.txt": (" ".join([*WORDS, "1"]), "layer 'fc' (line 2) expects 2 numbers", "finds 3", "file has 9"),
    "double.bin": (FLAT.astype(np.float64).tobytes(), "file has 16", "float64"),
    "odd.bin": (FLAT.tobytes()[:-1], "31 bytes"),
    "nan.bin": (b"\xff" * 32, "layer 'fc'", "NaN"),
    "word.txt": ("1\n2\nbias:\n3", 'line 3 has "bias:"'),
    "joined.txt": ("1 2 3 4 5 6 0.5-0.25", '"0.5-0.25"'),
    "elided.txt": ("[1 2 3 ... 6 7 8]", "left out"),
    "huge.txt": ("1 2 3 4 5 6 7 1e39", "too large"),
    "mixed.txt": ("0.5 1 2 3 4 5 6 0,75", '"0,75"', "decimal comma"),
    "only-commas.txt": (",".join(COMMAS), "decimal comma"),
    "pairs.csv": ("1,2\n3,4\n5,6\n7,8", "file has 4", "decimal comma"),
    "turned.npz": (numpy_bytes(np.savez, KERNEL.T, BIAS), "layer 'fc'", "[3, 2]", "shape [2, 3]"),
    "extra.npz": (numpy_bytes(np.savez, KERNEL, BIAS, BIAS), "2 arrays are expected and the file has 3"),
    "other.safetensors": (safetensors(kernel=KERNEL), "'fc.weight'", "has kernel"),
    "cut.safetensors": (FILES["named.safetensors"][:-1], "truncated"),
    "cut.npy": (FILES["flat.npy"][:-8], "takes 64 bytes, and it has 56"),
    "cut.npz": (FILES["named.npz"][:-40], "truncated"),
    "pointer.bin": ("version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_weights_that_do_not_fit_are_named(heddle, name):
    contents, *words = FAULTS[name]
    message = refusal(heddle, DENSE, "--weights", write(heddle, name, contents))
    assert all(word in message for word in [name, *words]), message


def test_files_of_weights_lie_beside_the_network_unless_others_are_given(heddle):
    text = 'x: f32[1, 3] = input\nweights "a.txt"\nk = weights[out: 2, in: 3]\nweights "b.bin"\n'
    write(heddle, "net.net", text + "y = dense(x, k, bias = weights[2])\noutput y")
    (heddle.folder / "others").mkdir()
    for folder, factor in (heddle.folder, 1), (heddle.folder / "others", 2):
        np.savetxt(folder / "a.txt", factor * KERNEL.T)
        (factor * BIAS).tofile(folder / "b.bin")
    np.testing.assert_array_equal(weights_as_read(heddle), FLAT)
    np.testing.assert_array_equal(weights_as_read(heddle, "--weights", "others"), 2 * FLAT)
    assert "network's folder" in refusal(heddle, f'weights "{heddle.folder}/b.bin"\n' + DENSE)
    assert "network's folder" in refusal(heddle, 'weights "others/../b.bin"\n' + DENSE)


def test_changed_weights_are_noticed_and_absent_ones_are_not_invented(heddle):
    path = write(heddle, "net.net", DENSE)
    x = np.ones((1, 3), np.float32)
    for factor in 1, 2:
        write(heddle, "w.bin", (factor * FLAT).tobytes())
        assert_close(
            heddle.run(path, {"x": x}, flags=["--weights", "w.bin"]), {"fc": factor * (x @ KERNEL + BIAS)}
        )
    assert "has no weights" in heddle.refusal(path, {"x": x})


# ---- The language ----


def test_layers_against_onnx_runtime(heddle, device):
    text = """\ufeffversion 1\r
    weights "w.npz"
    x0: f32[batch, height, width, 3] = input
    x = channels_first(div(x0, 2))
    conv = conv(x, bias = weights[4], weights[width: 2, height: 3, out: 4, in: 3],
                stride = 2, padding = "same")
    x = batch_norm(conv, mean = weights[4], variance = weights[4], bias = weights[4], scale = weights[4],
                   epsilon = 0.1)
    x = concat(x, relu(x), max_pool(x, window = 3, padding = 1), axis = 1)
    output "first" = flatten(x, order = "channels_first")
    output "last" = flatten(x, order = "channels_last")
    output "rows" = reshape(transpose(x0, order = [0, 3, 1, 2]), shape = [batch * 3, height * width])
    """
    net = Net()
    bias, kernel, mean, shift, scale = net.values(4), net.values(4, 3, 3, 2), *net.values(3, 4)
    variance = np.abs(net.values(4))
    np.savez(heddle.folder / "w.npz", bias, kernel.transpose(3, 2, 0, 1), mean, variance, shift, scale)
    turned = net.node("Transpose", net.input(2, 6, 5, 3), perm=[0, 3, 1, 2])
    x = net.node("Conv", net.node("Div", turned, 2.0), kernel, bias, strides=[2, 2], auto_pad="SAME_UPPER")
    x = net.node("BatchNormalization", x, scale, shift, mean, variance, epsilon=0.1)
    pooled = net.node("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4)
    x = net.node("Concat", x, net.node("Relu", x), pooled, axis=1)
    net.check("Flatten", x)
    net.check("Flatten", net.node("Transpose", x, perm=[0, 2, 3, 1]))
    net.check("Reshape", turned, [6, 30])
    want = dict(zip(["first", "last", "rows"], net.expected().values(), strict=True))
    assert_close(heddle.run(write(heddle, "net.net", text), net.feeds, device), want)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("y = flatten(x)", ["layer 'y' (line 2)", "channels_first", "channels_last"]),
        ("y = conv(x, weights[4, 2, 3, 3])", ["layer 'y'", "out: N, in: N, height: N, width: N"]),
        ("y = conv(x, weights[out: 4, in: 2, height: 3, height: 3])", ["must name these axes"]),
        ("y = conv(x, weights[out: 4, 2, 3, 3])", ["net.net:2:", "all of the axes"]),
        ("y = conv(x, weights[out: 4, in: 3, height: 1, width: 1])", ["layer 'y'", "has 2 channels"]),
        ("y = conv(x, weights[out: 4, in: 2, height: 1, width: 1], bias = weights[3])", ["needs 4", "has 3"]),
        ('y = max_pool(x, window = 2, padding = "full")', ["'padding'"]),
        ("y = batch_norm(x, mean = weights[2], variance = weights[2])", ["'epsilon'"]),
        ("y = transpose(x, order = [0, 1, 1, 2])", ["each of the 4 axes once"]),
        ("y = relu(z)", ["net.net:2:10", "'z'"]),
        ("y = rleu(x)", ["'rleu'", "--ops"]),
        ("y = relu(x, x)", ["takes 1 tensor, and is given 2"]),
        ("y: f32[1, 2, 5, 4] = relu(x)", ["is f32[1, 2, 5, 5]", "declared as f32[1, 2, 5, 4]"]),
        ("y = add(x, constant f32[2](1))", ["needs 2 numbers, and has 1"]),
        ("y = input", ["needs a type and a shape"]),
        ("y = x\noutput y", ["two outputs called 'y'"]),
        ("y = " + "relu(" * 300, ["nested"]),
    ],
)
def test_faults_in_the_text(heddle, line, words):
    message = refusal(heddle, f"x: f32[1, 2, 5, 5] = input\n{line}\noutput y\n")
    assert all(word in message for word in words), message


def test_a_later_version_is_refused(heddle):
    assert "version" in refusal(heddle, "version 2\n" + DENSE)


# ---- Printing ----


@pytest.mark.parametrize("name", ["m.npz", "m.npy", "m.txt"])
def test_saved_weights_read_back_under_any_name(heddle, name):
    net = Net()
    net.check("MatMul", net.input(2, 30), net.weight(30, 5))
    shown = heddle("show", "graph", net.save(heddle.folder / "m.onnx"), "--save-weights", name)
    assert_close(heddle.run(write(heddle, "m.net", shown.stdout), net.feeds), net.expected())


def test_a_printed_graph_reads_back(heddle):
    net = Net()
    shared = net.weight(4, 4, 1, 1)
    x = net.node("Conv", net.input(1, 3, 6, 6), net.weight(4, 3, 3, 3), net.weight(4), name='a "b"\\\n# c')
    x = net.node("ConvTranspose", net.node("Conv", x, shared), shared, strides=[2, 1])
    x = net.node("Clip", net.node("Mul", x, np.float32(1 / 3)), np.float32("-inf"), np.float32(0.1))
    net.check("Gemm", net.node("Flatten", x), net.weight(5, 112), transB=1)
    net.check("Max", net.input(3, dtype=np.int64), np.array([np.iinfo(np.int64).min, 5, 0]))
    net.check("Add", net.input(2, 3, dtype=np.float16), net.weight(2, 3, dtype=np.float16))
    net.output(net.weight(7))
    first = heddle("show", "graph", net.save(heddle.folder / "m.onnx"), "--save-weights", "m.safetensors")
    assert first.returncode == 0, first.stderr
    path = write(heddle, "m.net", first.stdout)
    assert_close(heddle.run(path, net.feeds), net.expected())
    again = heddle("show", "graph", path, "--save-weights", "again.safetensors")
    assert again.stdout == first.stdout.replace("m.safetensors", "again.safetensors")

    bare = heddle("show", "graph", "m.onnx").stdout
    assert bare == first.stdout.replace('weights "m.safetensors"\n', "")
    assert heddle("show", "graph", write(heddle, "bare.net", bare)).stdout == bare
