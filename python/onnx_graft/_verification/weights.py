"""Reads a model's weights, in floats or quantised, as one row for each of their outputs.

Only projections of the rows on a few directions are kept, which take little room.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import NodeProto, TensorProto, helper

from onnx_graft._verification import excerpts
from onnx_graft._verification.model import Array, Model, attribute, input_at
from onnx_graft._verification.runtime import RefusedError

PROBE = "unquantized/probe"
PROJECTIONS = 64
# Projections in half precision are this exact.
PROJECTION_ERROR = 2e-3
# The slots of QMoE's two layers: codes, scales and zero points.
EXPERT_SLOTS = ((2, 3, 11), (5, 6, 12))
THIRD_LAYER = 8


@dataclass(frozen=True)
class Source:
    """A weight in floats."""

    name: str
    is_transposed: bool
    width: int
    projected: Array


@dataclass(frozen=True)
class Stored:
    """A quantised weight. `shape`, `dtype` and `is_transposed` describe its form in floats."""

    width: int
    projected: Array
    scales: Array
    """The root mean square of each row's."""
    shape: tuple[int, ...]
    dtype: int
    is_transposed: bool = False

    @cached_property
    def steps(self) -> Array:
        return np.asarray(self.scales + PROJECTION_ERROR * root_mean_squares(self.projected))


def root_mean_squares(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(rows).mean(axis=-1)))


def project(rows: Array) -> Array:
    return np.asarray(rows @ excerpts.directions(rows.shape[1], PROJECTIONS))


@dataclass(frozen=True)
class IntegerProduct:
    """`floats` is rounded as the model runs, and multiplied by `codes` and then by `scales`."""

    floats: str
    codes: str
    scales: str


def integer_product_ending_in(model: Model, node: NodeProto) -> IntegerProduct | None:
    def maker(reader: NodeProto | None, slot: int, op_type: str) -> NodeProto | None:
        found = model.makers.get(input_at(reader, slot)) if reader else None
        return found if found and found.op_type == op_type else None

    cast, steps = maker(node, 0, "Cast"), maker(node, 1, "Mul")
    product = maker(cast, 0, "MatMulInteger")
    rounding = maker(product, 0, "DynamicQuantizeLinear")
    if not (node.op_type == "Mul" and cast and steps and product and rounding):
        return None
    is_whole = [product.input[0], steps.input[0], *product.input[2:]] == list(rounding.output)
    codes, scales = product.input[1], steps.input[1]
    if not is_whole or attribute(cast, "to") != TensorProto.FLOAT or {codes, scales} & model.live:
        return None
    return IntegerProduct(rounding.input[0], codes, scales)


def is_quantized(model: Model, node: NodeProto) -> bool:
    if node.op_type == "Mul":
        return integer_product_ending_in(model, node) is not None
    if node.op_type == "DequantizeLinear":
        return bool(attribute(node, "block_size")) and node.output[0] not in model.live
    return node.op_type in ("MatMulNBits", "GatherBlockQuantized", "QMoE")


def quantized_nodes(model: Model) -> list[NodeProto]:
    return [node for node in model.proto.graph.node if is_quantized(model, node)]


def rows_of(model: Model, name: str, is_transposed: bool) -> Array:
    value = excerpts.value_of(model, name)
    if value.ndim > 2 and not is_transposed and value.size:
        return value.reshape(-1, value.shape[-1])
    return value.T if is_transposed else value


def sources_in(model: Model) -> Iterator[Source]:
    weights = []
    for node in model.proto.graph.node:
        if node.op_type == "Gather":
            weights.append((node.input[0], False))
        elif node.op_type == "MoE":
            weights += [(node.input[2], False), (node.input[4], False)]
        elif node.op_type in ("Gemm", "MatMul"):
            weights.append((node.input[1], not attribute(node, "transB")))
    no_floats = model.live | model.computed_from(n.output[0] for n in quantized_nodes(model))
    for name, is_transposed in dict.fromkeys(weights):
        try:
            rows = np.zeros(0) if name in no_floats else rows_of(model, name, is_transposed)
        except RefusedError as error:
            if error.lacks_memory:
                raise
            continue
        if rows.ndim == 2 and rows.size:
            yield Source(name, is_transposed, rows.shape[1], project(rows))


def stored_type(model: Model, name: str) -> int | None:
    while (maker := model.makers.get(name)) and maker.op_type in ("Identity", "Reshape"):
        name = maker.input[0]
    return model.constants[name].data_type if name in model.constants else None


def in_product(model: Model, node: NodeProto, dtype: int) -> list[Stored]:
    width = attribute(node, "K")
    product = excerpts.rewired(node, 0, PROBE)
    del product.input[5:]  # The bias.
    for held in product.attribute:
        if held.name == "accuracy_level":
            held.i = 0
    probe = helper.make_tensor_value_info(PROBE, dtype, None)
    directions = excerpts.directions(width, PROJECTIONS).T
    feeds = {PROBE: directions.astype(helper.tensor_dtype_to_np_dtype(dtype), order="C")}
    results = excerpts.excerpt(model, [product], [probe], node.output).run(feeds)
    projected = next(iter(results.values())).T
    scales = root_mean_squares(excerpts.value_of(model, node.input[2]).reshape(len(projected), -1))
    return [Stored(width, projected, scales, (width, len(projected)), dtype, is_transposed=True)]


def in_lookup(model: Model, node: NodeProto, dtype: int) -> list[Stored]:
    scales = excerpts.value_of(model, node.input[2])
    if scales.ndim != 2 or attribute(node, "gather_axis", 0) != 0:
        return []
    lookup, ends = excerpts.rewired(node, 1, excerpts.ROWS), [node.output[0]]
    projected, width = excerpts.projected_rows(model, [lookup], ends, len(scales), PROJECTIONS)
    return [Stored(width, projected, root_mean_squares(scales), (len(scales), width), dtype)]


def in_dequantization(model: Model, node: NodeProto, dtype: int) -> list[Stored]:
    weight, scales = (excerpts.value_of(model, name) for name in (node.output[0], node.input[1]))
    if weight.ndim != 2 or scales.ndim != 2:
        return []
    is_transposed = attribute(node, "axis", 1) % 2 == 0
    rows, scales = (weight.T, scales.T) if is_transposed else (weight, scales)
    steps = root_mean_squares(scales)
    return [Stored(rows.shape[1], project(rows), steps, weight.shape, dtype, is_transposed)]


def in_integer_product(model: Model, product: IntegerProduct) -> list[Stored]:
    codes, scales = (excerpts.value_of(model, name) for name in (product.codes, product.scales))
    if codes.ndim != 2 or scales.shape != codes.shape[1:]:
        return []
    projected = project((codes * scales).T)
    return [Stored(len(codes), projected, np.abs(scales), codes.shape, TensorProto.FLOAT, True)]


def unpacked(packed: Array, bits: int) -> Array:
    """The lowest bits of a byte come first."""
    parts = packed.astype(np.uint8)[..., None] >> np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(parts & (2**bits - 1), np.float32).reshape(len(packed), -1)


def in_experts(model: Model, node: NodeProto, dtype: int) -> list[Stored]:
    """No input makes the kernel give away its weights, so they are read as its schema says."""
    bits, block = attribute(node, "expert_weight_bits", 4), attribute(node, "block_size")
    if not block or input_at(node, THIRD_LAYER) or attribute(node, "weights_prepacked"):
        return []
    layers = []
    for slots in EXPERT_SLOTS:
        codes, scales = (excerpts.value_of(model, node.input[slot]) for slot in slots[:2])
        width = codes.shape[-1] * 8 // bits
        if scales.shape != (*codes.shape[:-1], width / block) or codes.ndim != 3:
            return []
        zeros = np.full_like(scales, 2 ** (bits - 1))
        if name := input_at(node, slots[2]):
            packed = excerpts.value_of(model, name)
            zeros = np.stack([unpacked(each, bits) for each in packed])[..., : scales.shape[-1]]
        projected = [
            project((unpacked(each, bits) - zero.repeat(block, 1)) * scale.repeat(block, 1))
            for each, zero, scale in zip(codes, zeros, scales, strict=True)
        ]
        steps, shape = root_mean_squares(scales).ravel(), (*codes.shape[:-1], width)
        layers.append(Stored(width, np.vstack(projected), steps, shape, dtype))
    return layers


# With the slot of the scales.
READERS = {
    "MatMulNBits": (in_product, 2),
    "GatherBlockQuantized": (in_lookup, 2),
    "DequantizeLinear": (in_dequantization, 1),
    "QMoE": (in_experts, 3),
}


def stored_in(model: Model, node: NodeProto) -> list[Stored]:
    """The node's quantised weights, or none if they cannot all be read."""
    if not is_quantized(model, node):
        return []
    try:
        if product := integer_product_ending_in(model, node):
            return in_integer_product(model, product)
        read, slot = READERS[node.op_type]
        dtype = stored_type(model, input_at(node, slot))
        return read(model, node, dtype) if dtype else []
    except RefusedError as error:
        if error.lacks_memory:
            raise
        return []
