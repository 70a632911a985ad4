"""How far two results are apart, and how far rounding alone could take them."""

import math
from collections.abc import Iterable

import numpy as np
from onnx import TensorProto

from onnx_graft._verification.feeds import LARGE_SCALE, Step
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array, Dim, Model, attribute, dims_of, subgraphs
from onnx_graft._verification.roles import GQA, Axis
from onnx_graft._verification.scenarios import Scenario

TOLERANCE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-7,  # Attributes such as epsilon are float32 even here.
    TensorProto.FLOAT: 3e-5,
    TensorProto.FLOAT16: 1e-2,
    TensorProto.BFLOAT16: 8e-2,
}
# Rounding errors add up like a random walk, so more of these than that widen the tolerance.
PRODUCTS, PRODUCTS_COVERED = {"Conv", "Gemm", "MatMul", "MatMulNBits"}, 16
ATTENTION = {"Attention", "MultiHeadAttention", "Softmax", GQA}
# From here on a number stands for "masked out", and says nothing of the others' size.
HUGE = 6e4


def error_between(want: Array, got: Array) -> float | None:
    """The largest difference, as a share of the element's size plus that of a typical element.

    None if the original gave nothing but NaN, which any number may stand for.
    """
    if np.array_equal(want, got):
        return 0.0
    if "float" not in want.dtype.name:
        return math.inf
    want, got = want.astype(np.float64).ravel(), got.astype(np.float64).ravel()
    if want.size > 0 and np.isnan(want).all():
        return None
    infinite, finite = np.isinf(want), np.isfinite(want)
    if not (got[infinite] * np.sign(want[infinite]) >= HUGE).all():
        return math.inf
    want, got = want[finite], got[finite]
    ordinary = want[np.abs(want) < HUGE]
    typical = math.sqrt(np.mean(ordinary**2)) if ordinary.any() else 1.0
    worst = float(np.max(np.abs(want - got) / (np.abs(want) + typical), initial=0))
    return math.inf if math.isnan(worst) else worst


def tolerances_in(model: Model) -> dict[str, float]:
    """For each value, that of the coarsest float type that it is computed through."""
    graph = model.proto.graph
    types = {name: tensor.data_type for name, tensor in model.constants.items()}
    types |= {v.name: v.type.tensor_type.elem_type for v in (*graph.input, *graph.output)}
    found = {name: TOLERANCE.get(dtype, 0.0) for name, dtype in types.items()}
    for node in model.nodes:
        inner = [value.name for nested in subgraphs([node]) for value in nested.output]
        own = TOLERANCE.get(attribute(node, "to"), 0.0) if node.op_type == "Cast" else 0.0
        if node.op_type not in ("Shape", "Size"):
            own = max([own, *(found.get(name, 0.0) for name in (*node.input, *inner) if name)])
        for name in node.output:
            found[name] = max(own, found.get(name, 0.0))
    return found


class Measure:
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        before, after = interface.before, interface.after
        self.tolerances = tolerances_in(before)
        products = sum(node.op_type in PRODUCTS for node in before.nodes)
        self.depth = math.sqrt(max(1.0, products / PRODUCTS_COVERED))
        operators = before.operators | after.operators
        self.attends = not ATTENTION.isdisjoint(operators)
        self.spares_tail = GQA in operators
        self.cache_axes = {
            found.present: found.axis(Axis.PAST, Axis.CAPACITY)
            for found in interface.inputs.values()
            if found.present
        }

    def tolerance(self, name: str, want: Array, scenario: Scenario) -> float:
        if "float" not in want.dtype.name:
            return 0.0
        # The original's types set it: a result that computes more coarsely is not the same.
        base = self.tolerances.get(name) or TOLERANCE[TensorProto.FLOAT]
        # Scores grow with the square of the values, and their rounding with them.
        sharpens = scenario.values == "large" and self.attends
        return base * self.depth * (LARGE_SCALE**2 if sharpens else 1)

    def error(self, name: str, want: Array, got: Array, step: Step) -> float | None:
        if want.shape != got.shape or want.dtype != got.dtype:
            return math.inf
        kept = np.ones(want.shape, bool)
        for axis, real in self.token_axes(name, want.shape, step) if self.attends else ():
            sizes = [1] * want.ndim
            sizes[0], sizes[axis] = (len(real), real.shape[1]) if axis else (real.size,) * 2
            kept &= real.reshape(sizes)
        return error_between(want[kept], got[kept])

    def token_axes(
        self, name: str, shape: tuple[int, ...], step: Step
    ) -> Iterable[tuple[int, Array]]:
        """Each axis that may run over tokens, with which of them count in each row."""
        real = step.real
        rows, total = real.shape
        new = real[:, total - step.new :]
        if self.interface.original_counts_tokens:
            real = np.arange(total) < real.sum(axis=1, keepdims=True)
            new = real if step.new == total else new
        if shape[:1] == (rows * step.new,) and shape[0] != rows:
            yield 0, new
        if shape[:1] != (rows,):
            return
        if (cache_axis := self.cache_axes.get(name)) is not None:
            spare = shape[cache_axis] - total
            unused = np.full((rows, max(0, spare)), not self.spares_tail)
            yield cache_axis, np.hstack([real[:, max(0, -spare) :], unused])
            return
        output = self.interface.before.outputs.get(name)
        declared: tuple[Dim, ...] = (dims_of(output) if output else None) or (None,) * len(shape)
        tokens_vary = self.interface.fixed(Axis.NEW) is None
        for axis, (size, dim) in enumerate(zip(shape, declared, strict=False)):
            if (
                axis > 0
                and size in (step.new, total)
                and not (tokens_vary and isinstance(dim, int))
            ):
                yield axis, new if size == step.new else real
