"""Made-up inputs for a transformers model, and the calls that are the same for every family."""

import inspect
from typing import Any

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput

from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._errors import Error

Tensors = dict[str, torch.Tensor]
SAMPLES_OF_SOUND = 4000
# With these a processor tells the tokens of pictures from those of text, which are 0.
MARKS = ("token_type_ids", "mm_token_type_ids")


def takes(function: Any, argument: str) -> bool:
    return argument in inspect.signature(function).parameters


def with_cache(model: Any, cache: Any) -> dict[str, Any]:
    name = "cache" if takes(model.forward, "cache") else "past_key_values"
    if model.config.is_encoder_decoder:
        cache = transformers.EncoderDecoderCache(cache, transformers.DynamicCache())
    return {name: cache, "use_cache": True}


def sees_pictures(model: Any) -> bool:
    return bool(model.can_generate()) and hasattr(model, "get_image_features")


def signal_for(model: Any, batch: int) -> Tensors:
    """Random pixels or sound, for an encoder that takes no text."""
    config, name = model.config, model.main_input_name
    if name == "input_features":
        sizes = [config.num_mel_bins, 2 * config.max_source_positions]
    elif name == "pixel_values":
        config = getattr(config, "encoder", config)
        side = getattr(config, "image_size", 224)
        sizes = [config.num_channels, *(side if isinstance(side, list | tuple) else [side] * 2)]
    elif name == "input_values":
        sizes = [SAMPLES_OF_SOUND]
    else:
        raise Error(f"graft does not know what to feed to {name}")
    return {name: torch.randn(batch, *sizes, generator=torch.Generator().manual_seed(0))}


def prompt_with_picture(checkpoint: Checkpoint, **settings: Any) -> Tensors:
    """What the checkpoint's own processor makes of a question about a small picture."""
    from PIL import Image

    processor = transformers.AutoProcessor.from_pretrained(
        checkpoint.folder, trust_remote_code=checkpoint.trust_remote_code
    )
    noise = np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((224, 168))
    text = f"{getattr(processor, 'image_token', '')}What is in this picture?"
    if processor.chat_template:
        content = [{"type": "image"}, {"type": "text", "text": "What is in this picture?"}]
        text = processor.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    if hasattr(processor.image_processor, "do_image_splitting"):
        settings.setdefault("do_image_splitting", False)  # One tile shows as much as many.
    return dict(processor(text=[text], images=[[picture]], return_tensors="pt", **settings))


def picture_in(model: Any, prompt: Tensors) -> Tensors:
    return {name: x for name, x in prompt.items() if takes(model.get_image_features, name)}


def features_of(model: Any, picture: Tensors) -> torch.Tensor:
    """A row for each token that stands for a part of the picture."""
    found = model.get_image_features(**picture, return_dict=True).pooler_output
    parts = [found] if isinstance(found, torch.Tensor) else found
    return torch.cat([part.reshape(-1, part.shape[-1]) for part in parts])


def after_encoder(given: dict[str, Any]) -> dict[str, Any]:
    """The inputs of an exported decoder, as the whole model takes them."""
    rest = {name: x for name, x in given.items() if not name.startswith("encoder_")}
    encoded = BaseModelOutput(last_hidden_state=given["encoder_hidden_states"])
    if "encoder_attention_mask" in given:
        rest["attention_mask"] = given["encoder_attention_mask"]
    return rest | {"encoder_outputs": encoded}
