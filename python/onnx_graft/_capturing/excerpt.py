"""Cuts an export down to one layer of each kind, and to the start of its vocabulary.

A layer is left out only if an earlier one is like it on both sides: in transformers' code and
settings, and in the graph, its constants and the steps that bind its weights.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from onnx_graft._capturing import steps
from onnx_graft._capturing.export import Component, Export
from onnx_graft._capturing.layers import Stack
from onnx_graft._capturing.steps import Step

KEPT_WORDS = 2048
NO_LAYER = -1
LAYER_INPUT = b"the input of a layer"


@dataclass
class Omissions:
    """What the transformers model has to leave out as well."""

    layers: dict[str, set[int]] = field(default_factory=dict)
    tensors: set[str] = field(default_factory=set)
    # The full size of the vocabulary, if only `KEPT_WORDS` are kept. Other tokens wrap around.
    vocabulary: int | None = None


def excerpt_of(export: Export, stacks: list[Stack], vocabulary: int) -> tuple[Export, Omissions]:
    parts = {
        name: Component(part.model.clone(), dict(part.weights))
        for name, part in export.components.items()
    }
    omissions = Omissions()
    for stack in stacks:
        users = [part for part in parts.values() if not part.sources().isdisjoint(stack.places)]
        if len(users) == 1:
            left_out = omissions.layers[stack.path] = _Layers(users[0], stack).leave_out_repeats()
            omissions.tensors |= {name for name, at in stack.places.items() if at[0] in left_out}
    if _shorten_vocabulary(list(parts.values()), stacks, vocabulary):
        omissions.vocabulary = vocabulary
    return Export(parts), omissions


def _read_by(node: Any) -> Iterator[Any]:
    """Nested graphs read outer values too."""
    yield from (value for value in node.inputs if value is not None)
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            for inner in attribute.value:
                yield from (value for value in _read_by(inner) if value.graph is not inner.graph)


def _layer_of_cache(value: Any) -> int:
    found = re.match(r"(?:past_key_values|present)\.(\d+)\.", value.name)
    return int(found[1]) if found else NO_LAYER


def _digest(*parts: Any) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()


def _contents(tensor: Any) -> bytes:
    return _digest(tensor.dtype, tuple(tensor.shape), hashlib.sha256(tensor.tobytes()).digest())


def _own_digest(node: Any) -> bytes:
    settings = [(name, _setting(x)) for name, x in sorted(node.attributes.items())]
    return _digest(node.op_identifier(), settings, [value is None for value in node.inputs])


def _setting(attribute: Any) -> Any:
    if attribute.type == ir.AttributeType.TENSOR:
        return _contents(attribute.value)
    if attribute.type != ir.AttributeType.GRAPH:
        return str(attribute.value)
    graph = attribute.value
    own = [*graph.inputs, *graph.initializers.values(), *(x for n in graph for x in n.outputs)]
    places = {value: place for place, value in enumerate(own)}
    nodes = [(_own_digest(node), [places.get(x) for x in _read_by(node)]) for node in graph]
    constants = [_contents(value.const_value) for value in graph.initializers.values()]
    return nodes, constants, [places.get(value) for value in graph.outputs]


class _Layers:
    """The layers of one stack, as they lie in a graph."""

    def __init__(self, component: Component, stack: Stack) -> None:
        self._component, self._stack, self._graph = component, stack, component.model.graph
        self._order = {node: place for place, node in enumerate(self._graph)}
        # For each value, the last layer on whose weights or cache it depends.
        self._level = {value: _layer_of_cache(value) for value in self._graph.inputs}
        for value in component.values_of_weights():
            sources = component.weights[value.name].sources()
            layers = [stack.places[name][0] for name in sources if name in stack.places]
            self._level[value] = max(layers, default=NO_LAYER)
        handed_on: dict[int, set[Any]] = {}
        for node in self._graph:
            read = [] if node.op_type in ("Shape", "Size") else list(_read_by(node))
            level = max(map(self._level_of, read), default=NO_LAYER)
            self._level |= dict.fromkeys(node.outputs, level)
            for value in read:
                if NO_LAYER < self._level_of(value) < level:
                    handed_on.setdefault(self._level_of(value), set()).add(value)
        self._results = {level: self._narrowest(values) for level, values in handed_on.items()}
        self._nodes = {node: (self._wiring(node), list(_read_by(node))) for node in self._graph}
        self._leaves = {value: _digest(self._leaf(value)) for value in self._graph.inputs}
        self._leaves |= {x: _contents(x.const_value) for x in self._graph.initializers.values()}

    def _level_of(self, value: Any) -> int:
        return self._level.get(value, NO_LAYER)

    def _wiring(self, node: Any) -> bytes:
        """The node itself, what it takes from layers further back, and where its caches go."""
        level = self._level_of(node.outputs[0])
        nearest = level if self._results.get(level - 1) is None else level - 1
        borrowed = [x.name for x in _read_by(node) if NO_LAYER < self._level_of(x) < nearest]
        caches = [_layer_of_cache(x) - level for x in node.outputs if x.is_graph_output()]
        return _digest(_own_digest(node), borrowed, caches)

    def _narrowest(self, values: set[Any]) -> Any:
        """The last value through which all of these depend on their layer, if there is one."""
        while len(values) > 1:
            if any(value.producer() is None for value in values):
                return None
            last = max(values, key=lambda value: self._order[value.producer()])
            sources = {
                x for x in _read_by(last.producer()) if self._level_of(x) == self._level[last]
            }
            values = (values - {last}) | sources
        return next(iter(values))

    def _kinds(self, entry: Any) -> dict[int, list[bytes]]:
        """For each layer, digests of how its result and its caches follow from its input.

        `entry` is taken for the input of the first layer.
        """
        inputs = {entry, *self._results.values()}
        known = {value: LAYER_INPUT if value is entry else x for value, x in self._leaves.items()}
        kinds: dict[int, list[bytes]] = {}
        for node, (own, read) in self._nodes.items():
            digest = _digest(own, [known[value] for value in read])
            for slot, value in enumerate(node.outputs):
                known[value] = LAYER_INPUT if value in inputs else _digest(digest, slot)
                if value in inputs or value.is_graph_output():
                    kinds.setdefault(self._level[value], []).append(_digest(digest, slot))
        return kinds

    def _kinds_from_likeliest_entry(self) -> dict[int, list[bytes]]:
        """If the first layer is like a later one, that shows which value is its input."""
        first = [read for node, (_, read) in self._nodes.items() if self._is_first(node)]
        entries = [x for read in first for x in read if self._level_of(x) == NO_LAYER]
        for entry in dict.fromkeys(x for x in entries if not x.is_initializer()):
            kinds = self._kinds(entry)
            if list(kinds.values()).count(kinds.get(0, [])) > 1:
                return kinds
        return self._kinds(None)

    def _is_first(self, node: Any) -> bool:
        return self._level_of(node.outputs[0]) == 0

    def _leaf(self, value: Any) -> Any:
        if value.name in self._component.weights:
            return self._binding(self._component.weights[value.name])
        return re.sub(r"\d+", "", value.name), str(value.shape)

    def _binding(self, step: Step) -> Any:
        if step.op == "stored":
            places = self._stack.places
            own = [places[name][1] if name in places else name for name in step.sources()]
            return own, step.dtype, step.shape
        # Columns are in an order of their own in each quantised weight.
        settings = () if step.op in ("dequantized", "reorder") else step.settings
        return step.op, step.dtype, step.shape, settings, [self._binding(x) for x in step.of]

    def leave_out_repeats(self) -> set[int]:
        """The last layer stays, as nothing in the graph shows where it ends."""
        kinds, seen, left_out = self._kinds_from_likeliest_entry(), [], set()
        for layer, settings in enumerate(self._stack.kinds):
            before, after = self._results.get(layer - 1), self._results.get(layer)
            kind = (settings, kinds.get(layer))
            if kind in seen and before is not None and after is not None:
                after.replace_all_uses_with(before)
                self._results[layer] = before
                left_out.add(layer)
            seen.append(kind)
        for value in [x for x in self._graph.outputs if self._level_of(x) in left_out]:
            self._graph.outputs.remove(value)
        self._component.drop_what_is_unused()
        return left_out


def _shorten_vocabulary(components: list[Component], stacks: list[Stack], size: int) -> bool:
    """Not if the size could also be that of something else."""
    weights = [(part, value) for part in components for value in part.values_of_weights()]
    tables = [(part, value) for part, value in weights if size in list(value.shape)]
    of_layers = {name for stack in stacks for name in stack.places}
    if size < 4 * KEPT_WORDS or any(
        of_layers.intersection(part.weights[value.name].sources())
        or any(node.op_type == "MatMulNBits" for node in value.consumers())
        for part, value in tables
    ):
        return False
    for part, value in tables:
        step = part.weights[value.name]
        part.weights[value.name] = steps.cut(step, step.shape.index(size), 0, KEPT_WORDS)
        value.shape = ir.Shape(part.weights[value.name].shape)
        for lookup in [node for node in value.consumers() if node.op_type == "Gather"]:
            count = ir.node("Constant", [], {"value_int": KEPT_WORDS})
            wrapped = ir.node("Mod", [lookup.inputs[1], count.outputs[0]])
            lookup.graph.insert_before(lookup, [count, wrapped])
            lookup.replace_input_with(1, wrapped.outputs[0])
    for node in (node for part in components for node in part.model.graph):
        for value in node.outputs:
            if value.shape is not None:
                value.shape = ir.Shape([KEPT_WORDS if x == size else x for x in value.shape])
    return True
