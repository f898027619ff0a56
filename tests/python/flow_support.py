"""Building the subgraphs of If, Loop and Scan."""

from typing import Any

from onnx import GraphProto, TensorProto, helper
from support import Net

FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


class FlowNet(Net):
    bodies = 0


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
