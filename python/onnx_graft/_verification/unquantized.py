"""Puts the original's weights back into a model that stores them in a few bits.

Quantisation moves the outputs so far that it would hide a mistake. So each quantised weight is
held against the original's, and the rest of the model is compared without it. A weight is seen as
one row for each of its outputs, and is recognised by its numbers, as it may be packed with others.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from onnx_graft._verification import excerpts
from onnx_graft._verification.model import Array, Arrays, Model, attribute, input_at
from onnx_graft._verification.runtime import RefusedError

QUANTIZED = ("MatMulNBits", "GatherBlockQuantized")
PROBE = "unquantized/probe"
PROJECTIONS = 64
# In steps of the quantiser. Rounding to the nearest gives 0.29, and calibration somewhat more.
FURTHEST_ROW, FURTHEST_RUN = 1.0, 0.7
# Projections in half precision are this exact.
PROJECTION_ERROR = 2e-3
LARGEST_GAIN_ERROR = 0.02
NEAREST, MOST_RUNS = 8, 512


@dataclass(frozen=True)
class Source:
    """A weight of the original."""

    name: str
    is_transposed: bool
    width: int
    projected: Array


@dataclass(frozen=True)
class Stored:
    """A quantised weight, as the runtime reads it."""

    width: int
    projected: Array
    steps: Array
    dtype: int


@dataclass(frozen=True)
class Run:
    """Rows that follow each other in both."""

    source: Source
    start: int
    length: int
    error: float


def quantized_nodes(model: Model) -> list[NodeProto]:
    return [node for node in model.proto.graph.node if node.op_type in QUANTIZED]


def rows_of(model: Model, name: str, is_transposed: bool) -> Array:
    value = excerpts.value_of(model, name)
    return value.T if is_transposed else value


def sources_in(model: Model) -> Iterator[Source]:
    weights = []
    for node in model.proto.graph.node:
        if node.op_type == "Gather":
            weights.append((node.input[0], False))
        elif node.op_type in ("Gemm", "MatMul"):
            weights.append((node.input[1], not attribute(node, "transB")))
    for name, is_transposed in dict.fromkeys(weights):
        try:
            rows = np.zeros(0) if name in model.live else rows_of(model, name, is_transposed)
        except RefusedError as error:
            if error.lacks_memory:
                raise
            continue
        if rows.ndim == 2 and rows.size:
            projected = rows @ excerpts.directions(rows.shape[1], PROJECTIONS)
            yield Source(name, is_transposed, rows.shape[1], projected)


def stored_in(model: Model, node: NodeProto) -> Stored | None:
    name = node.input[2]
    while (maker := model.makers.get(name)) and maker.op_type in ("Identity", "Reshape"):
        name = maker.input[0]
    if name not in model.constants:
        return None
    dtype, scales = model.constants[name].data_type, excerpts.value_of(model, node.input[2])
    if node.op_type == "MatMulNBits":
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
    elif scales.ndim == 2 and attribute(node, "gather_axis", 0) == 0:
        lookup = excerpts.rewired(node, 1, excerpts.ROWS)
        ends = [node.output[0]]
        projected, width = excerpts.projected_rows(model, [lookup], ends, len(scales), PROJECTIONS)
    else:
        return None
    steps = root_mean_squares(scales.reshape(len(projected), -1))
    return Stored(width, projected, steps + PROJECTION_ERROR * root_mean_squares(projected), dtype)


def root_mean_squares(rows: Array) -> Array:
    return np.asarray(np.sqrt(np.square(rows).mean(axis=-1)))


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
    return np.vstack(
        [rows[k][r.start : r.start + r.length] for k, r in zip(keys, runs, strict=True)]
    )


def plain_form(node: NodeProto, weight: str) -> list[NodeProto]:
    if node.op_type != "MatMulNBits":
        return [helper.make_node("Gather", [weight, node.input[1]], node.output)]
    if not (bias := input_at(node, 5)):
        return [helper.make_node("MatMul", [node.input[0], weight], node.output)]
    product = helper.make_node("MatMul", [node.input[0], weight], [f"{weight} product"])
    return [product, helper.make_node("Add", [product.output[0], bias], node.output)]


def unquantized(before: Model, after: Model) -> Model | None:
    """None if no quantised weight of `after` is a rounding of the weights of `before`."""
    sources = list(sources_in(before))
    proto = after.copy()
    held: Arrays = {}
    del proto.graph.node[:]
    for node in after.proto.graph.node:
        try:
            stored = stored_in(after, node) if node.op_type in QUANTIZED else None
        except RefusedError as error:
            if error.lacks_memory:
                raise
            stored = None
        if not stored or not (runs := runs_of(stored, sources)):
            proto.graph.node.append(node)
            continue
        name, rows = f"{node.output[0]}/unquantized", gathered(before, runs)
        weight = rows.T if node.op_type == "MatMulNBits" else rows
        held[name] = weight.astype(helper.tensor_dtype_to_np_dtype(stored.dtype), order="C")
        proto.graph.initializer.append(placeholder(name, held[name].shape, stored.dtype))
        proto.graph.node.extend(plain_form(node, name))
    return Model(proto, after.folder, held) if held else None


def placeholder(name: str, shape: tuple[int, ...], dtype: int) -> TensorProto:
    """For a weight that is handed to the runtime from memory, as a message holds only 2 GB."""
    location = onnx.StringStringEntryProto(key="location", value="in memory")
    tensor = TensorProto(name=name, dims=shape, data_type=dtype, external_data=[location])
    tensor.data_location = TensorProto.EXTERNAL
    return tensor
