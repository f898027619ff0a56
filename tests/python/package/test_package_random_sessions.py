"""Random runs, cuts, resets, reads and writes on interleaved sessions, against the stateless loop."""

import heddle
import numpy as np
import pytest
from stateful_nets import KINDS

STEPS = 60


class Twins:
    """A session, and the states that it should have."""

    def __init__(self, model, net, random, tolerance):
        self.session, self.net, self.random, self.tolerance = model.session(), net, random, tolerance
        self.reset()

    @property
    def length(self):
        return 0 if self.net.axis is None else next(iter(self.states.values())).shape[self.net.axis]

    def expect(self, got, want):
        assert got.keys() == want.keys()
        for name in want:
            scale = self.tolerance * max(1, np.abs(want[name]).max(initial=0))
            np.testing.assert_allclose(got[name], want[name], rtol=0, atol=scale, strict=True, err_msg=name)

    def run(self):
        inputs = self.net.draw(self.random, self.batch, self.length)
        self.states, outputs = self.net.step(self.states, inputs)
        self.expect(self.session.run(inputs), outputs)
        self.is_new = False

    def fail(self):
        inputs = self.net.draw(self.random, self.batch, self.length)
        with pytest.raises(heddle.InvalidError, match="index must be" if self.net.spoil else "'x'"):
            self.session.run(self.net.spoil(inputs) if self.net.spoil else {"x": inputs["x"][None]})

    def cut(self):
        if self.net.axis is None:
            with pytest.raises(heddle.InvalidError, match="has no axis that grows"):
                self.session.cut(0)
            return
        kept = int(self.random.integers(0, self.length + 1))
        self.session.cut(kept)
        self.states = {name: each.take(range(kept), self.net.axis) for name, each in self.states.items()}

    def reset(self):
        self.session.reset()
        self.batch, self.is_new = int(self.random.integers(1, 3)), True
        self.states = self.net.zeros(self.batch)

    def read(self):
        if self.is_new:  # its batch is not known yet
            assert not any(each.any() for each in self.session.read().values())
        else:
            self.expect(self.session.read(), self.states)

    def write(self):
        shape = list(self.net.first_shape(self.batch))
        if self.net.axis is not None:
            shape[self.net.axis] = int(self.random.integers(0, 4))
        self.states = {name: self.random.standard_normal(shape, np.float32) for name in self.states}
        self.session.write(self.states)
        self.is_new = False


def exercise(model, net, seed, tolerance):
    random = np.random.default_rng(seed)
    all_twins = [Twins(model, net, random, tolerance) for _ in range(3)]
    actions = [Twins.run] * 7 + [Twins.read] * 2 + [Twins.fail, Twins.cut, Twins.reset, Twins.write]
    for _ in range(STEPS):
        twins = random.choice(all_twins)
        action = random.choice(actions)
        action(twins)
        if action is Twins.fail:
            twins.read()
        assert twins.session.length == twins.length
    for twins in all_twins:
        twins.read()


@pytest.mark.parametrize("kind", KINDS)
def test_sessions_follow_the_stateless_loop(tmp_path, device, kind):
    net = KINDS[kind]()
    with heddle.compile(net.save(tmp_path), device=device, state="auto") as model:
        assert [port.name for port in model.session().states] == list(net.pairs)
        for seed in range(3):
            exercise(model, net, seed, 1e-4)


@pytest.mark.parametrize("kind", ["decoder", "recurrent", "fixed_cache"])
def test_they_do_so_in_16_bits(tmp_path, device, kind):
    net = KINDS[kind](1) if kind == "decoder" else KINDS[kind]()
    with heddle.compile(net.save(tmp_path), device=device, state="auto", precision="f16") as model:
        exercise(model, net, 3, 1e-2)
