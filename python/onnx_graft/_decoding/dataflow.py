"""Follows values through a graph, to learn what its inputs are used for."""

from collections import defaultdict, deque
from collections.abc import Iterator, Set

from onnx import NodeProto

from onnx_graft._verification.model import Model, attribute, dims_of, subgraphs

GQA = "GroupQueryAttention"
READS_SHAPE = frozenset({"Shape", "Size"})
# The output slot that continues the cache in an input slot.
PRESENT_OF_SLOT = {
    ("", "Attention", 4): 1,
    ("", "Attention", 5): 2,
    ("com.microsoft", "Attention", 4): 1,
    ("com.microsoft", GQA, 3): 1,
    ("com.microsoft", GQA, 4): 2,
    ("com.microsoft", "MultiHeadAttention", 6): 1,
    ("com.microsoft", "MultiHeadAttention", 7): 2,
}
# Their result has the shape of their first input.
KEEPS_SHAPE = frozenset({"Cast", "CastLike", "DequantizeLinear", "Identity", "RotaryEmbedding"})
BROADCASTS = frozenset({"Add", "Div", "Mul", "Sub"})


class Dataflow:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.producers = {name: node for node in model.nodes for name in node.output if name}
        graphs = [model.proto.graph, *subgraphs(model.proto.graph.node)]
        self.declared = {
            value.name: dims
            for graph in graphs
            for value in (*graph.value_info, *graph.output, *graph.input)
            if (dims := dims_of(value)) is not None
        }
        self.declared |= {name: tuple(tensor.dims) for name, tensor in model.constants.items()}
        self.branch_results: dict[str, list[str]] = defaultdict(list)
        for node in model.nodes:
            for branch in node.attribute if node.op_type == "If" else ():
                for inner, outer in zip(branch.g.output, node.output, strict=False):
                    self.branch_results[inner.name].append(outer)

    def readers(self, name: str) -> list[tuple[NodeProto, int]]:
        """Of its elements, and not only of its shape."""
        found = self.model.readers.get(name, [])
        return [(node, slot) for node, slot in found if node.op_type not in READS_SHAPE]

    def uses(self, name: str, through: Set[str]) -> Iterator[tuple[NodeProto, int]]:
        """The slots that read the value, or what the given operators have made of it."""
        pending, seen = [name], {name}
        while pending:
            value = pending.pop()
            following = list(self.branch_results.get(value, []))
            for node, slot in self.readers(value):
                yield node, slot
                if node.op_type in through and not self.is_lookup(node, slot):
                    following += node.output
            pending += [later for later in following if later not in seen]
            seen.update(following)

    def outputs_from(self, name: str) -> Iterator[tuple[int, str]]:
        """The graph's outputs that depend on the value, nearest first, each with its distance."""
        pending, seen = deque([(0, name)]), {name, ""}
        while pending:
            distance, value = pending.popleft()
            if value in self.model.outputs:
                yield distance, value
            following = list(self.branch_results.get(value, []))
            for node, slot in self.readers(value):
                present = PRESENT_OF_SLOT.get((node.domain, node.op_type, slot))
                following += node.output if present is None else node.output[present : present + 1]
            pending += [(distance + 1, later) for later in following if later not in seen]
            seen.update(following)

    def is_lookup(self, node: NodeProto, slot: int) -> bool:
        """Whether the slot picks rows of a table."""
        return slot == 1 and node.op_type in ("Gather", "GatherBlockQuantized")

    def size_of(self, name: str, axis: int) -> int | None:
        """A size that is declared, or that plainly follows from a weight's."""
        dims = self.declared.get(name, ())
        if -len(dims) <= axis < len(dims) and isinstance(size := dims[axis], int):
            return size
        if (node := self.producers.get(name)) is None:
            return None
        if node.op_type in KEEPS_SHAPE:
            return self.size_of(node.input[0], axis)
        if node.op_type in BROADCASTS:
            sizes = (self.size_of(operand, axis) for operand in node.input)
            return next((size for size in sizes if size not in (None, 1)), None)
        if node.op_type == "MatMul" and axis == -1:
            return self.size_of(node.input[1], -1)
        if node.op_type == "MatMulNBits" and axis == -1:
            return int(attribute(node, "N"))
        return None
