"""Works out what each input of a model stands for, from how the graph uses it."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np
import onnx

from onnx_graft._verification import usage
from onnx_graft._verification.constraints import Field, receptive_field
from onnx_graft._verification.model import FEW, Dim, Model, attribute, dims_of, input_at, passes_on

GQA = "GroupQueryAttention"


class Role(Enum):
    OTHER = auto()
    INDICES = auto()
    MASK = auto()  # One flag for each row and token, which attention reads.
    FLAGS = auto()
    POSITIONS = auto()
    CACHE = auto()
    LAST_KEY = auto()  # For each row, its number of tokens minus one.
    ROW_LENGTH = auto()
    TOTAL_LENGTH = auto()
    PAST_LENGTH = auto()
    HAS_PAST = auto()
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
# The runtime's operators that take a padding mask as it is.
PADDING_SLOTS = {("MultiHeadAttention", 4), ("EmbedLayerNormalization", 7)}
ATTENTION = {"Attention", "MultiHeadAttention", "Softmax", GQA}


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
    thresholds: set[float] = field(default_factory=set)
    """Where it meets a constant that it is compared with or clipped to."""
    is_free: bool = False
    """Whether it is an integer that may hold any value of its type."""
    is_count: bool = False
    """Whether it is held against a count of positions, as the lengths of rows are."""
    is_flag: bool = False
    """Whether it is a free integer that is taken for true or false."""
    is_factor: bool = False
    """Whether it is a few floats that scale a size."""
    marks_padding: bool = False
    """Whether an assumption says that it is 0 at padding and nowhere else."""
    window: Field = field(default_factory=Field)

    @property
    def is_real(self) -> bool:
        return "float" in self.dtype.name

    @property
    def edges(self) -> list[float]:
        """The thresholds that its values may be moved to, the largest first."""
        if self.role not in (Role.OTHER, Role.INDICES, Role.POSITIONS) or self.dtype.kind in "bO":
            return []
        most = usage.HUGE if self.is_real else 2.0**52 if self.is_free else usage.LONGEST_MENTIONED
        return sorted((x for x in self.thresholds if abs(x) < most), key=lambda x: (-abs(x), x))

    def axis(self, *meanings: Axis) -> int | None:
        return next((axis for axis, meaning in self.axes.items() if meaning in meanings), None)


def dtype_of(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))


def describe(model: Model, name: str) -> Input:
    value = model.inputs[name]
    dims = dims_of(value)
    # Without a declared rank, a vector is as good a guess as any.
    found = Input(name, dtype_of(value), (None,) if dims is None else dims, model.reads(name))
    found.thresholds = usage.thresholds(model, name)
    is_integer = found.dtype.kind in "iu"
    if is_integer and not any(use in PRESENT_OF_SLOT for use in slots(model, name)):
        describe_integers(model, found)
    elif len(found.dims) >= 2:
        describe_activations(model, found)
    if found.role is Role.OTHER:
        describe_flags(model, found)
    if found.role is Role.OTHER and len(found.dims) >= 2 and "Conv" in model.operators:
        found.window = receptive_field(model, name)
    if found.role is Role.OTHER and is_integer:
        found.is_free = not usage.is_structural(model, name) and not shapes_scores(model, name)
        found.is_flag = found.is_free and usage.is_used_as_flag(model, name)
        found.is_count = len(found.dims) < 2 and any(
            is_ordered(model, node, slot) and is_counted(model, node.input[1 - slot])
            for node, slot in model.uses(name)
        )
    if found.role is Role.OTHER and found.is_real and len(found.dims) < 2:
        is_few = all(isinstance(dim, int) and dim <= FEW for dim in found.dims)
        found.is_factor = is_few and usage.sets_sizes(model, name)
    if found.role is Role.MASK and is_integer:
        found.is_free = is_only_tested(model, name)
    return found


def is_only_tested(model: Model, name: str) -> bool:
    """Whether nothing matters of an integer but how it compares with a number."""

    def is_test(node: onnx.NodeProto) -> bool:
        to_flag = node.op_type == "Cast" and attribute(node, "to") == onnx.TensorProto.BOOL
        return to_flag or node.op_type in (*usage.COMPARISONS, "Shape")

    uses = model.reach(name, lambda node, slot: passes_on(node, slot) and not is_test(node))
    return all(is_test(node) or passes_on(node, slot) for node, slot in uses)


def slots(model: Model, name: str) -> list[tuple[str, int]]:
    return [(node.op_type, slot) for node, slot in model.readers.get(name, [])]


def shapes_scores(model: Model, name: str) -> bool:
    """Whether it bears on the weights of an attention other than through queries and keys."""

    def follows(node: onnx.NodeProto, slot: int) -> bool:
        return usage.is_before_weights(node, slot) and node.op_type not in ATTENTION

    for node, slot in model.reach(name, follows):
        use = (node.op_type, slot)
        if use in SCORE_SLOTS or use in PADDING_SLOTS or use == (GQA, 5):
            return True
        if node.op_type == "Softmax" and not {"MatMul", "Einsum"}.isdisjoint(
            reader.op_type for reader, _ in model.reach(node.output[0], follows)
        ):
            return True
    return False


def describe_flags(model: Model, found: Input) -> None:
    is_boolean, uses = found.dtype.kind == "b", model.uses(found.name)
    if is_boolean and all(dim == 1 for dim in found.dims):
        return
    is_direct = not SCORE_SLOTS.isdisjoint(slots(model, found.name))
    if found.is_real:
        # A float that is added to the scores, or held against a bound, may be any number.
        is_flag = usage.is_used_as_flag(model, found.name) or any(
            node.op_type == "Equal" and model.numbers(node.input[1 - slot]) in ([0], [1])
            for node, slot in uses
        )
        if not is_flag:
            return
    elif not is_boolean and (
        not found.thresholds <= {0, 1} or any(is_ordered(model, *use) for use in uses)
    ):
        return
    if not shapes_scores(model, found.name):
        return
    if len(found.dims) == 2 and not is_direct:
        found.role, found.axes = Role.MASK, {0: Axis.BATCH, 1: Axis.TOTAL}
    elif len(found.dims) >= 2:
        found.role = Role.FLAGS


def is_ordered(model: Model, node: onnx.NodeProto, slot: int) -> bool:
    """Whether the slot is compared with something computed, as lengths and segments are."""
    return node.op_type in usage.COMPARISONS and not model.numbers(node.input[1 - slot])


def is_counted(model: Model, name: str) -> bool:
    while (node := model.makers.get(name)) and passes_on(node, 0):
        name = node.input[0]
    return node is not None and node.op_type == "Range"


def is_angle(model: Model, name: str) -> bool:
    """Whether its multiples go into a sine or a cosine."""

    def follows(node: onnx.NodeProto, slot: int) -> bool:
        scales = node.op_type in ("Concat", "Div", "Einsum", "MatMul", "Mul")
        return scales or passes_on(node, slot)

    return any(node.op_type in ("Cos", "Sin") for node, _ in model.reach(name, follows))


def rotates(model: Model, rows: str) -> bool:
    """Whether rows that were looked up multiply an activation, and are used for nothing else."""

    def follows(node: onnx.NodeProto, slot: int) -> bool:
        return passes_on(node, slot) or node.op_type == "Concat"

    ends = [use for use in model.reach(rows, follows) if not follows(*use)]
    kinds = {
        (node.op_type == "RotaryEmbedding" and slot > 0)
        or (node.op_type == "Mul" and model.origin(node.input[1 - slot]) not in model.constants)
        for node, slot in ends
        if node.op_type != "Shape"
    }
    return kinds == {True}


def describe_integers(model: Model, found: Input) -> None:
    roles, bounds, rank = [], [usage.table_bound(model, found.name)], len(found.dims)
    looks_up = False
    for node, slot in model.uses(found.name):
        is_contrib = node.domain == "com.microsoft"
        if (node.op_type, slot) in ROLE_OF_SLOT:
            roles.append(ROLE_OF_SLOT[node.op_type, slot])
        elif node.op_type == "RotaryEmbedding" and slot == (1 if is_contrib else 3):
            roles.append(Role.POSITIONS)
            bounds.append(model.size_of(node.input[2], 0))
        elif node.op_type.startswith("Gather") and slot == 1:
            looks_up = True
            if node.op_type == "GatherND":
                bounds.append(model.size_of(node.input[0], 0))
            if rotates(model, node.output[0]):
                roles.append(Role.POSITIONS)
    if rank >= 2 and is_angle(model, found.name):
        roles.append(Role.POSITIONS)
    found.bound = min((bound for bound in bounds if bound), default=None)
    if looks_up and not roles:
        found.bound = found.bound or 2  # Of a table whose size is not known.
    found.role = roles[0] if roles else Role.INDICES if found.bound else Role.OTHER

    if found.role is Role.POSITIONS and rank > 0:
        found.axes = {rank - 1: Axis.NEW} | ({rank - 2: Axis.BATCH} if rank > 1 else {})
    elif found.role in (Role.LAST_KEY, Role.ROW_LENGTH, Role.PAST_LENGTH) and rank > 0:
        found.axes = {0: Axis.BATCH}
        found.dims = (
            found.dims[0],
            *(dim if isinstance(dim, int) else 1 for dim in found.dims[1:]),
        )


def borrows_cache(model: Model, node: onnx.NodeProto) -> bool:
    return model.size_of(node.input[1], 1) == 0 or not any(node.output[1:3])


def describe_activations(model: Model, found: Input) -> None:
    rank = len(found.dims)
    symbolic = [axis for axis in range(1, rank) if not isinstance(found.dims[axis], int)]
    for node, slot in model.readers.get(found.name, []):
        use = (node.op_type, slot)
        if use in PRESENT_OF_SLOT and node.op_type == GQA and borrows_cache(model, node):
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

    if rank >= 3 and not ATTENTION.isdisjoint(model.operators):
        describe_joined_cache(model, found, symbolic)


def describe_joined_cache(model: Model, found: Input, symbolic: list[int]) -> None:
    """A cache that is spelled out comes first in a Concat, whose result is put out again."""
    rank = len(found.dims)

    def keeps(node: onnx.NodeProto, slot: int) -> bool:
        unstacks = rank == 5 and node.op_type in ("Gather", "Split", "Squeeze", "Unsqueeze")
        return slot == 0 and (unstacks or node.op_type in ("Cast", "Identity"))

    def returns(node: onnx.NodeProto, slot: int) -> bool:
        joins = rank == 5 and node.op_type == "Concat"
        return joins or keeps(node, slot) or (node.op_type, slot) == ("Slice", 0)

    for node, slot in model.reach(found.name, keeps):
        if node.op_type == "Attention" and slot in (4, 5):
            joined, axis = [*node.output, "", ""][slot - 3], rank - 2
        elif (node.op_type, slot) == ("Concat", 0) and len(node.input) == 2:
            joined, axis = node.output[0], attribute(node, "axis", 0)
            axis = symbolic[-1] if rank == 5 and symbolic else axis % rank
        else:
            continue
        later = [n.output[0] for n, at in model.reach(joined, returns) if returns(n, at)]
        present = next((name for name in (joined, *later) if name in model.outputs), "")
        if axis > 0 and (present or (rank, axis) == (4, 2)):
            make_cache(model, found, axis, Axis.PAST, present)
            return


def make_cache(model: Model, found: Input, axis: int | None, meaning: Axis, present: str) -> None:
    found.role = Role.CACHE
    found.present = present if present in model.outputs else None
    batch = 1 if len(found.dims) == 5 else 0  # Keys and values may be stacked in front.
    found.axes = {batch: Axis.BATCH} | ({} if axis is None else {axis: meaning})
