"""Reads a user's .npz feeds, and cuts them into batches of a size that fits memory."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from onnx import helper

from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.model import Array, Arrays

BATCH_TOKENS = 2048
BATCH_NUMBERS = 1 << 20


@dataclass(frozen=True)
class Input:
    name: str
    type: int
    sizes: list[int | str] | None
    has_default: bool

    def converted(self, array: Array, file: Path) -> Array:
        """Stages compute in float32."""
        dtype = np.dtype(helper.tensor_dtype_to_np_dtype(self.type))
        if dtype.name in ("float16", "bfloat16"):
            dtype = np.dtype(np.float32)
        if array.dtype.kind not in ("fiub" if dtype.kind == "f" else "iub"):
            raise UsageError(f'{file}: "{self.name}" holds {array.dtype}, and must hold {dtype}')
        return array.astype(dtype, copy=False)

    def check_sizes(self, array: Array, file: Path) -> None:
        if self.sizes is None:
            return
        pairs = zip(self.sizes, array.shape, strict=False)
        if array.ndim != len(self.sizes) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise UsageError(
                f'{file}: "{self.name}" has the shape {list(array.shape)}, and the model takes '
                f"[{', '.join(map(str, self.sizes))}]"
            )


def read_arrays(file: Path) -> Arrays:
    try:
        with file.open("rb") as opened:
            if not zipfile.is_zipfile(opened):
                raise Error(f"{file}: it is not an .npz file")
        with np.load(file) as archive:
            return dict(archive)
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise Error(f"{file}: cannot read it: {error}") from error


def rows_at_once(arrays: Arrays, inputs: list[Input]) -> int | None:
    """None unless all inputs have their samples along the first axis."""
    firsts = {each.sizes[0] if each.sizes and len(each.sizes) > 1 else None for each in inputs}
    if len(firsts) != 1 or len({array.shape[:1] for array in arrays.values()}) != 1:
        return None
    (first,) = firsts
    if not isinstance(first, str):
        return first
    return min(
        max(1, (BATCH_NUMBERS if x.dtype.kind == "f" else BATCH_TOKENS) // max(1, x[:1].size))
        for x in arrays.values()
    )


def batches_in(file: Path, arrays: Arrays, inputs: list[Input]) -> list[Arrays]:
    known = [each.name for each in inputs]
    if unknown := [name for name in arrays if name not in known]:
        raise UsageError(
            f'{file}: the model has no input "{unknown[0]}"', f"its inputs are {', '.join(known)}"
        )
    if missing := [e.name for e in inputs if e.name not in arrays and not e.has_default]:
        raise UsageError(f'{file}: it has no array for the input "{missing[0]}"')
    given = [each for each in inputs if each.name in arrays]
    arrays = {each.name: each.converted(arrays[each.name], file) for each in given}

    if arrays and all(
        e.sizes is not None and arrays[e.name].ndim == len(e.sizes) + 1 for e in given
    ):
        count = min(len(array) for array in arrays.values())
        batches = [{name: x[at, ...] for name, x in arrays.items()} for at in range(count)]
    elif (rows := rows_at_once(arrays, given)) and all(x.ndim for x in arrays.values()):
        count = math.ceil(len(next(iter(arrays.values()))) / rows)
        batches = [
            {name: x[at * rows : (at + 1) * rows] for name, x in arrays.items()}
            for at in range(count)
        ]
    else:
        batches = [arrays]
    if not batches:
        raise UsageError(f"{file}: it holds no samples")
    for batch in batches:
        for each in given:
            each.check_sizes(batch[each.name], file)
    return batches
