"""Exports with Mobius, which builds each architecture that it knows from code of its own."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from unittest import mock

import mobius
import onnx_ir as ir
from mobius import _builder, _diffusers_builder
from mobius.integrations.ort_genai import auto_export, write_ort_genai_config

from onnx_graft._capturing.checkpoint import PIPELINE_INDEX, Checkpoint, read_json
from onnx_graft._capturing.errors import some_of
from onnx_graft._capturing.export import Component, Export
from onnx_graft._capturing.recording import Recorded
from onnx_graft._errors import Error

# Under a real provider's name Mobius would fuse or lower, and that is for graft to decide. Under
# "onnx-standard" it would also spell out the operators that it backs with functions.
UNTOUCHED = dataclasses.replace(
    mobius.get_ep("onnx-standard"), name="graft", supports_fused_moe=False
)


def export(checkpoint: Checkpoint, dtype: str) -> Export:
    mobius.register_ep(UNTOUCHED, overwrite=True)
    given: dict[int, Mapping[str, Any]] = {}
    build = _build_pipeline if checkpoint.is_pipeline else _build_model
    package = build(checkpoint, dtype, given)
    for name, model in package.items():
        model.graph.name = name  # In place of the path of the checkpoint.
        _widen_raw_masks(model.graph)
    files = None
    if "embedding" in package:
        # GenAI prepares pictures and sound with code for each family, whose settings Mobius knows.
        files = Path(tempfile.mkdtemp(dir=checkpoint.scratch))
        write_ort_genai_config(package, str(files), local_config_dir=str(checkpoint.folder))
        _name_the_whole_model(files / "genai_config.json", checkpoint)
    components = {name: _bound(checkpoint, x, given[id(x)]) for name, x in package.items()}
    return Export(components, files=files)


def _name_the_whole_model(path: Path, checkpoint: Checkpoint) -> None:
    """Given a folder, Mobius takes the type of the decoder, which GenAI would then run alone."""
    config = read_json(path)
    if config["model"]["type"].endswith("_text"):
        whole = read_json(checkpoint.folder / "config.json")["model_type"]
        config["model"]["type"] = auto_export._resolve_ort_genai_model_type(whole)
        path.write_text(json.dumps(config, indent=4))


def _build_model(checkpoint: Checkpoint, dtype: str, given: dict[int, Mapping[str, Any]]) -> Any:
    """Mobius prepares recorded tensors as it would real ones. `given` gets each model's."""

    def note(package: Any, tensors: dict[str, Any], prefix_map: Any = None) -> None:
        for name, model in package.items():
            given[id(model)] = own = dict(tensors)
            for prefix in [x for x, target in (prefix_map or {}).items() if target == name]:
                inside = {key: x for key, x in tensors.items() if key.startswith(prefix)}
                own |= {key.removeprefix(prefix).lstrip("."): x for key, x in inside.items()}

    recorded = checkpoint.recorded(checkpoint.weights)
    with (
        mock.patch.object(_builder, "_download_weights", lambda _: recorded),
        mock.patch.object(mobius.ModelPackage, "apply_weights", note),
    ):
        return mobius.build(
            str(checkpoint.float_folder),
            dtype=dtype,
            trust_remote_code=checkpoint.trust_remote_code,
            execution_provider=UNTOUCHED.name,
        )


def _build_pipeline(checkpoint: Checkpoint, dtype: str, given: dict[int, Mapping[str, Any]]) -> Any:
    load_pickled = _diffusers_builder._download_diffusers_component_weights

    def read(file: str) -> Any:
        return read_json(checkpoint.file(file) or checkpoint.folder / file)

    def load(name: str, part: str) -> Any:
        tensors = checkpoint.tensors_in(part)
        return load_pickled(name, part) if tensors is None else checkpoint.recorded(tensors)

    with mock.patch.multiple(
        _diffusers_builder,
        _load_diffusers_pipeline_index=lambda _: read(PIPELINE_INDEX),
        _load_diffusers_component_config=lambda _, part: read(f"{part}/config.json"),
        _download_diffusers_component_weights=load,
        apply_weights=lambda model, tensors: given.update({id(model): tensors}),
    ):
        return _diffusers_builder.build_diffusers_pipeline(checkpoint.name, dtype=dtype)


def _bound(checkpoint: Checkpoint, model: Any, tensors: Mapping[str, Any]) -> Component:
    initializers = model.graph.initializers
    unfilled = [name for name, value in initializers.items() if value.const_value is None]
    if missing := [name for name in unfilled if name not in tensors]:
        raise Error(f"it finds no tensor for {some_of(missing)}")
    found = {}
    for name in [name for name in initializers if name in tensors]:
        tensor, needed = tensors[name], list(initializers[name].shape)
        if list(tensor.shape) != needed:
            raise Error(f'it needs "{name}" in the shape {needed}, not {list(tensor.shape)}')
        found[name] = tensor.step if isinstance(tensor, Recorded) else checkpoint.store.keep(tensor)
    component = Component(model)
    component.bind(found)
    return component


def _widen_raw_masks(graph: Any) -> None:
    """Mend the encoders in which Mobius hands the [batch, tokens] mask itself to Attention.

    That operator would add its ones and zeros to the scores, and take its rows for queries.
    """
    mask = next((value for value in graph.inputs if value.name == "attention_mask"), None)
    if mask is None or not mask.dtype.is_integer() or len(mask.shape) != 2:
        return
    readers = [node for node, slot in mask.uses() if (node.op_type, slot) == ("Attention", 3)]
    if not readers:
        return
    nodes = []

    def add(name: str, op: str, *inputs: Any, **attributes: Any) -> Any:
        nodes.append(ir.node(op, inputs, attributes))
        nodes[-1].outputs[0].name = f"{mask.name}/{name}"
        return nodes[-1].outputs[0]

    is_real = add("is_real", "Cast", mask, to=int(ir.DataType.BOOL))
    by_key = add("by_key", "Unsqueeze", is_real, add("axes", "Constant", value_ints=[1, 2]))
    length = add("length", "Shape", mask, start=1)
    widened = add("by_pair", "Expand", by_key, add("pairs", "Concat", length, length, axis=0))
    graph.insert_before(graph[0], nodes)
    for node in readers:
        node.replace_input_with(3, widened)
