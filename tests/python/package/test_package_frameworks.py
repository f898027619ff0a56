"""Tensors of PyTorch and CuPy. Each test skips where its library or its device is absent."""

import heddle
import numpy as np
import pytest
from nets import assert_near, dense, normal, sum_and_difference
from support import Net

SPIN_CYCLES = 100_000_000


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def gpu(present_apis):
    if "cuda" not in present_apis:
        pytest.skip("no cuda device")
    return "cuda:0"


def test_torch_on_the_host(tmp_path, torch, device):
    path, function = dense(tmp_path / "model.onnx")
    model = heddle.compile(path, device=device)
    x = torch.from_numpy(normal(3, 8))
    for form in (x, x.T.contiguous().T, x.clone().requires_grad_()):
        assert_near(model(form).numpy(), function(x.numpy()))
    y = torch.zeros(3, 4)
    assert model(x, out=y) is y
    assert_near(y.numpy(), function(x.numpy()))


def test_torch_follows_the_current_stream(tmp_path, torch, gpu):
    """The stream is busy, and fills the input late. A run on any other would read zeros."""
    path, function = dense(tmp_path / "model.onnx")
    model = heddle.compile(path, device=gpu)
    source = torch.from_numpy(normal(3, 8)).to(gpu)
    model(source)
    for stream in (torch.cuda.Stream(), torch.cuda.default_stream(), torch.cuda.Stream()):
        x = torch.zeros_like(source)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(SPIN_CYCLES)
            x.copy_(source)
            y = model(x)
            assert y.device == x.device
            assert_near((2 * y).cpu().numpy(), 2 * function(normal(3, 8)))


@pytest.mark.parametrize("is_warm", [True, False])
def test_a_graph_captures_calls(tmp_path, torch, gpu, is_warm):
    path, function = dense(tmp_path / "model.onnx")
    model = heddle.compile(path, device=gpu)
    x, graph, side = torch.zeros(3, 8, device=gpu), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    if is_warm:
        model(x)
    with torch.cuda.graph(graph):
        side.wait_stream(torch.cuda.current_stream())
        y = model(2 * x) + 1
        with torch.cuda.stream(side):
            z = model(x)
        torch.cuda.current_stream().wait_stream(side)
    for scale in (1, -3):
        values = scale * normal(3, 8)
        x.copy_(torch.from_numpy(values))
        graph.replay()
        assert_near(model(-values), function(-values))
        assert_near(y.cpu().numpy(), function(2 * values) + 1)
        assert_near(z.cpu().numpy(), function(values))


def test_graphs_keep_the_sizes_that_they_captured(tmp_path, torch, gpu):
    path, function = dense(tmp_path / "model.onnx")
    model = heddle.compile(path, device=gpu, ranges="1..64x8")
    captured = []
    for rows in (49, 64):  # of one tier, and so of one plan
        x, graph = torch.from_numpy(normal(rows, 8)).to(gpu), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            captured.append((graph, x, model(x)))
    for graph, x, y in 2 * captured:
        y.zero_()
        graph.replay()
        queued = [(rows, model(torch.from_numpy(normal(rows, 8)).to(gpu))) for rows in (50, 55, 50)]
        assert_near(y.cpu().numpy(), function(x.cpu().numpy()))
        for rows, z in queued:
            assert_near(z.cpu().numpy(), function(normal(rows, 8)))


def test_a_run_on_the_host_follows_a_replay(tmp_path, torch, gpu):
    path, function = dense(tmp_path / "model.onnx")
    model = heddle.compile(path, device=gpu)
    x, graph = torch.from_numpy(normal(3, 8)).to(gpu), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.cuda._sleep(SPIN_CYCLES)
        y = model(x)
    y.zero_()
    graph.replay()
    model(normal(3, 8))
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_near(y.cpu().numpy(), function(normal(3, 8)))


def test_a_shape_stays_on_the_host(tmp_path, torch, gpu):
    net = Net()
    net.check("Reshape", net.node("Neg", net.input(6)), net.feed(np.array([2, 3])))
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device=gpu)
    x = torch.arange(7.0, device=gpu)[1:]
    assert model(x, [3, 2]).tolist() == [[-1, -2], [-3, -4], [-5, -6]]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = model(x, [2, 3])
    x.neg_()
    graph.replay()
    assert y.tolist() == [[1, 2, 3], [4, 5, 6]]
    with pytest.raises(heddle.InvalidError, match="x1"):
        model(x, torch.tensor([3, 2], device=gpu))


def test_a_tensor_in_the_wrong_place_is_refused(tmp_path, torch, gpu):
    path, x = sum_and_difference(tmp_path / "model.onnx"), torch.ones(2, 3, device=gpu)
    with pytest.raises(heddle.InvalidError, match="x0 is on cuda:0, but the model runs on cpu"):
        heddle.compile(path, device="cpu")(x, x)
    with pytest.raises(heddle.InvalidError, match="x1 is in host memory"):
        heddle.compile(path, device=gpu)(x, x.cpu())


def test_cupy_waits_for_a_tensor_on_another_stream(tmp_path, torch, gpu):
    cupy = pytest.importorskip("cupy")
    model = heddle.compile(sum_and_difference(tmp_path / "model.onnx"), device=gpu)
    a, b = cupy.asarray(normal(2, 3)), torch.zeros(2, 3, device=gpu)
    model(a, b)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
        torch.cuda._sleep(SPIN_CYCLES)
        b.fill_(5)
        total, _ = model(a, b)
        assert isinstance(total, cupy.ndarray)
        assert_near(total.get(), normal(2, 3) + 5)


def test_a_queued_run_reports_an_index_at_the_next_wait(tmp_path, torch, gpu):
    net = Net()
    table = net.values(4, 3)
    net.check("Gather", table, net.feed(np.array([0, 1]), ["tokens"]), name="lookup")
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device=gpu)
    right, wrong = torch.tensor([3, 0], device=gpu), torch.tensor([3, 4], device=gpu)
    model(right)
    for waiting_call in (model.wait, lambda: model(np.array([1, 2, 3]))):
        torch.cuda._sleep(SPIN_CYCLES)
        model(wrong)
        model(right)
        with pytest.raises(heddle.InvalidError, match=r"lookup.*but one is 4"):
            waiting_call()
        model.wait()
    model(wrong)
    torch.cuda.synchronize()
    with pytest.raises(heddle.InvalidError, match=r"an earlier run.*lookup"):
        model(right)
    assert_near(model(right).cpu().numpy(), table[[3, 0]])
