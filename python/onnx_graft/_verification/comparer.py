"""Takes two models through the scenarios and comes to a verdict."""

from collections.abc import Mapping
from dataclasses import replace

from onnx_graft._verification import memory
from onnx_graft._verification.adapter_faults import KnownFaults
from onnx_graft._verification.cases import Cases, require_known_inputs
from onnx_graft._verification.evidence import Evidence
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.judge import Judge, Ruling, agree
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.playing import Case, play
from onnx_graft._verification.providers import CPU, Providers, find
from onnx_graft._verification.result import Omission, Verification
from onnx_graft._verification.runtime import RefusedError, Runtime
from onnx_graft._verification.stages import exposing

# Agreement within a wider tolerance proves nothing.
WEAKEST_TOLERANCE = 0.1
RESULT_IS_REFUSED = "the original runs, but the result"
ORIGINAL_IS_REFUSED = "the original cannot be run"


def is_given(name: str, feeds: Mapping[str, Arrays]) -> bool:
    return bool(feeds) and all(name in arrays for arrays in feeds.values())


class Comparer:
    def __init__(
        self, before: Model, after: Model, providers: Providers, only_measures: bool, budget: int
    ) -> None:
        self.before, self.after, self.providers = before, after, providers
        self.is_limited = find(providers.after).is_limited
        self.only_measures, self.budget = only_measures, budget
        self.interface = Interface(before, after)
        self.judge = Judge(self.interface, providers)
        self.result = Verification("same")
        self.doubts: list[str] = []
        self.faults: list[str] = []
        """Those of the provider that kept a scenario from it."""

    def run(self, feeds: Mapping[str, Arrays]) -> Verification:
        interface = self.interface
        missing = [name for name in self.before.outputs if name not in interface.output_names]
        if missing and interface.is_changed and not interface.output_names:
            return Verification("not-run", "the result has given up every output of the original")
        if missing and not interface.is_changed:
            return Verification("different", f'the result has no output "{missing[0]}"')
        self.result.notes += [f'the result gives up the output "{name}"' for name in missing]
        require_known_inputs(self.interface, feeds)
        # One model is loaded at a time.
        try:
            cases = self.cases_of_original(feeds)
        except RefusedError as error:
            if error.lacks_memory:
                raise
            hint = "" if feeds or error.lacks_kernel else " (--feeds takes inputs that suit it)"
            return Verification("not-run", f"{ORIGINAL_IS_REFUSED}: {error}{hint}")
        if not cases:
            return Verification("inconclusive", self.faults[0])
        where, played, failure = f"{RESULT_IS_REFUSED} does not load", [], ""
        try:
            runtime = Runtime(self.after, self.providers.after)
            if not self.is_on_its_provider(runtime):
                return replace(self.result, verdict="not-run")
            for case in cases:
                where = f"{RESULT_IS_REFUSED} fails in {case.scenario.name}"
                if outputs := self.outputs_of_result(runtime, case):
                    found = self.judge.compare(case, case.expected, outputs)
                    played.append((case, found, [] if agree(found) else outputs))
            del runtime
        except RefusedError as error:
            if error.lacks_memory:
                raise
            if error.lacks_kernel:
                return Verification("not-run", f"the runtime lacks what the result needs: {error}")
            failure = f"{where}: {error}"
        for case, found, outputs in played:
            is_open = self.result.verdict != "different" and not self.only_measures
            if outputs and is_open:
                self.record(self.ruling_on(case, outputs), case, outputs)
            else:
                self.result.comparisons += found
        if self.result.verdict != "different" and failure:
            self.result.verdict, self.result.problem = "different", failure
        if self.result.verdict != "different":
            self.require_proof(cases)
        elif unknown := [name for name in interface.unknown_inputs() if not is_given(name, feeds)]:
            self.result.verdict = "inconclusive"
            self.result.problem = (
                f'the outputs differ, but nothing tells what the new input "{unknown[0]}" must '
                "hold (--feeds takes it)"
            )
        return self.result

    def cases_of_original(self, feeds: Mapping[str, Arrays]) -> list[Case]:
        cases = Cases(self.interface, self.providers.before, self.budget / memory.DEFAULT)
        if feeds:
            cases.add_given(feeds)
        else:
            cases.add_made_up(with_probes=not self.only_measures and not self.is_limited)
        self.result.left_out += cases.left_out
        self.result.notes += cases.notes
        self.doubts += [f"in {name}, {memory.shortage(self.budget)}" for name in cases.starved]
        known = KnownFaults(self.interface, self.providers.after)
        faults = [known.in_case(case) for case in cases.found]
        self.faults = list(dict.fromkeys(filter(None, faults)))
        self.result.notes += [f"some scenarios were left to the CPU, as {x}" for x in self.faults]
        return [case for case, fault in zip(cases.found, faults, strict=True) if not fault]

    def is_on_its_provider(self, runtime: Runtime) -> bool:
        """Records where the nodes of the result went. False if the provider took none."""
        if self.providers.after == CPU:
            return True
        taken, left = runtime.placement()
        self.result.provider = str(find(self.providers.after)) if taken else ""
        self.result.left_to_cpu = sorted(left)
        return bool(taken) or not left

    def outputs_of_result(self, runtime: Runtime, case: Case) -> list[Arrays]:
        try:
            return play(self.interface, self.after, runtime, case.steps)
        except RefusedError as error:
            if case.scenario.may_be_refused and not error.lacks_memory:
                self.result.left_out.append(Omission(case.scenario.name, "the result refuses it"))
                return []
            if not error.lacks_memory:
                raise
        self.doubts.append(f"in {case.scenario.name}, {memory.shortage(self.budget)}")
        return []

    def ruling_on(self, case: Case, outputs: list[Arrays]) -> Ruling:
        try:
            return self.judge.rule(case, outputs)
        except (MemoryError, RefusedError) as error:
            if isinstance(error, RefusedError) and not error.lacks_memory:
                raise
        self.doubts.append(
            f"in {case.scenario.name}, the outputs are apart, and to find out why, "
            + memory.shortage(self.budget)
        )
        return Ruling("same")

    def record(self, ruling: Ruling, case: Case, outputs: list[Arrays]) -> None:
        result, name = self.result, case.scenario.name
        if ruling.verdict == "inconclusive":
            result.left_out.append(Omission(name, ruling.remark))
            # At extreme values many a model is all noise, which says nothing against the others.
            if case.scenario.values not in ("huge", "whole range"):
                self.doubts.append(f"in {name}, {ruling.remark}")
            return
        result.comparisons += ruling.comparisons
        if ruling.remark and ruling.remark not in result.notes:
            result.notes.append(ruling.remark)
        if ruling.verdict == "different":
            result.verdict, result.problem = "different", self.describe(ruling, case, outputs)

    def describe(self, ruling: Ruling, case: Case, actual: list[Arrays]) -> str:
        failure = next(item for item in ruling.comparisons if not item.agrees)
        name = failure.output
        errors = [
            self.judge.measure.error(name, [want[name]], [got[name]], [step]) or 0
            for step, want, got in zip(case.steps, case.expected, actual, strict=True)
        ]
        index = next(i for i, x in enumerate(errors) if x > failure.tolerance or x == max(errors))
        want, got = case.expected[index][name], actual[index][name]
        if (want.dtype, want.shape) != (got.dtype, got.shape):
            gap = f"is {got.dtype}{list(got.shape)} and was {want.dtype}{list(want.shape)}"
        elif failure.tolerance == 0:
            gap = "has other elements"
        else:
            gap = f"is off by {failure.error:.1e} against a tolerance of {failure.tolerance:.1e}"
        step = f" at step {index + 1}" if len(case.scenario.lengths) > 1 else ""
        message = f'in {failure.scenario}{step}, "{name}" {gap}'
        if self.judge.differs_only_at_padding(case, actual):
            message += ", though only at padded positions, which no recorded assumption frees"
        if stage := ruling.stage:
            self.result.divergence = stage.value
            fed = "with every stage fed the original's values"
            return f'{message}; {fed}, "{stage.value}" is off by {stage.error:.1e}'
        self.result.divergence = value = self.first_divergence(case, index)
        if value and value != name:
            maker = self.after.makers[value].op_type
            message += f'; the first value to diverge is "{value}", from {maker}'
        return message

    def first_divergence(self, case: Case, index: int) -> str | None:
        """Among the values that both models have."""
        made = {name for node in self.after.proto.graph.node for name in node.output if name}
        shared = [x for node in self.before.proto.graph.node for x in node.output if x in made]
        start = max(i for i in range(index + 1) if case.steps[i].is_first)
        steps, measure = case.steps[start : index + 1], self.judge.measure
        try:
            want, got = (
                play(self.interface, m, Runtime(m, provider, exposing(m, shared)), steps)[-1]
                for m, provider in zip((self.before, self.after), self.providers, strict=True)
            )
            for name in shared:
                if name in want and name in got and want[name].shape == got[name].shape:
                    error = measure.error(name, [want[name]], [got[name]], steps[-1:]) or 0
                    if error > measure.tolerance(name, want[name], case.scenario, steps[-1]):
                        return str(name)
        except (MemoryError, RefusedError):
            pass
        return None

    def require_proof(self, cases: list[Case]) -> None:
        result, random = self.result, self.judge.random_outputs
        compared = {item.output for item in result.comparisons} - random
        unjudged = [name for name in self.judge.outputs if name not in compared]
        if unjudged and (unjudged[0] in random or not self.doubts):
            cause = "random" if unjudged[0] in random else "NaN in every scenario"
            message = f'"{unjudged[0]}" cannot be compared, as in the original it is {cause}'
            result.verdict, result.problem = "not-run", message
            return
        proved = {c.output for c in result.comparisons if c.tolerance <= WEAKEST_TOLERANCE}
        self.doubts += [
            f'the rounding of "{name}" needs a tolerance that would let a mistake pass'
            for name in sorted(compared - proved)
        ]
        if not self.only_measures and not self.is_limited and not self.doubts:
            evidence = Evidence(self.judge.measure, self.providers.before, cases)
            self.doubts += filter(None, map(evidence.doubt_about, self.judge.outputs))
        if self.doubts:
            result.verdict, result.problem = "inconclusive", self.doubts[0]
