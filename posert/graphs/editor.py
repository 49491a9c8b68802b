"""Reading and rewriting an ONNX graph."""

from collections import defaultdict

import onnx
from onnx import helper, numpy_helper

from posert.arrays import Array

OPSET, IR_VERSION = 19, 9
WEIGHTED = ("Conv", "Gemm")
RESHAPING = ("MaxPool", "Resize", "Reshape", "Flatten", "Transpose", "Concat")
"""Operators that only move values, and so can work on integers at their input's scale."""


class Editor:
    """A graph with its connections looked up."""

    def __init__(self, data: bytes) -> None:
        self.model = onnx.load_model_from_string(data)
        self.graph = self.model.graph
        self.nodes = list(self.graph.node)
        self.constants = {tensor.name: tensor for tensor in self.graph.initializer}
        self.producers = {name: node for node in self.nodes for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in node.input:
                self.consumers[name].append(node)

    def kind(self, tensor: str) -> str:
        """Return the operator that makes a tensor, or an empty string."""
        return self.producers[tensor].op_type if tensor in self.producers else ""

    def source(self, tensor: str) -> str:
        """Return the first input of the node that makes a tensor."""
        return str(self.producers[tensor].input[0])

    def array(self, name: str) -> Array:
        """Return a constant's value."""
        return numpy_helper.to_array(self.constants[name])

    def constant(self, name: str, value: Array) -> str:
        """Add or replace a constant, and return its name."""
        if name not in self.constants:
            self.constants[name] = self.graph.initializer.add()
        self.constants[name].CopyFrom(numpy_helper.from_array(value, name))
        return name

    def serialise(self, nodes: list[onnx.NodeProto]) -> bytes:
        """Return the graph with these nodes, less whatever its outputs do not need."""
        needed, kept = {value.name for value in self.graph.output}, []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        constants = [tensor for name, tensor in self.constants.items() if name in needed]
        graph = helper.make_graph(kept[::-1], self.graph.name, self.graph.input, self.graph.output, constants)
        model = helper.make_model(graph, opset_imports=self.model.opset_import, ir_version=self.model.ir_version)
        return bytes(model.SerializeToString())
