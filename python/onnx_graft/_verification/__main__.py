"""Rules on the pairs of models that `graft apply --verify` has left beside a job file."""

import json
import sys
from collections import defaultdict
from pathlib import Path

from onnx_graft._verification.model import Model
from onnx_graft._verification.result import Verification, printable
from onnx_graft._verification.runtime import CPU, is_available, provider_named
from onnx_graft._verification.trial import compare_models

LARGEST_ERROR = 1e300  # JSON has no infinity.


def ruling(result: Verification, notes: list[str]) -> dict[str, object]:
    worst = result.worst
    by_reason = defaultdict(list)
    for item in result.left_out:
        if item.by_assumption:
            by_reason[item.reason].append(item.scenario)
    excluded = [f"left out: {', '.join(names)} ({reason})" for reason, names in by_reason.items()]
    return {
        "verdict": result.verdict,
        "error": min(worst.error, LARGEST_ERROR) if worst else 0,
        "tolerance": worst.tolerance if worst else 0,
        "message": printable(result.problem) or "\n".join([*excluded, *result.notes, *notes]),
    }


def main(job_file: Path) -> None:
    job = json.loads(job_file.read_text())
    provider, notes = provider_named(job["provider"] or "cpu"), []
    if not is_available(provider):
        provider, notes = CPU, [f"run on the CPU, as this runtime has no {provider}"]
    rulings = []
    for pair in job["pairs"]:
        folder = job_file.parent / str(pair)
        before, after = Model(folder / "before.onnx"), Model(folder / "after.onnx")
        result = compare_models(before, after, provider, tolerate_approximations=True)
        rulings.append(ruling(result, notes))
        if result.verdict == "different":
            break
    job_file.with_name("rulings.json").write_text(json.dumps(rulings))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
