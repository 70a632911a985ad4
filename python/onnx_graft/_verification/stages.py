"""Judges two models stage by stage, where rounding alone takes their outputs far apart.

Both are cut at the values that they share, and every stage is fed the original's values, so no
error is handed on. Stages that all agree show that the models do. A name only suggests where to
cut: a cut at which the two mean different things is given up, and its stages are joined.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import onnx
from onnx import helper

from onnx_graft._verification.feeds import Step
from onnx_graft._verification.jittered import AMPLITUDE, AMPLITUDE_FOR_STEPS, Jittered, has_steps
from onnx_graft._verification.measure import NOISE_MARGIN, Measure, errors_between
from onnx_graft._verification.model import Array, Arrays, Model
from onnx_graft._verification.playing import Case, feeds_for
from onnx_graft._verification.providers import Providers
from onnx_graft._verification.runtime import Runtime

OWN = "/own"
ROUNDS, JITTERED_RUNS = 4, 5
# Values that are further apart than this share of their size are not taken for the same.
NEAR = 0.5
WIDEST_TOLERANCE = 1e-2
# A number that crosses a step of a quantiser moves one row of what follows, by a little.
MOST_ROWS_MOVED, LARGEST_STEP = 0.1, 0.05


class Grade(IntEnum):
    AGREES = 0
    ROUNDING = 1
    DOUBTFUL = 2
    DIFFERS = 3


@dataclass(frozen=True)
class Finding:
    grade: Grade
    value: str
    error: float
    tolerance: float


def candidates(before: Model, after: Model) -> dict[str, str]:
    """Values of one name, or else those of the n-th operator of a kind that both have as often."""
    kinds: dict[str, tuple[list[onnx.NodeProto], ...]] = defaultdict(lambda: ([], []))
    for side, model in enumerate((before, after)):
        for node in model.proto.graph.node:
            if not model.live.isdisjoint(node.output):
                kinds[node.op_type][side].append(node)
    made = (before.live - before.inputs.keys(), after.live - after.inputs.keys())
    pairs = {name: name for name in sorted(made[0] & made[1])}
    for old, new in (nodes for nodes in kinds.values() if len(nodes[0]) == len(nodes[1])):
        for first, second in zip(old, new, strict=True):
            names = zip(first.output, second.output, strict=False)
            pairs |= {a: b for a, b in names if a and b and a not in made[1] and b not in made[0]}
    return pairs


def exposing(model: Model, names: list[str]) -> onnx.ModelProto:
    proto = model.copy()
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in model.outputs)
    return proto


def cut(model: Model, fed: Arrays, outputs: list[str]) -> Model:
    """Each value in `fed` becomes an input, and what the model makes of it an output."""
    proto = model.copy()
    graph = proto.graph
    for node in graph.node:
        node.output[:] = [name + OWN if name in fed else name for name in node.output]
    graph.input.extend(
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
        for name, x in fed.items()
    )
    del graph.output[:], graph.value_info[:]
    graph.output.extend(onnx.ValueInfoProto(name=n + OWN if n in fed else n) for n in outputs)
    return Model(proto, model.folder, model.held)


def is_near(want: Array, got: Array) -> bool:
    if (want.shape, want.dtype) != (got.shape, got.dtype):
        return False
    want, got = (np.nan_to_num(x.astype(np.float64)).clip(-1e30, 1e30) for x in (want, got))
    return bool(np.linalg.norm(want - got) <= NEAR * np.linalg.norm(want))


def root_mean_square(errors: Array) -> float:
    return math.sqrt(np.mean(np.square(np.minimum(errors, 1))))


class Stages:
    """Of one step of a case."""

    def __init__(self, measure: Measure, providers: Providers, case: Case, index: int) -> None:
        self.measure, self.providers, self.scenario = measure, providers, case.scenario
        interface = self.interface = measure.interface
        self.step: Step = case.steps[index]
        models = (interface.before, interface.after)
        self.has_steps = any(map(has_steps, models))
        previous = case.expected[index - 1]
        self.feeds = [feeds_for(interface, model, self.step, previous) for model in models]
        pairs = candidates(*models)
        want = self.values_in(interface.before, list(pairs), self.feeds[0])
        got = self.values_in(interface.after, list(pairs.values()), self.feeds[1])
        self.cuts = {
            old: new
            for old, new in pairs.items()
            if old in want and new in got and is_near(want[old], got[new])
            if interface.output_names.get(old, new) == new
        }
        self.want = case.expected[index] | want

    def values_in(self, model: Model, names: list[str], feeds: Arrays) -> Arrays:
        provider = self.providers.after if model is self.interface.after else self.providers.before
        runtime = Runtime(model, provider, exposing(model, names))
        runtime.keep_plain_outputs()
        return runtime.run(feeds)

    def judge(self) -> Finding:
        """The stage that does worst, or the first that differs."""
        first_difference = None
        for _ in range(ROUNDS):
            findings = self.findings()
            differing = [found for found in findings if found.grade is Grade.DIFFERS]
            if not differing:
                worst = max(findings, key=lambda found: (found.grade, found.error))
                # What a cut showed may only have been drowned in the noise of a longer stage.
                if first_difference and worst.grade is not Grade.AGREES:
                    return Finding(Grade.DOUBTFUL, worst.value, worst.error, worst.tolerance)
                return worst
            first_difference = first_difference or differing[0]
            if not any([self.cuts.pop(found.value, None) for found in differing]):  # noqa: C419
                break
        assert first_difference
        return first_difference

    def findings(self) -> list[Finding]:
        interface = self.interface
        judged = self.cuts | interface.output_names
        fed = {new: self.want[old] for old, new in self.cuts.items()}
        model = cut(interface.after, fed, list(dict.fromkeys(judged.values())))
        results = Runtime(model, self.providers.after).run(self.feeds[1] | fed)
        findings, failing = [], {}
        for old, new in judged.items():
            want, got = self.want[old], results[new + OWN if new in fed else new]
            error = self.measure.error(old, [want], [got], [self.step]) or 0
            tolerance = self.measure.tolerance(old, want, self.scenario, self.step)
            if error <= tolerance:
                findings.append(Finding(Grade.AGREES, old, error, tolerance))
            else:
                failing[old] = got, tolerance
        noise = self.noise_in(list(failing)) if failing else {}
        order = {name: place for place, name in enumerate(interface.before.makers)}
        for name in sorted(failing, key=lambda name: order.get(name, 0)):
            findings.append(self.graded(name, *failing[name], noise[name]))
        return findings

    def errors(self, name: str, got: Array) -> Array:
        want = self.want[name]
        if (want.shape, want.dtype) != (got.shape, got.dtype):
            return np.full(1, np.inf)
        if self.has_steps and want.dtype in (np.int8, np.uint8):
            return np.asarray(np.abs(want.astype(np.float32) - got) / 255)
        return np.atleast_1d(errors_between(*self.measure.counted(name, want, got, self.step)))

    def noise_in(self, names: list[str]) -> dict[str, tuple[float, float]]:
        """The largest and the typical error that rounding causes in the original's own stages."""
        fed = {name: self.want[name] for name in self.cuts}
        amplitude = AMPLITUDE_FOR_STEPS if self.has_steps else AMPLITUDE
        jittered = Jittered(
            cut(self.interface.before, fed, names), self.providers.before, amplitude
        )
        noise = dict.fromkeys(names, (0.0, 0.0))
        for _ in range(JITTERED_RUNS):
            results = jittered.run(self.feeds[0] | fed)
            for name, (largest, typical) in noise.items():
                errors = self.errors(name, results[name + OWN if name in fed else name])
                largest = max(largest, float(errors.max(initial=0)))
                noise[name] = largest, max(typical, root_mean_square(errors))
        return noise

    def graded(
        self, name: str, got: Array, tolerance: float, noise: tuple[float, float]
    ) -> Finding:
        errors = self.errors(name, got)
        error, (largest, typical) = float(errors.max()), (NOISE_MARGIN * x for x in noise)
        if not self.has_steps:
            is_within = error <= largest
            is_rounding = is_within and largest <= WIDEST_TOLERANCE
        else:
            rows = (errors > tolerance).reshape(-1, errors.shape[-1]).any(axis=1)
            is_rare = int(rows.sum()) <= MOST_ROWS_MOVED * rows.size + (rows.size > 3)
            is_within = root_mean_square(errors) <= typical
            is_rounding = is_within and is_rare and error <= min(largest, LARGEST_STEP)
        if is_rounding:
            return Finding(Grade.ROUNDING, name, error, min(largest, LARGEST_STEP))
        return Finding(Grade.DOUBTFUL if is_within else Grade.DIFFERS, name, error, tolerance)
