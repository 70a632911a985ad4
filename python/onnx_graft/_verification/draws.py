"""Gives two models the same random numbers, so that a model which draws some can be compared."""

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from onnx_graft._verification.excerpts import makers_of
from onnx_graft._verification.model import Model, attribute

DRAWING = {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
PERIOD = 8191  # A prime, so that it is no multiple of a row's length.
FIRST_WITH_RANGE, FIRST_WITH_CAST_LIKE = 11, 15
NOTE = "both models were given the same numbers in place of those that they draw at random"


def opset_of(model: Model) -> int:
    return next((entry.version for entry in model.proto.opset_import if not entry.domain), 0)


def draws_in(model: Model) -> dict[str, int]:
    """The draws that reach an output, each with the number of those that it depends on."""
    if DRAWING.isdisjoint(model.operators) or opset_of(model) < FIRST_WITH_RANGE:
        return {}

    def among_makers(names: list[str]) -> list[NodeProto]:
        return [node for node in makers_of(model, names) if node.op_type in DRAWING]

    draws = among_makers(list(model.outputs))
    return {node.output[0]: len(among_makers(list(node.input))) for node in draws}


def fixed_draw(node: NodeProto, number: int, opset: int) -> list[NodeProto]:
    nodes: list[NodeProto] = []

    def add(op: str, *inputs: str, **attributes: object) -> str:
        name = f"{node.output[0]}/draw {len(nodes)}"
        nodes.append(helper.make_node(op, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def constant(value: object, dtype: type = np.int64) -> str:
        return add("Constant", value=onnx.numpy_helper.from_array(np.array(value, dtype)))

    seed = attribute(node, "seed")
    random = np.random.default_rng(number if seed is None else [0, abs(hash(seed))])
    if "Normal" in node.op_type:
        offset, scale = attribute(node, "mean", 0.0), attribute(node, "scale", 1.0)
        standard = random.standard_normal(PERIOD)
    else:
        offset = attribute(node, "low", 0.0)
        scale, standard = attribute(node, "high", 1.0) - offset, random.random(PERIOD)
    # Were the table a constant, its length would count as a size that the model mentions.
    table = add("Add", constant(standard * scale, np.float32), constant(offset, np.float32))
    shape = add("Shape", node.input[0]) if node.input else constant(attribute(node, "shape"))
    count = add("Size", add("Expand", constant(0), shape))
    places = add("Mod", add("Range", constant(0), count, constant(1)), constant(PERIOD))
    numbers = add("Reshape", add("Gather", table, places), shape)
    if node.input and attribute(node, "dtype") is None and opset >= FIRST_WITH_CAST_LIKE:
        add("CastLike", numbers, node.input[0])
    else:
        add("Cast", numbers, to=attribute(node, "dtype", TensorProto.FLOAT))
    nodes[-1].output[0] = node.output[0]
    return nodes


def with_fixed_draws(model: Model, order: list[str]) -> Model:
    proto = model.copy()
    del proto.graph.node[:]
    for node in model.proto.graph.node:
        if node.op_type in DRAWING and node.output[0] in order:
            proto.graph.node.extend(fixed_draw(node, order.index(node.output[0]), opset_of(model)))
        else:
            proto.graph.node.append(node)
    return Model(proto, model.folder, model.held)


def bytes_copied(*models: Model) -> int:
    return sum(model.weight_bytes for model in models if draws_in(model))


class Draws:
    def __init__(self, before: Model, after: Model) -> None:
        old, new = draws_in(before), draws_in(after)
        self.exist = bool(old and new)
        has_names = old.keys() == new.keys()
        self.may_be_mismatched = (
            not has_names and len(old) == len(new) and len(set(old.values())) < len(old)
        )
        """Whether a difference may come from pairing the wrong ones."""
        if self.exist:
            first, second = (sorted(depths, key=depths.__getitem__) for depths in (old, new))
            before = with_fixed_draws(before, first)
            after = with_fixed_draws(after, first if has_names else second)
        self.before, self.after = before, after
