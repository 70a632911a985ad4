"""Reads the layouts in which GPTQ, AWQ, MXFP4 and float8 checkpoints store a weight."""

import math
from collections.abc import Callable
from typing import Any

from onnx_ir import DataType

from onnx_graft._capturing import steps
from onnx_graft._capturing.blocks import Blocks
from onnx_graft._capturing.computing import compute
from onnx_graft._capturing.errors import CheckpointError
from onnx_graft._capturing.steps import Step

Settings = dict[str, Any]
FLOAT8 = (DataType.FLOAT8E4M3FN, DataType.FLOAT8E5M2)
MXFP4_BLOCK = 32
MIDDLE = 128
# Which four bits of an AWQ word hold each of its eight columns.
AWQ_ORDER = (0, 4, 1, 5, 2, 6, 3, 7)


class _Parts:
    """Takes the tensors of one weight out of the checkpoint's."""

    def __init__(self, tensors: dict[str, Step], stem: str) -> None:
        self._tensors, self.stem = tensors, stem

    def has(self, suffix: str) -> bool:
        return self.stem + suffix in self._tensors

    def take(self, suffix: str, *shape: int | None, dtype: DataType | None = None) -> Step:
        name = self.stem + suffix
        if name not in self._tensors:
            raise CheckpointError(f'it lacks the tensor "{name}"')
        step = self._tensors.pop(name)
        fits = len(shape) == len(step.shape) and all(
            size in (None, found) for size, found in zip(shape, step.shape, strict=True)
        )
        if (shape and not fits) or dtype not in (None, step.dtype):
            needed = ", ".join("any" if size is None else str(size) for size in shape)
            raise CheckpointError(
                f'the tensor "{name}" is {step.dtype.name.lower()}{list(step.shape)}, and has to be'
                f" {(dtype or step.dtype).name.lower()}[{needed}]"
            )
        return step


def _flipped(matrix: Step) -> Step:
    return steps.transpose(matrix, (1, 0))


def _groups(parts: _Parts, settings: Settings, inputs: int, outputs: int) -> tuple[Step, Step, int]:
    """The scales and the packed zero points, a row for each group of inputs, and a group's size."""
    size = settings.get("group_size", 128)
    size = inputs if size <= 0 else size
    count, words = math.ceil(inputs / size), outputs * settings["bits"] // 32
    scales = parts.take(".scales", count, outputs)
    return scales, parts.take(".qzeros", count, words, dtype=DataType.INT32), size


def _gptq(parts: _Parts, settings: Settings) -> Step:
    bits = settings["bits"]
    codes = steps.unpack(_flipped(parts.take(".qweight", None, None, dtype=DataType.INT32)), bits)
    outputs, inputs = codes.shape
    scales, zeros, size = _groups(parts, settings, inputs, outputs)
    if (settings.get("checkpoint_format") or settings.get("format")) != "gptq_v2":
        # The first format stores each zero point less one, and subtracts that from whole words.
        ones = sum(1 << shift for shift in range(0, 32, bits))
        zeros = steps.combine("add", zeros, ones)
    order = None
    if parts.has(".g_idx"):
        groups = compute(parts.take(".g_idx", inputs)).tolist()
        if sorted(groups) != [column // size for column in range(inputs)]:
            raise CheckpointError(f'"{parts.stem}.g_idx" does not give each group {size} inputs')
        if groups != sorted(groups):
            order = tuple(sorted(range(inputs), key=groups.__getitem__))
            codes = steps.reorder(codes, order)
    zeros = _flipped(steps.unpack(zeros, bits))
    return Blocks(codes, _flipped(scales), zeros, 1, size, bits, order).weight()


def _awq(parts: _Parts, settings: Settings) -> Step:
    def unpacked(words: Step) -> Step:
        by_word = steps.reshape(steps.unpack(words, 4), (*words.shape, 8))
        rows = steps.reshape(
            steps.reorder(by_word, AWQ_ORDER), (words.shape[0], words.shape[1] * 8)
        )
        return _flipped(rows)

    codes = unpacked(parts.take(".qweight", None, None, dtype=DataType.INT32))
    outputs, inputs = codes.shape
    scales, zeros, size = _groups(parts, settings, inputs, outputs)
    return Blocks(codes, _flipped(scales), unpacked(zeros), 1, size, 4).weight()


def _mxfp4(parts: _Parts, _settings: Settings) -> Step:
    packed = parts.take("_blocks", None, None, None, MXFP4_BLOCK // 2, dtype=DataType.UINT8)
    experts, outputs, count, _ = packed.shape
    exponents = parts.take("_scales", experts, outputs, count, dtype=DataType.UINT8)
    rows = steps.reshape(packed, (experts, outputs, count * MXFP4_BLOCK // 2))
    numbers = steps.cast(steps.reinterpret(rows, DataType.FLOAT4E2M1), DataType.FLOAT)
    # ONNX Runtime's CPU kernels read no float4. Twice such a number is an integer up to 12.
    codes = steps.combine("add", steps.combine("multiply", numbers, 2), MIDDLE)
    scales = steps.cast(steps.reinterpret(exponents, DataType.FLOAT8E8M0), DataType.FLOAT)
    zeros = steps.broadcast(steps.number(DataType.UINT8, MIDDLE), scales.shape)
    halved = steps.combine("divide", scales, 2)
    blocks = Blocks(steps.cast(codes, DataType.UINT8), halved, zeros, 2, MXFP4_BLOCK, 8)
    return steps.transpose(blocks.weight(), (0, 2, 1))


def _float8(parts: _Parts, settings: Settings) -> Step:
    weight = steps.cast(parts.take(""), DataType.FLOAT)
    if not parts.has("_scale_inv"):
        return weight
    scales = steps.cast(parts.take("_scale_inv"), DataType.FLOAT)
    if math.prod(scales.shape[-2:]) > 1:
        sizes = settings.get("weight_block_size") or [1, weight.shape[-1]]
        for axis, size in enumerate(sizes, len(weight.shape) - 2):
            if scales.shape[axis:][:1] != (math.ceil(weight.shape[axis] / size),):
                raise CheckpointError(f'"{parts.stem}_scale_inv" has not a scale for each block')
            scales = steps.repeat(scales, axis, size, weight.shape[axis])
    return steps.combine("multiply", weight, scales)


# For each method: how the names of the codes and of the weight end, and how to read it.
LAYOUTS: dict[str, tuple[str, str, Callable[[_Parts, Settings], Step]]] = {
    "gptq": (".qweight", ".weight", _gptq),
    "awq": (".qweight", ".weight", _awq),
    "mxfp4": ("_blocks", "", _mxfp4),
}


def is_known(settings: Settings) -> bool:
    return settings.get("quant_method") in (*LAYOUTS, "fp8")


def _require_layout(method: str, settings: Settings) -> None:
    layout = str(settings.get("checkpoint_format") or settings.get("version") or "").lower()
    known = {"gptq": ("", "gptq", "gptq_v2"), "awq": ("", "gemm")}[method]
    if layout not in known:
        raise CheckpointError(f'graft cannot read {method.upper()} weights laid out as "{layout}"')
    if settings.get("bits") not in ((2, 4, 8) if method == "gptq" else (4,)):
        raise CheckpointError(f"ONNX has no type for weights of {settings.get('bits')} bits")


def as_floats(stored: dict[str, Step], settings: Settings) -> dict[str, Step]:
    """Put one tensor, named as in a float checkpoint, in the place of each weight's parts."""
    tensors, method = dict(stored), settings.get("quant_method", "")
    if method in ("gptq", "awq"):
        _require_layout(method, settings)
    if method in LAYOUTS:
        ending, new_ending, read = LAYOUTS[method]
        for stem in [name.removesuffix(ending) for name in stored if name.endswith(ending)]:
            tensors[stem + new_ending] = read(_Parts(tensors, stem), settings)
    if method in ("", "fp8"):
        for name in [name for name, step in stored.items() if step.dtype in FLOAT8]:
            tensors[name] = _float8(_Parts(tensors, name), settings)
            # Activations stay floats, and need no scale.
            for scale in ("activation_scale", "input_scale"):
                tensors.pop(f"{name.rpartition('.')[0]}.{scale}", None)
    return tensors
