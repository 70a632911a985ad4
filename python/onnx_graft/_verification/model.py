"""What can be read off a model without running it or loading its external weights."""

import ast
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto

from onnx_graft._errors import Error
from onnx_graft._verification import memory

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Dim: TypeAlias = int | str | None
Use: TypeAlias = tuple[NodeProto, int]

FIXED_SIZE = "graft.fixed."

# The input slots whose elements come out again, at most rearranged.
PASSED_ON = dict.fromkeys(
    (
        *("Cast", "CastLike", "Clip", "Expand", "Flatten", "Identity", "Reshape", "Slice"),
        *("Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
    ),
    (0,),
) | {"Where": (1, 2)}
CONVERSIONS = {"Cast", "CastLike", "DequantizeLinear", "Identity"}
SPREADS = {"Cast", "CastLike", "Expand", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
MOST_SPREADS, FEW = 4, 16


@dataclass(frozen=True)
class Assumption:
    """An entry of the `graft.assumptions` metadata."""

    surgeon: str
    fidelity: str
    code: str
    message: str

    @property
    def subject(self) -> str | None:
        """The input that it speaks of, which is the first quoted word of its message."""
        quoted = re.search(r'"(?:[^"\\]|\\.)*"', self.message)
        try:
            return str(ast.literal_eval(quoted[0])) if quoted else None
        except (SyntaxError, ValueError):
            return None


def dims_of(value: ValueInfoProto) -> tuple[Dim, ...] | None:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    )


def attribute(node: NodeProto, name: str, default: Any = None) -> Any:
    for held in node.attribute:
        if held.name == name and not held.ref_attr_name:
            return onnx.helper.get_attribute_value(held)
    return default


def input_at(node: NodeProto, slot: int) -> str:
    return node.input[slot] if slot < len(node.input) else ""


def passes_on(node: NodeProto, slot: int) -> bool:
    return slot in PASSED_ON.get(node.op_type, ())


def reads_elements(node: NodeProto, slot: int) -> bool:
    return node.op_type not in ("Shape", "Size") and (node.op_type, slot) != ("CastLike", 1)


def subgraphs(nodes: Iterable[NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for held in node.attribute:
            for graph in [held.g] if held.HasField("g") else held.graphs:
                yield graph
                yield from subgraphs(graph.node)


class Model:
    def __init__(
        self, source: Path | onnx.ModelProto, folder: Path = Path(), held: Arrays | None = None
    ) -> None:
        self.held = held or {}
        """The external weights that are in memory and in no file."""
        self.path = source if isinstance(source, Path) else None
        self.folder = self.path.parent if self.path else folder
        """Where its external data is looked for."""
        self.proto = read(source) if isinstance(source, Path) else source
        graph = self.proto.graph
        self.inputs = {value.name: value for value in graph.input}
        self.outputs = {value.name: value for value in graph.output}
        self.defaults = {t.name: t for t in graph.initializer if t.name in self.inputs}

        bodies = [node for function in self.proto.functions for node in function.node]
        nested = list(subgraphs([*graph.node, *bodies]))
        self.nodes = [*(node for inner in nested for node in inner.node), *bodies, *graph.node]
        self.constants = {t.name: t for part in (graph, *nested) for t in part.initializer}
        self.readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in self.nodes:
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))
            if node.op_type == "Constant" and (tensor := constant_of(node)):
                self.constants[node.output[0]] = tensor
        self.makers = {name: node for node in self.nodes for name in node.output if name}
        self.link_scopes()

    def link_scopes(self) -> None:
        """Where a value enters or leaves a function or a branch, it counts as copied."""
        functions = {
            (function.domain, function.name): function for function in self.proto.functions
        }
        for node in self.nodes:
            pairs: list[tuple[str, str]] = []
            if called := functions.get((node.domain, node.op_type)):
                pairs += zip(node.input, called.input, strict=False)
                pairs += zip(called.output, node.output, strict=False)
            for branch in node.attribute if node.op_type == "If" else ():
                pairs += zip((value.name for value in branch.g.output), node.output, strict=False)
            for source, target in pairs:
                if source and target and source != target:
                    copy = onnx.helper.make_node("Identity", [source], [target])
                    self.readers[source].append((copy, 0))

    def copy(self) -> onnx.ModelProto:
        proto = onnx.ModelProto()
        with memory.loading(self.weight_bytes):
            proto.CopyFrom(self.proto)
        return proto

    @cached_property
    def live(self) -> set[str]:
        """The values that depend on the elements of an input, and not only on its size."""
        return self.computed_from(self.inputs)

    def computed_from(self, names: Iterable[str]) -> set[str]:
        found = set(names)
        for node in self.proto.graph.node:
            inner = [x for graph in subgraphs([node]) for held in graph.node for x in held.input]
            own = [x for slot, x in enumerate(node.input) if reads_elements(node, slot)]
            if not found.isdisjoint([*own, *inner]):
                found.update(filter(None, node.output))
        return found

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.nodes}

    @cached_property
    def weight_count(self) -> int:
        return sum(math.prod(tensor.dims) for tensor in self.constants.values())

    @cached_property
    def weight_bytes(self) -> int:
        return sum(
            math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
            for tensor in self.constants.values()
            if tensor.data_type
        )

    @cached_property
    def assumptions(self) -> list[Assumption]:
        stored = {entry.key: entry.value for entry in self.proto.metadata_props}
        try:
            return [
                Assumption(entry["surgeon"], entry["fidelity"], entry["code"], entry["message"])
                for entry in json.loads(stored.get("graft.assumptions", "[]"))
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise Error(
                f"{self.path or 'a model'}: its graft.assumptions is not a list that graft wrote",
                "remove that entry",
            ) from error

    @cached_property
    def fixed_sizes(self) -> dict[str, int]:
        """The symbols that FixDimensions has given a size."""
        return {
            entry.key.removeprefix(FIXED_SIZE): int(entry.value)
            for entry in self.proto.metadata_props
            if entry.key.startswith(FIXED_SIZE) and entry.value.isdecimal()
        }

    def reads(self, name: str) -> bool:
        return bool(self.readers.get(name)) or name in self.outputs

    def uses(self, name: str) -> list[Use]:
        """The slots that read the value, or its elements after they were cast or rearranged."""
        return self.reach(name, passes_on)

    def reach(self, name: str, follows: Callable[[NodeProto, int], bool]) -> list[Use]:
        """The slots that read the value, or a result of a slot that it is followed through."""
        pending, seen, found = [name], {name, ""}, []
        while pending:
            for node, slot in self.readers.get(pending.pop(), []):
                found.append((node, slot))
                if follows(node, slot):
                    pending += [result for result in node.output if result not in seen]
                    seen.update(node.output)
        return found

    def origin(self, name: str) -> str:
        """The value that this one is a converted copy of, with the same shape."""
        seen = set()
        while name not in seen and (node := self.makers.get(name)) and node.op_type in CONVERSIONS:
            seen.add(name)
            name = node.input[0]
        return name

    def shape_of(self, name: str) -> tuple[Dim, ...] | None:
        """Of a constant or an input."""
        name = self.origin(name)
        if name in self.constants:
            return tuple(self.constants[name].dims)
        return dims_of(self.inputs[name]) if name in self.inputs else None

    def size_of(self, name: str, axis: int) -> int | None:
        """Of a constant or an input, if it is fixed."""
        dims = self.shape_of(name)
        size = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
        return size if isinstance(size, int) else None

    def numbers(self, name: str) -> list[float]:
        """The distinct numbers in a small constant, also after it was cast or spread out."""
        for _ in range(MOST_SPREADS):
            node = self.makers.get(name)
            if node and node.op_type in SPREADS:
                name = node.input[0]
        node = self.makers.get(name)
        fills = node and node.op_type == "ConstantOfShape"
        tensor = attribute(node, "value") if node and fills else self.constants.get(name)
        if tensor is None or math.prod(tensor.dims) > FEW or tensor.data_type == TensorProto.STRING:
            return []
        return sorted(set(self.array_of(tensor).real.astype(np.float64).ravel().tolist()))

    def integer(self, name: str) -> int | None:
        """The number in a constant of one integer."""
        tensor = self.constants.get(name)
        if (
            tensor is None
            or tensor.data_type not in (TensorProto.INT32, TensorProto.INT64)
            or any(size != 1 for size in tensor.dims)
        ):
            return None
        return int(self.array_of(tensor).item())

    def array_of(self, tensor: TensorProto) -> Array:
        if tensor.name in self.held:
            return self.held[tensor.name]
        copy = TensorProto()  # Reading external data stores it in the message.
        copy.CopyFrom(tensor)
        try:
            return np.asarray(onnx.numpy_helper.to_array(copy, str(self.folder)))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            place = self.path or "a model"
            raise Error(f'{place}: cannot read the weight "{tensor.name}": {error}') from error


def constant_of(node: NodeProto) -> TensorProto | None:
    numbers = attribute(node, "value_int", attribute(node, "value_ints"))
    if numbers is not None:
        return onnx.numpy_helper.from_array(np.array(numbers, np.int64))
    numbers = attribute(node, "value_float", attribute(node, "value_floats"))
    if numbers is not None:
        return onnx.numpy_helper.from_array(np.array(numbers, np.float32))
    tensor: TensorProto | None = attribute(node, "value")
    return tensor


def read(path: Path) -> onnx.ModelProto:
    try:
        if path.suffix == ".onnxtxt":
            proto = onnx.parser.parse_model(path.read_text())
        else:
            proto = onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror}") from error
    except (DecodeError, UnicodeError, onnx.parser.ParseError) as error:
        raise Error(f"{path}: it is not an ONNX model: {error}") from error
    if not proto.graph.output:
        raise Error(f"{path}: it holds no graph with outputs")
    return proto
