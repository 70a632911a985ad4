"""Traces a recurrent layer as its step for one token, and has a Scan repeat that.

On a prompt, transformers runs such a layer in a Python loop over chunks, and a trace of that loop
would hold for one length only.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
import transformers

from onnx_graft._capturing import samples
from onnx_graft._capturing.torch_caches import RECURRENT_PARTS, Slot
from onnx_graft._capturing.torch_trace import Input, Part, scan


@contextmanager
def watching_for_mixers(model: Any, cache: Any) -> Iterator[dict[int, torch.nn.Module]]:
    """Fills in, for each layer, the module that updates its recurrent state."""
    mixers: dict[int, torch.nn.Module] = {}
    running: list[torch.nn.Module] = []
    update = cache.update_recurrent_state

    def note(states: Any, layer_idx: int, *more: Any, **settings: Any) -> Any:
        mixers[layer_idx] = running[-1]
        return update(states, layer_idx, *more, **settings)

    def leave(*_: Any) -> None:
        running.pop()

    with ExitStack() as hooks, mock.patch.object(cache, "update_recurrent_state", note):
        for module in model.modules():
            hooks.enter_context(module.register_forward_pre_hook(lambda x, _: running.append(x)))
            hooks.enter_context(module.register_forward_hook(leave))
        yield mixers


def replace_by_scan(model: Any, mixer: torch.nn.Module, slots: Sequence[Slot], batch: int) -> Part:
    """`slots` are the states of the mixer's layer. Return the Scan's body."""
    layer = slots[0].layer
    rows = {0: "batch"}
    width = model.get_input_embeddings().embedding_dim
    inputs = {slot.part: Input(slot.example(batch, 0).to(model.dtype), rows) for slot in slots}
    inputs["token"] = Input(torch.zeros(batch, width, dtype=model.dtype), rows)
    inputs["is_real"] = Input(torch.ones(batch, dtype=torch.bool), rows)
    step = functools.partial(_step, model.config, layer, mixer.forward)

    def forward(*arguments: Any, **named: Any) -> torch.Tensor:
        given = [*arguments, *named.values()]
        tokens = named["hidden_states"] if "hidden_states" in named else arguments[0]
        cache = next(x for x in given if isinstance(x, transformers.Cache))
        states = [cache.carried[slot] for slot in slots]
        is_real = cache.mask[:, -tokens.shape[1] :].bool()
        *states, result = scan(str(layer), states, [tokens, is_real], like=tokens)
        cache.carried.update(zip(slots, states, strict=True))
        return result.reshape(tokens.shape)  # What a Scan gives has sizes of its own.

    mixer.forward = forward
    return Part(inputs, [*(f"new_{slot.part}" for slot in slots), "result"], step)


def _step(
    config: Any, layer: int, forward: Callable[..., torch.Tensor], given: samples.Tensors
) -> Sequence[torch.Tensor]:
    convolved, recurrent = (given[part] for part in RECURRENT_PARTS)
    cache = transformers.DynamicCache(config=config)
    held = cache.layers[layer]
    # transformers keeps one more column than the next token needs, and writes in place.
    held.conv_states[0] = torch.nn.functional.pad(convolved, (1, 0))
    held.recurrent_states[0] = recurrent.clone()
    held.conv_kernel_size[0] = convolved.shape[-1] + 1
    held.is_conv_states_initialized[0] = held.is_recurrent_states_initialized[0] = True
    held.has_previous_state[0] = True
    name = "cache" if samples.takes(forward, "cache") else "cache_params"
    result = forward(given["token"][:, None], **{name: cache})[:, 0]

    def unless_padding(new: torch.Tensor, old: torch.Tensor) -> torch.Tensor:
        return torch.where(given["is_real"].reshape(-1, *[1] * (old.ndim - 1)), new, old)

    return [
        unless_padding(held.conv_states[0][..., 1:], convolved),
        unless_padding(held.recurrent_states[0], recurrent),
        result,
    ]
