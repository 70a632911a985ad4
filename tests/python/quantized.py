"""Builds models with float weights, and reads quantised ones back as the operators define them."""

import numpy as np
import onnx
from onnx import numpy_helper
from support import attributes_of


def model_of(signature, body, opset=21, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}]> model {signature} {{ {body} }}'
    )
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


def product(weight):
    """Of rows [results, depth]."""
    kind = {"float32": "float"}.get(weight.dtype.name, weight.dtype.name)
    rows, depth = weight.shape
    return model_of(
        f"({kind}[S,{depth}] x) => ({kind}[S,{rows}] y)", "y = MatMul(x, w)", w=weight.T.copy()
    )


def constants(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def codes_in(packed, bits):
    packed = packed.reshape(len(packed), -1).astype(np.int64)
    return (
        packed if bits == 8 else np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)
    )


def weight_of(model, node):
    """The numbers of a MatMulNBits [results, depth], and the step of each."""
    sizes, held = attributes_of(node), constants(model)
    bits, block, depth = sizes["bits"], sizes["block_size"], sizes["K"]
    scales = held[node.input[2]].astype(np.float64)
    zeros = np.full(scales.shape, 2 ** (bits - 1))
    if len(node.input) > 3:
        zeros = codes_in(held[node.input[3]], bits)[:, : scales.shape[1]]
    steps = scales.repeat(block, 1)
    numbers = (codes_in(held[node.input[1]], bits) - zeros.repeat(block, 1)) * steps
    return numbers[:, :depth], np.abs(steps)[:, :depth]


def relative_error(expected, found):
    expected = np.asarray(expected, np.float64)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def rounded_weights(report):
    return {w["name"]: w for surgeon in report["surgeons"] for w in surgeon.get("weights", [])}
