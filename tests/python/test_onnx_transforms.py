"""Sorting, Einsum, Fourier transforms and the finer functions, against NumPy."""

import numpy as np
from support import Net, assert_close


def test_top_k_is_a_stable_sort(heddle, device):
    net = Net()
    values = np.round(net.values(2, 150) * 9)
    values[0, [5, 100, 140]] = np.nan, -np.inf, np.inf
    _, where = net.multiple(2, "TopK", net.feed(values), [150], largest=0)
    net.output(where)
    assert_close(heddle.run(net, device=device), {where: np.argsort(values, kind="stable")})


def test_top_k_of_integers_along_any_axis(heddle):
    net = Net()
    extremes = np.int64([[-(2**63), 2**63 - 1, 0, -(2**63), 2**62 + 1, 2**62]])
    net.output(*net.multiple(2, "TopK", net.feed(extremes), [6]))
    net.output(*net.multiple(2, "TopK", net.input(2, 300, 3, dtype=np.int32), [5], axis=1, largest=0))
    net.output(*net.multiple(2, "TopK", net.input(3, 4), [0]))
    heddle.compare(net)


def test_einsum(heddle):
    net, want = Net(), {}
    for equation, *shapes in [
        ("bhqd, bhkd -> bhqk", (2, 3, 4, 5), (2, 3, 2, 5)),
        ("...ij,...jk", (2, 1, 3, 4), (5, 4, 2)),
        ("iji->j", (3, 2, 3)),
        ("bA", (2, 3)),
        ("ab,bc,cd,e->da", (2, 3), (3, 4), (4, 5), (2,)),
        ("ij,j,->ji", (3, 1), (4,), ()),
    ]:
        arrays = [net.values(*shape) for shape in shapes]
        want[net.check("Einsum", *map(net.feed, arrays), equation=equation)] = np.einsum(equation, *arrays)
    assert_close(heddle.run(net), want)


def parts(spectrum):
    return np.stack([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)


def test_fourier_transforms(heddle):
    """The lengths are short, split into factors, and prime."""
    net, want = Net(), {}
    real, both = net.values(2, 1031, 1), net.values(2, 6, 3, 2)
    x, z, numbers = net.feed(real), net.feed(both), both[..., 0] + 1j * both[..., 1]
    want[net.check("DFT", x, 1200, onesided=1)] = parts(np.fft.rfft(real[..., 0], 1200))
    want[net.check("DFT", x)] = parts(np.fft.fft(real[..., 0]))
    want[net.check("DFT", z, 5, 1, inverse=1)] = parts(np.fft.ifft(numbers, 5, 1))
    want[net.check("DFT", z, inverse=1, onesided=1)] = parts(np.fft.irfft(numbers))[..., :1]
    frames = np.lib.stride_tricks.sliding_window_view(real[..., 0], 16, 1)[:, ::300] * np.hanning(17)[:-1]
    want[net.check("STFT", x, 300, net.node("HannWindow", 16))] = parts(np.fft.rfft(frames))
    assert_close(heddle.run(net), want)


def test_functions_keep_their_digits_near_zero_and_far_from_it(heddle, device):
    net = Net(opset=29)
    values = np.float32([-89, -3, -0.9, -1e-3, -1e-9, 0, 2e-7, 0.3, 1.001, 20, 89, 1e30])
    functions = {"Log1p": np.log1p, "Expm1": np.expm1, "Sinh": np.sinh, "Cosh": np.cosh}
    functions |= {"Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh}
    x = net.feed(values)
    y = net.check("Concat", *(net.node(op, x) for op in functions), axis=0)
    with np.errstate(all="ignore"):
        want = np.concatenate([f(values.astype(np.float64)) for f in functions.values()]).astype(np.float32)
    np.testing.assert_allclose(heddle.run(net, device=device)[y], want, rtol=2e-6)


def test_determinants_need_no_pivot(heddle):
    net = Net()
    matrices = net.values(3, 4, 4)
    matrices[0], matrices[1, :, 0] = np.eye(4)[[1, 2, 3, 0]], 0
    y = net.check("Det", net.feed(matrices))
    assert_close(heddle.run(net), {y: np.linalg.det(matrices)})
