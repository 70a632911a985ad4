"""How a model gets to the native module."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    import onnx

StrPath: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = "StrPath | onnx.ModelProto"


@dataclass(frozen=True)
class Captured:
    """The path of a package without weights, which `capture` hands to `apply`."""

    folder: Path
    checkpoint: str
    # None before the export, when the request is only to be checked.
    bindings: Path | None = None

    def __fspath__(self) -> str:
        return os.fspath(self.folder)


def source_of(model: ModelLike) -> Path | bytes:
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if type(model).__name__ != "ModelProto":
        raise TypeError(f"a model is a path or an onnx.ModelProto, not {type(model).__name__}")
    serialized: bytes = model.SerializeToString()
    return serialized
