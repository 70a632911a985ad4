"""Compares an export with the transformers model that it was made from."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from numpy.typing import NDArray

from onnx_graft._capture_export import Checkpoint, failing_as
from onnx_graft._capture_losses import window_of
from onnx_graft._errors import VerificationFailed, VerificationNotRun

Array = NDArray[Any]
Arrays = dict[str, Array]

# Of the largest expected value. A right float32 export stays about 100 times closer.
TOLERANCE = 1e-3
LENGTH = 12
# What a prompt that passes a window may cost.
LONGEST_PROMPT = 4200
MOST_LOGITS = 1 << 28


class Comparison(NamedTuple):
    what: str
    expected: Array
    actual: Array


class Component:
    """One exported model, as ONNX Runtime runs it without optimising."""

    def __init__(self, path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        self._runtime = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.inputs = {value.name: value.shape for value in self._runtime.get_inputs()}
        self.outputs = [value.name for value in self._runtime.get_outputs()]

    def run(self, feeds: Arrays, earlier: Arrays | None = None) -> Arrays:
        """Caches come from the `earlier` outputs, or else start empty."""
        batch = len(next(iter(feeds.values())))
        known = {k.replace("present", "past_key_values"): v for k, v in (earlier or {}).items()}
        for name, shape in self.inputs.items():
            if name.startswith("past_key_values"):
                sizes = [size if isinstance(size, int) else 0 for size in shape[1:]]
                known.setdefault(name, np.zeros([batch, *sizes], np.float32))
        known |= feeds
        if missing := [name for name in self.inputs if name not in known]:
            raise VerificationNotRun(f"graft does not know what to feed to {', '.join(missing)}")
        results = self._runtime.run(None, {name: known[name] for name in self.inputs})
        return dict(zip(self.outputs, results, strict=True))


class Reference:
    """The transformers model in float32, and the comparisons that suit each kind of export."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.config = checkpoint.text_config
        names = checkpoint.config.architectures or [""]
        remote = getattr(checkpoint.config, "auto_map", None) or ["AutoModel"]
        fallback = "AutoModelForCausalLM" if "AutoModelForCausalLM" in remote else "AutoModel"
        loader = getattr(transformers, names[0], None) or getattr(transformers, fallback)
        self.model = loader.from_pretrained(
            checkpoint.name,
            dtype=torch.float32,
            attn_implementation="eager",  # The only one that has every setting, such as softcap.
            trust_remote_code=checkpoint.trust_remote_code,
        ).eval()
        self.random = np.random.default_rng(0)

    @staticmethod
    def _call(module: Any, feeds: Arrays, output: str) -> Array:
        with torch.no_grad():
            results = module(**{name: torch.from_numpy(array) for name, array in feeds.items()})
        return np.asarray(results[output])

    def _tokens(self, batch: int, length: int) -> Array:
        # Special tokens lie at either end of a vocabulary.
        size = self.config.vocab_size
        return self.random.integers(size // 4, 3 * size // 4, (batch, length))

    def _prompt_length(self) -> int:
        positions = getattr(self.config, "max_position_embeddings", None) or LONGEST_PROMPT
        window = window_of(self.config) or 0
        length = min(window + LENGTH, positions)
        if length <= LONGEST_PROMPT and length * self.config.vocab_size <= MOST_LOGITS:
            return length
        warnings.warn(f"the sliding window of {window} is too long to be checked", stacklevel=1)
        return LENGTH

    def _padded_batch(self) -> Arrays:
        mask = (np.arange(LENGTH) < np.array([[LENGTH], [LENGTH // 2]])).astype(np.int64)
        return {"input_ids": self._tokens(2, LENGTH), "attention_mask": mask}

    def _encoder_feeds(self, component: Component) -> Arrays:
        if "input_ids" in component.inputs:
            return self._padded_batch()
        config = self.model.config
        if "input_features" in component.inputs:
            name, shape = "input_features", [config.num_mel_bins, 2 * config.max_source_positions]
        elif "pixel_values" in component.inputs:
            name, shape = "pixel_values", component.inputs["pixel_values"][1:]
            shape = [size if isinstance(size, int) else config.image_size for size in shape]
        elif "input_values" in component.inputs:
            name, shape = "input_values", [4000]
        else:
            raise VerificationNotRun(
                f"graft does not know what to feed to {', '.join(component.inputs)}"
            )
        return {name: self.random.standard_normal([1, *shape], np.float32)}

    @staticmethod
    def _decode(
        component: Component, tokens: Array, expected: Array, context: Arrays
    ) -> Iterator[Comparison]:
        """All tokens but the last as a prompt, and then the last from the cache."""
        count = tokens.shape[1]
        outputs = None
        for what, start, end in [
            (f"a prompt of {count - 1} tokens", 0, count - 1),
            ("a cached step", count - 1, count),
        ]:
            feeds = {
                "input_ids": tokens[:, start:end],
                "decoder_input_ids": tokens[:, start:end],
                "attention_mask": np.ones((len(tokens), end), np.int64),
                "position_ids": np.tile(np.arange(start, end), (len(tokens), 1)),
            }
            outputs = component.run(feeds | context, outputs)
            yield Comparison(what, expected[:, start:end], outputs["logits"])

    def decoder(self, component: Component) -> Iterator[Comparison]:
        tokens = self._tokens(1, self._prompt_length())
        expected = self._call(self.model, {"input_ids": tokens}, "logits")
        yield from self._decode(component, tokens, expected, {})
        feeds = self._padded_batch() | {"position_ids": np.tile(np.arange(LENGTH), (2, 1))}
        real = feeds["attention_mask"] == 1
        expected = self._call(self.model, feeds, "logits")
        yield Comparison("a padded batch", expected[real], component.run(feeds)["logits"][real])

    def encoder(self, component: Component) -> Iterator[Comparison]:
        feeds = self._encoder_feeds(component)
        if "token_type_ids" in component.inputs:
            feeds["token_type_ids"] = np.zeros_like(feeds["input_ids"])
        name = component.outputs[0]
        module = self.model if name == "logits" else self.model.base_model
        own = {key: array for key, array in feeds.items() if key != "token_type_ids"}
        expected, actual = self._call(module, own, name), component.run(feeds)[name]
        mask = feeds.get("attention_mask")
        if mask is not None and expected.shape[:2] == actual.shape[:2] == mask.shape:
            yield Comparison("a padded batch", expected[mask == 1], actual[mask == 1])
        else:
            yield Comparison(name, expected, actual)

    def encoder_and_decoder(self, encoder: Component, decoder: Component) -> Iterator[Comparison]:
        feeds = {name: array[:1] for name, array in self._encoder_feeds(encoder).items()}
        states = encoder.run(feeds)[encoder.outputs[0]]
        expected = self._call(self.model.get_encoder(), feeds, "last_hidden_state")
        yield Comparison("the encoder", expected, states)
        tokens = self._tokens(1, LENGTH)
        expected = self._call(self.model, feeds | {"decoder_input_ids": tokens}, "logits")
        context = {
            "encoder_hidden_states": states,
            "encoder_attention_mask": np.ones(states.shape[:2], np.int64),
        }
        yield from self._decode(decoder, tokens, expected, context)


def _models_in(folder: Path) -> dict[str, Path]:
    return {
        "model" if path.parent == folder else path.parent.name: path
        for path in sorted(folder.rglob("model.onnx"))
    }


def _is_float32(path: Path) -> bool:
    weights = onnx.load(path, load_external_data=False).graph.initializer
    halves = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
    return not any(weight.data_type in halves for weight in weights)


def _comparisons(checkpoint: Checkpoint, folder: Path) -> Iterator[Comparison]:
    parts = {name: Component(path) for name, path in _models_in(folder).items()}
    reference = Reference(checkpoint)
    if "model" not in parts:
        return reference.encoder_and_decoder(parts["encoder"], parts["decoder"])
    if any(name.startswith("past_key_values") for name in parts["model"].inputs):
        return reference.decoder(parts["model"])
    return reference.encoder(parts["model"])


def _error_of(comparison: Comparison) -> float:
    what, expected, actual = comparison
    differs = f"the export differs from the transformers model on {what}"
    hint = "the fault lies with the exporter; export another way, and use graft apply"
    if expected.shape != actual.shape:
        raise VerificationFailed(
            f"{differs}: its shape is {actual.shape}, not {expected.shape}", hint
        )
    error = float(np.abs(actual - expected).max() / (np.abs(expected).max() or 1))
    if not error <= TOLERANCE:
        raise VerificationFailed(
            f"{differs}, by {error:.2g} of the largest value; {TOLERANCE:g} is allowed", hint
        )
    return error


def compare_with_transformers(checkpoint: Checkpoint, folder: Path, scratch: Path) -> str:
    """Raise unless the export in `folder` agrees with its checkpoint. Return what was compared."""
    models = _models_in(folder)
    if checkpoint.config is None or set(models) not in ({"model"}, {"encoder", "decoder"}):
        raise VerificationNotRun(
            f"graft cannot compare a package of {', '.join(models)} with transformers",
            "leave out --verify; graft apply --verify still checks the surgery",
        )
    subject = "the export"
    # The rounding of half precision would hide a lost setting, and the CPU has no bfloat16.
    if not all(map(_is_float32, models.values())):
        subject, folder = "the export, repeated in float32,", scratch
        checkpoint.export(folder, "f32")
    with failing_as(VerificationNotRun, "the export cannot be compared with transformers"):
        errors = {each.what: _error_of(each) for each in _comparisons(checkpoint, folder)}
    return (
        f"{subject} agrees with transformers to {max(errors.values()):.1g} on {', '.join(errors)}"
    )
