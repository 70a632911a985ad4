"""Reads from a graph which sizes its inputs must have, where they are declared as symbols."""

import math
from dataclasses import dataclass

from onnx import NodeProto

from onnx_graft._verification.model import Model, attribute, dims_of, input_at, reads_elements

ELEMENTWISE = {"Add", "Div", "Mul", "Sub"}
SHAPE_KEEPING = {*ELEMENTWISE, "Cast", "Clip", "Gelu", "Identity", "Relu", "Sigmoid", "Tanh"}
NORMS = {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}
WINDOWED = {"AveragePool", "Conv", "ConvInteger", "LpPool", "MaxPool"}
CACHE_SLOTS = {"GroupQueryAttention": (3, 4), "Attention": (4, 5), "MultiHeadAttention": (6, 7)}
LONGEST_CHAIN = 12


@dataclass(frozen=True)
class Field:
    """The least length that a chain of convolutions and poolings takes, and its whole stride."""

    least: int = 1
    stride: int = 1


def width_of(model: Model, name: str) -> int | None:
    """The size of a value's last axis, from the weights that made it or else as declared."""
    declared = {value.name: value for value in model.proto.graph.value_info} | model.inputs
    for _ in range(LONGEST_CHAIN):
        node = model.makers.get(name)
        if node and node.op_type == "MatMulNBits":
            return int(attribute(node, "N"))
        if node and node.op_type == "MatMul" and (width := model.size_of(node.input[1], -1)):
            return width
        dims = dims_of(declared[name]) if name in declared else None
        if dims and isinstance(dims[-1], int):
            return dims[-1]
        if not node or node.op_type not in {*SHAPE_KEEPING, *NORMS, "RotaryEmbedding"}:
            return None
        name = next((x for x in node.input if x not in model.constants), "")
    return None


def cache_sizes(model: Model, node: NodeProto, slot: int) -> dict[int, int | None]:
    """The number of heads, and the size of each."""
    query_heads = attribute(node, "num_heads", attribute(node, "q_num_heads", 0))
    heads = attribute(node, "kv_num_heads", query_heads)
    if not heads or not query_heads:
        return {}
    own = input_at(node, 1 + CACHE_SLOTS[node.op_type].index(slot))
    packed = 0 if input_at(node, 1) else 2 * heads
    for source, count in ((own, heads), (node.input[0], query_heads + packed)):
        if source and (width := width_of(model, source)):
            return {1: heads, 3: width // count}
    return {1: heads}


def sizes_read_by(model: Model, node: NodeProto, slot: int) -> dict[int, int | None]:
    op = node.op_type
    if slot in CACHE_SLOTS.get(op, ()):
        return cache_sizes(model, node, slot)
    if op in ELEMENTWISE and model.origin(node.input[1 - slot]) in model.constants:
        dims = model.shape_of(node.input[1 - slot]) or ()
        return {axis: int(dims[axis] or 0) for axis in range(-len(dims), 0) if dims[axis] != 1}
    weights = input_at(node, 1)
    if slot != 0:
        return {}
    if op == "Conv" and (channels := model.size_of(weights, 1)):
        return {1: channels * int(attribute(node, "group", 1))}
    if op in ("BatchNormalization", "ConvTranspose", "InstanceNormalization"):
        return {1: model.size_of(weights, 0)}
    if op == "MatMul":
        return {-1: model.size_of(weights, -2)}
    if op == "Gemm" and not attribute(node, "transA", 0):
        return {-1: model.size_of(weights, attribute(node, "transB", 0))}
    if op in ("GRU", "LSTM", "RNN") or (op in NORMS and model.size_of(weights, -1) != 1):
        return {-1: model.size_of(weights, -1)}
    return {-1: attribute(node, "K")} if op == "MatMulNBits" else {}


def required_sizes(model: Model, name: str, rank: int) -> dict[int, int]:
    """By axis, the sizes that the weights applied to an input leave no choice about."""
    found: dict[int, int] = {}
    for node, slot in model.reach(name, lambda node, _: node.op_type in SHAPE_KEEPING):
        for axis, size in sizes_read_by(model, node, slot).items():
            if size and -rank <= axis < rank:
                found.setdefault(axis % rank, size)
    return found


def receptive_field(model: Model, name: str) -> Field:
    """The widest over all the paths from an input, along the last axis."""
    fields = {name: Field()}
    for node in model.proto.graph.node:
        known = [
            fields[x]
            for slot, x in enumerate(node.input)
            if x in fields and reads_elements(node, slot)
        ]
        if not known:
            continue
        least, stride = max(field.least for field in known), max(field.stride for field in known)
        if node.op_type in WINDOWED:
            weights = model.shape_of(input_at(node, 1)) or (1,)
            kernel = int(attribute(node, "kernel_shape", weights)[-1] or 1)
            pads = attribute(node, "pads", [0, 0])
            span = (kernel - 1) * attribute(node, "dilations", [1])[-1]
            if not attribute(node, "auto_pad", b"").startswith(b"SAME"):
                least += max(0, span - pads[-1] - pads[len(pads) // 2 - 1]) * stride
            stride *= attribute(node, "strides", [1])[-1]
        fields |= dict.fromkeys(node.output, Field(least, stride))
    return Field(max(f.least for f in fields.values()), max(f.stride for f in fields.values()))


def table_lengths(model: Model, stride: int) -> list[int]:
    """The lengths that fill a table of positions: in a row or a square, and with a class token."""
    counts = [
        dim
        for node in model.nodes
        if node.op_type == "Add"
        for name in node.input
        if model.origin(name) in model.constants and len(dims := model.shape_of(name) or ()) > 1
        for dim in dims[-2:]
        if isinstance(dim, int) and dim > 1
    ]
    sides = [math.isqrt(n) for n in counts if n - math.isqrt(n) ** 2 <= 2]
    return list(dict.fromkeys(count * stride for count in (*sides, *counts)))
