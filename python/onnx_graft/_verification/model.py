"""What can be read off a model without running it or loading its external weights."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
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

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Dim: TypeAlias = int | str | None

FIXED_SIZE = "graft.fixed."

# The input slots whose elements come out again, at most rearranged.
PASSED_ON = dict.fromkeys(
    "Cast Clip Expand Flatten Identity Reshape Slice Squeeze Transpose Unsqueeze".split(),  # noqa: SIM905
    (0,),
) | {"Where": (1, 2)}


@dataclass(frozen=True)
class Assumption:
    """An entry of the `graft.assumptions` metadata."""

    surgeon: str
    fidelity: str
    code: str
    message: str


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


def subgraphs(nodes: Iterable[NodeProto]) -> Iterator[onnx.GraphProto]:
    for node in nodes:
        for held in node.attribute:
            for graph in [held.g] if held.HasField("g") else held.graphs:
                yield graph
                yield from subgraphs(graph.node)


class Model:
    def __init__(self, source: Path | onnx.ModelProto) -> None:
        self.path = source if isinstance(source, Path) else None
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

    @property
    def folder(self) -> Path:
        """Where its external data is looked for."""
        return self.path.parent if self.path else Path()

    @cached_property
    def operators(self) -> set[str]:
        return {node.op_type for node in self.nodes}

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

    def uses(self, name: str) -> Iterator[tuple[NodeProto, int]]:
        """The slots that read the value, or its elements after they were cast or rearranged."""
        pending, seen = [name], {name}
        while pending:
            for node, slot in self.readers.get(pending.pop(), []):
                yield node, slot
                if slot in PASSED_ON.get(node.op_type, ()) and node.output[0] not in seen:
                    seen.add(node.output[0])
                    pending.append(node.output[0])

    def size_of(self, name: str, axis: int) -> int | None:
        """Of a constant or an input, if it is fixed."""
        dims = dims_of(self.inputs[name]) if name in self.inputs else None
        if name in self.constants:
            dims = tuple(self.constants[name].dims)
        size = dims[axis] if dims and -len(dims) <= axis < len(dims) else None
        return size if isinstance(size, int) else None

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
        copy = TensorProto()  # Reading external data stores it in the message.
        copy.CopyFrom(tensor)
        return np.asarray(onnx.numpy_helper.to_array(copy, str(self.folder)))


def constant_of(node: NodeProto) -> TensorProto | None:
    numbers = attribute(node, "value_int", attribute(node, "value_ints"))
    if numbers is not None:
        return onnx.numpy_helper.from_array(np.array(numbers, np.int64))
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
