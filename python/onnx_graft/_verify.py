"""`graft verify`: checks that two models, or two packages, compute the same."""

import argparse
import filecmp
import os
import sys
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import ArrayLike

from onnx_graft._errors import Error, UsageError
from onnx_graft._source import ModelLike, StrPath
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.pair import compare_models
from onnx_graft._verification.providers import FATAL_ONLY, find, provider_named
from onnx_graft._verification.result import EXIT_STATUS, Verification, printable

__all__ = ["Verification", "main", "verify"]

Feeds: TypeAlias = StrPath | Mapping[str, ArrayLike]


def verify(
    before: ModelLike,
    after: ModelLike,
    *,
    feeds: Feeds | Sequence[Feeds] | None = None,
    execution_provider: str | None = None,
    max_memory: int | str | None = None,
) -> Verification:
    """Run two models on ONNX Runtime, with its optimiser off, and compare their outputs.

    Args:
        before: The original: a model file, a package folder or a `ModelProto`.
        after: The result, of the same kind.
        feeds: Inputs to use in place of made-up ones: an .npz file or a mapping, or several.
        execution_provider: Where the result runs, such as "cuda", "webgpu" or "qnn/gpu". A plugin
            is used if it is installed. The default is the CPU.
        max_memory: What the comparison may take beside the weights, in bytes or as in "4GiB". The
            default is 2 GiB. On Linux the whole process is held to it during the call.

    Returns:
        The outcome, which is true only if the models are the same.

    Raises:
        Error: A model or the feeds cannot be read.
    """
    provider = provider_named(execution_provider or "cpu")
    if absence := find(provider).absence:
        return Verification("not-run", f"{find(provider).name} cannot be used: {absence}")
    given = read_feeds(feeds)
    first, second = (m if isinstance(m, onnx.ModelProto) else Path(m) for m in (before, after))
    folders = [path for path in (first, second) if isinstance(path, Path) and path.is_dir()]
    if len(folders) == 2:
        return compare_packages(folders[0], folders[1], provider, given, max_memory)
    if folders:
        raise UsageError(f"{folders[0]} is a folder, and can be compared only with another folder")
    return compare_models(Model(first), Model(second), provider, given, max_memory=max_memory)


def read_feeds(feeds: Feeds | Sequence[Feeds] | None) -> dict[str, Arrays]:
    sources = [feeds] if isinstance(feeds, str | os.PathLike | Mapping) else feeds or []
    found = {}
    for number, source in enumerate(sources, 1):
        if isinstance(source, Mapping):
            found[f"feeds {number}"] = {name: np.asarray(x) for name, x in source.items()}
            continue
        try:
            with Path(source).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                found[str(source)] = dict(archive)
        except (OSError, ValueError, zipfile.BadZipFile) as error:
            hint = "feeds are written by numpy.savez(path, input_name=array, ...)"
            raise Error(f"{source}: cannot read it: {error}", hint) from error
    return found


def is_copy(original: Model, path: Path) -> bool:
    locations = {
        entry.value
        for tensor in original.constants.values()
        for entry in tensor.external_data
        if entry.key == "location"
    }
    files = [path.name, *locations]
    same, _, _ = filecmp.cmpfiles(original.folder, path.parent, files, shallow=False)
    return len(same) == len(files)


def compare_packages(
    before: Path, after: Path, provider: str, feeds: dict[str, Arrays], max_memory: int | str | None
) -> Verification:
    names = sorted(path.relative_to(before) for path in before.rglob("*.onnx") if path.is_file())
    if not names:
        raise Error(f"{before}: the folder holds no .onnx file")
    components, unused = {}, set(feeds)
    for name in names:
        original = Model(before / name)
        # Feeds go to the models that have all their inputs.
        own = {label: x for label, x in feeds.items() if x.keys() <= original.inputs.keys()}
        unused -= own.keys()
        if not (after / name).is_file():
            result = Verification("different", f"{after} has no such model")
        elif not own and is_copy(original, after / name):
            result = Verification("same", notes=["the files are identical, and were not run"])
        else:
            result = compare_models(
                original, Model(after / name), provider, own, max_memory=max_memory
            )
        components[str(name)] = result
    if unused:
        raise UsageError(f"{min(unused)}: no model in {before} has all of these inputs")
    name_of_worst = max(
        components, key=lambda key: list(EXIT_STATUS).index(components[key].verdict)
    )
    worst = components[name_of_worst]
    problem = worst.problem and f"{name_of_worst}: {worst.problem}"
    return Verification(worst.verdict, problem, worst.divergence, components=components)


def main(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="graft verify",
        description="Check that two models compute the same, on inputs that are made up to suit.",
        epilog="Exit status: 0 they agree, 3 they differ, 4 not run or inconclusive.",
    )
    parser.add_argument("before", metavar="BEFORE", help="the original model or package")
    parser.add_argument("after", metavar="AFTER", help="the result")
    parser.add_argument(
        "--feeds", action="append", metavar="FILE.npz", help="use these inputs; may be repeated"
    )
    parser.add_argument(
        "--execution_provider",
        "--execution-provider",
        metavar="EP",
        help="where AFTER runs; the default is cpu",
    )
    parser.add_argument(
        "--max_memory",
        "--max-memory",
        metavar="SIZE",
        help="beside the weights; the default is 2GiB",
    )
    words = parser.parse_args(argv)
    onnxruntime.set_default_logger_severity(FATAL_ONLY)  # Plugins talk as they are loaded.
    try:
        result = verify(
            words.before,
            words.after,
            feeds=words.feeds,
            execution_provider=words.execution_provider,
            max_memory=words.max_memory,
        )
    except Error as error:
        print(f"error: {printable(error.message)}", file=sys.stderr)
        if error.hint:
            print(f"  hint: {printable(error.hint)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
    print(result)
    return result.exit_status
