"""A weight that is quantised in blocks, followed through the steps that move it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from onnx_ir import DataType

from onnx_graft._capturing import steps
from onnx_graft._capturing.steps import Step


@dataclass(frozen=True)
class Blocks:
    # A uint8 for each element.
    codes: Step
    # These two have one element for each block along `axis`.
    scales: Step
    zeros: Step
    axis: int
    size: int
    bits: int
    # Code i of a row belongs to column `order[i]` of the weight.
    order: tuple[int, ...] | None = None

    def weight(self) -> Step:
        """The floats, as a step from which `blocks_of` gets these blocks back."""
        shape, last = self.codes.shape, len(self.codes.shape) - 1
        assert self.axis == last

        def spread(step: Step) -> Step:
            return steps.repeat(steps.cast(step, DataType.FLOAT), last, self.size, shape[last])

        levels = steps.combine(
            "subtract", steps.cast(self.codes, DataType.FLOAT), spread(self.zeros)
        )
        floats = steps.combine("multiply", levels, spread(self.scales))
        if self.order:
            floats = steps.reorder(floats, sorted(range(shape[last]), key=self.order.__getitem__))
        return steps.make("dequantized", floats.dtype, shape, floats, blocks=self)

    def moved(self, move: Callable[[Step], Step], axis: int) -> "Blocks":
        codes, scales, zeros = map(move, (self.codes, self.scales, self.zeros))
        return replace(self, codes=codes, scales=scales, zeros=zeros, axis=axis)

    def transposed(self, order: tuple[int, ...]) -> "Blocks":
        return self.moved(lambda part: steps.transpose(part, order), order.index(self.axis))

    def with_size(self, size: int) -> "Blocks":
        """In smaller blocks, of a size that divides theirs."""
        count = math.ceil(self.codes.shape[self.axis] / size)
        split = self.moved(
            lambda x: steps.repeat(x, self.axis, self.size // size, count), self.axis
        )
        return replace(split, codes=self.codes, size=size)


def blocks_of(step: Step) -> Blocks | None:
    """None for floats, and for blocks that a step has torn apart."""
    if step.op == "dequantized":
        found: Blocks = step["blocks"]
        return found
    parts = [blocks for operand in step.of if (blocks := blocks_of(operand))]
    if not parts or len(parts) < len(step.of):
        return None
    first, axis = parts[0], parts[0].axis
    if step.op == "cast":
        return first
    if step.op == "transpose":
        return first.transposed(step["order"])
    if step.op == "reshape":
        return _reshaped(first, step.shape)
    if step.op == "slice" and step["axis"] != axis:
        along = step["axis"]
        return first.moved(lambda x: steps.cut(x, along, step["start"], step.shape[along]), axis)
    if step.op == "concat" and step["axis"] != axis:
        return _joined(parts, step["axis"])
    return None


def _reshaped(blocks: Blocks, shape: tuple[int, ...]) -> Blocks | None:
    old = blocks.codes.shape
    kept = (old[blocks.axis], math.prod(old[blocks.axis :]))
    axes = [axis for axis, size in enumerate(shape) if (size, math.prod(shape[axis:])) == kept]
    if not axes:
        return None
    return blocks.moved(
        lambda x: steps.reshape(x, steps.resized(shape, axes[0], x.shape[blocks.axis])), axes[0]
    )


def _joined(parts: list[Blocks], axis: int) -> Blocks | None:
    if len({(x.axis, x.size, x.bits, x.order, x.scales.dtype) for x in parts}) > 1:
        return None
    return replace(
        parts[0],
        codes=steps.concat([part.codes for part in parts], axis),
        scales=steps.concat([part.scales for part in parts], axis),
        zeros=steps.concat([part.zeros for part in parts], axis),
    )


def is_quantized(step: Step) -> bool:
    return step.op == "dequantized" or any(map(is_quantized, step.of))
