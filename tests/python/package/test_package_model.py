"""Loading and calling a model."""

import pickle
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import heddle
import numpy as np
import onnx
import pytest
from nets import assert_near, dense, normal, sum_and_difference
from support import Net


class Foreign:
    """A tensor of some other library, which speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.fixture
def pair(tmp_path):
    return heddle.compile(sum_and_difference(tmp_path / "pair.onnx"), device="cpu")


def test_each_batch_gets_its_own_answer(tmp_path, device):
    path, function = dense(tmp_path / "café=1.onnx")
    model = heddle.compile(path, device=device)
    assert model.device.api == device
    assert model.inputs == (heddle.Port("x0", "float32", ("batch", 8)),)
    inputs = [normal(1, 8), normal(2, 8), -normal(1, 8), normal(0, 8)]
    for got, x in zip([model(x) for x in inputs], inputs, strict=True):
        assert_near(got, function(x))


def test_several_inputs_and_outputs_by_order_and_by_name(pair):
    a, b = normal(2, 3), normal(3, 2).reshape(2, 3)
    assert_near(pair(a, b), (a + b, a - b))
    named = pair.run({"x1": b, "x0": a})
    assert list(named) == ["sum_0", "difference_0"]
    assert_near(named["difference_0"], a - b)


def misaligned(a):
    return np.frombuffer(b"\0" + a.tobytes(), a.dtype, offset=1).reshape(a.shape)


def read_only(a):
    return np.frombuffer(a.tobytes(), a.dtype).reshape(a.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a.astype(">f4"),
        lambda a: a.astype(np.float64),
        lambda a: pickle.loads(pickle.dumps(a)),
        np.ndarray.tolist,
        misaligned,
        read_only,
        Foreign,
    ],
)
def test_an_array_in_any_form_reads_alike(pair, form):
    a = normal(2, 3)
    assert_near(pair(form(a), 2 * a)[1], -a)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8", "int32", "int64", "uint8", "uint64"])
def test_types_pass_through(tmp_path, dtype):
    model = heddle.compile(sum_and_difference(tmp_path / "pair.onnx", dtype), device="cpu")
    a = np.arange(6, dtype=dtype).reshape(2, 3)
    np.testing.assert_array_equal(model(a, Foreign(a))[0], 2 * a, strict=True)


def test_bfloat16_and_scalars(tmp_path):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    net = Net()
    net.check("Neg", net.feed(np.zeros(3, bfloat16)))
    net.check("Not", net.feed(np.array(True)))
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu")
    negated, flag = model(np.array([1, -2.5, 3e30], bfloat16), False)
    np.testing.assert_array_equal(negated, np.array([-1, 2.5, -3e30], bfloat16), strict=True)
    assert flag.shape == () and flag.dtype == bool and flag


def test_values_are_never_changed_to_fit(tmp_path, pair):
    with pytest.raises(heddle.InvalidError, match="x0 takes float32, but was given uint8"):
        pair(np.ones((2, 3), np.uint8), normal(2, 3))
    narrow = heddle.compile(sum_and_difference(tmp_path / "narrow.onnx", np.int8), device="cpu")
    assert narrow(np.array([[100]]), [[-28]])[0] == 72
    for value in (np.array([[200]]), [[0.5]]):
        with pytest.raises(heddle.InvalidError, match="x0 takes int8, which cannot hold"):
            narrow(value, [[1]])


def test_values_that_decide_a_shape(tmp_path):
    net = Net()
    net.check("Reshape", net.input(6), net.feed(np.array([2, 3])))
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu")
    for shape in ([2, 3], [3, 2], [2, 3]):
        assert_near(model(normal(6), shape), normal(6).reshape(shape))


def test_an_output_whose_size_the_data_decides(tmp_path):
    net = Net()
    net.check("NonZero", net.input(4))
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu")
    results = [model(x) for x in ([0, 1, 0, 2], [0, 0, 0, 0], [3, 0, 0, 0])]
    assert [each.tolist() for each in results] == [[[1, 3]], [[]], [[0]]]


def test_out_is_written_in_place(pair):
    a = normal(2, 3)
    total, difference = np.zeros((2, 2, 3), np.float32)
    results = pair(a, 3 * a, out=(total, Foreign(difference)))
    assert results[0] is total
    assert_near((total, difference), (4 * a, -2 * a))
    with pytest.raises(heddle.InvalidError, match=r"sum_0 needs f32 of shape \(2, 3\)"):
        pair(a, a, out=(np.zeros((3, 2), np.float32), difference))
    with pytest.raises(heddle.InvalidError, match="overlaps"):
        pair(a, a, out=(a, difference))
    with pytest.raises(ValueError, match="read-only"):
        pair(a, a, out=(read_only(a), difference))


def test_errors_are_exceptions_that_name_the_cause(tmp_path, pair):
    a = normal(2, 3)
    (tmp_path / "cut.onnx").write_bytes((tmp_path / "pair.onnx").read_bytes()[:40])
    for kind, message, call in [
        (OSError, "absent.onnx", lambda: heddle.compile(tmp_path / "absent.onnx", device="cpu")),
        (ValueError, "cut.onnx", lambda: heddle.compile(tmp_path / "cut.onnx", device="cpu")),
        (heddle.UnavailableError, "cuda:99", lambda: heddle.compile(pair.path, device="cuda:99")),
        (ValueError, "'f16'.* not 'half'", lambda: heddle.compile(pair.path, precision="half")),
        (ValueError, "takes 2 inputs", lambda: pair(a)),
        (ValueError, "no input 'z'", lambda: pair.run({"z": a})),
        (ValueError, "for the input 'x1'", lambda: pair.run({"x0": a})),
        (ValueError, "x1", lambda: pair(a, a[0])),
        (ValueError, "x0 is not contiguous", lambda: pair(Foreign(a.T), a.T)),
        (NotImplementedError, "x0 has a type", lambda: pair(Foreign(a.astype(np.complex64)), a)),
        (NotImplementedError, "more than 12 axes", lambda: pair(np.zeros((1,) * 13, np.float32), a)),
    ]:
        with pytest.raises(kind, match=message) as raised:
            call()
        assert isinstance(pickle.loads(pickle.dumps(raised.value)), heddle.Error)
    with pytest.raises(TypeError, match="no option 'devise'"):
        heddle.compile(pair.path, devise="cpu")
    assert_near(pair(a, a)[0], 2 * a)
    pair.close()
    with pytest.raises(heddle.InvalidError, match="closed"):
        pair(a, a)


def test_a_note_is_a_warning_once(tmp_path, recwarn):
    (tmp_path / "other.sched").write_text('tuned on "another device" { kernel "relu" { relu: X = 1 } }')
    model = heddle.compile(dense(tmp_path / "model.onnx")[0], device="cpu", schedule=tmp_path / "other.sched")
    model(normal(1, 8)), model(normal(1, 8))
    assert [(each.category, "another device" in str(each.message)) for each in recwarn] == [
        (heddle.Note, True)
    ]


def test_a_call_keeps_no_reference(pair):
    a = normal(2, 3)
    kept = [weakref.ref(each) for each in (a, *pair(a, Foreign(a)), *pair(a, a))]
    del a
    assert [each() for each in kept] == [None] * 5


def test_threads_share_a_model(pair):
    inputs = [normal(64, 1 + index % 3) + index for index in range(300)]
    with ThreadPoolExecutor(4) as threads:
        for a, (total, _) in zip(inputs, threads.map(pair, inputs, inputs), strict=True):
            assert_near(total, 2 * a)


def test_a_run_releases_the_gil(tmp_path):
    """With this switch interval, the other thread advances only while this one has let go."""
    net = Net()
    net.check("MatMul", net.input(512, 512), net.input(512, 512))
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu", threads=1)
    a, y = np.ones((2, 512, 512), np.float32)
    model(a, a)
    seen_midway = threading.Event()

    def watch():
        while not done:
            if y[0, 0] != y[-1, -1]:
                seen_midway.set()
            time.sleep(0)

    interval, done = sys.getswitchinterval(), False
    sys.setswitchinterval(100)
    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for _ in range(2000):
            y[0, 0] = y[-1, -1] = 0
            model(a, a, out=y)
            if seen_midway.is_set():
                break
    finally:
        done = True
        watcher.join()
        sys.setswitchinterval(interval)
    assert seen_midway.is_set()


def test_devices():
    assert heddle.devices()[0].id == "cpu"
    assert {each.api for each in heddle.devices(with_unavailable=True)} == {"cpu", "cuda", "opencl"}


def test_the_onnx_backend(tmp_path, device):
    from heddle import backend

    path, function = dense(tmp_path / "model.onnx")
    assert backend.supports_device(device.upper()) and not backend.supports_device("CUDA:99")
    outputs = backend.prepare(onnx.load(path), device.upper(), rtol=0.1).run([normal(3, 8)])
    assert_near(outputs["y_0"], function(normal(3, 8)))
    node = onnx.helper.make_node("Clip", ["x", "", "top"], ["y"])
    (clipped,) = backend.run_node(node, [normal(5), np.float32(0)], device.upper(), opset_version=13)
    assert_near(clipped, np.minimum(normal(5), 0))


def test_an_engine_that_cannot_serve_is_a_warning(tmp_path):
    net = Net()
    net.check("Relu", net.input(1, 2, 3, 3))
    with pytest.warns(heddle.Note, match="cuDNN"):
        y = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu", engine="cudnn")(
            normal(1, 2, 3, 3)
        )
    assert_near(y, np.maximum(normal(1, 2, 3, 3), 0))


def test_a_model_runs_on_after_an_index_out_of_range(tmp_path, device):
    net = Net()
    table = net.values(4, 3)
    net.check("Gather", table, net.feed(np.array([0, 1])), name="lookup")
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device=device)
    with pytest.raises(heddle.InvalidError, match=r"lookup.*from -4 to 3, but one is 4"):
        model(np.array([3, 4]))
    assert_near(model(np.array([3, -4])), table[[3, 0]])
    model.wait()
