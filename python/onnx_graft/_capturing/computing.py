"""Carries steps out in torch, for the operations that cannot be recorded."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
from onnx_ir import DataType
from onnx_ir.tensor_adapters import to_torch_dtype

from onnx_graft._capturing import steps
from onnx_graft._capturing.steps import Step


def read_tensor(file: str | Path, name: str) -> torch.Tensor:
    """It is mapped, and takes memory only where it is read and for as long as it lives."""
    with safetensors.safe_open(file, "pt") as opened:
        tensor: torch.Tensor = opened.get_tensor(name)
        return tensor


def _unpacked(packed: torch.Tensor, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return ((packed[..., None] >> shifts) & (2**bits - 1)).flatten(-2)


def _reinterpreted(step: Step, source: torch.Tensor) -> torch.Tensor:
    if step.dtype == DataType.FLOAT4E2M1:  # torch cannot cast these, so they are widened here.
        levels = np.arange(16, dtype=np.uint8).view(step.dtype.numpy()).astype(np.float32)
        return torch.from_numpy(levels)[_unpacked(source, 4).int()]
    return source.contiguous().view(to_torch_dtype(step.dtype))


OPERATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "stored": lambda step: read_tensor(step["file"], step["name"]),
    "number": lambda step: torch.tensor(step["value"], dtype=to_torch_dtype(step.dtype)),
    "cast": lambda step, x: x.to(to_torch_dtype(step.dtype)),
    "dequantized": lambda _, x: x,
    "reshape": lambda step, x: x.reshape(step.shape),
    "reinterpret": _reinterpreted,
    "transpose": lambda step, x: x.permute(step["order"]),
    "slice": lambda step, x: x.narrow(step["axis"], step["start"], step.shape[step["axis"]]),
    "concat": lambda step, *parts: torch.cat(parts, step["axis"]),
    "broadcast": lambda step, x: x.expand(step.shape),
    "reorder": lambda step, x: x[..., list(step["order"])],
    "unpack": lambda step, x: _unpacked(x, step["bits"]),
    "add": lambda _, a, b: a + b,
    "subtract": lambda _, a, b: a - b,
    "multiply": lambda _, a, b: a * b,
    "divide": lambda _, a, b: a / b,
}


def compute(step: Step) -> torch.Tensor:
    return OPERATIONS[step.op](step, *map(compute, step.of))


class Store:
    """A folder for computed tensors, so that only one is in memory at a time."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()

    def keep(self, tensor: torch.Tensor, sources: Iterable[str] = ()) -> Step:
        self._folder.mkdir(exist_ok=True)
        file = self._folder / f"{next(self._numbers)}.safetensors"
        safetensors.torch.save_file({"computed": tensor.detach().contiguous()}, file)
        return steps.stored_in(file, tuple(dict.fromkeys(sources)))["computed"]
