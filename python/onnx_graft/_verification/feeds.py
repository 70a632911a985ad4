"""Makes up the inputs of each step of a scenario."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from onnx_graft._verification import values
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array, Arrays
from onnx_graft._verification.roles import Axis, Input, Role
from onnx_graft._verification.scenarios import LARGE_SCALE, SIDES, Scenario
from onnx_graft._verification.sizes import Guess, Sizes
from onnx_graft._verification.usage import HUGE

PADDING_OF_ROWS = (2, 0, 4)
SPARE_CAPACITY = 3
POSITION_OFFSET, FAR_OFFSET = 3, 5000
MOST_GUESSED_ELEMENTS = 1 << 23
# Small enough for an epsilon to matter, and large enough for a square not to underflow.
SMALL_SCALE, SMALL_FLOAT16_SCALE = 1e-3, 1e-2
# A factor far from 1 would make a size explode, or leave nothing to compare.
FACTOR_SCALES = {"small": 0.5, "large": 2, "zero": -1}


class TooLargeError(Exception):
    """A guess at the sizes would take too much memory to try."""


@dataclass(frozen=True)
class Step:
    feeds: Arrays
    """Without the caches that come from the step before."""
    real: Array
    """For each row and each token so far, whether it is not padding."""
    new: int
    is_first: bool
    free_sizes: Mapping[str, int]
    """Of the symbols that have no role."""


def real_tokens(scenario: Scenario) -> Array:
    prompt = scenario.past + scenario.lengths[0]
    real = np.ones((scenario.batch, scenario.past + sum(scenario.lengths)), bool)
    if scenario.padding == "all":
        real[-1] = False
    if scenario.padding == "scattered":
        real[:, :prompt] = np.random.default_rng(0).random((scenario.batch, prompt)) < 0.6
        real[0, 0] = True
    for row in range(scenario.batch if scenario.padding in ("left", "right") else 0):
        count = min(PADDING_OF_ROWS[row % len(PADDING_OF_ROWS)], prompt - 1)
        start = 0 if scenario.padding == "left" else prompt - count
        real[row, start : start + count] = False
    return real


def make_steps(interface: Interface, scenario: Scenario, guess: Guess, draw: int = 0) -> list[Step]:
    real, total = real_tokens(scenario), scenario.past
    steps: list[Step] = []
    for new in scenario.lengths:
        total += new
        maker = StepMaker(interface, scenario, real[:, :total], new, guess, {}, draw)
        steps.append(maker.step(is_first=not steps))
    return steps


def step_from(interface: Interface, given: Arrays) -> Step:
    """The user's feeds, and inputs to fit them where there are none, such as lengths for a mask."""
    axes: dict[Axis, int] = {}
    symbols: dict[str, int] = {}
    real = None
    for found in (found for name, found in interface.inputs.items() if name in given):
        for axis, (dim, size) in enumerate(zip(found.dims, given[found.name].shape, strict=False)):
            if isinstance(dim, str):
                symbols.setdefault(dim, size)
            if axis in found.axes:
                axes[found.axes[axis]] = max(size, axes.get(found.axes[axis], 0))
        if found.role is Role.MASK and given[found.name].ndim == 2:
            real = given[found.name] != 0
    new = axes.get(Axis.NEW, axes.get(Axis.TOTAL, 1) - axes.get(Axis.PAST, 0))
    if real is None:
        real = np.ones((axes.get(Axis.BATCH, 1), axes.get(Axis.PAST, 0) + new), bool)
    scenario = Scenario("feeds", len(real), (new,), real.shape[1] - new)
    step = StepMaker(interface, scenario, real, new, None, symbols).step(is_first=True)
    return replace(step, feeds=step.feeds | given)


class StepMaker:
    def __init__(
        self,
        interface: Interface,
        scenario: Scenario,
        real: Array,
        new: int,
        guess: Guess,
        symbols: Mapping[str, int],
        draw: int = 0,
    ) -> None:
        self.interface, self.scenario, self.real, self.new = interface, scenario, real, new
        self.total = real.shape[1]
        self.past = self.total - new
        axes = {
            Axis.BATCH: scenario.batch,
            Axis.NEW: new,
            Axis.PAST: self.past,
            Axis.TOTAL: self.total + scenario.spare_columns,
            Axis.CAPACITY: scenario.past + sum(scenario.lengths) + SPARE_CAPACITY,
        }
        self.is_guessing = guess is not None
        self.sizes = Sizes(interface, axes, guess or (1 if scenario.all_ones else None), symbols)
        self.sizes.stretched, self.draw = scenario.stretched, draw
        seed = zlib.crc32(f"{scenario.name} {self.total}".encode())
        self.random = np.random.default_rng(seed + draw)

    def step(self, is_first: bool) -> Step:
        inputs = [f for f in self.interface.inputs.values() if is_first or not f.present]
        shapes = {found.name: self.sizes.shape_of(found) for found in inputs}
        if self.scenario.unties_sizes:
            self.untie(shapes)
        guessed = [f.name for f in inputs if not all(isinstance(dim, int) for dim in f.dims[1:])]
        if self.is_guessing and sum(math.prod(shapes[n]) for n in guessed) > MOST_GUESSED_ELEMENTS:
            raise TooLargeError
        feeds = {found.name: self.values_of(found, shapes[found.name]) for found in inputs}
        if self.scenario.overrides_defaults:
            feeds |= self.other_defaults()
        return Step(feeds, self.real, self.new, is_first, self.sizes.free)

    def untie(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """None of the sizes is 1, which would only be broadcast."""
        for dim, names in self.interface.repeated_symbols.items():
            for extra, name in enumerate(names):
                sizes = zip(shapes[name], self.interface.inputs[name].dims, strict=True)
                shapes[name] = tuple(max(n, 2) + extra if own == dim else n for n, own in sizes)

    def values_of(self, found: Input, shape: tuple[int, ...]) -> Array:
        filled = np.asarray(self.fill(found, shape))
        if (rows := self.scenario.rows.get(found.name)) is not None:
            places = np.arange(filled.size) + self.draw * filled.size
            filled = np.asarray(rows)[places % len(rows)].reshape(shape)
        elif self.scenario.values == "edges" and found.edges and filled.size:
            filled = self.around_edge(found, filled)
        if found.marks_padding and found.role is not Role.MASK and len(shape) == 2:
            real = np.resize(self.real[:, -shape[1] :], shape)
            filled = np.where(real, np.where(filled == 0, 1, filled), 0)
        return np.asarray(filled).astype(found.dtype, copy=False)

    def around_edge(self, found: Input, ordinary: Array) -> Array:
        turn, side = divmod(self.draw, SIDES)
        edge, side = found.edges[turn % len(found.edges)], side - 1
        if found.role is not Role.POSITIONS:
            return values.around(found, edge, side, ordinary, self.random)
        if "natural-positions" in self.interface.assumed:
            return ordinary
        return np.asarray(ordinary + max(0, round(edge) + side - int(ordinary.max())))

    def mask(self, found: Input, shape: tuple[int, ...]) -> Array:
        mask = np.full(shape, self.scenario.spare_columns > 0, np.int64)
        mask[:, : self.total] = self.real[: shape[0], : shape[1]]
        first = next(f for f in self.interface.inputs.values() if f.role is Role.MASK)
        if self.scenario.padding == "scattered" and found is not first and not found.marks_padding:
            return self.flags(shape)
        if self.scenario.values == "whole range" and found.is_free:
            mask *= self.random.integers(1, 4, shape)
        return mask

    def flags(self, shape: tuple[int, ...]) -> Array:
        bits = np.asarray(self.random.random(shape) < 0.6)
        bits[..., :1] = True  # As a mask, it then leaves every query a key.
        return bits

    def fill(self, found: Input, shape: tuple[int, ...]) -> Array:
        counts = self.real.sum(axis=1)
        match found.role:
            case Role.MASK:
                return self.mask(found, shape)
            case Role.FLAGS:
                return self.flags(shape)
            case Role.HAS_PAST:
                return np.full(shape, self.past > 0)
            case Role.POSITIONS:
                positions = self.positions() % (found.bound or self.interface.longest or 1 << 30)
                if len(shape) < 2:
                    return np.resize(positions[0], shape)
                return np.broadcast_to(positions[: shape[-2], : shape[-1]], shape)
            case Role.INDICES:
                return self.random.integers(found.bound or 1, size=shape)
            case Role.LAST_KEY:
                return np.resize(counts - 1, shape)
            case Role.ROW_LENGTH:
                return np.resize(counts, shape)
            case Role.TOTAL_LENGTH:
                return np.full(shape, self.total)
            case Role.PAST_LENGTH:
                return np.resize(self.write_starts(), shape)
            case Role.BOUNDARIES:
                return np.linspace(0, self.packed_tokens(), math.prod(shape)).round().reshape(shape)
        return self.anything(found, shape)

    def positions(self) -> Array:
        rows = len(self.real)
        if self.scenario.positions == "scattered":
            return self.random.integers(self.total + POSITION_OFFSET, size=(rows, self.new))
        in_order = np.tile(np.arange(self.past, self.total), (rows, 1))
        if self.scenario.positions in ("offset", "far"):
            offset = FAR_OFFSET if self.scenario.positions == "far" else POSITION_OFFSET
            room = (self.interface.longest or 1 << 30) - self.total
            return np.asarray(in_order + max(0, min(offset, room)))
        if self.interface.original_counts_tokens:
            return np.asarray(in_order - (~self.real[:, : self.past]).sum(axis=1, keepdims=True))
        if self.interface.assumed & {"natural-positions", "consecutive-positions"}:
            return in_order
        return np.asarray(np.maximum(self.real.cumsum(axis=1) - 1, 0)[:, self.past :])

    def write_starts(self) -> Array:
        """Rows start at different places, unless another input has to agree with them."""
        interface, starts = self.interface, np.full(len(self.real), self.past)
        has_room = self.total < (interface.longest or self.total + 1)
        if has_room and not interface.reads(Role.MASK, Role.ROW_LENGTH, Role.LAST_KEY):
            starts[1::2] += 1
        return starts

    def packed_tokens(self) -> int:
        packed = (found for found in self.interface.inputs.values() if found.is_real and found.dims)
        return next((self.sizes.shape_of(found)[0] for found in packed), self.new)

    def anything(self, found: Input, shape: tuple[int, ...]) -> Array:
        kind = self.scenario.values
        if found.is_factor:
            factors = self.random.uniform(0.7, 1.4, shape)
            return factors * FACTOR_SCALES.get(kind or "", 1)
        if found.is_real:
            small = SMALL_FLOAT16_SCALE if found.dtype == np.float16 else SMALL_SCALE
            scale = small if kind == "small" else LARGE_SCALE if kind == "large" else 1.0
            if kind == "huge" and found.role is Role.OTHER:
                scale = LARGE_SCALE * self.interface.largest_limit
                scale = min(scale, HUGE / 8) if found.dtype == np.float16 else scale
            numbers = np.asarray(self.random.standard_normal(shape, np.float32) * np.float32(scale))
            if kind == "zero" and numbers.ndim > 1:
                numbers[0] = 0
            return np.abs(numbers) if kind == "positive" else numbers
        if found.dtype.kind == "b":
            if math.prod(shape) > 1:
                return self.flags(shape)
            return np.full(shape, self.random.random() < 0.5 if self.draw else self.scenario.flags)
        if found.is_free and (kind == "whole range" or found.dtype.itemsize == 1):
            return values.whole_range(found.dtype, shape, self.random)
        if found.is_flag and math.prod(shape) > 1:
            return self.flags(shape)
        if found.is_count and self.interface.having(Axis.NEW):
            shorter = np.resize(np.roll(PADDING_OF_ROWS, -1), shape)
            return np.asarray(np.maximum(self.total - shorter, 1))
        if found.dtype.kind == "O":
            return np.asarray(self.random.choice(["a", "b", "c"], shape))
        # A number of unknown meaning may be a divisor or a size, so it is never 0.
        return self.random.integers(
            1, 2 if self.is_guessing and not found.is_free else 8, size=shape
        )

    def other_defaults(self) -> Arrays:
        before, after = self.interface.before, self.interface.after
        arrays = {n: before.array_of(t) for n, t in before.defaults.items() if n in after.inputs}
        return {
            name: np.asarray(array * self.random.uniform(1.2, 1.6, array.shape)).astype(array.dtype)
            for name, array in arrays.items()
            if "float" in array.dtype.name
        }
