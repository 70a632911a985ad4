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

    def update(self, key: torch.Tensor, value: torch.Tensor, *_: Any, **__: Any) -> Any:
        if key.shape[-1] == self.keys.shape[-1]:
            return super().update(key, value)
        whole_key, whole_value = super().update(*_recut(key, value, self.keys.shape[-1]))
        return _recut(whole_key, whole_value, key.shape[-1])

    def part(self, name: str) -> Any:
        return self.keys if name == "key" else self.values


def _recut(key: torch.Tensor, value: torch.Tensor, at: int) -> tuple[torch.Tensor, torch.Tensor]:
    joined = torch.cat([key, value], dim=-1)
    return joined[..., :at], joined[..., at:]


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
            slots += _slots_for_attention(index, layer.keys.shape, layer.values.shape)
        if (convolved := getattr(layer, "conv_states", {}).get(0)) is not None:
            slots.append(Slot(index, "conv_state", (convolved.shape[1], convolved.shape[2] - 1)))
        if (recurrent := getattr(layer, "recurrent_states", {}).get(0)) is not None:
            slots.append(Slot(index, "recurrent_state", tuple(recurrent.shape[1:])))
    return slots


def _slots_for_attention(layer: int, keys: torch.Size, values: torch.Size) -> list[Slot]:
    """GenAI holds only keys and values of one shape. So each slot gets half of the two, joined."""
    half, is_odd = divmod(keys[3] + values[3], 2)
    if keys[1] == values[1] and not is_odd:
        return [Slot(layer, part, (keys[1], None, half)) for part in ("key", "value")]
    shapes = {"key": keys, "value": values}
    return [Slot(layer, part, (shape[1], None, shape[3])) for part, shape in shapes.items()]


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
