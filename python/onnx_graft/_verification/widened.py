"""Runs a half-precision model in float32, to tell its rounding from a mistake."""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import NodeProto, TensorProto

from onnx_graft._verification.model import Arrays, Model, attribute, subgraphs
from onnx_graft._verification.roles import dtype_of
from onnx_graft._verification.runtime import Runtime

HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "softmax_precision", "stash_type")
STORED = "/as stored"


def cast_up(name: str) -> NodeProto:
    return onnx.helper.make_node("Cast", [name + STORED], [name], to=TensorProto.FLOAT)


def widened_nodes(nodes: Iterable[NodeProto]) -> Iterable[NodeProto]:
    for node in nodes:
        for held in node.attribute:
            if held.name in TYPE_ATTRIBUTES and held.i in HALVES:
                held.i = TensorProto.FLOAT
        yield node
        if getattr(attribute(node, "value"), "data_type", None) in HALVES:
            yield cast_up(node.output[0])
            node.output[0] += STORED


def widen(holder: onnx.GraphProto | onnx.FunctionProto) -> None:
    """Weights stay as they are stored, and are cast as the model runs."""
    nodes, values = [], [*holder.value_info]
    if isinstance(holder, onnx.GraphProto):
        values += [*holder.input, *holder.output]
        for tensor in holder.initializer:
            if tensor.data_type in HALVES:
                nodes.append(cast_up(tensor.name))
                tensor.name += STORED
    for value in values:
        if value.type.tensor_type.elem_type in HALVES:
            value.type.tensor_type.elem_type = TensorProto.FLOAT
    nodes += widened_nodes(holder.node)
    copies = onnx.GraphProto(node=nodes)
    del holder.node[:]
    holder.node.extend(copies.node)


class Widened:
    def __init__(self, model: Model, provider: str) -> None:
        proto = model.copy()
        for outer in (proto.graph, *proto.functions):
            # Inner graphs first, since widening one copies those inside it.
            for holder in reversed([outer, *subgraphs(outer.node)]):
                widen(holder)
        self.runtime = Runtime(model, provider, proto)
        self.halves = {
            name: dtype_of(value)
            for name, value in (model.inputs | model.outputs).items()
            if value.type.tensor_type.elem_type in HALVES
        }

    def run(self, feeds: Arrays) -> Arrays:
        wide = {
            name: x.astype(np.float32) if name in self.halves else x for name, x in feeds.items()
        }
        results = self.runtime.run(wide)
        with np.errstate(over="ignore"):
            return {name: x.astype(self.halves.get(name, x.dtype)) for name, x in results.items()}
