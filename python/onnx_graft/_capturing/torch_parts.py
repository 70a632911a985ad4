"""The components into which a transformers model is cut for tracing. They are named as Mobius's."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch._subclasses import FakeTensorMode

from onnx_graft._capturing import samples
from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.samples import Tensors
from onnx_graft._capturing.torch_caches import RECURRENT_PARTS, TracedCache, slots_of
from onnx_graft._capturing.torch_recurrence import replace_by_scan, watching_for_mixers
from onnx_graft._capturing.torch_trace import Input, Part

# Sizes of the examples. torch takes 0 and 1 for fixed, and may take equal sizes for one.
BATCH, TOKENS, PAST, ENCODED = 2, 5, 7, 9
ROWS = {0: "batch"}
ROWS_OF_TOKENS = ROWS | {1: "sequence_len"}
ROWS_OF_ALL_TOKENS = ROWS | {1: "total_sequence_len"}
ROWS_OF_ENCODED = ROWS | {1: "encoder_sequence_len"}


def parts_of(model: Any, checkpoint: Checkpoint, fake: FakeTensorMode) -> dict[str, Part]:
    """Under `fake`, the model runs without numbers."""
    cutter = _Cutter(model, fake)
    if model.config.is_encoder_decoder and model.can_generate():
        return cutter.encoder_and_decoder()
    if samples.sees_pictures(model):
        return cutter.vision_and_language(checkpoint)
    if model.can_generate() and model.main_input_name == "input_ids":
        return {"model": cutter.decoder({"input_ids": _tokens()})}
    return {"model": cutter.encoder(model, cutter.encoder_inputs())}


def _ones(*sizes: int) -> torch.Tensor:
    return torch.ones(sizes, dtype=torch.int64)


def _tokens() -> Input:
    return Input(_ones(BATCH, TOKENS), ROWS_OF_TOKENS)


def _examples(inputs: dict[str, Input]) -> Tensors:
    return {name: each.example for name, each in inputs.items()}


class _Cutter:
    def __init__(self, model: Any, fake: FakeTensorMode) -> None:
        self._model, self._fake = model, fake

    def _states(self, tokens: int, width: int, axes: dict[int, str]) -> Input:
        return Input(torch.zeros(BATCH, tokens, width, dtype=self._model.dtype), axes)

    def _cached(self, inputs: dict[str, Input], run: Callable[..., Any]) -> Part:
        """A first run shows what the model keeps in its cache."""
        model, cache = self._model, transformers.DynamicCache(config=self._model.config)
        whole = [name for name, each in inputs.items() if each.axes == ROWS_OF_ALL_TOKENS]
        without_past = dict.fromkeys(whole, _ones(BATCH, TOKENS))
        with watching_for_mixers(model, cache) as mixers:
            self._try(run, _examples(inputs) | without_past, **samples.with_cache(model, cache))
        slots, bodies = slots_of(cache), {}
        for slot in slots:
            axes = {2: "past_sequence_len"} if None in slot.sizes else {}
            inputs[slot.input] = Input(slot.example(BATCH, PAST).to(model.dtype), ROWS | axes)
        for layer, mixer in mixers.items():
            states = [x for x in slots if x.layer == layer and x.part in RECURRENT_PARTS]
            bodies[str(layer)] = replace_by_scan(model, mixer, states, BATCH)

        def compute(given: Tensors) -> Sequence[torch.Tensor]:
            held = {slot: given.pop(slot.input) for slot in slots}
            cache = TracedCache(model.config, held, given.get("attention_mask"))
            logits = run(**given, **samples.with_cache(model, cache)).logits
            return [logits, *map(cache.tensor_in, slots)]

        return Part(inputs, ["logits", *(slot.output for slot in slots)], compute, bodies)

    def _try(self, run: Callable[..., Any], inputs: Tensors, **more: Any) -> Any:
        """With no numbers in its inputs, transformers takes the paths that it takes in a trace."""
        fakes = {name: self._fake.from_tensor(x, static_shapes=True) for name, x in inputs.items()}
        with self._fake:
            return run(**fakes, **more)

    def decoder(self, inputs: dict[str, Input], marks: Sequence[str] = ()) -> Part:
        """Like the mask, each of the `marks` has a column for every token, past or new."""
        for name in ("attention_mask", *marks):
            inputs[name] = Input(_ones(BATCH, PAST + TOKENS), ROWS_OF_ALL_TOKENS)
        if samples.takes(self._model.forward, "position_ids"):
            inputs["position_ids"] = _tokens()
        return self._cached(inputs, self._model)

    def encoder_inputs(self) -> dict[str, Input]:
        model = self._model
        if model.main_input_name == "input_ids":
            names = ["input_ids", "attention_mask", "token_type_ids"]
            return {name: _tokens() for name in names if samples.takes(model.forward, name)}
        [(name, signal)] = samples.signal_for(model, BATCH).items()
        axes = ROWS | ({1: "samples"} if name == "input_values" else {})
        return {name: Input(signal.to(model.dtype), axes)}

    def encoder(self, module: Any, inputs: dict[str, Input]) -> Part:
        results = self._try(module, _examples(inputs))
        names = [name for name, x in results.items() if isinstance(x, torch.Tensor)]

        def compute(given: Tensors) -> Sequence[torch.Tensor]:
            results = module(**given)
            return [results[name] for name in names]

        return Part(inputs, names, compute)

    def encoder_and_decoder(self) -> dict[str, Part]:
        model, given = self._model, self.encoder_inputs()
        width = self._try(model.get_encoder(), _examples(given)).last_hidden_state.shape[-1]
        inputs = {
            "decoder_input_ids": _tokens(),
            "encoder_hidden_states": self._states(ENCODED, width, ROWS_OF_ENCODED),
        }
        if "attention_mask" in given:
            inputs["encoder_attention_mask"] = Input(_ones(BATCH, ENCODED), ROWS_OF_ENCODED)

        def run(**arguments: Any) -> Any:
            return model(**samples.after_encoder(arguments))

        return {
            "encoder": self.encoder(model.get_encoder(), given),
            "decoder": self._cached(inputs, run),
        }

    def vision_and_language(self, checkpoint: Checkpoint) -> dict[str, Part]:
        model, table = self._model, self._model.get_input_embeddings()
        prompt = samples.prompt_with_picture(checkpoint)
        marks = [
            name for name in samples.MARKS if name in prompt and samples.takes(model.forward, name)
        ]
        features = torch.zeros(ENCODED, table.embedding_dim, dtype=model.dtype)

        def embed(given: Tensors) -> Sequence[torch.Tensor]:
            tokens, features = given["input_ids"], given["image_features"]
            is_picture = tokens == model.config.image_token_id
            # Row 0 is for the text, which may come with no picture at all.
            rows = is_picture.flatten().long().cumsum(0).reshape(tokens.shape) * is_picture
            placed = torch.nn.functional.pad(features, (0, 0, 1, 0))[rows]
            words = table(tokens.masked_fill(is_picture, 0))
            return [torch.where(is_picture[..., None], placed, words)]

        embedded = {"input_ids": _tokens(), "image_features": Input(features, {0: "image_tokens"})}
        states = self._states(TOKENS, table.embedding_dim, ROWS_OF_TOKENS)
        return {
            "vision_encoder": self._vision_encoder(samples.picture_in(model, prompt)),
            "embedding": Part(embedded, ["inputs_embeds"], embed),
            "decoder": self.decoder({"inputs_embeds": states}, marks),
        }

    def _vision_encoder(self, picture: Tensors) -> Part:
        """The number of tiles or pictures is left open, unless the model loops over them."""
        one, several = {}, {}
        for name, tensor in picture.items():
            typed = tensor.to(self._model.dtype) if tensor.is_floating_point() else tensor
            axis = int(tensor.ndim > 3 and tensor.shape[:2] == (1, 1))  # It follows a batch.
            one[name], several[name] = (
                Input(typed),
                Input(torch.cat([typed] * 3, axis), {axis: "images"}),
            )

        def compute(given: Tensors) -> Sequence[torch.Tensor]:
            return [samples.features_of(self._model, given)]

        outputs = ["image_features"]
        return Part(several, outputs, compute, otherwise=Part(one, outputs, compute))
