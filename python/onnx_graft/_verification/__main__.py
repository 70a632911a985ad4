"""Makes the comparisons that graft's C++ library asks for, and writes the answer as JSON.

rewrites ANSWER PROVIDER LIST                   LIST names the folders beside it that hold pairs
whole ANSWER PROVIDER BEFORE AFTER FEEDS...     a rewritten model, on those FEEDS that suit it
files ANSWER PROVIDER BEFORE AFTER [FEEDS...]   as `graft verify`
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.comparer import DOES_NOT_LOAD
from onnx_graft._verification.model import Model
from onnx_graft._verification.pair import compare_models
from onnx_graft._verification.result import Verification, printable, severity
from onnx_graft._verification.runtime import CPU, is_available, provider_named
from onnx_graft._verify import read_feeds, verify

LARGEST_ERROR = 1e300  # JSON has no infinity.
WHOLE = "0"  # Every other pair in LIST is a region.


def as_json(result: Verification) -> dict[str, object]:
    models = [result, *result.components.values()]
    worst = max((item for each in models for item in each.comparisons), key=severity, default=None)
    by_reason = defaultdict(list)
    for item in result.left_out:
        if item.by_assumption:
            by_reason[item.reason].append(item.scenario)
    excluded = [f"left out: {', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    # To the C++ library, whose verdicts are fewer, this is a comparison that was not run.
    doubt = "the comparison is inconclusive: " * (result.verdict == "inconclusive")
    return {
        "verdict": result.verdict,
        "error": min(worst.error, LARGEST_ERROR) if worst else 0,
        "tolerance": worst.tolerance if worst else 0,
        "message": doubt + printable(result.problem) or "\n".join([*excluded, *result.notes]),
        "details": str(result),
    }


def error_as_json(error: Error) -> dict[str, object]:
    return {
        "error": printable(error.message),
        "hint": printable(error.hint),
        "is_usage": isinstance(error, UsageError),
    }


def provider_or_cpu(name: str) -> tuple[str, list[str]]:
    """The provider to run on, and a note if it is not the one that was asked for."""
    provider = provider_named(name)
    if is_available(provider):
        return provider, []
    return CPU, [f"run on the CPU, as this runtime has no {provider}"]


def compare_rewrites(provider: str, pair_list: str) -> dict[str, object]:
    provider, notes = provider_or_cpu(provider)
    results = []
    for name in Path(pair_list).read_text().split():
        folder = Path(pair_list).with_name(name)
        before, after = Model(folder / "before.onnx"), Model(folder / "after.onnx")
        result = compare_models(
            before, after, provider, tolerate_approximations=True, is_region=name != WHOLE
        )
        if notes and result.problem.startswith(DOES_NOT_LOAD):  # It was not made for the CPU.
            result.verdict = "not-run"
        result.notes += notes
        results.append(as_json(result))
        if result.verdict == "different":
            break
    return {"results": results}


def compare_whole(provider: str, before: str, after: str, *feeds: str) -> dict[str, object]:
    provider, notes = provider_or_cpu(provider)
    try:
        original, rewritten = Model(Path(before)), Model(Path(after))
        # In a package, feeds go to the models that have all their inputs.
        names = original.inputs.keys() | rewritten.inputs.keys()
        own = {path: arrays for path, arrays in read_feeds(feeds).items() if arrays.keys() <= names}
        result = compare_models(original, rewritten, provider, own, tolerate_approximations=True)
    except Error as error:
        return error_as_json(error)
    result.notes += notes
    if own:
        result.notes.append(f"the whole model was run on {printable(', '.join(own))}")
    return {"results": [as_json(result)], "used": [feeds.index(path) for path in own]}


def compare_files(provider: str, before: str, after: str, *feeds: str) -> dict[str, object]:
    try:
        result = verify(before, after, feeds=feeds, execution_provider=provider)
    except Error as error:
        return error_as_json(error)
    return {"results": [as_json(result)]}


def main(question: str, answer: str, *arguments: str) -> None:
    comparers: dict[str, Callable[..., dict[str, object]]] = {
        "rewrites": compare_rewrites,
        "whole": compare_whole,
        "files": compare_files,
    }
    Path(answer).write_text(json.dumps(comparers[question](*arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
