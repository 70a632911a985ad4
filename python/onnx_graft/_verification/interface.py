"""The inputs of two models, taken together."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from onnx import ValueInfoProto

from onnx_graft._verification import usage
from onnx_graft._verification.constraints import required_sizes
from onnx_graft._verification.model import Assumption, Dim, Model, attribute, dims_of, input_at
from onnx_graft._verification.roles import ATTENTION, GQA, Axis, Input, Role, describe

# A window can be told from other constants only by guessing, so a guess is not followed far.
WIDEST_GUESSED_WINDOW = 8192
WINDOW_OPERATORS = {"Add", "Sub", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Trilu"}
REGION = "region"
PADDING_IGNORED = ("padded-positions", "right-padding")
POSITIONS_ASSUMED = {"natural-positions", "consecutive-positions"}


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
        self.find_states()
        if after.fixed_sizes:
            self.take_fixed_sizes()
        self.take_required_sizes()
        self.find_flags()
        self.take_assumed_masks()
        self.find_unread_positions()
        self.find_new_tokens()

    def find_states(self) -> None:
        """Beside caches that grow, one of a fixed length is a state, as of a convolution."""
        axes = [(found, found.axis(Axis.PAST)) for found in self.inputs.values()]
        caches = [(found, axis) for found, axis in axes if axis is not None]
        fixed = [(found, axis) for found, axis in caches if isinstance(found.dims[axis], int)]
        if len(fixed) < len(caches):
            for found, axis in fixed:
                del found.axes[axis]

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
                # The result has no say in whether an input holds only 0 and 1.
                and other.role not in (Role.MASK, Role.FLAGS)
            ):
                found.role, found.axes, found.present = other.role, other.axes, other.present
            found.bound = found.bound or other.bound
            found.thresholds |= other.thresholds
            found.is_free &= found.role in (Role.OTHER, Role.MASK)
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

    def take_required_sizes(self) -> None:
        """Exporters leave sizes symbolic although the weights take only one number."""
        symbols: dict[Dim, int] = {}
        for name, found in self.inputs.items():
            if name in self.before.inputs and not all(isinstance(d, int) for d in found.dims):
                required = required_sizes(self.before, name, len(found.dims))
                symbols |= {found.dims[axis]: size for axis, size in required.items()}
                found.dims = tuple(
                    dim if isinstance(dim, int) else required.get(axis, dim)
                    for axis, dim in enumerate(found.dims)
                )
        self.required = {dim: size for dim, size in symbols.items() if isinstance(dim, str)}

    def find_flags(self) -> None:
        """A mask over samples, or over an encoder's states, does not count this model's tokens."""
        has_cache = bool(self.having(Axis.PAST, Axis.CAPACITY))
        growing = {*self.dims(Axis.NEW), *self.dims(Axis.PAST), *self.dims(Axis.CAPACITY)}
        masks = [found for found in self.inputs.values() if found.role is Role.MASK]
        for mask in masks:
            length = mask.dims[1]
            sharers = [f for f in self.inputs.values() if f.is_real and length in f.dims[1:]]
            is_foreign = any(
                other.window.least > 1
                or (has_cache and len(masks) > 1 and other.role is Role.OTHER)
                for other in sharers
            )
            if isinstance(length, str) and length not in growing and is_foreign:
                mask.role, mask.axes = Role.FLAGS, {0: Axis.BATCH}
        for name, found in self.inputs.items():
            is_switch = found.dtype.kind == "b" and all(dim == 1 for dim in found.dims)
            if (
                has_cache
                and is_switch
                and any(n.op_type == "If" for n, _ in self.before.uses(name))
            ):
                found.role = Role.HAS_PAST

    def subjects(self, *codes: str) -> list[Input]:
        """The inputs that these assumptions are about. One that names none is about every mask."""
        entries = (*self.before.assumptions, *self.after.assumptions)
        names = {entry.subject for entry in entries if entry.code in codes}
        return [
            found
            for name, found in self.inputs.items()
            if name in names or (None in names and found.role is Role.MASK)
        ]

    def take_assumed_masks(self) -> None:
        for found in self.subjects(*PADDING_IGNORED, "no-padding", "binary-mask"):
            if len(found.dims) == 2 and found.role in (Role.OTHER, Role.FLAGS):
                found.role, found.axes = Role.MASK, {0: Axis.BATCH, 1: Axis.TOTAL}
                found.is_free = False
        for found in self.subjects(*PADDING_IGNORED, "no-padding"):
            found.marks_padding = True
        for found in self.subjects("binary-mask", "right-padding"):
            found.is_free, found.thresholds = False, set()

    @cached_property
    def ignores_padding(self) -> bool:
        """Whether an assumption frees the padded positions, or the original leaves them open."""
        return bool(self.subjects(*PADDING_IGNORED)) or self.original_counts_tokens

    def find_unread_positions(self) -> None:
        """An assumption names the input that holds them, or else the result has no use for it."""
        named = {entry.subject for entry in self.new_assumptions if entry.code in POSITIONS_ASSUMED}
        for name, found in self.inputs.items():
            is_dropped = self.before.reads(name) and not self.after.reads(name)
            is_meant = name in named or (None in named and is_dropped and found.bound)
            if is_meant and found.role in (Role.INDICES, Role.OTHER) and len(found.dims) == 2:
                found.role, found.axes = Role.POSITIONS, {0: Axis.BATCH, 1: Axis.NEW}
                found.is_free = False

    def find_new_tokens(self) -> None:
        """Where no role has shown which axes count the rows and the tokens, take the usual ones."""
        indices = [f for f in self.inputs.values() if f.role is Role.INDICES and len(f.dims) == 2]
        lengths = self.dims(Axis.NEW) or [found.dims[1] for found in indices[:1]]
        for found in indices:
            if found.dims[1] in lengths or found.dims[1] is None or found is indices[0]:
                found.axes = {0: Axis.BATCH, 1: Axis.NEW}
        plain = [found for found in self.inputs.values() if found.role is Role.OTHER]
        if self.having(Axis.PAST, Axis.TOTAL, Axis.CAPACITY) and not self.having(Axis.NEW):
            activations = [found for found in plain if found.is_real and len(found.dims) in (3, 4)]
            for found in activations[:1]:
                found.axes = {0: Axis.BATCH, max(1, len(found.dims) - 2): Axis.NEW}
        if not self.having(Axis.BATCH):
            # In a region, a size in braces is worked out from others.
            rows = [f for f in plain if len(f.dims) >= 2 and "{" not in str(f.dims[0])]
            for found in rows[:1]:
                found.axes[0] = Axis.BATCH

    def unknown_inputs(self) -> list[str]:
        """Those that a change of interface adds, and whose use does not explain them."""
        return [
            name
            for name, found in self.inputs.items()
            if found.is_read and found.role is Role.OTHER and not self.before.reads(name)
            if (self.is_changed and name not in self.before.inputs)
            or (self.is_region and found.dtype.kind in "iu")
        ]

    @property
    def is_region(self) -> bool:
        """Whether the two were cut out around a rewrite. Their inputs are then inner values."""
        return bool(self.before.proto.graph.name == REGION)

    @cached_property
    def new_assumptions(self) -> list[Assumption]:
        return [entry for entry in self.after.assumptions if entry not in self.before.assumptions]

    @cached_property
    def is_changed(self) -> bool:
        return any(entry.code == "interface" for entry in self.new_assumptions)

    @cached_property
    def is_approximate(self) -> bool:
        return any(entry.fidelity == "approximate" for entry in self.new_assumptions)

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
    def may_have_wider_mask(self) -> bool:
        """Whether the declared sizes leave a mask free to have more columns than there are keys."""
        dims = [dim for found in self.inputs.values() for dim in found.dims]
        widths = [found.dims[1] for found in self.inputs.values() if found.role is Role.MASK]
        return (
            bool(widths and self.having(Axis.PAST))
            and self.fixed(Axis.PAST) is None
            # That kernel would read beyond its cache.
            and GQA not in self.before.operators
            and all(
                not isinstance(width, str) or (width.isidentifier() and dims.count(width) == 1)
                for width in widths
            )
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
    def attends(self) -> bool:
        return not ATTENTION.isdisjoint(self.before.operators | self.after.operators)

    @cached_property
    def largest_limit(self) -> float:
        return max(map(usage.largest_inner_limit, (self.before, self.after)))

    @cached_property
    def has_tiny_guard(self) -> bool:
        return any(map(usage.has_tiny_guard, (self.before, self.after)))

    @cached_property
    def compared_lengths(self) -> dict[int, bool]:
        """For each, whether only one model has it. Those are the likeliest to tell them apart."""
        counting = (Role.TOTAL_LENGTH, Role.ROW_LENGTH, Role.LAST_KEY, Role.POSITIONS, Role.MASK)
        names = [name for name, found in self.inputs.items() if found.role in counting]
        before, after = (usage.compared_lengths(m, *names) for m in (self.before, self.after))
        alone = before ^ after
        ordered = sorted(before | after, key=lambda size: (size not in alone, -size))
        return {size: size in alone for size in ordered}

    @cached_property
    def repeated_symbols(self) -> dict[Dim, list[str]]:
        """The names that several plain inputs give to a length, with those inputs."""
        users: dict[Dim, list[Input]] = defaultdict(list)
        for found in self.inputs.values():
            for dim in set(found.dims[1:]) - {found.dims[0]} if found.dims else ():
                if isinstance(dim, str) and dim not in self.required:
                    users[dim].append(found)
        if self.is_region:  # Its sizes are proved, and not only declared.
            return {}
        plain = (Role.OTHER, Role.INDICES)
        return {
            dim: [found.name for found in sharers]
            for dim, sharers in users.items()
            if len(sharers) > 1 and all(found.role in plain for found in sharers)
        }

    @cached_property
    def mentioned_sizes(self) -> set[int]:
        ids = {found.bound for found in self.inputs.values() if found.role is Role.INDICES}
        sizes = usage.mentioned_sizes(self.before) | usage.mentioned_sizes(self.after)
        return (sizes - ids) | set(self.compared_lengths)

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
