"""Puts the original's weights back into a model that stores them in a few bits.

Quantisation moves the outputs so far that it would hide a mistake. So each quantised weight is
held against the original's, and the rest of the model is compared without it. A weight is
recognised by its numbers, as it may be packed with others.
"""

import math
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from onnx_graft._verification.model import Array, Arrays, Model, input_at
from onnx_graft._verification.weights import (
    PROJECTIONS,
    Source,
    Stored,
    integer_product_ending_in,
    root_mean_squares,
    rows_of,
    sources_in,
    stored_in,
)

# In steps of the quantiser. Rounding to the nearest gives 0.29, and calibration somewhat more.
FURTHEST_ROW, FURTHEST_RUN = 1.0, 0.7
LARGEST_GAIN_ERROR = 0.02
TANH_GELU = "tanh-gelu"
NEAREST, MOST_RUNS = 8, 512
FORMAT_ATTRIBUTES = ("accuracy_level", "block_size", "expert_weight_bits", "weights_prepacked")


@dataclass(frozen=True)
class Run:
    """Rows that follow each other in both."""

    source: Source
    start: int
    length: int
    error: float


def run_at(stored: Stored, first: int, source: Source, start: int) -> Run | None:
    """The rows from `first` on that are roundings of the source's from `start` on."""
    want = source.projected[start : start + len(stored.projected) - first]
    got, steps = (x[first : first + len(want)] for x in (stored.projected, stored.steps))
    if not root_mean_squares(got[0] - want[0]) <= FURTHEST_ROW * steps[0]:
        return None
    errors = root_mean_squares(got - want)
    length = int(np.argmin(np.append(errors <= FURTHEST_ROW * steps, False)))
    want, got = want[:length].astype(np.float64), got[:length]
    error, step = (float(root_mean_squares(x[:length])) for x in (errors, steps))
    # Rounding errors cancel, and a wrong scale does not. Coarse steps clip a weight a little.
    if power := float(np.square(want).mean()):
        chance = step / math.sqrt(power * length * min(stored.width, PROJECTIONS))
        gain = float((want * got).mean()) / power
        if abs(gain - 1) > LARGEST_GAIN_ERROR + step**2 / power / 4 + 2 * chance:
            return None
    return Run(source, start, length, error) if error <= FURTHEST_RUN * step else None


def runs_of(stored: Stored, sources: list[Source]) -> list[Run] | None:
    sources = [source for source in sources if source.width == stored.width]
    runs: list[Run] = []
    first = 0
    while first < len(stored.projected):
        found = []
        for source in sources:
            distances = root_mean_squares(source.projected - stored.projected[first])
            near = np.flatnonzero(distances <= FURTHEST_ROW * stored.steps[first])
            starts = {*near[:1], *near[np.argsort(distances[near])[:NEAREST]]}
            found += [run for at in starts if (run := run_at(stored, first, source, int(at)))]
        if not found or len(runs) == MOST_RUNS:
            return None
        runs.append(max(found, key=lambda run: (run.length, -run.error)))
        first += runs[-1].length
    return runs


def gathered(model: Model, runs: list[Run]) -> Array:
    keys = [(run.source.name, run.source.is_transposed) for run in runs]
    rows = {key: rows_of(model, *key) for key in set(keys)}
    parts = [rows[k][r.start : r.start + r.length] for k, r in zip(keys, runs, strict=True)]
    return parts[0] if len(parts) == 1 else np.vstack(parts)


def plain_form(model: Model, node: NodeProto, weights: list[str]) -> list[NodeProto]:
    if in_integers := integer_product_ending_in(model, node):
        return [helper.make_node("MatMul", [in_integers.floats, *weights], node.output)]
    if node.op_type == "DequantizeLinear":
        return [helper.make_node("Identity", weights, node.output)]
    if node.op_type == "GatherBlockQuantized":
        return [helper.make_node("Gather", [*weights, node.input[1]], node.output)]
    if node.op_type == "QMoE":
        inputs = [*node.input[:2], weights[0], input_at(node, 4), weights[1], input_at(node, 7)]
        experts = helper.make_node("MoE", inputs, node.output, domain=node.domain)
        experts.attribute.extend(a for a in node.attribute if a.name not in FORMAT_ATTRIBUTES)
        return [experts]
    if not (bias := input_at(node, 5)):
        return [helper.make_node("MatMul", [node.input[0], *weights], node.output)]
    product = helper.make_node("MatMul", [node.input[0], *weights], [f"{weights[0]} product"])
    return [product, helper.make_node("Add", [product.output[0], bias], node.output)]


def hastened_gelus(before: Model, after: Model) -> set[str]:
    """The results of those that the quantiser says that it gave their tanh form."""
    said = {entry.code for entry in after.assumptions if entry not in before.assumptions}
    nodes = after.proto.graph.node if TANH_GELU in said else []
    rounded = [after.makers.get(n.input[0]) for n in nodes if n.op_type == "DynamicQuantizeLinear"]
    rounded += [after.makers.get(n.input[0]) for n in rounded if n and n.op_type == "Div"]
    return {n.output[0] for n in rounded if n and n.op_type.endswith("Gelu") and len(n.input) == 1}


def unquantized(before: Model, after: Model) -> Model | None:
    """None if no quantised weight of `after` is a rounding of the weights of `before`."""
    if not (sources := list(sources_in(before))):
        return None
    proto = after.copy()
    held: Arrays = {}
    del proto.graph.node[:]
    gelus = hastened_gelus(before, after)
    for node in after.proto.graph.node:
        if gelus.intersection(node.output):
            exact = helper.make_node("Gelu", node.input, node.output, domain=node.domain)
            proto.graph.node.append(exact)
            continue
        weights = stored_in(after, node)
        found = [runs for stored in weights if (runs := runs_of(stored, sources))]
        if not found or len(found) < len(weights):
            proto.graph.node.append(node)
            continue
        names = [f"{node.output[0]}/unquantized.{number}" for number in range(len(found))]
        for name, stored, runs in zip(names, weights, found, strict=True):
            rows = gathered(before, runs)
            weight = (rows.T if stored.is_transposed else rows).reshape(stored.shape)
            dtype = helper.tensor_dtype_to_np_dtype(stored.dtype)
            held[name] = weight.astype(dtype, order="C", copy=False)
            proto.graph.initializer.append(placeholder(name, stored.shape, stored.dtype))
        proto.graph.node.extend(plain_form(after, node, names))
    return Model(proto, after.folder, held) if held else None


def placeholder(name: str, shape: tuple[int, ...], dtype: int) -> TensorProto:
    """For a weight that is handed to the runtime from memory, as a message holds only 2 GB."""
    location = onnx.StringStringEntryProto(key="location", value="in memory")
    tensor = TensorProto(name=name, dims=shape, data_type=dtype, external_data=[location])
    tensor.data_location = TensorProto.EXTERNAL
    return tensor
