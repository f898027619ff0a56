"""Building the subgraphs of If, Loop and Scan."""

import json
from typing import Any

from onnx import GraphProto, TensorProto, helper
from support import Heddle, Net

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


class FlowNet(Net):
    bodies = 0


class RandomNet:
    """The start of a class that grows a net from a seed."""

    def __init__(self, seed: int) -> None:
        self.net = FlowNet(seed=seed)
        self.random = self.net.random

    def pick(self, options: list[Any]) -> Any:
        return options[self.random.integers(len(options))]


class Body:
    """A subgraph: the nodes that are added to the net between its creation and `end`."""

    def __init__(self, net: FlowNet, *inputs: tuple[int, list[int] | None]) -> None:
        self.net, self.first = net, len(net.graph.node)
        net.bodies += 1
        self.prefix = f"body{net.bodies}"
        self.inputs = [f"{self.prefix}_in{index}" for index in range(len(inputs))]
        self.declared = [
            helper.make_tensor_value_info(name, element, shape)
            for name, (element, shape) in zip(self.inputs, inputs, strict=True)
        ]

    def node(self, op: str, *inputs: Any, **attributes: Any) -> str:
        name = f"{self.prefix}_{op}_{len(self.net.graph.node)}"
        return self.net.node(op, *inputs, name=name, **attributes)

    def end(self, *outputs: str) -> GraphProto:
        results = [helper.make_empty_tensor_value_info(self.node("Identity", each)) for each in outputs]
        graph = helper.make_graph(self.net.graph.node[self.first :], self.prefix, self.declared, results)
        del self.net.graph.node[self.first :]
        return graph


def loop_body(net: FlowNet, carried: int = 1) -> Body:
    return Body(net, (INT64, []), (BOOL, []), *[(FLOAT, None)] * carried)


def branch(net: FlowNet, op: str, *inputs: Any, **attributes: Any) -> GraphProto:
    body = Body(net)
    return body.end(body.node(op, *inputs, **attributes))


def total(builder: Net | Body, x: str) -> str:
    return builder.node("ReduceSum", x, keepdims=0)


def bench(heddle: Heddle, net: Net, device: str = "cpu") -> Any:
    heddle.attempt(net, None, "--device", device)
    inputs = [f"--input={name}=input{index}.npy" for index, name in enumerate(net.feeds)]
    done = heddle("bench", "model.onnx", "--device", device, "--runs=1", "--json", "--profile", *inputs)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def is_one_plan(heddle: Heddle, net: Net, device: str = "cpu") -> bool:
    has_host_steps = any(launch["kernel"] == "host" for launch in bench(heddle, net, device)["profile"])
    inputs = [f"--input={name}=input{index}.npy" for index, name in enumerate(net.feeds)]
    return not has_host_steps and "# the rest" not in heddle("show", "graph", "model.onnx", *inputs).stdout
