"""Forks, exits and Ctrl-C. Each case is a program of its own, whose limit on time only catches a hang."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest
from onnx import TensorProto, helper
from support import Net

PRELUDE = """
import multiprocessing, os, signal, sys, threading, time, heddle, numpy as np
signal.signal(signal.SIGINT, signal.default_int_handler)
device = sys.argv[1]

def check(model, size=8):
    x = np.arange(size, dtype="f")
    assert (model(x) == 2 * x).all()

def forever(work):
    has_begun = threading.Event()
    def repeat():
        while True:
            has_begun.set()
            work()
    threading.Thread(target=repeat, daemon=True).start()
    has_begun.wait()

def in_child(work):
    "What a forked child's error says, or 'works'. The child leaves through the usual exit."
    reader, writer = os.pipe()
    if not os.fork():
        signal.alarm(60)
        try:
            work()
            os.write(writer, b"works")
        except heddle.Error as error:
            os.write(writer, str(error).encode())
        sys.exit()
    assert os.wait()[1] == 0
    os.close(writer)
    return os.read(reader, 1000).decode()

def interrupt(work):
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        work()
    except KeyboardInterrupt:
        return
    raise AssertionError("it was not interrupted")
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "double.net").write_text('x: f32[n] = input\noutput "y" = add(x, x)\n')

    def run(code, device="cpu"):
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(code), device]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120, check=False)
        assert done.returncode == 0, done.stderr

    return run


def test_a_child_runs_a_cpu_model_that_another_thread_was_running(python):
    python("""
        model = heddle.compile("double.net", device=device, threads=2)
        check(model, 1 << 20)
        forever(lambda: check(model, 1 << 20))
        for size in 1 << 20, 5, 1 << 20:
            assert in_child(lambda: check(model, size)) == "works"
    """)


def test_a_child_of_a_compiling_process_works_or_says_why_not(python):
    python("""
        model = heddle.compile("double.net", device=device, no_cache=True, exact_shapes=True)
        sizes = iter(range(1, 10**9))
        forever(lambda: check(model, next(sizes)))
        for turn in range(4):
            for get in lambda: model, lambda: heddle.compile("double.net", device=device):
                said = in_child(lambda: check(get(), 10**5))
                assert said == "works" or "was forked while" in said, said
    """)


def test_a_child_keeps_out_of_its_parents_driver(python, device):
    python(
        """
        model = heddle.compile("double.net", device=device)
        check(model)
        for work in lambda: check(model), lambda: check(heddle.compile("double.net", device=device)):
            said = in_child(work)
            assert said == "works" if device == "cpu" else "was forked after" in said, said
        assert in_child(model.close) == "works"
        assert in_child(lambda: check(heddle.compile("double.net", device="cpu"))) == "works"
        check(model)
        """,
        device,
    )


def test_workers_that_are_forked_first_use_any_device(python, device):
    python(
        """
        def work(size):
            check(heddle.compile("double.net", device=device), size)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, [3, 4])
        """,
        device,
    )


@pytest.mark.parametrize("seconds", [0.02, 0.1])
def test_exiting_while_another_thread_compiles(python, device, seconds):
    python(
        f"""
        sizes = iter(range(1, 10**9))
        forever(lambda: check(heddle.compile("double.net", device=device, no_cache=True), next(sizes)))
        time.sleep({seconds})
        """,
        device,
    )


def test_ctrl_c_stops_a_loop(python, tmp_path, device):
    declare = helper.make_tensor_value_info
    body = helper.make_graph(
        [helper.make_node("Identity", ["c"], ["c2"]), helper.make_node("Neg", ["s"], ["s2"])],
        "body",
        [
            declare("i", TensorProto.INT64, []),
            declare("c", TensorProto.BOOL, []),
            declare("s", TensorProto.FLOAT, [1]),
        ],
        [declare("c2", TensorProto.BOOL, []), declare("s2", TensorProto.FLOAT, [1])],
    )
    net = Net()
    net.check("Loop", net.input(dtype=np.int64), np.bool_(True), net.input(1), body=body)
    net.save(tmp_path / "loop.onnx")
    python(
        """
        model, x = heddle.compile("loop.onnx", device=device), np.ones(1, "f")
        for is_compiled in False, True:
            interrupt(lambda: model(np.array(10**15), x))
            assert model(np.array(3), x) == -1
        """,
        device,
    )


def test_ctrl_c_stops_a_compile(python, tmp_path):
    """Compiling takes the least of 2^22 cosines for each of the input's elements."""
    net = Net()
    x = net.feed(net.values(1), ["n"])
    count = net.node("Mul", net.node("Size", x), np.int64(1 << 22))
    terms = net.node("Cast", net.node("Range", np.int64(0), count, np.int64(1)), to=TensorProto.FLOAT)
    net.check("Add", x, net.node("ReduceMin", net.node("Cos", terms)))
    net.save(tmp_path / "slow.onnx")
    python("""
        model, large = heddle.compile("slow.onnx", device=device), np.ones(1000, "f")
        interrupt(lambda: model(large))
        interrupt(lambda: model(large, out=np.empty_like(large)))
        interrupt(lambda: heddle.export("slow.onnx", "slow.hdb", device=device, shapes=[1000]))
        assert abs(model(np.ones(1, "f"))[0]) < 1e-5
        assert not [name for name in os.listdir() if "hdb" in name]
    """)
