"""Random nests of If, Loop and selections, against ONNX Runtime. Every tensor is a list of whole numbers."""

import numpy as np
import pytest
from flow_support import FLOAT, INT64, Body, RandomNet, loop_body, total


class Grower(RandomNet):
    def numbers(self):
        return self.random.integers(-3, 4, self.pick([2, 3, 40])).astype(np.float32)

    def condition(self, at, lists):
        x = self.pick(lists)
        measure = self.pick([total(at, x), at.node("Cast", at.node("Size", x), to=FLOAT)])
        return at.node("Greater", at.node("Mod", at.node("Abs", measure), 3.0, fmod=1), 0.5)

    def count(self, at, lists):
        whole = at.node("Cast", at.node("Abs", total(at, self.pick(lists))), to=INT64)
        return at.node("Add", at.node("Mod", whole, 3), 1)

    def add(self, at, lists, _):
        return [at.node("Mod", at.node("Add", self.pick(lists), total(at, self.pick(lists))), 5.0, fmod=1)]

    def constant(self, at, _lists, _):
        return [at.node("Neg", self.numbers())]

    def select(self, at, lists, _):
        x = self.pick(lists)
        kept = at.node("Compress", x, at.node("Greater", x, 0.0))
        return [at.node("Concat", kept, [1.0], axis=0), at.node("Unique", x)]

    def shorten(self, at, lists, _):
        return [at.node("Slice", self.pick(lists), [0], at.node("Reshape", self.count(at, lists), [1]))]

    def choose(self, at, lists, depth):
        condition, branches = self.condition(at, lists), {}
        for name in "then_branch", "else_branch":
            body = Body(self.net)
            branches[name] = body.end(self.grow(body, lists, depth + 1)[-1])
        return [at.node("If", condition, **branches)]

    def repeat(self, at, lists, depth):
        trips = self.pick([2, self.count(at, lists)])
        body = loop_body(self.net, 2)
        inner = self.grow(body, lists + body.inputs[2:] * 3, depth + 1)
        goes_on = self.pick([body.inputs[1], self.condition(body, inner)])
        graph = body.end(goes_on, inner[-1], self.pick(inner), total(body, self.pick(inner)))
        starts = self.pick(lists), self.pick(lists)
        return self.net.multiple(3, "Loop", trips, True, *starts, body=graph, name=f"{body.prefix}_loop")

    def grow(self, at, lists, depth):
        kinds = [self.add, self.add, self.constant, self.select, self.shorten]
        kinds += [self.choose, self.repeat] * (2 - depth)
        for _ in range(4 if depth == 0 else 2):
            lists = lists + self.pick(kinds)(at, lists[-6:], depth)
        return lists


@pytest.mark.parametrize("seed", range(5))
def test_random_control_flow(heddle, seed):
    grower = Grower(seed)
    net = grower.net
    net.output(*grower.grow(net, [net.feed(grower.numbers()) for _ in range(2)], 0)[2:])
    heddle.compare(net, tolerance=0)
