"""Reads from a graph which values an input may hold, and at which of them something changes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import NodeProto, TensorProto

from onnx_graft._verification.model import Model, attribute, passes_on, reads_elements

COMPARISONS = {"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
LIMITS = {*COMPARISONS, "Clip", "Max", "Min", "Mod"}
BENT_AT_ZERO = {"Abs", "Elu", "LeakyRelu", "PRelu", "Relu", "Sign"}
# Their results are elements of their first input, or counted up to it.
SELECTIONS = {"Abs", "Gather", "GatherND", "Pad", "ReduceMax", "ReduceMin", "ReduceSum", "CumSum"}
LOOKUPS = {"Gather", "GatherBlockQuantized", "GatherElements"}
# The slots that take a size, a place or a divisor, where most integers are refused.
STRUCTURAL_SLOTS = {
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    **dict.fromkeys(("Div", "Expand", "Mod", "OneHot", "Pad", "Pow", "Reshape", "Split"), (1,)),
    **dict.fromkeys(("BitShift", "CumSum", "Squeeze", "Tile", "TopK", "Unsqueeze"), (1,)),
    **dict.fromkeys((*LOOKUPS, "GatherND", "ScatterElements", "ScatterND", "SequenceAt"), (1,)),
    **dict.fromkeys(("GRU", "LSTM", "RNN"), (4,)),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
}
SIZING = {"ConstantOfShape", "Expand", "Loop", "Pad", "Range", "Resize", "Tile"}
WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits"}
# From here on a number stands for "masked out" or for "no limit".
HUGE = 6e4
TINY = 1e-7
LONGEST_MENTIONED = 1 << 20


@dataclass(frozen=True)
class Trace:
    """A slot that reads `scale * x + offset`, where x is an element of the value followed."""

    node: NodeProto
    slot: int
    scale: float
    offset: float

    def source_of(self, number: float) -> float:
        return (number - self.offset) / self.scale

    @property
    def others(self) -> list[str]:
        return [name for slot, name in enumerate(self.node.input) if slot != self.slot and name]


def carried(model: Model, trace: Trace) -> tuple[float, float] | None:
    """The scale and offset of the node's result, if it still tells the value followed."""
    op, scale, offset = trace.node.op_type, trace.scale, trace.offset
    selects = (op in SELECTIONS and trace.slot == 0) or op in ("Concat", "Max", "Min")
    if passes_on(trace.node, trace.slot) or selects or (op == "Range" and trace.slot < 2):
        return scale, offset
    if op == "Neg":
        return -scale, -offset
    if op not in ("Add", "Sub", "Mul", "Div") or not trace.others:
        return None
    numbers = model.numbers(trace.others[0])
    if not numbers or not math.isfinite(number := numbers[0]):
        return None
    if op == "Add":
        return scale, offset + number
    if op == "Sub":
        return (scale, offset - number) if trace.slot == 0 else (-scale, number - offset)
    if number == 0 or (op == "Div" and trace.slot == 1):
        return None
    factor = number if op == "Mul" else 1 / number
    return (scale * factor, offset * factor) if scale * factor else None


def traces(model: Model, *names: str) -> Iterator[Trace]:
    pending, seen = [(name, 1.0, 0.0) for name in names], {*names, ""}
    while pending:
        name, scale, offset = pending.pop()
        for node, slot in model.readers.get(name, []):
            yield (trace := Trace(node, slot, scale, offset))
            if line := carried(model, trace):
                pending += [(result, *line) for result in node.output if result not in seen]
                seen.update(node.output)


def thresholds(model: Model, *names: str) -> set[float]:
    """The values at which these meet a constant that they are compared with or clipped to."""
    found = set()
    for trace in traces(model, *names):
        if trace.node.op_type in LIMITS:
            limits = [number for other in trace.others for number in model.numbers(other)]
            limits += [held.f for held in trace.node.attribute if held.name in ("min", "max")]
            found |= {trace.source_of(limit) for limit in limits}
        elif trace.node.op_type in BENT_AT_ZERO and trace.slot == 0 and trace.offset:
            found.add(trace.source_of(0))
    return {number for number in found if math.isfinite(number)}


def table_bound(model: Model, name: str) -> int | None:
    """What an index must stay below, to be within every table that it looks into."""
    bounds = []
    for trace in traces(model, name):
        node = trace.node
        rows = None
        if node.op_type in LOOKUPS and trace.slot == 1:
            axis = attribute(node, "axis", attribute(node, "gather_axis", 0))
            rows = model.size_of(node.input[0], axis)
        elif node.op_type == "EmbedLayerNormalization" and trace.slot < 2:
            rows = model.size_of(node.input[trace.slot * 2 + 2], 0)
        elif node.op_type == "OneHot" and trace.slot == 0:
            rows = next(map(int, model.numbers(node.input[1])), None)
        if rows and trace.scale > 0:
            bounds.append(math.floor(trace.source_of(rows - 1)) + 1)
    return min((bound for bound in bounds if bound > 0), default=None)


def is_before_weights(node: NodeProto, slot: int) -> bool:
    looks_up = node.op_type in LOOKUPS and slot == 1
    return reads_elements(node, slot) and not looks_up and node.op_type not in WEIGHTED


def is_structural(model: Model, name: str) -> bool:
    """Whether a size, a place or a divisor is computed from its values."""
    return any(
        slot in STRUCTURAL_SLOTS.get(node.op_type, ()) or node.domain not in ("", "ai.onnx")
        for node, slot in model.reach(name, is_before_weights)
    )


def sets_sizes(model: Model, name: str) -> bool:
    """Whether how large some value is depends on its elements, as on the speed of a voice."""
    return any(
        node.op_type in SIZING and slot in STRUCTURAL_SLOTS[node.op_type]
        for node, slot in model.reach(name, is_before_weights)
    )


def is_used_as_flag(model: Model, name: str) -> bool:
    """Whether the graph takes it for true or false: by a cast, or as in `1 - x`."""
    return any(
        (node.op_type == "Cast" and attribute(node, "to") == TensorProto.BOOL)
        or (node.op_type == "Sub" and model.numbers(node.input[1 - slot]) == [1])
        for node, slot in model.uses(name)
    )


def largest_inner_limit(model: Model) -> float:
    """The largest float that anything is clipped to or compared with."""
    limits = [
        abs(number)
        for node in model.nodes
        if node.op_type in LIMITS
        for name in node.input
        if model.integer(model.origin(name)) is None
        for number in model.numbers(name)
    ]
    limits += [abs(attribute(node, "max", 0.0)) for node in model.nodes if node.op_type == "Clip"]
    return max((limit for limit in limits if limit < HUGE), default=0.0)


def has_tiny_guard(model: Model) -> bool:
    """Whether a number that only a zero would notice is added to something, or bounds it."""
    nodes = [node for node in model.nodes if node.op_type in (*LIMITS, "Add")]
    numbers = [x for node in nodes for name in node.input for x in model.numbers(name)]
    numbers += [
        held.f for n in model.nodes for held in n.attribute if held.name in ("min", "epsilon")
    ]
    return any(0 < number < TINY for number in numbers)


def compared_lengths(model: Model, *lengths: str) -> set[int]:
    """The constants that a size of some value, or one of these inputs, is held against."""
    shapes = [node.output[0] for node in model.nodes if node.op_type == "Shape"]
    found = thresholds(model, *shapes, *lengths)
    return {round(size) for size in found if 2 <= size <= LONGEST_MENTIONED}


def mentioned_sizes(model: Model) -> set[int]:
    """The ends of slices, and the sizes of the tables that are cut or looked into."""
    found: set[float] = set()
    for node in model.nodes:
        if node.op_type == "Slice":
            found |= {abs(number) for name in node.input[1:3] for number in model.numbers(name)}
        if node.op_type in ("Slice", *LOOKUPS):
            found |= {dim for dim in model.shape_of(node.input[0]) or () if isinstance(dim, int)}
    return {int(size) for size in found if 2 <= size <= LONGEST_MENTIONED}
