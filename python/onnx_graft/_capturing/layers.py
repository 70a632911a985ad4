"""Finds the repeated layers of a transformers model, and which of them are alike."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from onnx_graft._capturing import loading


@dataclass
class Stack:
    """A list of layers."""

    path: str
    # Layers with equal entries here have the same code and settings.
    kinds: list[Hashable]
    # For each tensor of the checkpoint: its layer, and what it is to that layer.
    places: dict[str, tuple[int, Hashable]] = field(default_factory=dict)


def stacks_of(model: Any) -> list[Stack]:
    """`model` has recorded weights."""
    stacks: list[Stack] = []
    for path, module in model.named_modules():
        is_inner = any(path.startswith(f"{stack.path}.") for stack in stacks)
        if isinstance(module, torch.nn.ModuleList) and not is_inner:
            kinds = [_kind(model.config, module, index) for index in range(len(module))]
            stacks.append(Stack(path, kinds))
            for index, layer in enumerate(module):
                for name, step in loading.steps_of(layer).items():
                    for rank, source in enumerate(step.sources()):
                        stacks[-1].places.setdefault(source, (index, (name, rank)))
    return stacks


def _kind(config: Any, layers: torch.nn.ModuleList, index: int) -> Hashable:
    settings = vars(config.get_text_config()).values()
    by_layer = [x[index] for x in settings if isinstance(x, list | tuple) and len(x) == len(layers)]
    modules = [
        (name, type(module), {k: x for k, x in vars(module).items() if _is_setting(k, x, index)})
        for name, module in layers[index].named_modules()
    ]
    shapes = [(name, tensor.shape) for name, tensor in layers[index].state_dict().items()]
    return repr((by_layer, modules, shapes))


def _is_setting(name: str, value: Any, index: int) -> bool:
    is_own_number = type(value) is int and value == index and "layer" in name
    return isinstance(value, int | float | str | tuple | None) and not is_own_number
