"""`graft compare`: the size, quality and speed of models beside those of a reference."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from onnx_graft._comparison.decoders import compare_decoders, require_generation
from onnx_graft._comparison.outputs import compare_outputs
from onnx_graft._comparison.request import Progress, Request
from onnx_graft._comparison.result import Comparison
from onnx_graft._comparison.subject import find_subject
from onnx_graft._decoding import Decoder, NotADecoder
from onnx_graft._errors import Error, UsageError
from onnx_graft._source import StrPath
from onnx_graft._verification.result import printable
from onnx_graft._verify import Feeds, read_feeds

__all__ = ["Comparison", "compare", "main"]

LENGTH, SAMPLES = 256, 8


def compare(
    reference: StrPath,
    candidates: StrPath | Sequence[StrPath],
    *,
    text: StrPath | None = None,
    feeds: Feeds | Sequence[Feeds] | None = None,
    length: int = LENGTH,
    samples: int = SAMPLES,
    progress: Progress | None = None,
) -> Comparison:
    """Run models on ONNX Runtime's CPU provider, and measure them as `graft compare` does.

    Args:
        reference: The model that the others should be close to: a file or a package folder.
        candidates: One such path, or several.
        text: A UTF-8 file, each line of which is a prompt.
        feeds: Inputs in an .npz file or a mapping, or several. Without these or a text, a decoder
            writes its own text, and another model gets random inputs.
        length: The most tokens of a prompt that are used.
        samples: How many texts of that length a decoder writes.
        progress: Is called with the name of a stage, the work that is done, and all its work.

    Raises:
        UsageError: The arguments contradict each other, or do not suit the models.
        Error: A file cannot be read, or a model cannot be run.
    """
    paths = [candidates] if isinstance(candidates, str | os.PathLike) else list(candidates)
    if not paths:
        raise UsageError("there is no candidate to compare with the reference")
    if text is not None and feeds:
        raise UsageError("give a text or feeds, not both")
    if length < 1 or samples < 1:
        raise UsageError("the length and the number of samples must be at least 1")
    text_file = None if text is None else Path(text)
    request = Request(text_file, read_feeds(feeds), length, samples, progress or (lambda *_: None))
    original, *others = map(find_subject, (reference, *paths))
    try:
        decoder = Decoder(original.file, original.package)
        require_generation(decoder)
    except NotADecoder as reason:
        result = compare_outputs(original, others, request)
        if (original.package / "genai_config.json").is_file():
            result.notes.append(f"it was not compared as a decoder: {reason.message}")
        return result
    return compare_decoders(decoder, original, others, request)


def show_progress(stage: str, done: int, total: int) -> None:
    line = f"{printable(stage)}: {done / total:.0%}" if done < total else ""
    print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="graft compare",
        description="Measure the size, quality and speed of models beside those of a reference.",
        epilog="Without --text or --feeds, a decoder writes its own text, and another model gets "
        "random inputs.",
    )
    add = parser.add_argument
    add("reference", metavar="REFERENCE", help="the original model or package")
    add("candidates", metavar="CANDIDATE", nargs="+", help="a model or package to measure")
    add("--text", metavar="FILE", help="run each line of this text as a prompt")
    add("--feeds", action="append", metavar="FILE.npz", help="use these inputs; may be repeated")
    add("--length", type=int, default=LENGTH, metavar="N",
        help="use at most this many tokens of a prompt (default: %(default)s)")  # fmt: skip
    add("--samples", type=int, default=SAMPLES, metavar="N",
        help="how many texts a decoder writes (default: %(default)s)")  # fmt: skip
    add("--json", action="store_true", help="print the figures as JSON")
    return parser.parse_intermixed_args(argv)


def main(argv: Sequence[str]) -> int:
    words, is_terminal = parse(argv), sys.stderr.isatty()
    try:
        try:
            result = compare(
                words.reference,
                words.candidates,
                text=words.text,
                feeds=words.feeds,
                length=words.length,
                samples=words.samples,
                progress=show_progress if is_terminal else None,
            )
        finally:
            if is_terminal:
                show_progress("", 1, 1)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except MemoryError:
        print("error: out of memory\n  hint: a smaller --length needs less", file=sys.stderr)
        return 1
    except Error as error:
        print(f"error: {printable(error.message)}", file=sys.stderr)
        if error.hint:
            print(f"  hint: {printable(error.hint)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    print(result.to_json() if words.json else result)
    return 0
