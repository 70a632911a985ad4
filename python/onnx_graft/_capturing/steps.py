"""How to get a tensor from the checkpoint's files. graft's C++ turns each step into a recipe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from onnx_ir import DataType

from onnx_graft import _native

Shape = tuple[int, ...]
# Each holds every number of the types that are listed for it.
WIDER = {
    DataType.FLOAT: (DataType.FLOAT16, DataType.BFLOAT16),
    DataType.DOUBLE: (DataType.FLOAT16, DataType.BFLOAT16, DataType.FLOAT),
}


@dataclass(frozen=True)
class Step:
    op: str
    dtype: DataType
    shape: Shape
    of: tuple["Step", ...] = ()
    settings: tuple[tuple[str, Any], ...] = ()

    def __getitem__(self, setting: str) -> Any:
        return dict(self.settings)[setting]

    def sources(self) -> Iterator[str]:
        """The names of the checkpoint's tensors that it comes from."""
        if self.op == "stored":
            yield from self["sources"]
        for operand in self.of:
            yield from operand.sources()


def make(op: str, dtype: DataType, shape: Sequence[int], *of: Step, **settings: Any) -> Step:
    return Step(op, dtype, tuple(shape), of, tuple(settings.items()))


def stored_in(file: Path, sources: tuple[str, ...] | None = None) -> dict[str, Step]:
    """The tensors of a safetensors file. `sources` is for those that were computed from others."""
    return {
        name: make(
            "stored",
            DataType(dtype),
            shape,
            file=str(file.absolute()),
            name=name,
            sources=(name,) if sources is None else sources,
        )
        for name, (dtype, shape) in _native.safetensors(file).items()
    }


def number(dtype: DataType, value: float) -> Step:
    return make("number", dtype, (), value=value)


def cast(step: Step, dtype: DataType) -> Step:
    if step.op == "cast" and step.of[0].dtype in WIDER.get(step.dtype, ()):
        step = step.of[0]
    return step if step.dtype == dtype else make("cast", dtype, step.shape, step)


def combine(op: str, step: Step, operand: Step | float) -> Step:
    """Arithmetic with an operand of the same type, which is broadcast to the shape of `step`."""
    other = operand if isinstance(operand, Step) else number(step.dtype, operand)
    return make(op, step.dtype, step.shape, step, other)


def _is_plain_cast(step: Step) -> bool:
    """Such a cast is best done last, on as few elements as are wanted."""
    return step.op == "cast" and step.of[0].dtype.itemsize >= 1


def reshape(step: Step, shape: Sequence[int]) -> Step:
    if _is_plain_cast(step):
        return cast(reshape(step.of[0], shape), step.dtype)
    step = step.of[0] if step.op == "reshape" else step
    return step if step.shape == tuple(shape) else make("reshape", step.dtype, shape, step)


def transpose(step: Step, order: Sequence[int]) -> Step:
    if _is_plain_cast(step):
        return cast(transpose(step.of[0], order), step.dtype)
    if step.op == "transpose":
        step, order = step.of[0], [step["order"][axis] for axis in order]
    if list(order) == sorted(order):
        return step
    shape = [step.shape[axis] for axis in order]
    return make("transpose", step.dtype, shape, step, order=tuple(order))


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def cut(step: Step, axis: int, start: int, length: int) -> Step:
    if _is_plain_cast(step):
        return cast(cut(step.of[0], axis, start, length), step.dtype)
    if length == step.shape[axis]:
        return step
    shape = resized(step.shape, axis, length)
    return make("slice", step.dtype, shape, step, axis=axis, start=start)


def concat(parts: Sequence[Step], axis: int) -> Step:
    if len(parts) == 1:
        return parts[0]
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return make("concat", parts[0].dtype, shape, *parts, axis=axis)


def broadcast(step: Step, shape: Sequence[int]) -> Step:
    step = reshape(step, (1,) * (len(shape) - len(step.shape)) + step.shape)
    return step if step.shape == tuple(shape) else make("broadcast", step.dtype, shape, step)


def repeat(step: Step, axis: int, times: int, length: int) -> Step:
    """Each slab along `axis` so many times in a row, until there are `length`."""
    before, after = step.shape[: axis + 1], step.shape[axis + 1 :]
    repeated = broadcast(reshape(step, (*before, 1, *after)), (*before, times, *after))
    return cut(reshape(repeated, resized(step.shape, axis, before[-1] * times)), axis, 0, length)


def reorder(step: Step, order: Sequence[int]) -> Step:
    """Along the last axis, element i of the result is element `order[i]`."""
    return make("reorder", step.dtype, step.shape, step, order=tuple(order))


def reinterpret(step: Step, dtype: DataType) -> Step:
    """The same bytes, with more or fewer elements along the last axis."""
    last = int(step.shape[-1] * step.dtype.itemsize / dtype.itemsize)
    return make("reinterpret", dtype, (*step.shape[:-1], last), step)


def unpack(step: Step, bits: int) -> Step:
    """One uint8 for each code of so many bits, from the lowest bits of the last axis on."""
    step = reinterpret(step, DataType.UINT8)
    shape = (*step.shape[:-1], step.shape[-1] * 8 // bits)
    return step if bits == 8 else make("unpack", step.dtype, shape, step, bits=bits)


def pack(step: Step, bits: int) -> Step:
    if step.op == "unpack" and step["bits"] == bits:
        return step.of[0]
    shape = (*step.shape[:-1], math.ceil(step.shape[-1] * bits / 8))
    return step if bits == 8 else make("pack", step.dtype, shape, step, bits=bits)


def as_json(weights: dict[str, Step]) -> dict[str, Any]:
    """What `bind_weights` reads."""
    listed: list[dict[str, Any]] = []
    places: dict[Step, int] = {}

    def place_of(step: Step) -> int:
        if step.op == "dequantized":
            return place_of(step.of[0])
        if step not in places:
            operands = [place_of(operand) for operand in step.of]
            places[step] = len(listed)
            own = {"op": step.op, "dtype": int(step.dtype), "shape": step.shape, "of": operands}
            listed.append(own | {key: x for key, x in step.settings if key != "sources"})
        return places[step]

    return {"weights": {name: place_of(step) for name, step in weights.items()}, "steps": listed}
