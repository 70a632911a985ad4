"""A torch tensor that holds no numbers, and notes what is done to it as steps."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnx_ir.tensor_adapters import from_torch_dtype, to_torch_dtype
from torch.utils._pytree import tree_leaves, tree_map_only

from onnx_graft._capturing import steps
from onnx_graft._capturing.computing import Store, compute
from onnx_graft._capturing.steps import Step

aten = torch.ops.aten
COMPARED_AT_ONCE = 1 << 23


class Recorded(torch.Tensor):
    """Whatever has no step is computed, one operation at a time, and kept in `store`."""

    store: Store
    _step: Step
    # A view has the tensor that it looks at, and how to take the view again.
    _view: "tuple[Recorded, Callable[[Any], Any], Step] | None"

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, step: Step, store: Store) -> "Recorded":
        made = cls._make_wrapper_subclass(cls, step.shape, dtype=to_torch_dtype(step.dtype))
        made._step, made.store, made._view = step, store, None
        return made

    def __repr__(self) -> str:
        return f"Recorded({self.dtype}, {list(self.shape)})"

    @property
    def step(self) -> Step:
        if self._view and self._view[0].step is not self._view[2]:
            whole, take, _ = self._view
            self._step, self._view = take(whole).step, (whole, take, whole.step)
        return self._step

    def numpy(self, *, force: bool = False) -> Any:
        return compute(self.step).numpy(force=force)

    def tolist(self) -> Any:
        return compute(self.step).tolist()

    @classmethod
    def __torch_dispatch__(
        cls, operation: Any, _types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if operation is aten.equal.default and all(isinstance(x, Recorded) for x in args):
            return _are_equal(*(x.step for x in args))
        if operation._schema.is_mutable and isinstance(args[0], Recorded):
            return _mutate(operation, args, kwargs)
        result = _record(operation, args, kwargs)
        if result is None:
            result = _carry_out(operation, args, kwargs)
        if operation.is_view:
            _link_views(result, lambda whole: operation(whole, *args[1:], **kwargs), args[0])
        return result


def _link_views(result: Any, take: Callable[[Any], Any], whole: Recorded) -> None:
    if isinstance(result, Recorded):
        result._view = (whole, take, whole.step)
        return
    for place, part in enumerate(result):
        _link_views(part, lambda x, place=place: take(x)[place], whole)  # type: ignore[misc]


def _recorded_in(*trees: Any) -> list[Recorded]:
    return [leaf for leaf in tree_leaves(trees) if isinstance(leaf, Recorded)]


def _sources_in(*trees: Any) -> list[str]:
    return [name for tensor in _recorded_in(trees) for name in tensor.step.sources()]


def _with_numbers(tree: Any) -> Any:
    return tree_map_only(Recorded, lambda x: compute(x.step).contiguous(), tree)


def _carry_out(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    result = operation(*_with_numbers(args), **_with_numbers(kwargs))
    if operation._schema.is_mutable:
        return result
    store, sources = _recorded_in(args, kwargs)[0].store, _sources_in(args, kwargs)
    return tree_map_only(torch.Tensor, lambda x: Recorded(store.keep(x, sources), store), result)


def _mutate(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A write through a view changes the tensor behind it, and so all its other views."""
    whole, takes = args[0], []
    while whole._view:
        whole, take, _ = whole._view
        takes.append(take)
    target = numbers = compute(whole.step).clone(memory_format=torch.contiguous_format)
    for take in reversed(takes):
        target = take(target)
    operation(target, *_with_numbers(args[1:]), **_with_numbers(kwargs))
    whole._step = whole.store.keep(numbers, _sources_in(whole, args, kwargs))
    return args[0]


def _are_equal(a: Step, b: Step) -> bool:
    """Tied embeddings are compared, and are too large to be held."""
    if a == b or a.shape != b.shape:
        return a == b
    count = math.prod(a.shape)

    def piece(step: Step, start: int) -> torch.Tensor:
        flat = steps.reshape(step, [count])
        return compute(steps.cut(flat, 0, start, min(COMPARED_AT_ONCE, count - start)))

    return all(torch.equal(piece(a, at), piece(b, at)) for at in range(0, count, COMPARED_AT_ONCE))


def _record(operation: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    rule = RULES.get(operation.overloadpacket)
    if rule is None or operation is aten.view.dtype:
        return None
    # torch itself checks the arguments, and says what shapes and types come out.
    blanks = tree_map_only(
        torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype, device="meta"), args
    )
    blank = operation(*blanks, **{key: x for key, x in kwargs.items() if key != "device"})
    store = _recorded_in(args)[0].store
    operands = tree_map_only(
        torch.Tensor, lambda x: x.step if isinstance(x, Recorded) else store.keep(x), args
    )
    made = rule(blank, *operands, **kwargs)
    if isinstance(made, list):
        return [Recorded(step, store) for step in made]
    return made and Recorded(made, store)


def _typed(blank: torch.Tensor, step: Step, *_: Any, **__: Any) -> Step | None:
    if step.dtype == from_torch_dtype(blank.dtype):
        return step
    return steps.cast(step, from_torch_dtype(blank.dtype)) if blank.is_floating_point() else None


def _reshaped(blank: torch.Tensor, step: Step, *_: Any) -> Step:
    return steps.reshape(step, blank.shape)


def _swapped(blank: torch.Tensor, step: Step, first: int = 0, second: int = -1) -> Step:
    order = list(range(blank.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return steps.transpose(step, order)


def _sliced(
    blank: torch.Tensor,
    step: Step,
    axis: int = 0,
    start: int | None = None,
    end: int | None = None,
    stride: int = 1,
) -> Step | None:
    axis %= blank.ndim
    size, count = step.shape[axis], blank.shape[axis]
    first = slice(start, end).indices(size)[0]
    if stride == 1:
        return steps.cut(step, axis, first, count)
    if size % stride:
        return None
    before, after = step.shape[:axis], step.shape[axis + 1 :]
    grouped = steps.reshape(step, (*before, size // stride, stride, *after))
    groups = steps.cut(grouped, axis, first // stride, count)
    return steps.reshape(steps.cut(groups, axis + 1, first % stride, 1), blank.shape)


def _selected(blank: torch.Tensor, step: Step, axis: int, index: int) -> Step:
    part = steps.cut(step, axis % len(step.shape), index % step.shape[axis], 1)
    return steps.reshape(part, blank.shape)


def _split(blanks: Sequence[torch.Tensor], step: Step, _sizes: Any, axis: int = 0) -> list[Step]:
    sizes = [blank.shape[axis] for blank in blanks]
    axis %= len(step.shape)
    return [steps.cut(step, axis, sum(sizes[:place]), size) for place, size in enumerate(sizes)]


def _unbound(blanks: Sequence[torch.Tensor], step: Step, axis: int = 0) -> list[Step]:
    return [_selected(blank, step, axis, index) for index, blank in enumerate(blanks)]


def _joined(blank: torch.Tensor, parts: Sequence[Step], axis: int = 0) -> Step | None:
    typed = [_typed(blank, part) for part in parts if 0 not in part.shape]
    if not typed or None in typed:
        return None
    return steps.concat([part for part in typed if part], axis % blank.ndim)


def _stacked(blank: torch.Tensor, parts: Sequence[Step], axis: int = 0) -> Step | None:
    shape = steps.resized(tuple(blank.shape), axis % blank.ndim, 1)
    return _joined(blank, [steps.reshape(part, shape) for part in parts], axis)


def _arithmetic(name: str) -> Callable[..., Step | None]:
    def rule(blank: torch.Tensor, *operands: Step | float, **settings: Any) -> Step | None:
        if settings or len(operands) != 2 or not blank.is_floating_point():
            return None
        # Like torch, it works in float32 at least, and rounds at the end.
        wide = from_torch_dtype(torch.promote_types(blank.dtype, torch.float32))
        widened = [
            steps.cast(x, wide) if isinstance(x, Step) else steps.number(wide, x) for x in operands
        ]
        return _typed(blank, steps.make(name, wide, blank.shape, *widened))

    return rule


RULES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([aten.detach, aten.alias, aten.clone, aten._to_copy], _typed),
    **dict.fromkeys([aten.view, aten._unsafe_view, aten.squeeze, aten.unsqueeze], _reshaped),
    **dict.fromkeys([aten.t, aten.transpose], _swapped),
    **dict.fromkeys([aten.split, aten.split_with_sizes], _split),
    aten.permute: lambda blank, x, order: steps.transpose(x, [i % blank.ndim for i in order]),
    aten.expand: lambda blank, x, *_, **__: steps.broadcast(x, blank.shape),
    aten.slice: _sliced,
    aten.select: _selected,
    aten.unbind: _unbound,
    aten.cat: _joined,
    aten.stack: _stacked,
    aten.add: _arithmetic("add"),
    aten.sub: _arithmetic("subtract"),
    aten.mul: _arithmetic("multiply"),
    aten.div: _arithmetic("divide"),
    aten.neg: lambda blank, x: _arithmetic("multiply")(blank, x, -1),
}
