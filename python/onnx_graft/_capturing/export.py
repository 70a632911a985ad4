"""An export without weights, and how it is handed to `apply`."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx_ir as ir

from onnx_graft._capturing import steps
from onnx_graft._capturing.steps import Step
from onnx_graft._source import Captured


@dataclass
class Component:
    """An onnx_ir model. It has an input for each weight, which `weights` says how to get."""

    model: Any
    weights: dict[str, Step] = field(default_factory=dict)

    def add_weight(self, name: str, step: Step) -> Any:
        value = ir.Value(name=name, type=ir.TensorType(step.dtype), shape=ir.Shape(step.shape))
        self.model.graph.inputs.append(value)
        self.weights[name] = step
        return value

    def bind(self, found: dict[str, Step]) -> None:
        """Put weights in the place of the initializers of these names. Equal ones become one."""
        bound: dict[Step, Any] = {}
        for name, step in found.items():
            initializer = self.model.graph.initializers.pop(name)
            typed = steps.cast(step, initializer.dtype)
            if typed not in bound:
                bound[typed] = self.add_weight(name, typed)
            initializer.replace_all_uses_with(bound[typed])

    def sources(self) -> set[str]:
        return {name for step in self.weights.values() for name in step.sources()}

    def values_of_weights(self) -> list[Any]:
        return [value for value in self.model.graph.inputs if value.name in self.weights]

    def store_transposed(self) -> None:
        """A weight that is only ever read through one Transpose is stored as that gives it."""
        for value in self.values_of_weights():
            [node, *others] = value.consumers()
            if others or node.op_type != "Transpose" or node.outputs[0].is_graph_output():
                continue
            order = node.attributes.get_ints("perm") or range(len(value.shape))[::-1]
            step = steps.transpose(self.weights[value.name], order)
            node.outputs[0].replace_all_uses_with(self.add_weight(f"{value.name}_t", step))
        self.drop_what_is_unused()

    def drop_what_is_unused(self) -> None:
        ir.passes.common.RemoveUnusedNodesPass()(self.model)
        for value in self.values_of_weights():
            if not value.uses():
                self.model.graph.inputs.remove(value)
                del self.weights[value.name]


@dataclass
class Export:
    components: dict[str, Component]
    warnings: list[str] = field(default_factory=list)
    # A folder of files that the exporter wrote for the package.
    files: Path | None = None
    file_name: str = "model.onnx"

    def file_of(self, component: str) -> str:
        if len(self.components) == 1:
            return self.file_name
        return f"{component}/{self.file_name if component == 'decoder' else 'model.onnx'}"

    def name_decoder(self, file_name: str) -> None:
        self.file_name = file_name
        if self.files and "decoder" in self.components and file_name != "model.onnx":
            path = self.files / "genai_config.json"
            config = json.loads(path.read_bytes())
            config["model"]["decoder"]["filename"] = self.file_of("decoder")
            path.write_text(json.dumps(config, indent=4))

    def sources(self) -> set[str]:
        return {name for part in self.components.values() for name in part.sources()}

    def save(self, folder: Path, checkpoint: str) -> Captured:
        captured = Captured(folder / "package", checkpoint, folder / "bindings")
        for name, component in self.components.items():
            model = captured.folder / self.file_of(name)
            bindings = folder / "bindings" / f"{self.file_of(name)}.json"
            for file in (model, bindings):
                file.parent.mkdir(parents=True, exist_ok=True)
            ir.passes.common.NameFixPass()(component.model)
            ir.save(component.model, model)
            bindings.write_text(json.dumps(steps.as_json(component.weights)))
        return captured
