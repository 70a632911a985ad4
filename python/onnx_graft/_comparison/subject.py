"""Finds the model that a path stands for, and its size on disk."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from onnx import TensorProto

from onnx_graft._comparison.result import Measurement
from onnx_graft._decoding.package import decoder_file, models_in
from onnx_graft._errors import Error, UsageError
from onnx_graft._source import StrPath
from onnx_graft._verification.model import Model, subgraphs


@dataclass(frozen=True)
class Subject:
    file: Path
    package: Path
    """The folder of its configs and its tokenizer."""
    figures: Measurement


def find_subject(given: StrPath) -> Subject:
    path = Path(given)
    file, package = (main_model(path), path) if path.is_dir() else (path, path.parent)
    return Subject(file, package, Measurement(os.fspath(given), size_on_disk(file)))


def main_model(folder: Path) -> Path:
    if found := decoder_file(folder):
        return found
    if models := models_in(folder):
        raise UsageError(f"{folder}: it holds several models", f"name one, such as {models[0]}")
    raise Error(f"{folder}: the folder holds no .onnx file")


def stored_tensors(model: Model) -> Iterator[TensorProto]:
    """Nested graphs may use one name for different tensors, so none is looked up by name."""
    for graph in (model.proto.graph, *subgraphs(model.nodes)):
        yield from graph.initializer
    yield from (held.t for node in model.nodes for held in node.attribute if held.HasField("t"))


def size_on_disk(file: Path) -> int:
    data_files = {
        file.parent / entry.value
        for tensor in stored_tensors(Model(file))
        for entry in tensor.external_data
        if entry.key == "location"
    }
    try:
        return sum(path.stat().st_size for path in {file, *data_files})
    except OSError as error:
        raise Error(
            f"{file}: cannot read its weights in {error.filename}: {error.strerror}"
        ) from error
