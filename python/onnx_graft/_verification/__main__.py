"""Makes the comparisons that graft's C++ library asks for, and writes the answer as JSON.

rewrites ANSWER PROVIDER LIST                   LIST names the folders beside it that hold pairs
files ANSWER PROVIDER BEFORE AFTER [FEEDS...]   as `graft verify`
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.comparer import compare_models
from onnx_graft._verification.model import Model
from onnx_graft._verification.result import Verification, printable, severity
from onnx_graft._verification.runtime import CPU, is_available, provider_named
from onnx_graft._verify import verify

LARGEST_ERROR = 1e300  # JSON has no infinity.


def as_json(result: Verification) -> dict[str, object]:
    models = [result, *result.components.values()]
    worst = max((item for each in models for item in each.comparisons), key=severity, default=None)
    by_reason = defaultdict(list)
    for item in result.left_out:
        if item.by_assumption:
            by_reason[item.reason].append(item.scenario)
    excluded = [f"left out: {', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    return {
        "verdict": result.verdict,
        "error": min(worst.error, LARGEST_ERROR) if worst else 0,
        "tolerance": worst.tolerance if worst else 0,
        "message": printable(result.problem) or "\n".join([*excluded, *result.notes]),
        "details": str(result),
    }


def compare_rewrites(provider: str, pair_list: str) -> dict[str, object]:
    provider, notes = provider_named(provider), []
    if not is_available(provider):
        provider, notes = CPU, [f"run on the CPU, as this runtime has no {provider}"]
    results = []
    for name in Path(pair_list).read_text().split():
        folder = Path(pair_list).with_name(name)
        before, after = Model(folder / "before.onnx"), Model(folder / "after.onnx")
        result = compare_models(before, after, provider, tolerate_approximations=True)
        result.notes += notes
        results.append(as_json(result))
        if result.verdict == "different":
            break
    return {"results": results}


def compare_files(provider: str, before: str, after: str, *feeds: str) -> dict[str, object]:
    try:
        result = verify(before, after, feeds=feeds, execution_provider=provider)
    except Error as error:
        return {
            "error": printable(error.message),
            "hint": printable(error.hint),
            "is_usage": isinstance(error, UsageError),
        }
    return {"results": [as_json(result)]}


def main(question: str, answer: str, *arguments: str) -> None:
    compare = compare_rewrites if question == "rewrites" else compare_files
    Path(answer).write_text(json.dumps(compare(*arguments)))


if __name__ == "__main__":
    main(*sys.argv[1:])
