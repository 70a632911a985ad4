"""Exports with `torch.onnx`, by tracing transformers' own code on tensors without numbers."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

import torch
from torch._dynamo.exc import UserError
from torch._subclasses import FakeTensorMode
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

from onnx_graft._capturing import loading
from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.errors import CheckpointError, some_of
from onnx_graft._capturing.export import Component, Export
from onnx_graft._capturing.recording import Recorded
from onnx_graft._capturing.torch_parts import parts_of
from onnx_graft._capturing.torch_trace import trace
from onnx_graft._errors import Error


@loading.quietly()
def export(checkpoint: Checkpoint, dtype: str) -> Export:
    model, absent = loading.recorded_model(checkpoint, dtype)
    weights = loading.steps_of(model)
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    _make_fake(model, mode)
    _take_out_branches(model)
    components, warnings = {}, []
    for name, part in parts_of(model, checkpoint, mode).items():
        try:
            traced = trace(model, part)
        except (UserError, Error):
            if not part.otherwise:
                raise
            traced = trace(model, part.otherwise)
            warnings.append(f"the {name} takes one picture at a time, of the size of its inputs")
        component = components[name] = Component(traced)
        stored = component.model.graph.initializers
        component.bind({key: weights[key] for key in stored if key in weights})
        component.drop_what_is_unused()
        if missing := list(absent.intersection(stored)):
            raise CheckpointError(f"{checkpoint.name}: it lacks the tensor {some_of(missing)}")
    return Export(components, warnings)


def _make_fake(model: torch.nn.Module, mode: FakeTensorMode) -> None:
    fakes: dict[int, tuple[Recorded, torch.Tensor]] = {}
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if isinstance(tensor, Recorded):
                    with mode:
                        fake = torch.empty(tensor.shape, dtype=tensor.dtype)
                    if tensors is module._parameters:
                        fake = torch.nn.Parameter(fake, requires_grad=False)
                    tensors[name] = fakes.setdefault(id(tensor), (tensor, fake))[1]


def _take_out_branches(model: Any) -> None:
    """A trace cannot follow Python code that branches on the numbers in a tensor."""
    with suppress(ValueError):  # The model has no experts, or only its own way to run them.
        model.set_experts_implementation("batched_mm")
    for module in model.modules():
        if getattr(module, "rope_type", None) in ("dynamic", "longrope"):
            module.forward = functools.partial(_rotate, module, _frequencies_by_length(module))


def _frequencies_by_length(module: Any) -> Callable[[torch.Tensor], torch.Tensor]:
    frequencies = functools.partial(ROPE_INIT_FUNCTIONS[module.rope_type], module.config)
    if module.rope_type == "dynamic":
        return lambda length: frequencies(seq_len=length)[0]
    threshold = module.config.rope_parameters["original_max_position_embeddings"]
    short, long = (frequencies(seq_len=size)[0] for size in (threshold, threshold + 1))
    return lambda length: torch.where(length > threshold, long, short)


def _rotate(
    module: Any,
    frequencies: Callable[[torch.Tensor], torch.Tensor],
    states: torch.Tensor,
    position_ids: torch.Tensor,
) -> Any:
    """transformers keeps the frequencies from call to call. Here each call works them out."""
    with mock.patch.dict(module._buffers, inv_freq=frequencies(position_ids.max() + 1)):
        return inspect.unwrap(type(module).forward)(module, states, position_ids)
