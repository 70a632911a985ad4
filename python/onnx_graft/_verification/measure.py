"""How far two results are apart, and how far rounding alone could take them."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from onnx import TensorProto

from onnx_graft._verification.feeds import Step
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array, Dim, Model, attribute, dims_of, subgraphs
from onnx_graft._verification.roles import GQA, Axis, Role
from onnx_graft._verification.scenarios import LARGE_SCALE, Scenario
from onnx_graft._verification.usage import HUGE

TOLERANCE: dict[int, float] = {
    TensorProto.DOUBLE: 1e-7,  # Attributes such as epsilon are float32 even here.
    TensorProto.FLOAT: 3e-5,
    TensorProto.FLOAT16: 1e-2,
    TensorProto.BFLOAT16: 8e-2,
}
# Rounding errors add up like a random walk, so more of these than that widen the tolerance.
PRODUCTS, PRODUCTS_COVERED = {"Conv", "Gemm", "MatMul", "MatMulNBits"}, 16
# Fewer numbers than this can be small together by chance.
SMALLEST_PART = 8
NOISE_MARGIN = 4


def scales_of(want: Array, counts: Array, least: Array | None = None) -> Array:
    """For each element, the root mean square of the quietest slice that it lies in.

    A slice is all the elements with one index on one axis: a channel, a column or a token.
    `least` holds for each element a size that its slices are not taken to be quieter than.
    """
    squares = np.square(want, where=counts, out=np.zeros(want.shape))
    if not (total := np.count_nonzero(counts)):
        return np.ones(())
    whole = math.sqrt(squares.sum() / total) or 1.0
    scales, floor = np.asarray(whole), np.asarray(np.inf)
    nonzero = squares > 0
    is_dense = nonzero.all()
    for axis, size in enumerate(want.shape):
        if size > 1 and want.size >= size * SMALLEST_PART:
            others = (*range(axis), *range(axis + 1, want.ndim))
            count = want.size // size if is_dense else nonzero.sum(others, keepdims=True)
            own = np.sqrt(squares.sum(others, keepdims=True) / np.maximum(count, 1))
            scales = np.minimum(scales, np.where(count >= SMALLEST_PART, own, whole))
            if least is not None:
                floor = np.minimum(floor, least.max(others, keepdims=True))
    return scales if least is None else np.asarray(np.minimum(np.maximum(scales, floor), whole))


def errors_between(want: Array, got: Array, least: Array | None = None) -> Array:
    """Each difference, as a share of the element's size plus that of a typical element near it.

    Where the original gave NaN, any number may stand for it.
    """
    if "float" not in want.dtype.name:
        return np.where(want == got, 0, np.inf)
    wide = np.float64 if want.dtype == np.float64 else np.float32
    want, got = want.astype(wide, copy=False), got.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        size = np.abs(want)
        is_mask = (want <= -HUGE) | ~np.isfinite(want)
        errors = np.asarray(np.abs(want - got) / (size + scales_of(want, ~is_mask, least)))
        if np.isfinite(errors).all():
            return errors
        is_as_far = np.isinf(want) & (got * np.sign(want) >= HUGE)
        return np.where(is_as_far | np.isnan(want), 0, np.where(np.isnan(errors), np.inf, errors))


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
    def __init__(self, interface: Interface, least_tolerance: float = 0) -> None:
        self.interface, self.least_tolerance = interface, least_tolerance
        before, after = interface.before, interface.after
        self.ignores_padding = interface.ignores_padding
        self.tolerances = tolerances_in(before)
        if interface.is_approximate:
            coarser = tolerances_in(after)
            for old, new in interface.output_names.items():
                self.tolerances[old] = max(self.tolerances.get(old, 0), coarser.get(new, 0))
        products = sum(node.op_type in PRODUCTS for node in before.nodes)
        self.depth = math.sqrt(max(1.0, products / PRODUCTS_COVERED))
        operators = before.operators | after.operators
        self.has_angles = not {"Cos", "Sin"}.isdisjoint(operators)
        self.spares_tail = GQA in operators
        self.cache_axes = {
            found.present: found.axis(Axis.PAST, Axis.CAPACITY)
            for found in interface.inputs.values()
            if found.present
        }

    def tolerance(self, name: str, want: Array, scenario: Scenario, step: Step) -> float:
        if "float" not in want.dtype.name:
            return 0.0
        # The original's types set it, unless the result says that it is approximate.
        base = max(self.tolerances.get(name) or TOLERANCE[TensorProto.FLOAT], self.least_tolerance)
        # Scores grow with the square of the values, and their rounding with them.
        sharpens = scenario.values in ("large", "huge") and self.interface.attends
        return max(base * self.depth * (LARGE_SCALE**2 if sharpens else 1), self.angle_error(step))

    def angle_error(self, step: Step) -> float:
        """An angle is a multiple of a position, and is rounded to float32 before its sine."""
        positions = [
            int(step.feeds[name].max(initial=0))
            for name, found in self.interface.inputs.items()
            if found.role is Role.POSITIONS
        ]
        last = max(positions, default=step.real.shape[1]) if self.has_angles else 0
        return last * float(np.finfo(np.float32).eps) * 2

    def error(
        self,
        name: str,
        wants: Sequence[Array],
        gots: Sequence[Array],
        steps: Sequence[Step],
        least: Sequence[Array] | None = None,
    ) -> float | None:
        """The largest over some steps. None if the original gave nothing but NaN."""
        if any((w.shape, w.dtype) != (g.shape, g.dtype) for w, g in zip(wants, gots, strict=True)):
            return math.inf
        if all(want.size and (want != want).all() for want in wants):
            return None
        # Steps of one shape are taken together, as a part's scale shows only in enough numbers.
        worst = 0.0
        for shape in {want.shape for want in wants}:
            group = [index for index, want in enumerate(wants) if want.shape == shape]
            if not all(np.array_equal(wants[index], gots[index]) for index in group):
                pairs = [self.counted(name, wants[i], gots[i], steps[i]) for i in group]
                want, got = (np.stack(side) for side in zip(*pairs, strict=True))
                floor = None if least is None else np.stack([least[index] for index in group])
                worst = max(worst, float(errors_between(want, got, floor).max(initial=0)))
        return worst

    def counted(self, name: str, want: Array, got: Array, step: Step) -> tuple[Array, Array]:
        """The two, with nothing to compare at the positions that are left open."""
        for axis, real in self.token_axes(name, want.shape, step):
            if not real.all():
                sizes = [1] * want.ndim
                sizes[0], sizes[axis] = (len(real), real.shape[1]) if axis else (real.size,) * 2
                blank = np.array(np.nan, want.dtype) if "float" in want.dtype.name else got
                want = np.where(real.reshape(sizes), want, blank)
        return want, got

    def token_axes(
        self, name: str, shape: tuple[int, ...], step: Step
    ) -> Iterable[tuple[int, Array]]:
        """Each axis that may run over tokens, with which of them count in each row."""
        real = step.real if self.ignores_padding else np.ones_like(step.real)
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
