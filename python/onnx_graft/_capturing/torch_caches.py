"""A decoder's cache as plain tensors that go in and come out, for tracing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from transformers import cache_utils

from onnx_graft._errors import Error

RECURRENT_PARTS = ("conv_state", "recurrent_state")
TRACEABLE = (
    cache_utils.DynamicLayer,
    cache_utils.DynamicSlidingWindowLayer,
    cache_utils.LinearAttentionLayer,
    cache_utils.LinearAttentionAndFullAttentionLayer,
    cache_utils.LinearAttentionAndSlidingWindowAttentionLayer,
    cache_utils.DummyLayer,
)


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
        if type(layer) not in TRACEABLE or getattr(layer, "number_of_states", 1) != 1:
            raise Error(f"layer {index} has a {type(layer).__name__}, which cannot be traced")
        if getattr(layer, "keys", None) is not None:
            for part, tensor in (("key", layer.keys), ("value", layer.values)):
                slots.append(Slot(index, part, (tensor.shape[1], None, tensor.shape[3])))
        if (convolved := getattr(layer, "conv_states", {}).get(0)) is not None:
            slots.append(Slot(index, "conv_state", (convolved.shape[1], convolved.shape[2] - 1)))
        if (recurrent := getattr(layer, "recurrent_states", {}).get(0)) is not None:
            slots.append(Slot(index, "recurrent_state", tuple(recurrent.shape[1:])))
    return slots


class TracedCache(cache_utils.DynamicCache):
    def __init__(self, config: Any, given: Mapping[Slot, torch.Tensor], mask: Any) -> None:
        super().__init__(config=config)
        recurrent = {slot.layer for slot in given if slot.part == "recurrent_state"}
        self.mask = mask
        # The states of recurrent layers, which a Scan updates.
        self.carried = {
            slot: tensor
            for slot, tensor in given.items()
            if slot.layer in recurrent and slot.part in RECURRENT_PARTS
        }
        layers: dict[int, dict[str, torch.Tensor]] = {}
        for slot in given.keys() - self.carried.keys():
            layers.setdefault(slot.layer, {})[slot.part] = given[slot]
        for index, parts in layers.items():
            self.layers[index] = _Growing(**parts) if "key" in parts else _Convolved(**parts)

    def tensor_in(self, slot: Slot) -> Any:
        if slot in self.carried:
            return self.carried[slot]
        return self.layers[slot.layer].part(slot.part)
