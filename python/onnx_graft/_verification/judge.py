"""Decides whether the outputs of one case agree, and if not, whether the result is to blame."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import onnx

from onnx_graft._verification.interface import Interface
from onnx_graft._verification.jittered import Jittered, has_steps
from onnx_graft._verification.measure import NOISE_MARGIN, TOLERANCE, Measure
from onnx_graft._verification.model import Array, Arrays, Model
from onnx_graft._verification.playing import Case, play
from onnx_graft._verification.providers import CPU, Providers, find
from onnx_graft._verification.result import Comparison
from onnx_graft._verification.runtime import RefusedError, Runner, Runtime
from onnx_graft._verification.stages import Finding, Grade, Stages
from onnx_graft._verification.widened import Widened

# So that a few random bits do not come out the same each time by chance.
DRAWS = 32
HALF_TOLERANCE = TOLERANCE[onnx.TensorProto.FLOAT16]
# Beyond this many tolerances, a loss of precision is a difference whatever its cause.
MOST_AMPLIFIED = 10
JITTERED_RUNS = 3
# A model that needs a wider tolerance is judged stage by stage.
WIDEST_TOLERANCE = 1e-3


@dataclass
class Ruling:
    verdict: Literal["same", "inconclusive", "different"]
    comparisons: list[Comparison] = field(default_factory=list)
    remark: str = ""
    """What was done to come to it, or why it is inconclusive."""
    stage: Finding | None = None


def agree(comparisons: list[Comparison]) -> bool:
    return all(item.agrees for item in comparisons)


class Judge:
    def __init__(self, interface: Interface, providers: Providers) -> None:
        self.interface, self.providers = interface, providers
        self.before, self.after = interface.before, interface.after
        self.measure = Measure(interface, HALF_TOLERANCE * find(providers.after).computes_in_half)
        self.outputs = [name for name in self.before.outputs if name in interface.output_names]
        self.random_outputs: set[str] = set()

    def compare(
        self,
        case: Case,
        expected: list[Arrays],
        actual: list[Arrays],
        least: Mapping[str, list[Array]] | None = None,
    ) -> list[Comparison]:
        comparisons = []
        for name in (name for name in self.outputs if name not in self.random_outputs):
            wants, gots = ([outputs[name] for outputs in side] for side in (expected, actual))
            error = self.measure.error(name, wants, gots, case.steps, (least or {}).get(name))
            if error is not None:
                tolerance = self.measure.tolerance(name, wants[0], case.scenario, case.steps[-1])
                comparisons.append(Comparison(case.scenario.name, name, error, tolerance))
        return comparisons

    def differs_only_at_padding(self, case: Case, actual: list[Arrays]) -> bool:
        if self.measure.ignores_padding or all(step.real.all() for step in case.steps):
            return False
        lenient = Judge(self.interface, self.providers)
        lenient.measure.ignores_padding = True
        return agree(lenient.compare(case, case.expected, actual))

    def rule(self, case: Case, actual: list[Arrays]) -> Ruling:
        """On a case whose outputs are further apart than the tolerance."""
        self.find_random_outputs(case)
        found = self.compare(case, case.expected, actual)
        if agree(found):
            return Ruling("same", found)
        ruling = self.without_rounding(case, found) or self.against_own_noise(case, actual, found)
        if ruling and ruling.verdict == "same":
            return ruling
        return self.without_faults(case) or ruling or Ruling("different", found)

    def find_random_outputs(self, case: Case) -> None:
        drawing = ("Random", "Bernoulli", "Multinomial", "Dropout")
        if any(op.startswith(drawing) for op in self.before.operators):
            runtime = Runtime(self.before, self.providers.before)
            for _ in range(DRAWS):
                if self.random_outputs != set(self.outputs):
                    again = play(self.interface, self.before, runtime, case.steps)
                    found = self.compare(case, case.expected, again)
                    self.random_outputs |= {item.output for item in found if item.error}

    def agreement_on(
        self, runner: Callable[[Model], Runner], case: Case, note: str
    ) -> Ruling | None:
        """The comparisons when the models are run another way, if they agree there."""
        try:
            want, got = (
                play(self.interface, model, runner(model), case.steps)
                for model in (self.before, self.after)
            )
        except RefusedError:
            return None
        comparisons = self.compare(case, want, got)
        has_nan = any((x != x).any() for outputs in want for x in outputs.values())
        return Ruling("same", comparisons, note) if agree(comparisons) and not has_nan else None

    def without_rounding(self, case: Case, found: list[Comparison]) -> Ruling | None:
        """A trained model can amplify the rounding of half precision beyond any useful limit."""
        is_amplified = case.scenario.is_probe or has_steps(self.before)
        may_be_rounding = all(
            self.measure.tolerances.get(item.output, 0) >= HALF_TOLERANCE
            and (is_amplified or item.error <= MOST_AMPLIFIED * item.tolerance)
            for item in found
            if not item.agrees
        )
        note = "where rounding in half precision passed the tolerance, both were run in float32"

        def widened(model: Model) -> Widened:
            is_result = model is self.after
            return Widened(model, self.providers.after if is_result else self.providers.before)

        return self.agreement_on(widened, case, note) if may_be_rounding else None

    def against_own_noise(
        self, case: Case, actual: list[Arrays], found: list[Comparison]
    ) -> Ruling | None:
        """Sets the errors beside those that rounding causes in the original."""
        steps = zip(case.expected, actual, strict=True)
        pairs = [(want[name], got[name]) for want, got in steps for name in self.outputs]
        is_stepped = has_steps(self.before) or has_steps(self.after)
        if not is_stepped and any(want.shape != got.shape for want, got in pairs):
            return None
        try:
            jittered = Jittered(self.before, self.providers.before)
            runs = [
                play(self.interface, self.before, jittered, case.steps)
                for _ in range(JITTERED_RUNS)
            ]
            del jittered
        except RefusedError as error:
            if error.lacks_memory:
                raise
            return None
        least = {
            item.output: least_scales(item, case.expected, runs)
            for item in found
            if not item.agrees
        }
        found = self.compare(case, case.expected, actual, least)
        if agree(found):
            return Ruling("same", found)
        noise = [item for run in runs for item in self.compare(case, case.expected, run, least)]
        fitted = [
            item if item.agrees else replace(item, tolerance=NOISE_MARGIN * largest(noise, item))
            for item in found
        ]
        raised = [new for old, new in zip(found, fitted, strict=True) if not old.agrees]
        if agree(fitted) and all(item.tolerance <= WIDEST_TOLERANCE for item in raised):
            note = "some tolerances were raised to what rounding alone does to the original"
            return Ruling("same", fitted, note)
        return self.by_stages(case, actual, found) if agree(fitted) or is_stepped else None

    def by_stages(self, case: Case, actual: list[Arrays], found: list[Comparison]) -> Ruling | None:
        findings = []
        for index, step in enumerate(case.steps):
            alone = Case(case.scenario, [step], [case.expected[index]])
            if len(case.steps) > 1 and agree(self.compare(alone, alone.expected, [actual[index]])):
                continue
            try:
                findings.append(Stages(self.measure, self.providers, case, index).judge())
            except RefusedError as error:
                if error.lacks_memory:
                    raise
                return Ruling("inconclusive", found, f"it cannot be run stage by stage: {error}")
            if findings[-1].grade is Grade.DIFFERS:
                return Ruling("different", found, stage=findings[-1])
        if not findings:
            return None
        worst = max(findings, key=lambda finding: (finding.grade, finding.error))
        if worst.grade is Grade.DOUBTFUL:
            doubt = (
                f'"{worst.value}" is off by {worst.error:.1e}, but rounding alone may do as much, '
                "and the models share no value nearer to it at which to compare them"
            )
            return Ruling("inconclusive", found, doubt)
        staged = [
            item if item.agrees else replace(item, error=worst.error, tolerance=worst.tolerance)
            for item in found
        ]
        note = (
            "rounding alone takes the outputs far apart, so the models were compared stage by "
            "stage; the table then shows the worst stage"
        )
        return Ruling("same", staged, note)

    def without_faults(self, case: Case) -> Ruling | None:
        from onnx_graft._verification.reference import Reference, known_faults  # Slow to import.

        # They are those of the CPU's kernels, and excuse no other provider.
        faults = known_faults(self.before, self.after) if self.providers.after == CPU else []
        note = (
            "the models differ on this runtime but agree on ONNX's reference evaluator, which was "
            f"taken as the judge: the runtime is known to go wrong in {' or '.join(faults)}"
        )
        return self.agreement_on(Reference, case, note) if faults else None


def largest(noise: list[Comparison], item: Comparison) -> float:
    return max((other.error for other in noise if other.output == item.output), default=0)


def least_scales(item: Comparison, expected: list[Arrays], runs: list[list[Arrays]]) -> list[Array]:
    """A part that is small because large numbers cancel in it still has their rounding."""
    scales = []
    for index, outputs in enumerate(expected):
        want = outputs[item.output]
        moved = np.zeros(want.shape, np.float32)
        for got in (run[index][item.output] for run in runs if item.tolerance):
            if got.shape == want.shape:
                with np.errstate(all="ignore"):
                    moved = np.fmax(moved, np.abs(want - got).astype(np.float32))
        scales.append(moved * (NOISE_MARGIN / (item.tolerance or 1)))
    return scales
