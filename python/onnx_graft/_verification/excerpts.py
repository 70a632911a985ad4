"""Runs a few nodes of a model by themselves, with the weights that they read."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from onnx_graft._verification.model import Array, Model
from onnx_graft._verification.runtime import CPU, Runtime

ROWS = "excerpt/rows"
ROWS_AT_ONCE = 2048


def makers_of(model: Model, names: Sequence[str]) -> list[NodeProto]:
    needed, nodes = set(names), []
    for node in reversed(model.proto.graph.node):
        if not needed.isdisjoint(filter(None, node.output)):
            nodes.append(node)
            needed.update(node.input)
    return nodes[::-1]


def rewired(node: NodeProto, slot: int, name: str) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[slot] = name
    return copy


def excerpt(
    model: Model, nodes: list[NodeProto], inputs: list[ValueInfoProto], outputs: Sequence[str]
) -> Runtime:
    """Its outputs are float32, and in this order."""
    casts = [helper.make_node("Cast", [x], [f"{x}/float"], to=TensorProto.FLOAT) for x in outputs]
    nodes = [*nodes, *casts]
    made = {result for node in nodes for result in node.output}
    nodes = [*makers_of(model, [x for n in nodes for x in n.input if x not in made]), *nodes]
    read = {x for node in nodes for x in node.input}
    weights = [tensor for tensor in model.proto.graph.initializer if tensor.name in read]
    ends = [ValueInfoProto(name=cast.output[0]) for cast in casts]
    graph = helper.make_graph(nodes, "excerpt", inputs, ends, weights)
    version = max(model.proto.ir_version, 4)
    proto = helper.make_model(graph, opset_imports=model.proto.opset_import, ir_version=version)
    return Runtime(model, CPU, proto)


def value_of(model: Model, name: str) -> Array:
    """Of something that is computed from constants alone."""
    return next(iter(excerpt(model, [], [], [name]).run({}).values()))


def directions(width: int, count: int) -> Array:
    """Projections on these keep the root mean square of a row, and take far less room."""
    normal = np.random.default_rng(0).standard_normal((width, count), np.float32)
    return np.asarray(normal / np.float32(np.sqrt(width)))


def projected_rows(
    model: Model, lookups: list[NodeProto], ends: list[str], bound: int, count: int
) -> tuple[Array, int]:
    """What nodes that read `ROWS` give for each index, projected, and how wide that was."""
    indices = helper.make_tensor_value_info(ROWS, onnx.TensorProto.INT64, [None])
    runtime, chunks = excerpt(model, lookups, [indices], ends), []
    for start in range(0, bound, ROWS_AT_ONCE):
        some = np.arange(start, min(bound, start + ROWS_AT_ONCE))
        rows = np.hstack([x.reshape(len(some), -1) for x in runtime.run({ROWS: some}).values()])
        chunks.append(rows @ directions(rows.shape[1], count))
    return np.vstack(chunks), rows.shape[1]
