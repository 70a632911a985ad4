"""The transformers model with its real weights, or with as many of them as an excerpt keeps."""

from typing import Any
from unittest import mock

import torch

from onnx_graft._capturing import loading
from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.excerpt import KEPT_WORDS, Omissions
from onnx_graft._capturing.reference_weights import read_floats, shortened


class _LeftOut(torch.nn.Module):
    """Stands in for a layer, and gives what the one before it gave."""

    def __init__(self, layer: torch.nn.Module, latest: list[Any]) -> None:
        super().__init__()
        settings = {name: x for name, x in vars(layer).items() if not name.startswith("_")}
        self.__dict__.update(settings)  # A model's loop may look at these.
        self._latest = latest

    def forward(self, *_: Any, **__: Any) -> Any:
        return self._latest[0]


def _leave_out(layers: torch.nn.ModuleList, indices: set[int]) -> None:
    latest = [None]
    for index, layer in enumerate(layers):
        if index in indices:
            layers[index] = _LeftOut(layer, latest)
        else:
            layer.register_forward_hook(lambda _, __, result: latest.__setitem__(0, result))


def _shorten(module: torch.nn.Module, vocabulary: int) -> None:
    if isinstance(module, torch.nn.Embedding) and module.num_embeddings == vocabulary:
        module.num_embeddings, module.padding_idx = KEPT_WORDS, None
        module.register_forward_pre_hook(lambda _, given: (given[0] % KEPT_WORDS, *given[1:]))
    for name, parameter in module.named_parameters(recurse=False):
        setattr(module, name, torch.nn.Parameter(shortened(parameter, vocabulary), False))
    for name, buffer in module.named_buffers(recurse=False):
        setattr(module, name, shortened(buffer, vocabulary))


def load_reference(checkpoint: Checkpoint, omissions: Omissions) -> Any:
    kind = loading.class_of(checkpoint)
    build = kind.__init__

    def build_excerpt(model: Any, *arguments: Any, **settings: Any) -> None:
        build(model, *arguments, **settings)
        for path, indices in omissions.layers.items():
            _leave_out(model.get_submodule(path), indices)
        if omissions.vocabulary:
            for module in model.modules():
                _shorten(module, omissions.vocabulary)

    tensors = read_floats(checkpoint, omissions)
    with mock.patch.object(kind, "__init__", build_excerpt):
        return loading.load(kind, checkpoint.config, tensors, "float32")[0]
