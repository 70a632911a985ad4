"""Lets the CPU run a GroupQueryAttention with norms, which only other providers' kernels take.

The operator is defined to normalize each head of the queries and keys before anything else. So the
same norms can stand in front of it.
"""

from collections.abc import Iterable

import onnx
from onnx.helper import make_node

from onnx_graft._verification.model import attribute, input_at, subgraphs

FIRST_NORM_SLOT = 14
DEFAULT_EPSILON = 1e-6
# For the queries and the keys, the attributes that give their number of heads and their epsilon.
SIDES = (("num_heads", "q_norm_epsilon"), ("kv_num_heads", "k_norm_epsilon"))


def has_norms(node: onnx.NodeProto) -> bool:
    slots = (1, FIRST_NORM_SLOT, FIRST_NORM_SLOT + 1)
    return node.op_type == "GroupQueryAttention" and all(input_at(node, slot) for slot in slots)


def _take_out_norm(node: onnx.NodeProto, side: int) -> Iterable[onnx.NodeProto]:
    count, own_epsilon = SIDES[side]
    merged, gamma = node.input[side], node.input[FIRST_NORM_SLOT + side]
    epsilon = attribute(node, own_epsilon, attribute(node, "qk_norm_epsilon", DEFAULT_EPSILON))
    parts = ("leading", "sizes", "one", "size", "split", "heads", "normalized", "shape", "merged")
    leading, sizes, one, size, split, heads, normalized, shape, result = (
        f"{node.output[0]}/norm {side}/{part}" for part in parts
    )
    node.input[side], node.input[FIRST_NORM_SLOT + side] = result, ""
    return (
        make_node("Constant", [], [leading], value_ints=[0, 0, attribute(node, count, 0)]),
        make_node("Shape", [gamma], [sizes]),
        make_node("Constant", [], [one], value_ints=[1]),
        make_node("Reshape", [sizes, one], [size]),  # The kernel refuses weights of another rank.
        make_node("Concat", [leading, size], [split], axis=0),
        make_node("Reshape", [merged, split], [heads]),
        make_node("SimplifiedLayerNormalization", [heads, gamma], [normalized], epsilon=epsilon),
        make_node("Shape", [merged], [shape]),
        make_node("Reshape", [normalized, shape], [result]),
    )


def with_norms_outside(original: onnx.ModelProto) -> onnx.ModelProto:
    model = onnx.ModelProto()
    model.CopyFrom(original)
    for graph in (model.graph, *subgraphs(model.graph.node)):
        for place, node in reversed(list(enumerate(graph.node))):
            if has_norms(node):
                for made in reversed([*_take_out_norm(node, 0), *_take_out_norm(node, 1)]):
                    graph.node.insert(place, made)
    return model
