"""Pairs each input that carries state with the output that continues it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import onnx

from onnx_graft._decoding.dataflow import GQA, PRESENT_OF_SLOT, Dataflow
from onnx_graft._decoding.errors import NotADecoder
from onnx_graft._decoding.package import Package
from onnx_graft._verification.model import Dim, attribute, dims_of, input_at

# An operator with several states leaves several outputs at one distance, but never this many.
NEAREST_OUTPUTS = 4


@dataclass(frozen=True)
class Cache:
    past: str
    present: str
    dtype: np.dtype[Any]
    sizes: tuple[int, ...]
    """For one row and one token."""
    batch_axis: int
    token_axis: int | None
    """None for a state of a fixed size."""
    capacity: int | None
    """The tokens that a buffer of a fixed size has room for."""
    can_share: bool
    """Whether past and present may be one buffer, which saves a copy at each step."""

    def shape(self, rows: int, tokens: int) -> tuple[int, ...]:
        counts = {self.batch_axis: rows, self.token_axis: tokens}
        return tuple(size * counts.get(axis, 1) for axis, size in enumerate(self.sizes))


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def configured_pairs(flow: Dataflow, package: Package) -> dict[str, str]:
    pairs = {}
    for key, past in package.inputs.items():
        present = package.outputs.get(key.replace("past", "present", 1), "")
        if "%d" not in past or "%d" not in present:
            continue
        pattern = re.compile(r"(\d+)".join(map(re.escape, past.split("%d", 1))))
        for name in flow.model.inputs:
            if layer := pattern.fullmatch(name):
                pairs[name] = present.replace("%d", layer[1], 1)
    return {past: present for past, present in pairs.items() if present in flow.model.outputs}


def can_continue(past: onnx.ValueInfoProto, present: onnx.ValueInfoProto) -> bool:
    before, after = dims_of(past), dims_of(present)
    if past.type.tensor_type.elem_type != present.type.tensor_type.elem_type or before is None:
        return False
    if after is None:
        return True
    return len(before) == len(after) and all(
        old == new or not (isinstance(old, int) and isinstance(new, int))
        for old, new in zip(before, after, strict=True)
    )


def find_pairs(flow: Dataflow, package: Package, inputs: Iterable[str]) -> dict[str, str]:
    """A state goes on in the nearest output that is computed from it and has its type."""
    model, pairs = flow.model, configured_pairs(flow, package)
    order = {name: number for number, name in enumerate(model.outputs)}
    candidates = sorted(
        (distance, number, order[present], past, present)
        for number, past in enumerate(inputs)
        if past not in pairs
        for distance, present in islice(flow.outputs_from(past), NEAREST_OUTPUTS)
        if can_continue(model.inputs[past], model.outputs[present])
    )
    taken = set(pairs.values())
    for *_, past, present in candidates:
        if past not in pairs and present not in taken:
            pairs[past] = present
            taken.add(present)
    return pairs


def growing_axis(flow: Dataflow, past: str, rank: int) -> int | None:
    for node, slot in flow.uses(past, {"Cast", "Identity"}):
        if (node.domain, node.op_type, slot) in PRESENT_OF_SLOT:
            return rank - 2
        if node.op_type == "Concat" or (node.op_type, slot) == ("TensorScatter", 0):
            return int(attribute(node, "axis", -2)) % rank
    return None


def is_buffer(flow: Dataflow, past: str) -> bool:
    """Whether a cache of a fixed size fills up, unlike a state that always has all the past."""
    return any(
        node.op_type == GQA
        or (node.op_type == "TensorScatter" and attribute(node, "mode") != b"circular")
        for node, _ in flow.readers(past)
    )


def head_sizes(flow: Dataflow, package: Package, past: str) -> dict[int, int | None]:
    """The number of heads and their size, by axis. GenAI's model builder leaves the size open."""
    heads, size = package.size("num_key_value_heads"), package.size("head_size")
    for node, slot in flow.readers(past):
        if (node.domain, node.op_type, slot) not in PRESENT_OF_SLOT:
            continue
        queries = attribute(node, "num_heads", attribute(node, "q_num_heads"))
        heads = attribute(node, "kv_num_heads", queries) or heads
        width = flow.size_of(node.input[0], -1)
        if queries and heads and width and node.op_type == GQA:
            size = width // (queries if input_at(node, 1) else queries + 2 * heads)
        elif queries and node.op_type == GQA and (mixed := flow.size_of(node.output[0], -1)):
            size = mixed // queries
    return {-3: heads, -1: size}


def describe_cache(flow: Dataflow, package: Package, past: str, present: str, batch: Dim) -> Cache:
    model = flow.model
    dims: Sequence[Dim] = dims_of(model.inputs[past]) or ()
    rank = len(dims)
    if rank < 2:
        raise NotADecoder(f'{model.path}: the cache "{past}" declares no shape')
    # Keys and values may be stacked in front of the batch.
    batch_axis = dims.index(batch) if isinstance(batch, str) and batch in dims else int(rank == 5)
    open_axes = [a for a, dim in enumerate(dims) if a != batch_axis and not isinstance(dim, int)]
    grows = growing_axis(flow, past, rank)
    token_axis = grows if grows in open_axes else open_axes[0] if len(open_axes) == 1 else None
    known = head_sizes(flow, package, past) if rank >= 4 else {}
    sizes = []
    for axis, dim in enumerate(dims):
        size = dim if isinstance(dim, int) else known.get(axis - rank)
        if axis in (batch_axis, token_axis):
            size = 1
        elif axis in open_axes:
            size = flow.size_of(present, axis) or size
        if size is None:
            raise NotADecoder(
                f'{model.path}: the size "{dim or "?"}" of the cache "{past}" is unknown',
                "state head_size and num_key_value_heads in genai_config.json",
            )
        sizes.append(size)
    is_fixed_buffer = grows is not None and token_axis is None and is_buffer(flow, past)
    readers = model.readers.get(past, [])
    return Cache(
        past,
        present,
        dtype_of(model.inputs[past]),
        tuple(sizes),
        batch_axis,
        token_axis,
        capacity=sizes[grows or 0] if is_fixed_buffer else None,
        can_share=len(readers) == 1
        and readers[0][0].op_type == GQA
        and present in readers[0][0].output
        and not model.readers.get(present),
    )
