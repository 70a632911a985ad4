"""A decoder's cache as plain tensors that go in and come out, for tracing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils

from onnx_graft._errors import Error


@dataclass(frozen=True)
class Slot:
    """One tensor of the cache."""

    layer: int
    part: str
    # Without the batch. None stands for the number of tokens.
    sizes: tuple[int | None, ...]

    @property
    def input(self) -> str:
        return f"past_key_values.{self.layer}.{self.part}"

    @property
    def output(self) -> str:
        return f"present.{self.layer}.{self.part}"

    def example(self, batch: int, tokens: int) -> torch.Tensor:
        return torch.zeros(batch, *(tokens if size is None else size for size in self.sizes))


class _Growing(cache_utils.DynamicLayer):
    """Keeps every token, even under a window. The mask hides those that are too old."""

    def __init__(self, key: torch.Tensor, value: torch.Tensor) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = key, value, True

    def get_seq_length(self) -> int:
        return self.keys.shape[-2]

    def part(self, name: str) -> Any:
        return self.keys if name == "key" else self.values


class _Convolved(cache_utils.LinearAttentionLayer):
    """The last columns that a causal convolution read. Before the first token they are zeros."""

    def __init__(self, conv_state: torch.Tensor) -> None:
        super().__init__()
        self.conv_states[0] = conv_state
        self.has_previous_state[0] = self.is_conv_states_initialized[0] = True
        self.record_past = True  # Keeps models off their special path for a single token.

    def update_conv_state(self, conv_states: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        earlier = self.part("conv_state")
        joined = torch.cat([earlier, conv_states], dim=-1)
        self.conv_states[0] = joined[..., -earlier.shape[-1] :]
        return joined

    def part(self, _name: str) -> Any:
        return self.conv_states[0]


def slots_of(cache: Any) -> list[Slot]:
    """What a model has put in transformers' own cache."""
    slots = []
    for index, layer in enumerate(cache.layers):
        if type(layer) in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
            for part, tensor in (("key", layer.keys), ("value", layer.values)):
                if tensor is not None:
                    slots.append(Slot(index, part, (tensor.shape[1], None, tensor.shape[3])))
        elif _only_convolves(layer):
            _, channels, kernel = layer.conv_states[0].shape
            slots.append(Slot(index, "conv_state", (channels, kernel - 1)))
        elif type(layer) is not cache_utils.DummyLayer:
            raise Error(f"layer {index} has a {type(layer).__name__}, which cannot be traced")
    return slots


def _only_convolves(layer: Any) -> bool:
    return (
        type(layer) is cache_utils.LinearAttentionLayer
        and list(layer.is_conv_states_initialized.values()) == [True]
        and not any(layer.is_recurrent_states_initialized.values())
    )


def cache_from(config: Any, slots: Sequence[Slot], tensors: Sequence[torch.Tensor]) -> Any:
    cache = cache_utils.DynamicCache(config=config)
    parts: dict[int, dict[str, torch.Tensor]] = {}
    for slot, tensor in zip(slots, tensors, strict=True):
        parts.setdefault(slot.layer, {})[slot.part] = tensor
    for index, given in parts.items():
        cache.layers[index] = _Growing(**given) if "key" in given else _Convolved(**given)
    return cache


def tensors_in(cache: Any, slots: Sequence[Slot]) -> list[torch.Tensor]:
    return [cache.layers[slot.layer].part(slot.part) for slot in slots]
