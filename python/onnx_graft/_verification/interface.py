"""The inputs of two models, taken together."""

from collections.abc import Mapping
from functools import cached_property

from onnx import ValueInfoProto

from onnx_graft._verification.model import Dim, Model, attribute, dims_of, input_at
from onnx_graft._verification.roles import GQA, Axis, Input, Role, describe

# A window can be told from other constants only by guessing, so a guess is not followed far.
WIDEST_GUESSED_WINDOW = 8192
WINDOW_OPERATORS = {"Add", "Sub", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Trilu"}


def counterparts(
    before: Mapping[str, ValueInfoProto], after: Mapping[str, ValueInfoProto]
) -> dict[str, str]:
    """The result's name for each value of the original. Renamed ones are known by their order."""
    gone = [value for name, value in before.items() if name not in after]
    new = [value for name, value in after.items() if name not in before]

    def kind(value: ValueInfoProto) -> tuple[int, int]:
        return value.type.tensor_type.elem_type, len(dims_of(value) or ())

    names = {name: name for name in before if name in after}
    if list(map(kind, gone)) == list(map(kind, new)):
        names |= {old.name: renamed.name for old, renamed in zip(gone, new, strict=True)}
    return names


class Interface:
    """Inputs and outputs go by the original's names, where it has them."""

    def __init__(self, before: Model, after: Model) -> None:
        self.before, self.after = before, after
        self.input_names = counterparts(before.inputs, after.inputs)
        self.output_names = counterparts(before.outputs, after.outputs)
        self.inputs = {
            name: self.describe_shared(name)
            for name in before.inputs
            if name not in before.defaults
        }
        for name in after.inputs:
            if name not in self.input_names.values() and name not in after.defaults:
                self.inputs[name] = describe(after, name)
        if after.fixed_sizes:
            self.take_fixed_sizes()
        self.find_new_tokens()

    def describe_shared(self, name: str) -> Input:
        """A fused operator says more of its inputs than the arithmetic that it stands for."""
        found = describe(self.before, name)
        if self.input_names.get(name) == name:
            other = describe(self.after, name)
            is_vague = found.role in (Role.OTHER, Role.INDICES) and not found.axes
            if (
                is_vague
                and len(found.dims) == len(other.dims)
                and (other.axes or other.role != Role.OTHER)
            ):
                found.role, found.axes, found.present = other.role, other.axes, other.present
                found.bound = found.bound or other.bound
            found.is_read |= other.is_read
        return found

    def take_fixed_sizes(self) -> None:
        """The result says that it accepts only these, so the original is held to them too."""
        for name, found in self.inputs.items():
            narrowed = self.after.inputs.get(self.input_names.get(name, ""))
            dims = (dims_of(narrowed) if narrowed else None) or found.dims
            found.dims = tuple(
                new if isinstance(new, int) else self.after.fixed_sizes.get(str(old), old)
                for old, new in zip(found.dims, dims, strict=False)
            )

    def find_new_tokens(self) -> None:
        """Where no role has shown which axes count the rows and the tokens, take the usual ones."""
        plain = [found for found in self.inputs.values() if found.role is Role.OTHER]
        if self.having(Axis.PAST, Axis.TOTAL, Axis.CAPACITY) and not self.having(Axis.NEW):
            activations = [found for found in plain if found.is_real and len(found.dims) in (3, 4)]
            indices = [
                f for f in self.inputs.values() if f.role is Role.INDICES and len(f.dims) == 2
            ]
            for found in [*indices, *activations][:1]:
                found.axes = {0: Axis.BATCH, max(1, len(found.dims) - 2): Axis.NEW}
        if not self.having(Axis.BATCH):
            for found in [found for found in plain if len(found.dims) >= 2][:1]:
                found.axes[0] = Axis.BATCH

    def having(self, *meanings: Axis) -> list[Input]:
        return [found for found in self.inputs.values() if found.axis(*meanings) is not None]

    def dims(self, meaning: Axis) -> list[Dim]:
        return [
            found.dims[axis]
            for found in self.inputs.values()
            for axis, meant in found.axes.items()
            if meant is meaning and found.name in self.before.inputs
        ]

    def fixed(self, meaning: Axis) -> int | None:
        """The size that the original prescribes. A 1 beside a symbol is only broadcast."""
        dims = self.dims(meaning)
        sizes = [dim for dim in dims if isinstance(dim, int)]
        return None if not sizes or (max(sizes) == 1 and len(sizes) < len(dims)) else max(sizes)

    def reads(self, *roles: Role) -> bool:
        return any(found.is_read and found.role in roles for found in self.inputs.values())

    @cached_property
    def has_past(self) -> bool:
        """Whether there can be more keys than new tokens, and the models depend on that."""
        new = self.dims(Axis.NEW)
        longer = [dim for dim in self.dims(Axis.TOTAL) if new and dim and dim not in new]
        symbols = [dim for dim in (*self.dims(Axis.PAST), *longer) if isinstance(dim, str)]
        return self.reads(Role.CACHE) or any(
            found.is_read and any(symbol in str(dim) for symbol in symbols for dim in found.dims)
            for found in self.inputs.values()
        )

    @cached_property
    def longest(self) -> int | None:
        """The most tokens that the models' tables and buffers have room for."""
        limits = [found.bound for found in self.inputs.values() if found.role is Role.POSITIONS]
        is_circular = False
        for model in (self.before, self.after):
            for node in model.nodes:
                if node.op_type == GQA:
                    limits.append(model.size_of(input_at(node, 7), 0))
                is_circular |= attribute(node, "mode") == b"circular"
        limits.append(None if is_circular else self.fixed(Axis.CAPACITY))
        return min((limit for limit in limits if limit), default=None)

    @cached_property
    def window(self) -> int | None:
        """The widest attention window that either model may have and that can be passed."""
        widths = set()
        for model in (self.before, self.after):
            for node in model.nodes:
                widths |= {held.i for held in node.attribute if held.name.endswith("window_size")}
                if node.op_type in WINDOW_OPERATORS:
                    guesses = (abs(model.integer(name) or 0) for name in node.input)
                    widths |= {guess for guess in guesses if guess <= WIDEST_GUESSED_WINDOW}
        room = self.longest or float("inf")
        return max((width for width in widths if 2 <= width < room - 2), default=None)

    @cached_property
    def assumed(self) -> set[str]:
        return {entry.code for entry in (*self.before.assumptions, *self.after.assumptions)}

    @cached_property
    def original_counts_tokens(self) -> bool:
        """Whether the original knows only how many real tokens a row has, and keeps them first."""
        model = self.before
        sums = [
            node.output[0]
            for found in self.inputs.values()
            if found.role is Role.MASK
            for node, _ in model.uses(found.name)
            if node.op_type == "ReduceSum"
        ]
        sums += [
            n.output[0] for name in sums for n, _ in model.uses(name) if n.op_type in ("Add", "Sub")
        ]
        sums += [found.name for found in self.inputs.values() if found.role is Role.LAST_KEY]
        return any((n.op_type, slot) == (GQA, 5) for name in sums for n, slot in model.uses(name))
