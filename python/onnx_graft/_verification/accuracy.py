"""Takes `accuracy_level` out of a model.

It lets a kernel round its activations, to 8 bits at level 4, and is no part of the formula. That
rounding turns the last bit of an earlier result into an error that would hide a mistake.
"""

from onnx_graft._verification.model import Model, attribute

FLOAT32_LEVEL = 1


def is_coarse(model: Model) -> bool:
    return any(attribute(node, "accuracy_level", 0) > FLOAT32_LEVEL for node in model.nodes)


def at_full_accuracy(model: Model) -> Model:
    if not is_coarse(model):
        return model
    result = Model(model.copy(), model.folder, model.held)
    for node in result.nodes:
        for held in node.attribute:
            if held.name == "accuracy_level":
                held.i = 0
    return result
