"""Works out what each input of a model stands for, from how it is used and what it is called."""

import re
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx

from onnx_graft._verification.model import Dim, Model, attribute, dims_of, input_at

GQA = "GroupQueryAttention"


class Role(Enum):
    OTHER = auto()
    INDICES = auto()
    MASK = auto()
    POSITIONS = auto()
    CACHE = auto()
    LAST_KEY = auto()  # For each row, its number of tokens minus one.
    ROW_LENGTH = auto()
    TOTAL_LENGTH = auto()
    PAST_LENGTH = auto()
    BOUNDARIES = auto()  # Of sequences that are laid end to end.


class Axis(Enum):
    BATCH = auto()
    NEW = auto()
    PAST = auto()
    TOTAL = auto()
    CAPACITY = auto()  # Of a cache that is written in place.


ROLE_OF_SLOT = {
    (GQA, 5): Role.LAST_KEY,
    (GQA, 6): Role.TOTAL_LENGTH,
    (GQA, 9): Role.POSITIONS,
    ("Attention", 6): Role.ROW_LENGTH,
    ("MultiHeadAttention", 8): Role.PAST_LENGTH,
    ("PackedMultiHeadAttention", 5): Role.BOUNDARIES,
    ("TensorScatter", 2): Role.PAST_LENGTH,
}
ROLE_OF_NAME = {
    r"position|^pos(_ids)?$": Role.POSITIONS,
    r"seqlens_k|^past_seq_len$": Role.LAST_KEY,
    r"^total_seq(uence)?_len(gth)?$": Role.TOTAL_LENGTH,
    r"^past_sequence_length$|write_ind": Role.PAST_LENGTH,
    r"nonpad": Role.ROW_LENGTH,
    r"cu_(window_)?seqlens|cumulative_seq": Role.BOUNDARIES,
}
# The output slot that continues the cache in an input slot.
PRESENT_OF_SLOT = {
    (GQA, 3): 1,
    (GQA, 4): 2,
    ("Attention", 4): 1,
    ("Attention", 5): 2,
    ("MultiHeadAttention", 6): 1,
    ("MultiHeadAttention", 7): 2,
    ("TensorScatter", 0): 0,
}
QUERY_SLOTS = {(GQA, 0), ("Attention", 0), ("MultiHeadAttention", 0)}
SCORE_SLOTS = {(GQA, 10), ("Attention", 3), ("MultiHeadAttention", 5)}
SMALLEST_VOCABULARY = 16
COLOURS = 3


@dataclass
class Input:
    name: str
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...]
    is_read: bool
    role: Role = Role.OTHER
    axes: dict[int, Axis] = field(default_factory=dict)
    bound: int | None = None
    """Indices and positions stay below it."""
    present: str | None = None
    """The output that a cache is fed from at the next step."""

    @property
    def is_real(self) -> bool:
        return "float" in self.dtype.name

    def axis(self, *meanings: Axis) -> int | None:
        return next((axis for axis, meaning in self.axes.items() if meaning in meanings), None)


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def describe(model: Model, name: str) -> Input:
    value = model.inputs[name]
    dims = dims_of(value)
    # Without a declared rank, a vector is as good a guess as any.
    found = Input(name, dtype_of(value), (None,) if dims is None else dims, model.reads(name))
    if is_padding_mask(model, found):
        found.role, found.axes = Role.MASK, {0: Axis.BATCH, 1: Axis.TOTAL}
    elif found.dtype.kind in "iu" and not any(use in PRESENT_OF_SLOT for use in slots(model, name)):
        describe_integers(model, found)
    elif len(found.dims) >= 2:
        describe_activations(model, found)
        if not isinstance(found.dims[1], int) and (channels := channels_of(model, found)):
            found.dims = (found.dims[0], channels, *found.dims[2:])
    return found


def channels_of(model: Model, found: Input) -> int | None:
    """Exporters may leave them symbolic, though the first convolution takes only one number."""
    for node, slot in model.uses(found.name):
        if (node.op_type, slot) == ("Conv", 0) and (size := model.size_of(node.input[1], 1)):
            return size * int(attribute(node, "group", 1))
    return COLOURS if len(found.dims) == 4 and "pixel_values" in found.name else None


def slots(model: Model, name: str) -> list[tuple[str, int]]:
    return [(node.op_type, slot) for node, slot in model.readers.get(name, [])]


def is_padding_mask(model: Model, found: Input) -> bool:
    if len(found.dims) != 2 or SCORE_SLOTS.intersection(slots(model, found.name)):
        return False
    if re.search("encoder|cross|image|pixel|audio", found.name):
        return False
    reaches_scores = any(
        (node.op_type, slot) in SCORE_SLOTS for node, slot in model.uses(found.name)
    )
    return "mask" in found.name.lower() or (reaches_scores and not found.is_real)


def describe_integers(model: Model, found: Input) -> None:
    roles, bounds = [], []
    for node, slot in model.uses(found.name):
        is_contrib = node.domain == "com.microsoft"
        if (node.op_type, slot) in ROLE_OF_SLOT:
            roles.append(ROLE_OF_SLOT[node.op_type, slot])
        elif node.op_type == "RotaryEmbedding" and slot == (1 if is_contrib else 3):
            roles.append(Role.POSITIONS)
            bounds.append(model.size_of(node.input[2], 0))
        elif node.op_type.startswith("Gather") and slot == 1:
            bounds.append(model.size_of(node.input[0], attribute(node, "axis", 0)))
            if any(op == "RotaryEmbedding" and at > 0 for op, at in slots(model, node.output[0])):
                roles.append(Role.POSITIONS)
    roles += [role for name, role in ROLE_OF_NAME.items() if re.search(name, found.name.lower())]
    found.bound = min((bound for bound in bounds if bound), default=None)
    if found.name.endswith("input_ids"):
        found.bound = found.bound or SMALLEST_VOCABULARY
    elif bounds or re.search("mask|_ids$", found.name):
        found.bound = found.bound or 2
        found.bound = None if roles and not any(bounds) else found.bound
    found.role = roles[0] if roles else Role.INDICES if found.bound else Role.OTHER

    rank = len(found.dims)
    if found.role is Role.POSITIONS and rank > 0:
        found.axes = {rank - 1: Axis.NEW} | ({rank - 2: Axis.BATCH} if rank > 1 else {})
    elif found.role is Role.INDICES and rank == 2 and found.name.endswith("_ids"):
        found.axes = {0: Axis.BATCH, 1: Axis.NEW}
    elif found.role in (Role.LAST_KEY, Role.ROW_LENGTH, Role.PAST_LENGTH) and rank > 0:
        found.axes = {0: Axis.BATCH}


def describe_activations(model: Model, found: Input) -> None:
    rank = len(found.dims)
    symbolic = [axis for axis in range(1, rank) if not isinstance(found.dims[axis], int)]
    for node, slot in model.readers.get(found.name, []):
        use = (node.op_type, slot)
        if use in PRESENT_OF_SLOT and node.op_type == GQA and model.size_of(node.input[1], 1) == 0:
            make_cache(model, found, 2, Axis.TOTAL, "")  # Another layer's, with the new tokens.
            return
        if use in PRESENT_OF_SLOT:
            results = [*node.output, "", ""]
            present = results[PRESENT_OF_SLOT[use]]
            axis = attribute(node, "axis", -2) % rank
            declared = dims_of(model.outputs[present]) if present in model.outputs else None
            keeps_size = bool(declared and found.dims[axis] and declared == found.dims)
            in_place = node.op_type == "TensorScatter" or (node.op_type == GQA and keeps_size)
            make_cache(model, found, axis, Axis.CAPACITY if in_place else Axis.PAST, present)
            return
        if node.op_type == "Attention" and slot in (1, 2) and input_at(node, 6):
            make_cache(model, found, rank - 2, Axis.CAPACITY, "")
            return
        if use in QUERY_SLOTS:
            found.axes = {0: Axis.BATCH, rank - 2: Axis.NEW}
        elif use in SCORE_SLOTS and rank - 1 in symbolic:
            found.axes = {rank - 1: Axis.TOTAL}
        elif use == ("TensorScatter", 1):
            found.axes = {0: Axis.BATCH, attribute(node, "axis", -2) % rank: Axis.NEW}

    if "past" in found.name and not re.search("encoder|cross", found.name):
        present = re.sub("past_key_values|past", "present", found.name)
        growing = symbolic[-1] if symbolic else 2 if rank == 4 else None
        make_cache(model, found, growing, Axis.PAST, present)


def make_cache(model: Model, found: Input, axis: int | None, meaning: Axis, present: str) -> None:
    found.role = Role.CACHE
    found.present = present if present in model.outputs else None
    batch = 1 if len(found.dims) == 5 else 0  # Keys and values may be stacked in front.
    found.axes = {batch: Axis.BATCH} | ({} if axis is None else {axis: meaning})
