"""Takes two models through the scenarios and comes to a verdict."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import onnx

from onnx_graft._errors import UsageError
from onnx_graft._verification.feeds import Step, TooLargeError, make_steps, step_from
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.jittered import Jittered
from onnx_graft._verification.measure import TOLERANCE, Measure
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.result import Comparison, Omission, Verification
from onnx_graft._verification.roles import dtype_of
from onnx_graft._verification.runtime import RefusedError, Runner, Runtime
from onnx_graft._verification.scenarios import Scenario, plan
from onnx_graft._verification.sizes import guesses
from onnx_graft._verification.widened import Widened

# So that a few random bits do not come out the same each time by chance.
DRAWS = 32
HALF_TOLERANCE = TOLERANCE[onnx.TensorProto.FLOAT16]
# Beyond this many tolerances, a loss of precision is a difference whatever its cause.
MOST_AMPLIFIED = 10
JITTERED_RUNS, NOISE_MARGIN, WIDEST_TOLERANCE = 3, 4, 0.5


@dataclass
class Case:
    scenario: Scenario
    steps: list[Step]
    expected: list[Arrays]


def compare_models(
    before: Model,
    after: Model,
    provider: str,
    feeds: Mapping[str, Arrays] | None = None,
    *,
    tolerate_approximations: bool = False,
) -> Verification:
    """Compare on `feeds`, by the names that they are shown under, or else on made-up inputs.

    With `tolerate_approximations`, an error is only measured if the result says that it has one.
    """
    for model in (before, after):
        for value in model.inputs.values():
            if not value.type.tensor_type.elem_type:
                return Verification("not-run", f'the input "{value.name}" is not a typed tensor')
    approximations = [
        entry
        for entry in after.assumptions
        if entry.fidelity == "approximate" and entry not in before.assumptions
    ]
    comparer = Comparer(before, after, provider, bool(approximations) and tolerate_approximations)
    result = comparer.run(feeds)
    if after.fixed_sizes != before.fixed_sizes:
        sizes = ", ".join(f"{name} = {size}" for name, size in after.fixed_sizes.items())
        result.notes.append(f"the result accepts only {sizes}")
    if not tolerate_approximations:
        result.notes += [f"{a.surgeon} is approximate: {a.message}" for a in approximations]
    if approximations and result.verdict == "same":
        result.verdict = "approximate"
    return result


class Comparer:
    def __init__(self, before: Model, after: Model, provider: str, only_measures: bool) -> None:
        self.before, self.after, self.provider = before, after, provider
        self.only_measures = only_measures
        self.interface = Interface(before, after)
        self.measure = Measure(self.interface)
        self.guesses = guesses(self.interface)
        self.widened = cache(partial(Widened, provider=provider))
        self.jittered = cache(partial(Jittered, provider=provider))
        self.result = Verification("same")
        self.random_outputs: set[str] = set()

    def run(self, feeds: Mapping[str, Arrays] | None) -> Verification:
        if missing := [n for n in self.before.outputs if n not in self.interface.output_names]:
            return Verification("different", f'the result has no output "{missing[0]}"')
        # One model is loaded at a time.
        try:
            cases = self.given_cases(feeds) if feeds else self.made_up_cases()
        except RefusedError as error:
            hint = "" if feeds or error.lacks_kernel else " (--feeds takes inputs that suit it)"
            return Verification("not-run", f"the original cannot be run: {error}{hint}")
        where = "it does not load"
        try:
            runtime, actual = Runtime(self.after, self.provider), []
            for case in cases:
                where = f"it fails in {case.scenario.name}"
                actual.append(self.play(self.after, runtime, case.steps))
            del runtime
        except RefusedError as error:
            if error.lacks_kernel:
                return Verification("not-run", f"the runtime lacks what the result needs: {error}")
            return Verification(
                "different", f"the original runs, but of the result {where}: {error}"
            )
        for case, outputs in zip(cases, actual, strict=True):
            self.compare_case(case, outputs)
        self.require_comparisons()
        return self.result

    def given_cases(self, feeds: Mapping[str, Arrays]) -> list[Case]:
        known = [*self.before.inputs, *self.after.inputs]
        for label, arrays in feeds.items():
            if unknown := [name for name in arrays if name not in known]:
                names = ", ".join(dict.fromkeys(known))
                raise UsageError(f'{label}: there is no input "{unknown[0]}"', f"there are {names}")
        runtime, cases = Runtime(self.before, self.provider), []
        for label, arrays in feeds.items():
            steps = [step_from(self.interface, arrays)]
            cases.append(Case(Scenario(label), steps, self.play(self.before, runtime, steps)))
        return cases

    def made_up_cases(self) -> list[Case]:
        runtime, cases, refusals = Runtime(self.before, self.provider), [], []
        scenarios, self.result.left_out = plan(self.interface)
        for scenario in scenarios:
            try:
                cases.append(self.accepted_case(runtime, scenario))
            except RefusedError as error:
                refusals.append(error)
                self.result.left_out.append(Omission(scenario.name, f"the original fails: {error}"))
                # Some exports take no batch, and can still be tried on the rest of a scenario.
                if scenario.batch > 1 and (alone := replace(scenario, batch=1)) not in scenarios:
                    scenarios.append(replace(alone, name=f"{scenario.name}, one row"))
        if not cases:
            raise refusals[0] if refusals else RefusedError(ValueError("no scenario suits it"))
        return cases

    def accepted_case(self, runtime: Runtime, scenario: Scenario) -> Case:
        """The scenario with the first guess at its sizes that the original accepts."""
        refusals, tried = [], []
        for guess in self.guesses:
            try:
                steps = make_steps(self.interface, scenario, guess)
                attempt = (guess is None, [array.shape for array in steps[0].feeds.values()])
                if attempt not in tried:
                    tried.append(attempt)
                    case = Case(scenario, steps, self.play(self.before, runtime, steps))
                    self.guesses = list(dict.fromkeys([None, guess, *self.guesses]))
                    return case
            except TooLargeError:
                continue
            except RefusedError as error:
                refusals.append(error)
        raise refusals[0]

    def play(self, model: Model, runner: Runner, steps: list[Step]) -> list[Arrays]:
        """Each step's outputs by the original's names. The model is fed its own caches."""
        is_result, interface = model is self.after, self.interface
        inputs = interface.input_names if is_result else {}
        outputs = {v: k for k, v in interface.output_names.items()} if is_result else {}
        history: list[Arrays] = []
        caches: Arrays = {}
        for step in steps:
            offered = {inputs.get(name, name): x for name, x in (step.feeds | caches).items()}
            feeds = {
                name: np.asarray(offered[name], dtype_of(value))
                for name, value in model.inputs.items()
                if name in offered
            }
            results = {outputs.get(name, name): x for name, x in runner.run(feeds).items()}
            caches = {
                found.name: results[found.present]
                for found in interface.inputs.values()
                if found.present and found.present in results
            }
            history.append(results)
        return history

    def compare(self, case: Case, expected: list[Arrays], actual: list[Arrays]) -> list[Comparison]:
        comparisons = []
        for name in self.before.outputs:
            errors = [
                error
                for step, want, got in zip(case.steps, expected, actual, strict=True)
                if (error := self.measure.error(name, want[name], got[name], step)) is not None
            ]
            if errors and name not in self.random_outputs:
                tolerance = self.measure.tolerance(name, expected[0][name], case.scenario)
                comparisons.append(Comparison(case.scenario.name, name, max(errors), tolerance))
        return comparisons

    def compare_case(self, case: Case, actual: list[Arrays]) -> None:
        comparisons = self.compare(case, case.expected, actual)
        is_open = self.result.verdict == "same" and not self.only_measures
        if is_open and not all(item.agrees for item in comparisons):
            self.find_random_outputs(case)
            comparisons = self.compare(case, case.expected, actual)
        if is_open and not all(item.agrees for item in comparisons):
            comparisons = (
                self.without_rounding(case, comparisons)
                or self.within_own_noise(case, comparisons)
                or self.without_faults(case)
                or comparisons
            )
        self.result.comparisons += comparisons
        if is_open and (first := next((item for item in comparisons if not item.agrees), None)):
            self.result.verdict = "different"
            self.result.problem = self.describe(first, case, actual)

    def find_random_outputs(self, case: Case) -> None:
        drawing = ("Random", "Bernoulli", "Multinomial", "Dropout")
        if any(op.startswith(drawing) for op in self.before.operators):
            runtime = Runtime(self.before, self.provider)
            for _ in range(DRAWS):
                again = self.compare(
                    case, case.expected, self.play(self.before, runtime, case.steps)
                )
                self.random_outputs |= {item.output for item in again if item.error}

    def agreement_on(
        self, runner_of: Callable[[Model], Runner], case: Case, note: str
    ) -> list[Comparison] | None:
        """The comparisons when the models are run another way, if they agree there."""
        try:
            played = [self.play(m, runner_of(m), case.steps) for m in (self.before, self.after)]
        except RefusedError:
            return None
        comparisons = self.compare(case, *played)
        has_nan = any((x != x).any() for outputs in played[0] for x in outputs.values())
        if has_nan or not all(item.agrees for item in comparisons):
            return None
        self.note(note)
        return comparisons

    def without_rounding(self, case: Case, found: list[Comparison]) -> list[Comparison] | None:
        """A trained model can amplify the rounding of half precision beyond any useful limit."""
        may_be_rounding = all(
            item.tolerance >= HALF_TOLERANCE and item.error <= MOST_AMPLIFIED * item.tolerance
            for item in found
            if not item.agrees
        )
        note = "where rounding in half precision passed the tolerance, both were run in float32"
        return self.agreement_on(self.widened, case, note) if may_be_rounding else None

    def within_own_noise(self, case: Case, found: list[Comparison]) -> list[Comparison] | None:
        """The comparisons with tolerances from the original's own sensitivity, if those hold."""
        if any(not item.agrees and item.error > WIDEST_TOLERANCE for item in found):
            return None
        noise: dict[str, float] = defaultdict(float)
        try:
            for _ in range(JITTERED_RUNS):
                moved = self.play(self.before, self.jittered(self.before), case.steps)
                for item in self.compare(case, case.expected, moved):
                    noise[item.output] = max(noise[item.output], item.error)
        except RefusedError:
            return None
        limits = {name: min(NOISE_MARGIN * x, WIDEST_TOLERANCE) for name, x in noise.items()}
        fitted = [
            item if item.agrees else replace(item, tolerance=limits.get(item.output, 0))
            for item in found
        ]
        if not all(item.agrees for item in fitted) or math.inf in noise.values():
            return None
        self.note("some tolerances were raised to what rounding alone does to the original")
        return fitted

    def note(self, note: str) -> None:
        if note not in self.result.notes:
            self.result.notes.append(note)

    def without_faults(self, case: Case) -> list[Comparison] | None:
        from onnx_graft._verification.reference import Reference, known_faults  # Slow to import.

        faults = known_faults(self.before, self.after)
        note = (
            "the models differ on this runtime but agree on ONNX's reference evaluator, which was "
            f"taken as the judge: the runtime is known to go wrong in {' or '.join(faults)}"
        )
        return self.agreement_on(Reference, case, note) if faults else None

    def describe(self, failure: Comparison, case: Case, actual: list[Arrays]) -> str:
        name = failure.output
        count, want, got = next(
            (index + 1, want[name], got[name])
            for index, (want, got) in enumerate(zip(case.expected, actual, strict=True))
            if (self.measure.error(name, want[name], got[name], case.steps[index]) or 0)
            > failure.tolerance
        )
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            gap = f"is {got.dtype}{list(got.shape)} and was {want.dtype}{list(want.shape)}"
        elif failure.tolerance == 0:
            gap = "has other elements"
        else:
            gap = f"is off by {failure.error:.1e} against a tolerance of {failure.tolerance:.1e}"
        step = f" at step {count}" if len(case.steps) > 1 else ""
        message = f'in {failure.scenario}{step}, "{name}" {gap}'
        if node_and_value := self.first_divergence(case.scenario, case.steps[:count]):
            node, self.result.divergence = node_and_value
            if self.result.divergence != name:
                message += (
                    f'; the first value to diverge is "{self.result.divergence}", from {node}'
                )
        return message

    def first_divergence(self, scenario: Scenario, steps: list[Step]) -> tuple[str, str] | None:
        """The result's operator and the name, among the values that both models have."""
        makers = {
            name: node.op_type for node in self.after.proto.graph.node for name in node.output
        }
        nodes = self.before.proto.graph.node
        shared = [name for node in nodes for name in node.output if name and name in makers]
        try:
            want, got = (
                self.play(model, Runtime(model, self.provider, exposing(model, shared)), steps)[-1]
                for model in (self.before, self.after)
            )
        except RefusedError:
            return None
        for name in shared:
            if name in want and name in got and want[name].shape == got[name].shape:
                error = self.measure.error(name, want[name], got[name], steps[-1]) or 0
                if error > self.measure.tolerance(name, want[name], scenario):
                    return makers[name], name
        return None

    def require_comparisons(self) -> None:
        compared = {item.output for item in self.result.comparisons} - self.random_outputs
        unjudged = [name for name in self.before.outputs if name not in compared]
        if unjudged and self.result.verdict == "same":
            cause = "random" if unjudged[0] in self.random_outputs else "NaN in every scenario"
            message = f'"{unjudged[0]}" cannot be compared, as in the original it is {cause}'
            self.result.verdict, self.result.problem = "not-run", message


def exposing(model: Model, names: list[str]) -> onnx.ModelProto:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    proto.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in model.outputs)
    return proto
