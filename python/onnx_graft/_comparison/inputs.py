"""The inputs for a model that is not a decoder: the user's arrays, a text, or random numbers."""

from pathlib import Path

import numpy as np
from onnx import ValueInfoProto

from onnx_graft._comparison.request import Request, count_of
from onnx_graft._comparison.subject import Subject
from onnx_graft._decoding import NotADecoder, read_text
from onnx_graft._decoding.caches import dtype_of
from onnx_graft._decoding.interface import find_text_inputs
from onnx_graft._decoding.package import Package
from onnx_graft._errors import UsageError
from onnx_graft._verification.model import Arrays, Dim, dims_of

SEED = 1
RANDOM_TOKENS, OPEN_SIZE, IMAGE_SIZE, COLOURS = 128, 128, 224, 3
GIVE_FEEDS = "give inputs that suit it with --feeds"


def random_shape(dims: tuple[Dim, ...], named: dict[Dim, int]) -> list[int]:
    """One row. Four axes are taken for an image, with the colours first or last."""
    usual = [1, *[OPEN_SIZE] * (len(dims) - 1)]
    if len(dims) == 4:
        usual = [1, IMAGE_SIZE if isinstance(dims[3], int) and dims[3] <= 4 else COLOURS]
        usual += [IMAGE_SIZE] * 2
    return [
        dim if isinstance(dim, int) else named.setdefault(dim, size) if dim else size
        for dim, size in zip(dims, usual, strict=False)
    ]


def random_floats(subject: Subject, inputs: dict[str, ValueInfoProto]) -> Arrays:
    random, feeds = np.random.default_rng(SEED), {}
    named: dict[Dim, int] = {}
    for name, value in inputs.items():
        dims = dims_of(value)
        if dims is None or "float" not in dtype_of(value).name:
            raise UsageError(f'{subject.file}: the input "{name}" cannot be made up', GIVE_FEEDS)
        feeds[name] = np.asarray(random.standard_normal(random_shape(dims, named), np.float32))
    return feeds


def made_up(subject: Subject, inputs: dict[str, ValueInfoProto], length: int) -> tuple[Arrays, str]:
    try:
        text = find_text_inputs(subject.file, Package(subject.package))
    except NotADecoder:
        feeds = random_floats(subject, inputs)
        shapes = ", ".join(f"{name}{list(array.shape)}" for name, array in feeds.items())
        return feeds, f"random numbers: {shapes}" if feeds else "no inputs"
    count = text.step or min(RANDOM_TOKENS, length, text.longest or length)
    tokens = np.random.default_rng(SEED).integers(text.embeddings or 2, size=count)
    return text.feeds(tokens), count_of(count, "random token")


def from_text(subject: Subject, file: Path, length: int) -> tuple[dict[str, Arrays], str]:
    try:
        text = find_text_inputs(subject.file, Package(subject.package))
    except NotADecoder as error:
        raise UsageError(f"{error.message}, so it cannot be run on text", GIVE_FEEDS) from error
    length = min(size for size in (length, text.step, text.longest) if size)
    lines = [np.array(ids) for ids in read_text(file, subject.package, length)]
    cases = {f"{file}, prompt {n}": text.feeds(ids) for n, ids in enumerate(lines, 1)}
    tokens = count_of(sum(map(len, lines)), "token")
    return cases, f"{tokens}, in {count_of(len(lines), 'line')} of {file}"


def choose_inputs(
    subject: Subject, required: dict[str, ValueInfoProto], request: Request
) -> tuple[dict[str, Arrays], str]:
    """Sets of inputs by the names that they are shown under, and a phrase for them all."""
    if request.feeds:
        return request.feeds, ", ".join(request.feeds)
    if request.text:
        return from_text(subject, request.text, request.length)
    feeds, phrase = made_up(subject, required, request.length)
    return {phrase: feeds}, phrase
