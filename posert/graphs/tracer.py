"""Writing an ONNX graph as array arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from posert.graphs.editor import IR_VERSION

_OPSET = 18  # the newest for which ONNX Runtime has every CUDA kernel
_END = 2**31 - 1


class Graph:
    """Gathers the nodes that arithmetic on its tensors makes."""

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._constants: dict[str, onnx.TensorProto] = {}

    def input(self, name: str, dtype: Any, *shape: int | str) -> Tensor:
        """Add an input. A side that varies is given by name."""
        value = helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        self._graph.input.append(value)
        return Tensor(self, name, value.type)

    def constant(self, value: Any, dtype: Any) -> Tensor:
        """Add a constant."""
        tensor = numpy_helper.from_array(np.asarray(value, dtype), f"constant{len(self._constants)}")
        self._constants[tensor.name] = tensor
        return Tensor(self, tensor.name, helper.make_tensor_type_proto(tensor.data_type, tensor.dims))

    def node(self, kind: str, inputs: Sequence[Tensor], outputs: int = 1, **attributes: Any) -> list[Tensor]:
        """Add a node, and return its outputs. Types or shapes that do not fit raise here."""
        names = [f"{kind}{len(self._graph.node)}.{place}" for place in range(outputs)]
        node = helper.make_node(kind, [each.name for each in inputs], names, **attributes)
        known = {each.name: self._constants[each.name] for each in inputs[1:] if each.name in self._constants}
        schema, types = onnx.defs.get_schema(kind, _OPSET), {each.name: each.type for each in inputs}
        inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, known)
        self._graph.node.append(node)
        return [Tensor(self, name, inferred[name]) for name in names]

    def serialise(self, **outputs: Tensor) -> bytes:
        """Finish the graph, with these outputs."""
        names = {tensor.name: name for name, tensor in outputs.items()}
        for node in self._graph.node:
            for ends in (node.input, node.output):
                ends[:] = [names.get(name, name) for name in ends]
        self._graph.output.extend(helper.make_value_info(name, tensor.type) for name, tensor in outputs.items())
        self._graph.initializer.extend(self._constants.values())
        model = helper.make_model(self._graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=IR_VERSION)
        return bytes(model.SerializeToString())


def _binary(kind: str, *, swapped: bool = False) -> Any:
    def apply(tensor: Tensor, other: Any) -> Tensor:
        return tensor.lifted(other).op(kind, tensor) if swapped else tensor.op(kind, other)

    return apply


class Tensor:
    """A value in a graph, which acts much as a numpy array does. Numbers and arrays beside it take its type."""

    __array_ufunc__ = None  # so that `array * tensor` comes here
    __add__ = __radd__ = _binary("Add")
    __mul__ = __rmul__ = _binary("Mul")
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)  # whole numbers round towards zero
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", swapped=True)
    __mod__, __matmul__, __lt__, __gt__ = map(_binary, ("Mod", "MatMul", "Less", "Greater"))

    def __init__(self, graph: Graph, name: str, kind: onnx.TypeProto) -> None:
        self.graph, self.name, self.type = graph, name, kind
        self.dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
        self.shape = tuple(side.dim_value for side in kind.tensor_type.shape.dim)
        """0 for a side that varies."""

    def lifted(self, value: Any, dtype: Any = None) -> Tensor:
        """Return a tensor as it is, and anything else as a constant."""
        return value if isinstance(value, Tensor) else self.graph.constant(value, dtype or self.dtype)

    def op(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        """Apply any operator with one output."""
        return self.graph.node(kind, [self, *map(self.lifted, others)], **attributes)[0]

    def _indexed(self, kind: str, *indices: Any, **attributes: Any) -> Tensor:
        return self.op(kind, *(self.lifted(each, np.int64) for each in indices), **attributes)

    def __neg__(self) -> Tensor:
        return self.op("Neg")

    def __getitem__(self, key: tuple[int | slice | None, ...]) -> Tensor:
        result, axis = self, 0
        for part in key:
            if part is None:
                result = result._indexed("Unsqueeze", [axis])
            elif isinstance(part, int):
                result, axis = result.take(part, axis), axis - 1
            elif part != slice(None):
                result = result._indexed("Slice", [part.start or 0], [part.stop or _END], [axis], [part.step or 1])
            axis += 1
        return result

    def astype(self, dtype: Any) -> Tensor:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def reshape(self, *row_shape: int) -> Tensor:
        """Reshape each row of the batch."""
        return self._indexed("Reshape", [0, *row_shape])

    def transpose(self, *axes: int) -> Tensor:
        return self.op("Transpose", perm=axes)

    def squeeze(self, axis: int) -> Tensor:
        return self._indexed("Squeeze", [axis])

    def take(self, indices: Any, axis: int) -> Tensor:
        return self._indexed("Gather", indices, axis=axis)

    def take_along(self, indices: Tensor, axis: int) -> Tensor:
        return self.op("GatherElements", indices, axis=axis)

    def reduce(self, kind: str, *axes: int, keepdims: bool = False) -> Tensor:
        """Take the Sum, Mean, Min or Max along some axes."""
        return self._indexed(f"Reduce{kind}", axes, keepdims=int(keepdims))

    def clip(self, least: Any, most: Any) -> Tensor:
        return self.op("Min", most).op("Max", least)

    def where(self, condition: Tensor, otherwise: Any) -> Tensor:
        """Return this where a condition holds."""
        return condition.op("Where", self, self.lifted(otherwise))

    def dot(self, other: Tensor) -> Tensor:
        """Multiply batches of small matrices in full FP32. A GPU gives MatMul TF32, which has three digits."""
        product: Tensor = self[:, :, :, None] * other[:, None]
        return product.reduce("Sum", 2)


def concatenate(tensors: Sequence[Tensor], axis: int = 1) -> Tensor:
    """Join tensors along an axis."""
    return tensors[0].op("Concat", *tensors[1:], axis=axis)
