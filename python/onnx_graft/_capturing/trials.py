"""Runs the transformers model on inputs that suit an export, and notes what it gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from transformers.cache_utils import DynamicLayer

from onnx_graft._capturing import samples, thresholds
from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.errors import failing_as
from onnx_graft._capturing.samples import Tensors
from onnx_graft._errors import VerificationNotRun
from onnx_graft._verification.model import Array, Arrays

LENGTH = 12
# A window up to this size is passed by a real prompt.
LONGEST_PROMPT = 160
# A longer one is passed by a cache that is made from a prompt of so many tokens.
SEED, STEP = 3, 4
LONGEST_CACHE = 33_000
EDGE_WEIGHT = 4


@dataclass
class Stretch:
    """Token i of the longer cache is token `tokens[i]` of the old one, times `weights[i]`."""

    tokens: Array
    weights: Array

    def of(self, cache: Array) -> Array:
        return np.asarray(cache[:, :, self.tokens] * self.weights[:, None])


@dataclass(eq=False)
class Trial:
    what: str
    component: str
    feeds: Arrays

    expected: Array
    # Of the outputs, by default the first.
    output: str | None = None
    # The tokens that are not padding.
    counted: Array | None = None
    continues: bool = False
    stretch: Stretch | None = None


def _arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.numpy() for name, tensor in tensors.items()}


class Examiner:
    """`interface` has the names of each component's inputs and outputs."""

    def __init__(
        self,
        model: Any,
        checkpoint: Checkpoint,
        interface: Mapping[str, tuple[list[str], list[str]]],
    ) -> None:
        self._model, self._checkpoint, self._interface = model, checkpoint, interface
        self._config = model.config.get_text_config(decoder=True)
        self._random = torch.Generator().manual_seed(0)
        self._decoder = "model" if "model" in interface else "decoder"
        # What the decoder gets at every step, beside its tokens.
        self._context: Tensors = {}
        self._cache: Any = None
        self.not_compared: list[str] = []

    def trials(self) -> Iterator[Trial]:
        names = set(self._interface)
        if names == {"encoder", "decoder"}:
            yield from self._encoder_and_decoder()
        elif names == {"model"} and not self._has_cache():
            yield self._encoder("model", self._model)
        elif ("decoder" in names and "embedding" in names) or names == {"model"}:
            yield from self._decoding()
            if "vision_encoder" in names:
                try:
                    with failing_as(VerificationNotRun, "transformers cannot see a picture"):
                        yield from list(self._seeing())
                except VerificationNotRun as error:
                    self.not_compared.append(f"the vision encoder, as {error.message}")
            others = names - {"model", "decoder", "embedding", "vision_encoder"}
            self.not_compared += [f"the component {name}" for name in sorted(others)]
        else:
            raise VerificationNotRun(f"graft has no inputs for a package of {', '.join(names)}")

    def _has_cache(self) -> bool:
        return any(name.startswith("past_key_values") for name in self._interface["model"][0])

    def _tokens(self, batch: int, length: int) -> torch.Tensor:
        size = self._config.vocab_size  # Special tokens lie at either end of a vocabulary.
        return torch.randint(size // 4, 3 * size // 4, (batch, length), generator=self._random)

    def _encoder(self, component: str, module: Any) -> Trial:
        inputs, [output, *_] = self._interface[component]
        if "input_ids" in inputs:
            given = {"input_ids": self._tokens(2, LENGTH), "attention_mask": _padded_mask()}
        else:
            given = samples.signal_for(self._model, 1)
        feeds = _arrays(given)
        if "token_type_ids" in inputs:
            feeds["token_type_ids"] = np.zeros_like(feeds["input_ids"])
        results = module(**given)
        if output not in results and module is self._model:
            results = module.base_model(**given)
        expected = (results[output] if output in results else results[0]).numpy()
        mask = feeds.get("attention_mask")
        is_padded = mask is not None and expected.shape[:2] == mask.shape
        what = (
            "the encoder" if component == "encoder" else "a padded batch" if is_padded else output
        )
        return Trial(
            what,
            component,
            feeds,
            expected,
            counted=np.equal(feeds["attention_mask"], 1) if is_padded else None,
        )

    def _encoder_and_decoder(self) -> Iterator[Trial]:
        trial = self._encoder("encoder", self._model.get_encoder())
        yield trial
        states = torch.from_numpy(trial.expected[:1])
        self._context = {"encoder_hidden_states": states}
        if "attention_mask" in trial.feeds:
            self._context["encoder_attention_mask"] = torch.ones(states.shape[:2], dtype=torch.long)
        yield from self._prompt_and_steps(LENGTH)

    def _decode(
        self, what: str, mask: torch.Tensor, new: int, positions: torch.Tensor | None = None
    ) -> Trial:
        """The last `new` tokens under the mask. If there are more, they are in the cache."""
        continues = new < mask.shape[1]
        if not continues:
            self._cache = transformers.DynamicCache(config=self._model.config)
        tokens = self._tokens(len(mask), new)
        if positions is None:
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -new:]
        given = {"input_ids": tokens, "attention_mask": mask, "position_ids": positions}
        feeds = _arrays(given | self._context | {"decoder_input_ids": tokens})
        feeds |= dict.fromkeys(samples.MARKS, np.zeros_like(feeds["attention_mask"]))
        if "inputs_embeds" in self._interface[self._decoder][0]:
            feeds["inputs_embeds"] = self._model.get_input_embeddings()(tokens).numpy()
        if "position_ids" not in self._interface[self._decoder][0]:
            del given["position_ids"]
        if continues:
            del given["attention_mask"]  # It is all ones, and some models take none for a past.
        if self._context:
            given = samples.after_encoder(self._context | {"decoder_input_ids": tokens})
        logits = self._model(**given, **samples.with_cache(self._model, self._cache)).logits
        counted = mask[:, -new:].numpy() == 1
        return Trial(what, self._decoder, feeds, logits.numpy(), "logits", counted, continues)

    def _prompt_and_steps(self, length: int) -> Iterator[Trial]:
        yield self._decode(f"a prompt of {length} tokens", _ones(length), length)
        for more in (1, 2):
            yield self._decode("cached steps", _ones(length + more), 1)

    def _decoding(self) -> Iterator[Trial]:
        context = thresholds.context_of(self._config) or 2 * LONGEST_CACHE
        windows = thresholds.windows_of(self._config)
        short = max((size for size in windows if size + LENGTH <= LONGEST_PROMPT), default=0)
        yield from self._prompt_and_steps(min(short + LENGTH, context - 2))

        yield self._decode("a padded batch", _padded_mask(), LENGTH)
        if "position_ids" in self._interface[self._decoder][0]:
            for span in thresholds.spans_of(self._config):
                positions = torch.linspace(0, span - 1, LENGTH).long()[None]
                yield self._decode(f"positions up to {span}", _ones(LENGTH), LENGTH, positions)
        for window in [size for size in windows if size > short]:
            if window <= LONGEST_CACHE:
                yield from self._beyond(window, min(window + STEP, context - STEP))
            else:
                self.not_compared.append(f"a cache longer than its window of {window}")

    def _beyond(self, window: int, length: int) -> Iterator[Trial]:
        """Each side stretches its own cache. Tokens near the window's edge weigh the most, so
        that an edge in the wrong place shows among thousands of tokens."""
        yield self._decode("cached steps", _ones(SEED), SEED)
        random = np.random.default_rng(0)
        weights = random.choice(np.array([-1, 1], np.float32), length)
        weights[: 4 * STEP] *= EDGE_WEIGHT
        stretch = Stretch(random.integers(0, SEED, length), weights)
        layers = transformers.DynamicCache(config=self._model.config).layers
        for index, old in enumerate(self._cache.layers):
            if isinstance(old, DynamicLayer) and old.is_initialized:
                parts = [torch.from_numpy(stretch.of(x.numpy())) for x in (old.keys, old.values)]
                layers[index].update(*parts)
                self._cache.layers[index] = layers[index]
        trial = self._decode(f"a cache beyond {window} tokens", _ones(length + STEP), STEP)
        trial.stretch = stretch
        yield trial

    def _seeing(self) -> Iterator[Trial]:
        model, prompt = self._model, samples.prompt_with_picture(self._checkpoint)
        features = samples.features_of(model, samples.picture_in(model, prompt))
        yield Trial("the vision encoder", "vision_encoder", _arrays(prompt), features.numpy())

        seen: Tensors = {}
        hook = model.get_decoder().register_forward_pre_hook(
            lambda _, __, given: seen.update(given), with_kwargs=True
        )
        logits = model(**prompt, use_cache=False).logits
        hook.remove()
        feeds = _arrays(prompt | {"image_features": features})
        yield Trial("the embedding", "embedding", feeds, seen["inputs_embeds"].numpy())
        positions = seen.get("position_ids")
        if positions is None:
            positions = torch.arange(logits.shape[1])[None]
        feeds |= _arrays({"inputs_embeds": seen["inputs_embeds"], "position_ids": positions[-3:]})
        yield Trial("a prompt with a picture", "decoder", feeds, logits.numpy(), "logits")


def _ones(length: int) -> torch.Tensor:
    return torch.ones(1, length, dtype=torch.long)


def _padded_mask() -> torch.Tensor:
    return (torch.arange(LENGTH) < torch.tensor([[LENGTH], [LENGTH // 2]])).long()
