"""What a model is calibrated on: text that it writes itself, a user's text, or a user's feeds."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from onnx_graft._decoding import Decoder, NotADecoder, read_text, read_windows
from onnx_graft._decoding.interface import find_text_inputs
from onnx_graft._decoding.package import Package
from onnx_graft._errors import UsageError
from onnx_graft._measuring.batches import BATCH_TOKENS, Input, batches_in, read_arrays
from onnx_graft._verification.model import Array, Arrays

# `graft compare` samples from another one.
SEED = 0
LENGTH = 256
# Each weight is probed by running the rest of the model, so that is done on few tokens.
PROBE_ROWS, PROBE_LENGTH = 4, 128
FEEDS_HINT = "give --calibration_data an .npz file with an array for each input"


@dataclass(frozen=True)
class Samples:
    batches: list[Arrays]
    probe: Arrays
    logits: str | None = None


def package_around(model: Path) -> Path:
    """A package may keep its decoder in a folder of its own."""
    for folder in (model.parent, model.parent.parent):
        if (folder / "genai_config.json").is_file() or (folder / "tokenizer.json").is_file():
            return folder
    return model.parent


def of_tokens(decoder: Decoder, ids: Array) -> Samples:
    fixed_rows, fixed_length = decoder.interface.batch, decoder.interface.step
    rows = fixed_rows or max(1, BATCH_TOKENS // ids.shape[1])
    if fixed_rows and len(ids) % rows:
        ids = np.resize(ids, (len(ids) + -len(ids) % rows, ids.shape[1]))
    spread = ids[:: max(1, len(ids) // PROBE_ROWS)] if not fixed_rows else ids
    return Samples(
        [decoder.prompt_feeds(ids[at : at + rows]) for at in range(0, len(ids), rows)],
        decoder.prompt_feeds(spread[: fixed_rows or PROBE_ROWS, : fixed_length or PROBE_LENGTH]),
        decoder.interface.logits,
    )


def of_feeds(file: Path, inputs: list[Input], decoder: Decoder | None) -> Samples:
    arrays = read_arrays(file)
    if decoder and list(arrays) == [decoder.interface.tokens]:
        return of_tokens(decoder, np.atleast_2d(arrays[decoder.interface.tokens]))
    batches = batches_in(file, arrays, inputs)
    return Samples(batches, batches[0], decoder.interface.logits if decoder else None)


def of_lines(model: Path, package: Path, file: Path, tokens: int) -> Samples:
    """An encoder reads each line by itself, so that no padding is measured."""
    text = find_text_inputs(model, Package(package))
    lines = read_text(file, package, min(filter(None, (LENGTH, text.step, text.longest))))
    lines = lines[:: max(1, sum(map(len, lines)) // tokens)]
    batches = [text.feeds(np.array(ids)) for ids in lines]
    return Samples(batches, batches[lines.index(max(lines, key=len))])


def gather(
    model: Path,
    original: Path | None,
    data: Path | None,
    tokens: int,
    inputs: list[Input],
    progress: Callable[[float], None],
) -> Samples:
    package = package_around(original or model)
    decoder, cause = None, ""
    try:
        decoder = Decoder(model, package)
    except NotADecoder as error:
        cause = error.message.removeprefix(f"{model}: ")
    if data and data.suffix.lower() == ".npz":
        return of_feeds(data, inputs, decoder)
    if data and not decoder:
        try:
            return of_lines(model, package, data, tokens)
        except NotADecoder as error:
            cause = error.message.removeprefix(f"{model}: ")
            raise UsageError(f"the model does not read text, as {cause}", FEEDS_HINT) from error
    if not decoder:
        raise UsageError(f"the model cannot write its own text, as {cause}", FEEDS_HINT)

    length = decoder.interface.step or min(LENGTH, decoder.longest or LENGTH, tokens)
    if length == 1:
        raise UsageError("the model takes one token at a time, and so no prompt", FEEDS_HINT)
    rows = -(-tokens // length)
    if not data:
        ids = decoder.sample(rows, length, SEED, lambda done, total: progress(done / total))
        return of_tokens(decoder, ids)
    windows = read_windows(data, package, length)
    return of_tokens(decoder, windows[:: max(1, len(windows) // rows)][:rows])
