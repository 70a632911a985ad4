"""The checkpoint's tensors in float32, read with none of the code that binds the export's."""

from collections.abc import Mapping
from typing import Any

import torch

from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.computing import read_tensor
from onnx_graft._capturing.excerpt import KEPT_WORDS, Omissions


def read_floats(checkpoint: Checkpoint, omissions: Omissions) -> dict[str, torch.Tensor]:
    files = {name: step["file"] for name, step in checkpoint.tensors.items()}
    reader = _Reader(files, checkpoint.quantization)
    tensors = {}
    for name, step in checkpoint.weights.items():
        if omissions.tensors.isdisjoint(step.sources()):
            tensor = shortened(reader.weight(name), omissions.vocabulary)
            # The copy lets go of the file, whose pages would count as memory.
            tensors[name] = tensor.to(
                torch.float32 if tensor.is_floating_point() else None, copy=True
            )
    return tensors


def shortened(tensor: torch.Tensor, vocabulary: int | None) -> torch.Tensor:
    if vocabulary not in tensor.shape:
        return tensor
    return tensor.narrow(list(tensor.shape).index(vocabulary), 0, KEPT_WORDS)


def _fields(words: torch.Tensor, bits: int) -> torch.Tensor:
    """Along a new last axis, from the lowest bits on."""
    return (words[..., None] >> torch.arange(0, 32, bits, dtype=torch.int32)) & (2**bits - 1)


class _Reader:
    def __init__(self, files: Mapping[str, str], settings: Mapping[str, Any]) -> None:
        self._files, self._settings = files, settings

    def _stored(self, name: str) -> torch.Tensor:
        return read_tensor(self._files[name], name)

    def weight(self, name: str) -> torch.Tensor:
        if f"{name}_scale_inv" in self._files:
            return self._scaled(self._stored(name).float(), self._stored(f"{name}_scale_inv"))
        if name in self._files:
            return self._stored(name)
        if f"{name}_blocks" in self._files:
            from transformers.integrations.mxfp4 import convert_moe_packed_tensors

            parts = [self._stored(f"{name}_{part}") for part in ("blocks", "scales")]
            return torch.as_tensor(convert_moe_packed_tensors(*parts, dtype=torch.float32))
        return self._grouped(name.removesuffix(".weight")).T

    def _scaled(self, weight: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
        if (block := self._settings.get("weight_block_size")) and scales.ndim > 1:
            scales = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)
            scales = scales[..., : weight.shape[-2], : weight.shape[-1]]
        return weight * scales.float()

    def _grouped(self, stem: str) -> torch.Tensor:
        """A row for each input."""
        settings, bits = self._settings, self._settings["bits"]
        codes, zeros = self._stored(f"{stem}.qweight"), self._stored(f"{stem}.qzeros")
        if settings["quant_method"] == "awq":
            # The even columns come first in a word.
            codes, zeros = (
                _fields(x, 4).unflatten(-1, (2, 4)).mT.flatten(1) for x in (codes, zeros)
            )
        else:
            codes = _fields(codes, bits).mT.flatten(0, 1)
            if "gptq_v2" not in (settings.get("checkpoint_format"), settings.get("format")):
                zeros = zeros + (2**32 - 1) // (2**bits - 1)
            zeros = _fields(zeros, bits).flatten(1)
        size = settings.get("group_size", 128)
        groups = torch.arange(len(codes)) // (size if size > 0 else len(codes))
        if f"{stem}.g_idx" in self._files:
            groups = self._stored(f"{stem}.g_idx").long()
        return (codes - zeros[groups]) * self._stored(f"{stem}.scales").float()[groups]
