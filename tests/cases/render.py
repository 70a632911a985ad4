"""Shows a rewritten model as short lines that do not depend on the names of new values."""

import math

import onnx
from onnx import AttributeProto

LONGEST_SHOWN = 8


def show_number(number):
    return f"{number:.6g}" if isinstance(number, float) else str(number)


def show_tensor(tensor):
    dtype = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    if math.prod(tensor.dims) > LONGEST_SHOWN or 0 in tensor.dims:
        return f"{dtype}{list(tensor.dims)}".replace(" ", "")
    array = onnx.numpy_helper.to_array(tensor)
    numbers = (array if array.dtype.kind in "iubO" else array.astype(float)).flatten().tolist()
    elements = ",".join(map(show_number, numbers))
    if dtype == "int64" and array.ndim == 1:
        return f"[{elements}]"
    shape = str(list(tensor.dims)).replace(" ", "") if tensor.dims else ""
    return f"{dtype}{shape}{{{elements}}}"


def show_attribute(attribute):
    value = onnx.helper.get_attribute_value(attribute) if not attribute.ref_attr_name else None
    if attribute.ref_attr_name:
        shown = f"@{attribute.ref_attr_name}"
    elif attribute.type == AttributeProto.TENSOR:
        shown = show_tensor(value)
    elif isinstance(value, bytes):
        shown = f'"{value.decode()}"'
    elif isinstance(value, list):
        shown = f"[{','.join(map(show_number, value))}]"
    else:
        shown = show_number(value)
    return f"{attribute.name} = {shown}"


def subgraphs(node):
    return [(a.name, a.g) for a in node.attribute if a.type == AttributeProto.GRAPH]


def graphs_in(holder):
    yield holder
    for node in holder.node:
        for _, graph in subgraphs(node):
            yield from graphs_in(graph)


def show_value(value):
    tensor = value.type.tensor_type
    dims = ",".join(
        d.dim_param or (str(d.dim_value) if d.HasField("dim_value") else "?")
        for d in tensor.shape.dim
    )
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type).lower()
    return f"{dtype}[{dims}] {value.name}" if dims else f"{dtype} {value.name}"


class Renderer:
    def __init__(self, original):
        holders = [g for top in (original.graph, *original.functions) for g in graphs_in(top)]
        self.known = {
            name for h in holders for node in h.node for name in (*node.input, *node.output)
        }
        self.weights = {t.name: t for h in holders for t in getattr(h, "initializer", [])}
        self.names = {}
        self.count = 0

    def define(self, name, keep):
        if name and name not in self.known and name not in keep:
            self.names[name] = f"%{self.count}"
            self.count += 1
        return self.show(name)

    def show(self, name):
        return self.names.get(name, name or '""')

    def lines(self, holder):
        for tensor in getattr(holder, "initializer", []):
            if self.weights.get(tensor.name) != tensor:
                self.names[tensor.name] = show_tensor(tensor)
        returned = [getattr(output, "name", output) for output in holder.output]
        for node in holder.node:
            plain = sorted(
                (a for a in node.attribute if a.type != AttributeProto.GRAPH), key=lambda a: a.name
            )
            attributes = f"<{', '.join(map(show_attribute, plain))}>" if plain else ""
            op = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
            inputs = ", ".join(map(self.show, node.input))
            outputs = ", ".join(self.define(name, returned) for name in node.output)
            yield f"{outputs} = {op}{attributes}({inputs})"
            for name, graph in subgraphs(node):
                yield f"  {name}:"
                yield from (f"    {line}" for line in self.lines(graph))
        yield from (f"{name} = {self.names[name]}" for name in returned if name in self.names)


def render(result, original):
    renderer = Renderer(original)
    lines = [
        f"{side}s: {', '.join(map(show_value, getattr(result.graph, side)))}"
        for side in ("input", "output")
        if getattr(result.graph, side) != getattr(original.graph, side)
    ]
    lines += renderer.lines(result.graph)
    for function in result.functions:
        lines += [f"function {function.name}:", *(f"  {line}" for line in renderer.lines(function))]
    return lines
