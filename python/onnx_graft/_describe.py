"""What a model holds, and what graft can do."""

import json
from typing import Any

from onnx_graft import _native
from onnx_graft._source import ModelLike, source_of


def inspect(model: ModelLike, other: "ModelLike | None" = None) -> dict[str, dict[str, str]]:
    """Describe a model as `graft inspect` does, without reading its weights.

    Args:
        model: The path of a file or a package folder, or an `onnx.ModelProto`.
        other: If given, only what differs in this model is returned, as "before -> after".

    Returns:
        For each section that is not empty, such as "inputs", a description by name. The
        sections of a package's models are named like "decoder/inputs".
    """
    return _native.inspect(source_of(model), None if other is None else source_of(other))


def surgeons() -> list[dict[str, Any]]:
    """List the built-in surgeons as `graft list --json` does.

    Returns:
        For each: its "name", "aliases", "summary", "options" and "declines".
    """
    return list(json.loads(_native.catalog())["surgeons"])
