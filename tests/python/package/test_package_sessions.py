"""Declaring state, and the lives of sessions. test_package_random_sessions.py has their values."""

import gc
import threading

import heddle
import numpy as np
import pytest
from nets import assert_near, dense, normal
from stateful_nets import WORDS, NamedNet, decoder, fixed_cache, positive_values, recurrent


def accumulator(folder, before="h", after="hn", shape=("batch", 3), **options):
    net = NamedNet()
    total = net.node("Add", net.port("x", ["batch", 3]), net.port(before, shape))
    net.give("y", net.node("Neg", total), ["batch", 3])
    net.give(after, total, shape)
    return heddle.compile(net.save(folder / "model.onnx"), **{"device": "cpu", "state": "auto", **options})


def test_another_batch_is_blamed_on_the_state(tmp_path):
    session = accumulator(tmp_path).session()
    x = normal(2, 3)
    session(x)
    with pytest.raises(heddle.InvalidError, match="input 'x' has a batch of 5, but state 'h' has one of 2"):
        session(normal(5, 3))
    assert_near(session(x), -2 * x)


@pytest.mark.parametrize(
    ("before", "after", "state"),
    [
        ("state", "stateN", "auto"),
        ("cache_last_time", "cache_last_time_next", "auto"),
        ("in_cache0", "out_cache0", "auto"),
        ("past_key_3", "present_key_3", "auto"),
        ("a:0", "b:0", "a:0=b:0"),
        ("old.1.sum", "1.sum.new", "old.*=*.new"),
        ("u", "v@w", {"u": "v@w"}),
    ],
)
def test_pairs_are_found(tmp_path, before, after, state):
    session = accumulator(tmp_path, before, after, state=state).session()
    assert [[port.name for port in each] for each in (session.inputs, session.outputs, session.states)] == [
        ["x"],
        ["y"],
        [before],
    ]
    x = normal(2, 3)
    assert_near(session(x), -x)
    assert_near(session(x), -2 * x)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ("auto", "the usual names"),
        ("u", "INPUT=OUTPUT"),
        ("u=v,", "INPUT=OUTPUT"),
        ("u=w", "no input 'u' with an output 'w'"),
        ("*=v", r"one \* on each side"),
        ("u=v,x=v", "in two pairs"),
        ("u=v@1", "no free axis 1"),
    ],
)
def test_a_wrong_declaration_is_refused(tmp_path, state, cause):
    with pytest.raises(heddle.InvalidError, match=cause):
        accumulator(tmp_path, "u", "v", state=state)


@pytest.mark.parametrize(("state", "shape"), [("h=hn", (1, 3)), ("h=hn@0", (0, 3)), ("h=hn@none", (1, 3))])
def test_the_growing_axis_can_be_named(tmp_path, state, shape):
    assert accumulator(tmp_path, state=state).session().read()["h"].shape == shape


def test_a_model_with_no_state_has_no_session(tmp_path):
    with pytest.raises(heddle.InvalidError, match="has no state"):
        heddle.compile(dense(tmp_path / "model.onnx")[0], device="cpu").session()


def test_an_output_that_cannot_be_the_next_input_is_refused(tmp_path):
    net = NamedNet()
    net.give("hn", net.node("Concat", net.port("h", [2]), net.port("x", [2]), axis=0), [4])
    session = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu", state="auto").session()
    with pytest.raises(heddle.InvalidError, match="cannot have the extent 4 of the output"):
        session(normal(2))
    assert session.read()["h"].shape == (2,)


@pytest.mark.parametrize("wrong", [np.ones(3, np.float32), np.ones((2, 1), np.float32), "text"])
def test_a_refused_value_keeps_the_others_from_being_written(tmp_path, wrong):
    net = NamedNet()
    x = net.port("x", [2])
    for name in "hc":
        net.give(f"{name}n", net.node("Add", net.port(name, [2]), x), [2])
    session = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu", state="auto").session()
    with pytest.raises(heddle.InvalidError, match=r"'c'|c takes"):
        session.write({"h": np.ones(2, np.float32), "c": wrong})
    assert not session.read()["h"].any()


def test_wrong_values_and_names_change_nothing(tmp_path):
    session = accumulator(tmp_path).session()
    session(normal(2, 3))
    for states, cause in [
        ({"h": normal(2, 4)}, "extent 4"),
        ({"h": normal(2, 3) + 1, "g": 0}, "no state 'g'"),
    ]:
        with pytest.raises(heddle.InvalidError, match=cause):
            session.write(states)
    with pytest.raises(heddle.InvalidError, match="5, 3"):
        session(normal(5, 3))
    assert_near(session.read("h")["h"], normal(2, 3))


def test_a_session_may_have_no_other_ports(tmp_path):
    net = NamedNet()
    net.give("next_count", net.node("Add", net.port("count", []), 1.0), [])
    session = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu", state="auto").session()
    assert [session() for _ in range(3)] == [()] * 3
    assert session.read() == {"count": 3}


@pytest.mark.parametrize("make", [decoder, recurrent, fixed_cache, positive_values])
def test_the_model_itself_still_takes_every_input(tmp_path, device, make):
    net, random = make(), np.random.default_rng(0)
    model = heddle.compile(net.save(tmp_path), device=device, state="auto")
    states, _ = net.step(net.zeros(2), inputs := net.draw(random, 2, 0))
    inputs = net.draw(random, 2, inputs["input_ids"].shape[1] if net.axis else 0)
    got = model.run(inputs | states)
    states, outputs = net.step(states, inputs)
    for name, want in (outputs | {net.pairs[name]: each for name, each in states.items()}).items():
        assert_near(got[name], want)


@pytest.mark.parametrize(("make", "rounded"), [(decoder, 4), (recurrent, 0), (fixed_cache, 1)])
def test_what_products_read_is_stored_in_16_bits(tmp_path, make, rounded):
    net = make()
    session = heddle.compile(net.save(tmp_path), device="cpu", state="auto", precision="f16").session()
    for seed in range(2):
        session.run(net.draw(np.random.default_rng(seed), 1, session.length))
    states = session.read().values()
    assert all(each.any() for each in states)
    assert sum(np.array_equal(each, each.astype(np.float16)) for each in states) == rounded


def test_closing_either_ends_a_session(tmp_path):
    model = accumulator(tmp_path)
    with model.session() as first:
        second = model.session()
    with pytest.raises(heddle.InvalidError, match="the session is closed"):
        first(normal(1, 3))
    assert_near(second(normal(1, 3)), -normal(1, 3))
    model.close()
    with pytest.raises(heddle.InvalidError, match="the model is closed"):
        second.reset()
    second.close()


def test_a_session_outlives_the_name_of_its_model(tmp_path):
    session = accumulator(tmp_path).session()
    gc.collect()
    assert_near(session(normal(1, 3)), -normal(1, 3))


def test_threads_make_use_and_drop_sessions(tmp_path):
    model, sums = accumulator(tmp_path), []

    def work(step):
        for _ in range(50):
            session = model.session()
            sums.append([session(np.full((1, 3), step, np.float32))[0, 0] / step for _ in range(4)])

    threads = [threading.Thread(target=work, args=(step,)) for step in (1, 2, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sums == [[-1, -2, -3, -4]] * 150


def test_a_session_takes_tensors_on_the_gpu(tmp_path, present_apis):
    torch = pytest.importorskip("torch")
    if "cuda" not in present_apis:
        pytest.skip("no cuda device")
    net, random = decoder(), np.random.default_rng(0)
    session = heddle.compile(net.save(tmp_path), device="cuda:0", state="auto").session()
    states = net.zeros(1)
    for step in range(12):
        inputs = net.draw(random, 1, session.length)
        states, outputs = net.step(states, inputs)
        with torch.cuda.stream(torch.cuda.Stream()):
            on_gpu = {name: torch.from_numpy(each).cuda() for name, each in inputs.items()}
            if step % 5 == 4:
                session.run(on_gpu | {"input_ids": on_gpu["input_ids"] + WORDS})
                with pytest.raises(heddle.InvalidError, match="undone"):
                    session.run(on_gpu)
            logits = session.run(on_gpu)["logits"]
            np.testing.assert_allclose(logits.cpu().numpy(), outputs["logits"], atol=1e-3)
    for name, got in session.read().items():
        np.testing.assert_allclose(got, states[name], atol=1e-3)


def test_outputs_that_grow_reuse_memory_that_nothing_refers_to(tmp_path):
    """As in the usual loop, which hands each output back."""
    net = NamedNet()
    net.give(
        "present",
        net.node("Concat", net.port("past", ["length", 8192]), net.port("x", [1, 8192]), axis=0),
        None,
    )
    net.give("y", net.node("Neg", "x"), None)
    model = heddle.compile(net.save(tmp_path / "model.onnx"), device="cpu")
    cache, kept, addresses = np.zeros((40, 8192), np.float32), [], set()
    for step in range(1, 9):
        cache, _ = model(cache, np.full((1, 8192), step, np.float32))
        addresses.add(cache.ctypes.data)
        if step == 3:
            kept = cache[-1]
            kept += 100
    assert cache[40:, 0].tolist() == [1, 2, 103, 4, 5, 6, 7, 8]
    cache[:] = 0
    assert (kept == 103).all()
    assert len(addresses) <= 4
