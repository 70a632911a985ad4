"""Traces one function of a transformers model into an ONNX graph."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
import torch

# The first that has operators for attention, rotations and RMS norms.
OPSET = 23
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


class _Traced(torch.nn.Module):
    def __init__(self, whole: torch.nn.Module, part: Part) -> None:
        super().__init__()
        self.whole, self.part = whole, part

    def forward(self, tensors: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        return tuple(self.part.compute(dict(zip(self.part.inputs, tensors, strict=True))))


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
    exported = torch.onnx.export(
        program,
        input_names=list(part.inputs),
        output_names=part.outputs,
        opset_version=OPSET,
        optimize=False,
        verbose=False,
    )
    assert exported is not None
    _name_sizes(exported.model.graph, part)
    _drop_notes(exported.model)
    for value in list(exported.model.graph.initializers.values()):
        value.name = value.name.removeprefix("whole.")
    return exported.model


def _name_sizes(graph: Any, part: Part) -> None:
    names = {}
    for value in graph.inputs:
        for axis, name in part.inputs[value.name].axes.items():
            names.setdefault(str(value.shape[axis]), name)
            value.shape = ir.Shape([*value.shape[:axis], name, *value.shape[axis + 1 :]])
    for value in graph.outputs:
        value.shape = ir.Shape([_renamed(size, names) for size in value.shape])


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
