"""Runs a model with its float32 results moved by about a rounding error.

How far that moves its outputs is how far any correct rewrite may move them: a trained model can be
ill-conditioned on made-up inputs, and a quantiser turns one bit into a whole step.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper

from onnx_graft._verification.measure import TOLERANCE, tolerances_in
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.roles import dtype_of
from onnx_graft._verification.runtime import Runtime
from onnx_graft._verification.usage import HUGE, thresholds

# Their results are rounded, and are never the infinities of a mask.
ROUNDING = {
    *("Attention", "Conv", "ConvTranspose", "Exp", "Gemm", "GroupQueryAttention", "MatMul"),
    *("MatMulNBits", "MultiHeadAttention", "ReduceMean", "Softmax", "Sqrt"),
}
# Kernels approximate these to within a share of 1, however small the result.
SATURATING = {"Cos", "Erf", "Gelu", "Sigmoid", "Sin", "Tanh"}
STEPPING = {
    *("ArgMax", "ArgMin", "Ceil", "DynamicQuantizeLinear", "DynamicQuantizeLSTM", "Floor", "MoE"),
    *("DynamicQuantizeMatMul", "NonMaxSuppression", "QMoE", "QuantizeLinear", "Round", "TopK"),
}
AMPLITUDE = 2 * float(np.finfo(np.float32).eps)
# A rounding error crosses a step only now and then. This much does in nearly every run.
AMPLITUDE_FOR_STEPS = 1e-4
FIRST_FREQUENCY, FREQUENCY_STEP = 5003.0, 1.37
AMPLITUDE_NAME, FREQUENCY_NAME = "jitter/amplitude", "jitter/frequency"


def has_steps(model: Model) -> bool:
    """Whether it rounds or ranks activations, which turns one bit into a whole step."""
    return any(
        node.op_type in STEPPING and node.input[0] in model.live for node in model.proto.graph.node
    )


def jitter(name: str, is_absolute: bool) -> list[onnx.NodeProto]:
    """`x + x * amplitude * sin(frequency * x)`, since not every opset has a random kernel."""
    exact, angle, noise, share, error = (f"{name}/jitter {index}" for index in range(5))
    return [
        helper.make_node("Mul", [exact, FREQUENCY_NAME], [angle]),
        helper.make_node("Sin", [angle], [noise]),
        helper.make_node("Mul", [noise, AMPLITUDE_NAME], [share]),
        helper.make_node("Mul", [share, exact], [error]),
        helper.make_node("Add", [exact, share if is_absolute else error], [name]),
    ]


def with_jitter(node: onnx.NodeProto, is_absolute: bool) -> list[onnx.NodeProto]:
    own = onnx.NodeProto()
    own.CopyFrom(node)
    before, after = [], jitter(node.output[0], is_absolute)
    own.output[0] = after[0].input[0]
    # Its kernel takes the scaled mean from the bias, and the two may all but cancel.
    if node.op_type == "BatchNormalization":
        own.input[2] = f"{node.output[0]}/bias"
        before = jitter(own.input[2], is_absolute=False)
        before.insert(0, helper.make_node("Identity", [node.input[2]], [before[0].input[0]]))
    return [*before, own, *after]


class Jittered:
    """Each run has other noise."""

    def __init__(self, model: Model, provider: str, amplitude: float = AMPLITUDE) -> None:
        proto = model.copy()
        graph, tolerances = proto.graph, tolerances_in(model)
        del graph.node[:]
        for node in model.proto.graph.node:
            op, name = node.op_type, node.output[0]
            saturates = op in SATURATING or op.endswith("Gelu")
            rounds = saturates or op in ROUNDING or op.endswith("Normalization")
            if rounds and name in model.live and tolerances[name] == TOLERANCE[TensorProto.FLOAT]:
                graph.node.extend(with_jitter(node, saturates))
            else:
                graph.node.append(node)
        stored = np.array(amplitude, np.float32)
        graph.initializer.append(onnx.numpy_helper.from_array(stored, AMPLITUDE_NAME))
        graph.input.append(helper.make_tensor_value_info(FREQUENCY_NAME, TensorProto.FLOAT, []))
        self.runtime = Runtime(model, provider, proto)
        self.frequency, self.amplitude = FIRST_FREQUENCY, amplitude
        self.random = np.random.default_rng(0)
        # An input that is compared as it comes has met no rounding yet.
        self.moved = {
            name
            for name, value in model.inputs.items()
            if dtype_of(value) == np.float32 and not thresholds(model, name)
        }

    def run(self, feeds: Arrays) -> Arrays:
        self.frequency += FREQUENCY_STEP
        moved = {FREQUENCY_NAME: np.array(self.frequency, np.float32)}
        for name in sorted(self.moved & feeds.keys()):
            exact = feeds[name]
            factors = 1 + self.amplitude * self.random.uniform(-1, 1, exact.shape)
            is_kept = (np.abs(exact) >= HUGE) | (exact == np.round(exact))
            moved[name] = np.where(is_kept, exact, exact * factors).astype(np.float32)
        return self.runtime.run(feeds | moved)
