"""Gives the symbolic dimensions of the inputs their sizes for one step."""

import ast
import bisect
import itertools
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from onnx_graft._verification.constraints import table_lengths
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Dim, dims_of
from onnx_graft._verification.roles import Axis, Input

# None of these is a usual batch or prompt length in a scenario.
DISTINCT_SIZES = (5, 4, 6, 9, 10, 11, 13)
USUAL_SIZES = (32, 3, 2, 64, 80, 128, 224, 256, 336, 384, 448, 512, 1024, 16000)
MOST_SUMMED, LARGEST_SOLVED = 4, 1 << 20
NAME_IN_BRACES = re.compile(r"\{([^{}]*)\}")
FUNCTIONS: dict[object, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Spread:
    """Each symbol gets `least + step * n`, with an n of its own."""

    least: int
    step: int


@dataclass(frozen=True)
class Total:
    """This symbol is the sum of those others, as the width of a mask may be."""

    symbol: str
    parts: tuple[str, ...]


Guess = int | Axis | Spread | Total | None
"""The size of every symbol that has no role: a number, that of an axis, or one of its own."""
TIED: tuple[Guess, ...] = (Axis.NEW, Axis.TOTAL, Axis.BATCH)


def guesses(interface: Interface) -> list[Guess]:
    """What to try in turn, until the original accepts it. Models leave many constraints unsaid."""
    model = interface.before
    windows = [found.window for found in interface.inputs.values()]
    least = max((window.least for window in windows), default=1)
    stride = max((window.stride for window in windows), default=1)
    fitting = Spread(-(-(least - 1) // stride) * stride, stride)
    values = (*model.outputs.values(), *model.inputs.values())
    fixed = [d for value in values for d in (dims_of(value) or ())[1:] if isinstance(d, int) and d]
    strided = [size * step for step in (1, 2, stride) for size in fixed]
    tried: list[Guess] = [fitting] if least > min(DISTINCT_SIZES) else []
    tried += [
        None,
        *TIED,
        fitting,
        *totals(interface),
        *table_lengths(model, stride)[:6],
        *strided[:15],
    ]
    tried += [Spread(0, 8 * stride), *USUAL_SIZES]
    return list(dict.fromkeys(tried))


def totals(interface: Interface) -> list[Total]:
    dims = [dim for found in interface.inputs.values() for dim in found.dims[1:]]
    symbols = [dim for dim in dict.fromkeys(dims) if isinstance(dim, str) and "{" not in dim]
    return [
        Total(symbol, parts)
        for symbol in symbols[:MOST_SUMMED]
        for parts in itertools.combinations([x for x in symbols[:MOST_SUMMED] if x != symbol], 2)
    ]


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
        self.symbols = interface.required | interface.after.fixed_sizes | dict(given)
        self.stretched: Mapping[str, int] = {}
        self.free: dict[str, int] = {}
        meant = [
            (d, axes[axis]) for axis in Axis for d in interface.dims(axis) if isinstance(d, str)
        ]
        # Plain names come first, as an expression over them says more than a role does.
        for dim, size in sorted(meant, key=lambda entry: "{" in entry[0]):
            names = set(NAME_IN_BRACES.findall(dim))
            if len(unknown := names - self.symbols.keys()) == 1:
                self.solve(dim, unknown.pop(), size)
            is_determined = names and names <= self.symbols.keys()
            self.symbols.setdefault(dim, self.size_of(dim) if is_determined else size)
        for found in interface.inputs.values():
            # An output's name for the length of a cache may be used among the inputs too.
            axis = found.axis(Axis.PAST)
            present = interface.before.outputs.get(found.present or "")
            dims = dims_of(present) if present else None
            if axis is not None and dims and isinstance(total := dims[axis % len(dims)], str):
                self.symbols.setdefault(total, axes[Axis.TOTAL])

    def solve(self, expression: str, name: str, size: int) -> None:
        """Gives `name` the least size with which the expression reaches `size`."""

        def size_with(number: int) -> int:
            self.symbols[name] = number
            return self.size_of(expression)

        self.symbols[name] = bisect.bisect_left(range(LARGEST_SOLVED), size, key=size_with)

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
            is_batch = axis == 0 and not isinstance(self.guess, int)
            return self.axes[Axis.BATCH] if is_batch else self.size_of(f"#{axis}")
        if dim in self.symbols:
            return self.symbols[dim]
        # A region's sizes have their names in braces; exporters write them bare.
        spelled = NAME_IN_BRACES.sub(lambda name: str(self.size_of(name[1])), dim)
        spelled = re.sub(r"\w+", lambda name: str(self.symbols.get(name[0], name[0])), spelled)
        try:
            return max(0, evaluate(ast.parse(spelled, mode="eval").body))
        except (SyntaxError, ValueError, ZeroDivisionError):
            guess = self.guess
            if isinstance(guess, Total) and guess.symbol == dim:
                return sum(map(self.size_of, guess.parts))
            own = DISTINCT_SIZES[len(self.free) % len(DISTINCT_SIZES)]
            size = guess if isinstance(guess, int) else own
            if isinstance(guess, Spread):
                size = guess.least + guess.step * own
            return self.free.setdefault(dim, self.stretched.get(dim, size))
