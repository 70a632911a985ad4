"""How a model gets to the native module."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import onnx

StrPath: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = "StrPath | onnx.ModelProto"


def source_of(model: ModelLike) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if type(model).__name__ != "ModelProto":
        raise TypeError(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    serialized: bytes = model.SerializeToString()
    return serialized
