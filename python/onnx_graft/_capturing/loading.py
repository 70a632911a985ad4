"""Has transformers load a checkpoint, and say which tensors do not belong."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers

from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.errors import CheckpointError, some_of
from onnx_graft._capturing.recording import Recorded
from onnx_graft._capturing.steps import Step
from onnx_graft._errors import Error


def class_of(checkpoint: Checkpoint) -> Any:
    config = checkpoint.config
    remote = getattr(config, "auto_map", None) or {}
    if not (checkpoint.trust_remote_code and remote):
        with suppress(AttributeError, IndexError):
            return getattr(transformers, (config.architectures or [])[0])
    heads = [name for name in remote if name.startswith("AutoModelFor")]
    generates = [name for name in heads if name.endswith(("LM", "ToText"))]
    auto = getattr(transformers, [*generates, *heads, "AutoModel"][0])
    with torch.device("meta"):
        return type(auto.from_config(config, trust_remote_code=checkpoint.trust_remote_code))


@contextmanager
def quietly() -> Iterator[None]:
    """transformers would advise on faster kernels, and repeat graft's errors as a table."""
    logging = transformers.utils.logging
    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def load(
    kind: Any, config: Any, tensors: Mapping[str, torch.Tensor], dtype: str, **settings: Any
) -> tuple[Any, dict[str, Any]]:
    """Return the model, and transformers' notes on the tensors."""
    with quietly():
        model, notes = kind.from_pretrained(
            None,
            config=config,
            state_dict=dict(tensors),
            dtype=getattr(torch, dtype),
            attn_implementation="eager",  # The only one that has every setting, such as softcap.
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **settings,
        )
    return model.eval().requires_grad_(False), notes


def recorded_model(checkpoint: Checkpoint, dtype: str = "float32") -> tuple[Any, set[str]]:
    """The model with recorded weights. Raises if a tensor is misshapen or extra.

    Also returns the names of the weights that the checkpoint lacks, as only training may need them.
    """
    if checkpoint.quantization and checkpoint.float_folder == checkpoint.folder:
        method = checkpoint.quantization.get("quant_method")
        raise Error(f'graft cannot read weights that "{method}" has quantised')
    kind = class_of(checkpoint)
    model, notes = load(kind, checkpoint.config, checkpoint.recorded(checkpoint.weights), dtype)
    for name, found, needed in sorted(notes["mismatched_keys"]):
        raise CheckpointError(
            f'{checkpoint.name}: the tensor "{name}" has the shape {list(found)}, and config.json'
            f" calls for {list(needed)}"
        )
    if extra := _used_by_no_head(checkpoint, set(notes["unexpected_keys"])):
        raise CheckpointError(
            f"{checkpoint.name}: {type(model).__name__} has no use for the tensor {some_of(extra)}",
            "see that config.json belongs to these weights",
        )
    return model, set(notes["missing_keys"])


def _used_by_no_head(checkpoint: Checkpoint, extra: set[str]) -> list[str]:
    """A published checkpoint often keeps the heads that it was trained with."""
    config = checkpoint.config
    for heads in (transformers.MODEL_FOR_PRETRAINING_MAPPING, transformers.MODEL_MAPPING):
        if extra and hasattr(kind := heads.get(type(config), None), "from_pretrained"):
            _, notes = load(kind, config, checkpoint.recorded(checkpoint.weights), "float32")
            prefix = f"{kind.base_model_prefix}."
            unused = {name.removeprefix(prefix) for name in notes["unexpected_keys"]}
            extra = {name for name in extra if name.removeprefix(prefix) in unused}
    return list(extra)


def steps_of(model: Any) -> dict[str, Step]:
    """Of each parameter and stored buffer, under all its names."""
    tensors = model.state_dict(keep_vars=True)
    return {name: tensor.step for name, tensor in tensors.items() if isinstance(tensor, Recorded)}
