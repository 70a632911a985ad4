"""Makes up the inputs of each step of a scenario."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array, Arrays
from onnx_graft._verification.roles import Axis, Input, Role
from onnx_graft._verification.scenarios import Scenario
from onnx_graft._verification.sizes import Guess, Sizes

PADDING_OF_ROWS = (2, 0, 4)
SPARE_CAPACITY = 3
POSITION_OFFSET = 3
MOST_GUESSED_ELEMENTS = 1 << 25
LARGE_SCALE = 4.0
# Small enough for an epsilon to matter, and large enough for a square not to underflow.
SMALL_SCALE, SMALL_FLOAT16_SCALE = 1e-3, 1e-2


class TooLargeError(Exception):
    """A guess at the sizes would take too much memory to try."""


@dataclass(frozen=True)
class Step:
    feeds: Arrays
    """Without the caches that come from the step before."""
    real: Array
    """For each row and each token so far, whether it is not padding."""
    new: int


def real_tokens(scenario: Scenario) -> Array:
    prompt = scenario.past + scenario.lengths[0]
    real = np.ones((scenario.batch, scenario.past + sum(scenario.lengths)), bool)
    for row in range(scenario.batch if scenario.padding else 0):
        count = min(PADDING_OF_ROWS[row % len(PADDING_OF_ROWS)], prompt - 1)
        start = 0 if scenario.padding == "left" else prompt - count
        real[row, start : start + count] = False
    return real


def make_steps(interface: Interface, scenario: Scenario, guess: Guess) -> list[Step]:
    real, total = real_tokens(scenario), scenario.past
    steps: list[Step] = []
    for new in scenario.lengths:
        total += new
        maker = StepMaker(interface, scenario, real[:, :total], new, guess, {})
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
    return Step(step.feeds | given, real, new)


class StepMaker:
    def __init__(
        self,
        interface: Interface,
        scenario: Scenario,
        real: Array,
        new: int,
        guess: Guess,
        symbols: Mapping[str, int],
    ) -> None:
        self.interface, self.scenario, self.real, self.new = interface, scenario, real, new
        self.total = real.shape[1]
        self.past = self.total - new
        axes = {
            Axis.BATCH: scenario.batch,
            Axis.NEW: new,
            Axis.PAST: self.past,
            Axis.TOTAL: self.total,
            Axis.CAPACITY: scenario.past + sum(scenario.lengths) + SPARE_CAPACITY,
        }
        self.is_guessing = guess is not None
        self.sizes = Sizes(interface, axes, guess or (1 if scenario.all_ones else None), symbols)
        self.random = np.random.default_rng(zlib.crc32(f"{scenario.name} {self.total}".encode()))

    def step(self, is_first: bool) -> Step:
        inputs = [f for f in self.interface.inputs.values() if is_first or not f.present]
        shapes = {found.name: self.sizes.shape_of(found) for found in inputs}
        if self.is_guessing and sum(map(math.prod, shapes.values())) > MOST_GUESSED_ELEMENTS:
            raise TooLargeError
        feeds = {f.name: np.asarray(self.fill(f, shapes[f.name])).astype(f.dtype) for f in inputs}
        if self.scenario.overrides_defaults:
            feeds |= self.other_defaults()
        return Step(feeds, self.real, self.new)

    def fill(self, found: Input, shape: tuple[int, ...]) -> Array:
        counts = self.real.sum(axis=1)
        match found.role:
            case Role.MASK:
                mask = np.zeros(shape, bool)
                mask[:, : self.total] = self.real[: shape[0], : shape[1]]
                return mask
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
        if self.scenario.positions == "offset":
            room = (self.interface.longest or 1 << 30) - self.total
            return np.asarray(in_order + max(0, min(POSITION_OFFSET, room)))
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
        if found.is_real:
            small = SMALL_FLOAT16_SCALE if found.dtype == np.float16 else SMALL_SCALE
            scale = {"small": small, "large": LARGE_SCALE, None: 1.0}[self.scenario.values]
            return np.asarray(self.random.standard_normal(shape, np.float32) * np.float32(scale))
        if found.dtype.kind == "b":
            if math.prod(shape) == 1:
                return np.full(
                    shape, self.past > 0 if "cache" in found.name else self.scenario.flags
                )
            bits = np.asarray(self.random.random(shape) < 0.6)
            bits[..., :1] = True  # As a mask, it then leaves every query a key.
            return bits
        if found.dtype.kind == "O":
            return np.asarray(self.random.choice(["a", "b", "c"], shape))
        # A number of unknown meaning may be a divisor or a size, so it is never 0.
        return self.random.integers(1, 2 if self.is_guessing else 8, size=shape)

    def other_defaults(self) -> Arrays:
        before, after = self.interface.before, self.interface.after
        arrays = {n: before.array_of(t) for n, t in before.defaults.items() if n in after.inputs}
        return {
            name: np.asarray(array * self.random.uniform(1.2, 1.6, array.shape)).astype(array.dtype)
            for name, array in arrays.items()
            if "float" in array.dtype.name
        }
