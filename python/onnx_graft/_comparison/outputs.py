"""Compares models of any kind by the error of their outputs, and by their latency."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from onnx_graft._comparison.errors import ErrorSum
from onnx_graft._comparison.inputs import GIVE_FEEDS, choose_inputs
from onnx_graft._comparison.request import Request
from onnx_graft._comparison.result import Comparison
from onnx_graft._comparison.subject import Subject
from onnx_graft._comparison.timing import time_in_turns
from onnx_graft._decoding.caches import dtype_of
from onnx_graft._decoding.session import open_session
from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.runtime import (
    RefusedError,
    as_array,
    from_runtime,
    is_foreign,
    to_runtime,
)

TURNS, RUNS_IN_A_TURN = 25, 2


class Signature:
    """A model's inputs and outputs, without the weights that its file may hold."""

    def __init__(self, path: Path) -> None:
        model, self.path = Model(path), path
        # A part of a message would keep all of it in memory.
        self.inputs = {
            n: type(v).FromString(v.SerializeToString()) for n, v in model.inputs.items()
        }
        self.required = {n: v for n, v in self.inputs.items() if n not in model.defaults}
        self.outputs = list(model.outputs)
        for name, value in self.inputs.items():
            if not value.type.tensor_type.elem_type:
                raise Error(f'{path}: the input "{name}" is not a tensor')
        declared = (*model.inputs.values(), *model.outputs.values())
        self.has_foreign_types = any(
            is_foreign(dtype_of(value)) for value in declared if value.type.tensor_type.elem_type
        )

    def typed(self, feeds: Arrays) -> Arrays:
        """Those that it takes, in its own types."""
        return {n: np.asarray(feeds[n], dtype_of(v)) for n, v in self.inputs.items() if n in feeds}


class Runner:
    def __init__(self, signature: Signature, hint: str) -> None:
        self.signature, self.hint = signature, hint
        self.runtime = open_session(signature.path)

    def run(self, label: str, feeds: Arrays) -> Arrays:
        signature = self.signature
        try:
            typed = signature.typed(feeds)
            if signature.has_foreign_types:
                values = {name: to_runtime(array) for name, array in typed.items()}
                results = map(from_runtime, self.runtime.run_with_ort_values(None, values))
            else:
                results = map(as_array, self.runtime.run(None, typed))
            return dict(zip(signature.outputs, results, strict=True))
        except Exception as error:  # The runtime's errors share no narrower base class.
            message = f"{signature.path}: it cannot be run on {label}: {RefusedError(error)}"
            raise Error(message, self.hint) from error


def check_fit(cases: dict[str, Arrays], reference: Signature, others: Sequence[Signature]) -> None:
    known = dict.fromkeys(name for each in (reference, *others) for name in each.inputs)
    for label, feeds in cases.items():
        if unknown := [name for name in feeds if name not in known]:
            hint = f"there are {', '.join(known)}"
            raise UsageError(f'{label}: there is no input "{unknown[0]}"', hint)
        for each in (reference, *others):
            if missing := [name for name in each.required if name not in feeds]:
                message = f'{each.path}: its input "{missing[0]}" is missing from {label}'
                raise UsageError(message, GIVE_FEEDS)
    for other in others:
        if missing := [name for name in reference.outputs if name not in other.outputs]:
            raise Error(f'{other.path}: it lacks the reference\'s output "{missing[0]}"')


def compare_outputs(
    reference: Subject, candidates: Sequence[Subject], request: Request
) -> Comparison:
    """The reference and one candidate are loaded at a time."""
    signature, *others = (Signature(each.file) for each in (reference, *candidates))
    cases, inputs = choose_inputs(reference, signature.required, request)
    check_fit(cases, signature, others)
    result = Comparison("outputs", inputs, reference.figures, [each.figures for each in candidates])
    original = Runner(signature, "" if request.feeds else GIVE_FEEDS)

    reference_times = []
    for other, figures in zip(others, result.candidates, strict=True):
        runner = Runner(other, "")
        sums: dict[str, ErrorSum] = defaultdict(ErrorSum)
        for number, case in enumerate(cases.items(), 1):
            want, got = original.run(*case), runner.run(*case)
            for name, expected in want.items():
                sums[name].add(expected, got[name])
            request.progress(figures.path, number, len(cases))
        figures.outputs = {name: each.total for name, each in sums.items()}
        figures.error = max(each.relative for each in figures.outputs.values())
        result.notes += [
            f'{figures.path}: "{name}" differs in its shape, or in where it is finite'
            for name, each in figures.outputs.items()
            if each.largest == math.inf
        ]
        first = next(iter(cases.items()))
        timing = time_in_turns(
            partial(original.run, *first), partial(runner.run, *first), TURNS, RUNS_IN_A_TURN
        )
        figures.latency, figures.speed_up = timing.candidate, timing.speed_up
        reference_times.append(timing.reference)
        del runner
    result.reference.latency = statistics.median(reference_times)
    return result
