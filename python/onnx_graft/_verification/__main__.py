"""Makes the comparisons that graft's C++ library asks for, and writes the answer as JSON.

rewrites ANSWER PROVIDER LIST OPERATORS         LIST names the folders beside it that hold pairs,
                                                and OPERATORS lists those of the finished model
whole ANSWER PROVIDER BEFORE AFTER FEEDS...     a rewritten model, on those FEEDS that suit it
files ANSWER PROVIDER BEFORE AFTER [FEEDS...]   as `graft verify`
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.model import Model
from onnx_graft._verification.on_provider import is_refused
from onnx_graft._verification.pair import compare_models
from onnx_graft._verification.providers import CPU, provider_named
from onnx_graft._verification.result import Verification, placement, printable, severity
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


def answer_with(results: list[Verification], whole: Verification | None) -> dict[str, object]:
    """Where the nodes ran is said once: for the whole model if it ran, and else for its regions."""
    telling = [whole] if whole and whole.verdict != "not-run" else results
    if on_provider := [result for result in telling if result.provider]:
        left = {op for result in telling for op in result.left_to_cpu}
        # The notes of a comparison that has a problem are not shown.
        shown = min(results, key=lambda result: bool(result.problem))
        shown.notes.append(placement(on_provider[0].provider, left))
        # A region may well be of nothing but operators that stay on the CPU.
        telling = [result for result in telling if result.provider or not result.left_to_cpu]
    warnings = [printable(warning) for result in telling for warning in result.warnings]
    return {"results": list(map(as_json, results)), "warnings": warnings[:1]}


def compare_rewrites(provider: str, pair_list: str, operators: str) -> dict[str, object]:
    final = {name.rpartition(".")[2] for name in Path(operators).read_text().splitlines()}
    results = {}
    for name in Path(pair_list).read_text().split():
        folder = Path(pair_list).with_name(name)
        before, after = Model(folder / "before.onnx"), Model(folder / "after.onnx")
        # What a later surgeon lowers again never meets the provider.
        is_lasting = after.operators - before.operators <= final
        where = provider_named(provider) if is_lasting else CPU
        result = compare_models(
            before, after, where, tolerate_approximations=True, is_region=name != WHOLE
        )
        if where != provider_named(provider) and is_refused(result):  # Nor is it for the CPU.
            result.verdict = "not-run"
        results[name] = result
        if result.verdict == "different":
            break
    return answer_with(list(results.values()), results.get(WHOLE))


def compare_whole(provider: str, before: str, after: str, *feeds: str) -> dict[str, object]:
    try:
        provider = provider_named(provider)
        original, rewritten = Model(Path(before)), Model(Path(after))
        # In a package, feeds go to the models that have all their inputs.
        names = original.inputs.keys() | rewritten.inputs.keys()
        own = {path: arrays for path, arrays in read_feeds(feeds).items() if arrays.keys() <= names}
        result = compare_models(original, rewritten, provider, own, tolerate_approximations=True)
    except Error as error:
        return error_as_json(error)
    if own:
        result.notes.append(f"the whole model was run on {printable(', '.join(own))}")
    return answer_with([result], result) | {"used": [feeds.index(path) for path in own]}


def compare_files(provider: str, before: str, after: str, *feeds: str) -> dict[str, object]:
    try:
        result = verify(before, after, feeds=feeds, execution_provider=provider)
    except Error as error:
        return error_as_json(error)
    answer = as_json(result)
    if result.warnings and not result.problem:
        answer["message"] = "\n".join(filter(None, [str(answer["message"]), *result.warnings]))
    return {"results": [answer], "warnings": []}


def main(question: str, answer: str, *arguments: str) -> None:
    comparers: dict[str, Callable[..., dict[str, object]]] = {
        "rewrites": compare_rewrites,
        "whole": compare_whole,
        "files": compare_files,
    }
    Path(answer).write_text(json.dumps(comparers[question](*arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
