"""Traces one function of a transformers model into an ONNX graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import sympy
import torch
from torch._subclasses import FakeTensor

from onnx_graft._capturing.thresholds import context_of
from onnx_graft._errors import Error

# The first that has operators for attention, rotations and RMS norms.
OPSET = 23
# A trace has to hold up to the model's context, or up to so many tokens if it names none.
USUAL_CONTEXT = 4096
MORE_OF_OTHER_SIZES = 37
# It would name each operator of torchvision that is not installed.
logging.getLogger("torch.onnx._internal.exporter._registration").setLevel(logging.ERROR)


@dataclass
class Input:
    example: torch.Tensor
    # The names of the axes whose sizes are open.
    axes: Mapping[int, str] = field(default_factory=dict)


@dataclass
class Part:
    """A function of a model, which becomes one component of the package."""

    inputs: dict[str, Input]
    outputs: list[str]
    # Takes the inputs by their names.
    compute: Callable[[dict[str, torch.Tensor]], Sequence[torch.Tensor]]
    # By the names that `compute` gives to `scan`.
    bodies: dict[str, "Part"] = field(default_factory=dict)
    # The same with fewer open sizes, in case the code fixes one.
    otherwise: "Part | None" = None


def scan(
    body: str, states: Sequence[torch.Tensor], scanned: Sequence[torch.Tensor], like: torch.Tensor
) -> Sequence[torch.Tensor]:
    """Within a trace: run a body along axis 1. Return the last states, and a result `like` that."""
    results = [*states, like]
    return torch.onnx.ops.symbolic_multi_out(
        "Scan",
        [*states, *scanned],
        {
            "body": body,
            "num_scan_inputs": len(scanned),
            "scan_input_axes": [1] * len(scanned),
            "scan_output_axes": [1],
        },
        dtypes=[result.dtype for result in results],
        shapes=[result.shape for result in results],
        version=OPSET,
    )


class _Traced(torch.nn.Module):
    def __init__(self, whole: torch.nn.Module, part: Part) -> None:
        super().__init__()
        self.whole, self.part = whole, part

    def forward(self, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        given = dict(zip(self.part.inputs, tensors, strict=True))
        sizes: dict[str, int] = {}
        for name, each in self.part.inputs.items():
            for axis, title in each.axes.items():
                size = given[name].shape[axis]
                torch._check(size == sizes.setdefault(title, size))
        return tuple(self.part.compute(given))


def trace(model: torch.nn.Module, part: Part) -> Any:
    """Return an onnx_ir model. Its initializers have the names of the model's parameters."""
    inputs = part.inputs.values()
    is_open = torch.export.Dim.DYNAMIC
    with torch.no_grad():
        program = torch.export.export(
            _Traced(model, part).eval(),
            ([each.example for each in inputs],),
            dynamic_shapes=([dict.fromkeys(each.axes, is_open) for each in inputs],),
            strict=False,
        )
    context = context_of(model.config.get_text_config(decoder=True)) or USUAL_CONTEXT
    lengths = [x.example.shape[at] for x in inputs for at, name in x.axes.items() if "len" in name]
    _require_any_size(program, context // max(lengths) if lengths else MORE_OF_OTHER_SIZES)
    exported = torch.onnx.export(
        _without_complex_axes(program),
        input_names=list(part.inputs),
        output_names=part.outputs,
        opset_version=OPSET,
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    _name_sizes(exported.model.graph, part)
    _read_sizes_from_first_inputs(exported.model.graph)
    _drop_notes(exported.model)
    for value in list(exported.model.graph.initializers.values()):
        value.name = value.name.removeprefix("whole.")
    for node in [node for node in exported.model.graph if node.op_type == "Scan"]:
        name = node.attributes["body"].value
        _nest(trace(model, part.bodies[name]).graph, node, f"step.{name}/")
    return exported.model


def _require_any_size(program: Any, most_times: int) -> None:
    """Where Python branches on a size, torch notes the condition, and the ONNX graph drops it."""
    sizes = [
        size
        for node in program.graph.find_nodes(op="placeholder")
        for size in getattr(node.meta.get("val"), "shape", ())
        if isinstance(size, torch.SymInt)
    ]
    if not sizes:
        return
    known = sizes[0].node.shape_env
    # Sizes that are in proportion to the examples' keep the sums that the inputs have to obey.
    examples = known.backed_var_to_val
    for times in (min(3, most_times), most_times):
        larger = {symbol: size * times for symbol, size in examples.items()}
        for guard in known.guards:
            if guard.expr.xreplace(larger) is sympy.false:
                raise Error(f"the trace holds only for some sizes, where {guard.expr}")


def _without_complex_axes(program: Any) -> Any:
    """The exporter holds a complex number as a pair, and cannot give such a tensor a new axis."""

    def unsqueeze(tensor: torch.Tensor, axis: int) -> Any:
        if not tensor.is_complex():
            return NotImplemented
        return torch.view_as_complex(torch.view_as_real(tensor).unsqueeze(axis - (axis < 0)))

    results = (node.meta.get("val") for node in program.graph.nodes)
    if not any(isinstance(x, torch.Tensor) and x.is_complex() for x in results):
        return program
    return program.run_decompositions({torch.ops.aten.unsqueeze.default: unsqueeze})


def _nest(body: Any, node: Any, prefix: str) -> None:
    """The body's weights go to the outer graph, where they are bound."""
    for value in (*body.inputs, *(value for inner in body for value in inner.outputs)):
        value.name = prefix + value.name
    for value in list(body.initializers.values()):
        del body.initializers[value.name]
        if not isinstance(getattr(value.const_value, "raw", None), FakeTensor):
            value.name = prefix + value.name
        if value.name in node.graph.initializers:
            value.replace_all_uses_with(node.graph.initializers[value.name])
        else:
            node.graph.register_initializer(value)
    body.opset_imports.clear()
    node.attributes["body"] = ir.AttrGraph("body", body)


def _name_sizes(graph: Any, part: Part) -> None:
    names: dict[str, str] = {}
    for value in graph.inputs:
        for axis, name in part.inputs[value.name].axes.items():
            names.setdefault(str(value.shape[axis]), name)
            value.shape = ir.Shape([*value.shape[:axis], name, *value.shape[axis + 1 :]])
    for value in graph.outputs:
        value.shape = ir.Shape([_renamed(size, names) for size in value.shape])


def _read_sizes_from_first_inputs(graph: Any) -> None:
    """torch takes a size from any input that has it, which makes layers look unlike each other."""
    first: dict[tuple[int, str], Any] = {}
    for value in graph.inputs:
        for node in [node for node in value.consumers() if node.op_type == "Shape"]:
            start, end = (node.attributes.get_int(name) for name in ("start", "end"))
            if start is not None and end == start + 1:
                node.replace_input_with(0, first.get((start, str(value.shape[start])), value))
        for axis, size in enumerate(value.shape):
            first.setdefault((axis, str(size)), value)


def _renamed(size: Any, names: Mapping[str, str]) -> int | str | None:
    if isinstance(size, int):
        return size
    terms = [names.get(term) for term in str(size).split(" + ")]
    return None if None in terms else " + ".join(sorted(map(str, terms)))


def _drop_notes(model: Any) -> None:
    """Stack traces name folders of this machine, and inner sizes are in torch's own symbols."""
    graph = model.graph
    graph.metadata_props.clear()
    for value in (*graph.inputs, *graph.initializers.values()):
        value.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
        for value in node.outputs:
            value.metadata_props.clear()
            if not value.is_graph_output():
                value.shape = None
