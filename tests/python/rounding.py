"""Runs a model as a device with 16-bit arithmetic would.

ONNX Runtime's CPU provider has no bfloat16 kernels. It also runs chains of float16 operators in
float32, without rounding between them, which hides every overflow. Here each operator computes
in float32, and each 16-bit result is then rounded.
"""

import copy

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from support import run

FLOAT = TensorProto.FLOAT
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
NO_FLOAT_RESULT = {"Shape", "Size", "IsNaN", "IsInf", "ArgMax", "ArgMin", "NonZero", "Equal"}
NO_FLOAT_RESULT |= {"Less", "LessOrEqual", "Greater", "GreaterOrEqual", "QuantizeLinear"}


def widen_tensor(tensor):
    if tensor.data_type in HALVES:
        numbers = numpy_helper.to_array(tensor).astype(np.float32)
        tensor.CopyFrom(numpy_helper.from_array(numbers, tensor.name))


def half_of_results(node, halves):
    """The 16-bit type of the node's results, if any. The node itself is made float32."""
    for attribute in node.attribute:
        if attribute.name in ("to", "output_dtype") and attribute.i in HALVES:
            dtype, attribute.i = attribute.i, FLOAT
            return dtype
        if attribute.name == "value" and (dtype := attribute.t.data_type) in HALVES:
            widen_tensor(attribute.t)
            return dtype
    if node.op_type in ("Cast", *NO_FLOAT_RESULT):
        return None
    inputs = node.input[1:] if node.op_type == "CastLike" else node.input
    return next((halves[name] for name in inputs if name in halves), None)


def rounded(name, dtype):
    return [
        helper.make_node("Cast", [f"{name}/exact"], [f"{name}/rounded"], to=dtype),
        helper.make_node("Cast", [f"{name}/rounded"], [name], to=FLOAT),
    ]


def widen_graph(graph, halves):
    for tensor in graph.initializer:
        if tensor.data_type in HALVES:
            halves[tensor.name] = tensor.data_type
            widen_tensor(tensor)
    for value in (*graph.input, *graph.output):
        if value.type.tensor_type.elem_type in HALVES:
            halves[value.name] = value.type.tensor_type.elem_type
            value.type.tensor_type.elem_type = FLOAT
    del graph.value_info[:]
    nodes = []
    for node in graph.node:
        nodes.append(node)
        if bodies := [attribute.g for attribute in node.attribute if attribute.HasField("g")]:
            for body in bodies:
                widen_graph(body, halves)
            returned = bodies[0].output[len(bodies[0].output) - len(node.output) :]
            pairs = zip(node.output, returned, strict=True)
            halves |= {name: halves[inner.name] for name, inner in pairs if inner.name in halves}
        elif dtype := half_of_results(node, halves):
            for slot, name in enumerate(node.output[: 1 if node.op_type == "TopK" else None]):
                if name:
                    halves[name] = dtype
                    node.output[slot] = f"{name}/exact"
                    nodes += rounded(name, dtype)
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)


def with_rounding(model):
    """A float32 model that rounds wherever this one holds 16 bits, and those values' types."""
    model, halves = copy.deepcopy(model), {}
    widen_graph(model.graph, halves)
    return model, halves


def rounded_feeds(feeds, halves):
    return {
        name: array.astype(helper.tensor_dtype_to_np_dtype(halves[name])).astype(np.float32)
        if name in halves
        else array
        for name, array in feeds.items()
    }


def run_with_rounding(model, feeds):
    """Its 16-bit inputs and outputs are float32 here."""
    model, halves = with_rounding(model)
    return run(model, rounded_feeds(feeds, halves))
