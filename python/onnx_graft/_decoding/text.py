"""Turns a text file into tokens, with a package's tokenizer."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from onnx_graft._decoding.package import read_json
from onnx_graft._errors import Error
from onnx_graft._source import StrPath
from onnx_graft._verification.model import Array


def load_tokenizer(folder: Path) -> Any:
    path = folder / "tokenizer.json"
    if not path.is_file():
        raise Error(f"{folder}: it has no tokenizer.json", "copy the model's tokenizer.json there")
    try:
        from tokenizers import Tokenizer
    except ModuleNotFoundError as error:
        raise Error("reading text needs tokenizers", "pip install tokenizers") from error
    description = read_json(path) | {"padding": None, "truncation": None}
    try:
        tokenizer: Any = Tokenizer.from_str(json.dumps(description))
        # From version 1 on, only a compiled tokenizer encodes.
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # It raises nothing narrower.
        raise Error(f"{path}: it is not a tokenizer: {error}") from error


def read_file(path: Path) -> str:
    try:
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise Error(f"{path}: cannot read it: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise Error(f"{path}: it is not UTF-8 text, at byte {error.start}") from error
    if not text.strip():
        raise Error(f"{path}: it holds no text")
    return text


def encode(text_file: StrPath, package_folder: StrPath, texts: list[str]) -> list[list[int]]:
    tokenizer = load_tokenizer(Path(package_folder))
    try:
        found = [ids for text in texts if (ids := list(tokenizer.encode(text).ids))]
    except Exception as error:
        raise Error(f"{text_file}: the tokenizer cannot encode it: {error}") from error
    if not found:
        raise Error(f"{text_file}: the tokenizer finds no tokens in it")
    return found


def read_text(text_file: StrPath, package_folder: StrPath, length: int = 256) -> list[list[int]]:
    """One prompt for each line that is not blank, cut to `length` tokens."""
    lines = [line for line in read_file(Path(text_file)).splitlines() if line.strip()]
    return [ids[:length] for ids in encode(text_file, package_folder, lines)]


def read_windows(text_file: StrPath, package_folder: StrPath, length: int) -> Array:
    """The whole text in rows of `length` tokens, without the rest. A shorter text is one row."""
    (ids,) = encode(text_file, package_folder, [read_file(Path(text_file))])
    width = min(length, len(ids))
    return np.array(ids[: len(ids) // width * width], np.int64).reshape(-1, width)
