"""Runs a model with its float32 results moved by about a rounding error.

How far that moves its outputs is how far any correct rewrite may move them: a trained model can be
ill-conditioned on made-up inputs, and a quantiser turns one bit into a whole step.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnx_graft._verification.measure import TOLERANCE, tolerances_in
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.runtime import Runtime

# Their results are rounded, and are never the infinities of a mask.
ROUNDING = {"Conv", "Erf", "Gelu", "Gemm", "MatMul", "ReduceMean", "Sqrt", "Tanh"}
AMPLITUDE = 2 * np.finfo(np.float32).eps
FIRST_FREQUENCY, FREQUENCY_STEP = 5003.0, 1.37
AMPLITUDE_NAME, FREQUENCY_NAME = "jitter/amplitude", "jitter/frequency"


def jitter(name: str) -> list[onnx.NodeProto]:
    """`x + x * amplitude * sin(frequency * x)`, since not every opset has a random kernel."""
    exact, angle, noise, share, error = (f"{name}/jitter {index}" for index in range(5))
    return [
        helper.make_node("Mul", [exact, FREQUENCY_NAME], [angle]),
        helper.make_node("Sin", [angle], [noise]),
        helper.make_node("Mul", [noise, AMPLITUDE_NAME], [share]),
        helper.make_node("Mul", [share, exact], [error]),
        helper.make_node("Add", [exact, error], [name]),
    ]


class Jittered:
    """Each run has other noise."""

    def __init__(self, model: Model, provider: str) -> None:
        proto = onnx.ModelProto()
        proto.CopyFrom(model.proto)
        graph, tolerances = proto.graph, tolerances_in(model)
        del graph.node[:]
        for node in model.proto.graph.node:
            graph.node.append(node)
            rounds = node.op_type in ROUNDING or node.op_type.endswith("Normalization")
            if rounds and tolerances[node.output[0]] == TOLERANCE[TensorProto.FLOAT]:
                added = jitter(node.output[0])
                graph.node[-1].output[0] = added[0].input[0]
                graph.node.extend(added)
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(AMPLITUDE), AMPLITUDE_NAME))
        graph.input.append(helper.make_tensor_value_info(FREQUENCY_NAME, TensorProto.FLOAT, []))
        self.runtime = Runtime(model, provider, proto)
        self.frequency = FIRST_FREQUENCY

    def run(self, feeds: Arrays) -> Arrays:
        self.frequency += FREQUENCY_STEP
        return self.runtime.run(feeds | {FREQUENCY_NAME: np.array(self.frequency, np.float32)})
