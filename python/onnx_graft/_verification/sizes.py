"""Gives the symbolic dimensions of the inputs their sizes for one step."""

import ast
import operator
import re
from collections.abc import Callable, Mapping

from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Dim, dims_of
from onnx_graft._verification.roles import Axis, Input

# None of these is a usual batch or prompt length in a scenario.
DISTINCT_SIZES = (5, 4, 6, 9, 10, 11, 13)
USUAL_IMAGE_SIZES = (32, 224, 256, 336, 384, 448, 512)
NAME_IN_BRACES = re.compile(r"\{([^{}]*)\}")
FUNCTIONS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    "min": min,
    "max": max,
}

Guess = int | Axis | None
"""The size of every symbol that has no role: a number, that of an axis, or one of its own."""


def guesses(interface: Interface) -> list[Guess]:
    """What to try in turn, until the original accepts it. Models leave many constraints unsaid."""
    model = interface.before
    values = (*model.outputs.values(), *model.inputs.values())
    fixed = [d for value in values for d in (dims_of(value) or ())[1:] if isinstance(d, int) and d]
    strided = [size * stride for stride in (1, 2) for size in fixed]
    tried: list[Guess] = [None, Axis.NEW, Axis.TOTAL, Axis.BATCH, *strided[:10], *USUAL_IMAGE_SIZES]
    return list(dict.fromkeys(tried))


def evaluate(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate(operand)
        case ast.BinOp(left, sign, right) if type(sign) in FUNCTIONS:
            return FUNCTIONS[type(sign)](evaluate(left), evaluate(right))
        case ast.Call(ast.Name(name), [left, right]) if name in FUNCTIONS:
            return FUNCTIONS[name](evaluate(left), evaluate(right))
    raise SyntaxError(ast.dump(node))


class Sizes:
    def __init__(
        self, interface: Interface, axes: Mapping[Axis, int], guess: Guess, given: Mapping[str, int]
    ) -> None:
        self.axes = axes
        self.guess = axes[guess] if isinstance(guess, Axis) else guess
        self.symbols = interface.after.fixed_sizes | dict(given)
        self.free: dict[str, int] = {}
        meant = [
            (d, axes[axis]) for axis in Axis for d in interface.dims(axis) if isinstance(d, str)
        ]
        # Plain names come first, as an expression over them says more than a role does.
        for dim, size in sorted(meant, key=lambda entry: "{" in entry[0]):
            names = NAME_IN_BRACES.findall(dim)
            is_determined = names and all(name in self.symbols for name in names)
            self.symbols.setdefault(dim, self.size_of(dim) if is_determined else size)
        for found in interface.inputs.values():
            # An output's name for the length of a cache may be used among the inputs too.
            axis = found.axis(Axis.PAST)
            present = interface.before.outputs.get(found.present or "")
            dims = dims_of(present) if present else None
            if axis is not None and dims and isinstance(total := dims[axis % len(dims)], str):
                self.symbols.setdefault(total, axes[Axis.TOTAL])

    def shape_of(self, found: Input) -> tuple[int, ...]:
        return tuple(
            self.axes[found.axes[axis]]
            if axis in found.axes and not isinstance(dim, int) and dim not in self.symbols
            else self.size_of(dim, axis)
            for axis, dim in enumerate(found.dims)
        )

    def size_of(self, dim: Dim, axis: int = 0) -> int:
        if isinstance(dim, int):
            return dim
        if dim is None:
            return (
                self.axes[Axis.BATCH] if axis == 0 and not self.guess else self.size_of(f"#{axis}")
            )
        if dim in self.symbols:
            return self.symbols[dim]
        # A region's sizes have their names in braces; exporters write them bare.
        spelled = NAME_IN_BRACES.sub(lambda name: str(self.size_of(name[1])), dim)
        spelled = re.sub(r"\w+", lambda name: str(self.symbols.get(name[0], name[0])), spelled)
        try:
            return max(0, evaluate(ast.parse(spelled, mode="eval").body))
        except (SyntaxError, ValueError, ZeroDivisionError):
            own = DISTINCT_SIZES[len(self.free) % len(DISTINCT_SIZES)]
            return self.free.setdefault(dim, self.guess or own)
