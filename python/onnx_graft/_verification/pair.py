"""Prepares two models for their comparison, and sets its outcome beside what the result records."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass

from onnx_graft._verification import draws, memory
from onnx_graft._verification.accuracy import at_full_accuracy, is_coarse
from onnx_graft._verification.comparer import Comparer
from onnx_graft._verification.model import Arrays, Model
from onnx_graft._verification.on_provider import compare_for
from onnx_graft._verification.providers import CPU, Providers
from onnx_graft._verification.result import Verification
from onnx_graft._verification.runtime import RefusedError
from onnx_graft._verification.unquantized import unquantized
from onnx_graft._verification.weights import quantized_nodes

ROUNDED_WEIGHTS = "rounded-weights"


def compare_models(
    before: Model,
    after: Model,
    provider: str,
    feeds: Mapping[str, Arrays] | None = None,
    *,
    tolerate_approximations: bool = False,
    is_region: bool = False,
    max_memory: int | str | None = None,
) -> Verification:
    """Compare on `feeds`, by the names that they are shown under, or else on made-up inputs.

    With `tolerate_approximations`, an error is only measured if the result says that it has one.
    But a region whose weights were rounded is held to the error that their format allows.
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
    budget = memory.budget_from(max_memory)
    rounds = is_region and any(entry.code == ROUNDED_WEIGHTS for entry in approximations)

    def compare(first: str, second: str) -> Verification:
        providers = Providers(first, second)
        request = Request(providers, feeds or {}, budget, bool(approximations), rounds)
        return request.within_budget(before, after, tolerate_approximations)

    result = compare_for(provider, compare)
    if after.fixed_sizes != before.fixed_sizes:
        sizes = ", ".join(f"{name} = {size}" for name, size in after.fixed_sizes.items())
        result.notes.append(f"the result accepts only {sizes}")
    if not tolerate_approximations:
        result.notes += [f"{a.surgeon} is approximate: {a.message}" for a in approximations]
    if approximations and result.verdict == "same":
        result.verdict = "approximate"
    return result


@dataclass(frozen=True)
class Request:
    providers: Providers
    feeds: Mapping[str, Arrays]
    budget: int
    is_approximate: bool
    """Whether the result says so."""
    only_rounds_weights: bool

    def within_budget(self, before: Model, after: Model, tolerates: bool) -> Verification:
        # What the libraries of another provider take cannot be foreseen.
        try:
            with memory.bounded(self.budget) if self.providers.after == CPU else nullcontext():
                return self.compare(before, after, tolerates)
        except (MemoryError, RefusedError) as error:
            is_other = isinstance(error, RefusedError) and not error.lacks_memory
            cause = f"the comparison failed: {error}" if is_other else memory.shortage(self.budget)
            return Verification("not-run", cause)

    def run(self, before: Model, after: Model, only_measures: bool = False) -> Verification:
        coarse = [model for model in (before, after) if is_coarse(model) and not only_measures]
        with memory.holding(sum(model.weight_bytes for model in coarse)):
            first, second = (at_full_accuracy(m) if m in coarse else m for m in (before, after))
            comparer = Comparer(first, second, self.providers, only_measures, self.budget)
            result = comparer.run(self.feeds)
        if coarse:
            result.notes.append("accuracy_level was set to 0 for the comparison")
        if len(coarse) == 1 and result.verdict == "same":
            side = "original" if coarse == [before] else "result"
            result.verdict = "approximate"
            result.problem = f"only the {side} lets its kernels round, and nothing else differs"
        return result

    def compare(self, before: Model, after: Model, tolerates: bool) -> Verification:
        with memory.holding(draws.bytes_copied(before, after)):
            return self.with_same_draws(draws.Draws(before, after), tolerates)

    def with_same_draws(self, drawn: draws.Draws, tolerates: bool) -> Verification:
        before, after, result = drawn.before, drawn.after, None
        if self.only_rounds_weights:
            with memory.holding(4 * before.weight_bytes):
                result = self.held_to_format(before, after)
        elif self.is_approximate and tolerates:
            result = self.run(before, after, only_measures=True)
        elif quantized_nodes(after):
            with memory.holding(2 * before.weight_bytes):
                result = self.apart_from_quantization(before, after)
        if result is None:
            result = self.run(before, after)
        if drawn.exist:
            result.notes.append(draws.NOTE)
        if drawn.may_be_mismatched and result.verdict == "different":
            result.verdict = "inconclusive"
            result.problem += ", but nothing tells which of their random draws belong together"
        return result

    def held_to_format(self, before: Model, after: Model) -> Verification:
        measured = self.run(before, after, only_measures=True)
        if measured.verdict in ("different", "not-run"):
            return measured
        restored = unquantized(before, after) or after
        if len(quantized_nodes(restored)) > len(quantized_nodes(before)):
            return Verification("different", "a weight has moved further than its format allows")
        rest = self.run(before, restored)
        return measured if rest.verdict in ("same", "approximate") else rest

    def apart_from_quantization(self, before: Model, after: Model) -> Verification | None:
        """None unless the result has quantised some of the original's weights."""
        if not (restored := unquantized(before, after)):
            return None
        measured = self.run(before, after, only_measures=True)
        if measured.verdict in ("different", "not-run") or not (worst := measured.worst):
            return measured
        if worst.agrees:
            return None
        result = self.run(before, restored)
        count, strangers = len(restored.held), quantized_nodes(restored)
        result.notes.append(
            f"the original's weights were put back in place of {count} quantised ones, which are "
            "roundings of them; the table shows that comparison"
        )
        if strangers and not quantized_nodes(before):
            name = strangers[0].output[0]
            result.notes.append(f'the weight behind "{name}" is no rounding of the original\'s')
        loss = f'quantisation moves "{worst.output}" by up to {worst.error:.1e}'
        if result.verdict in ("same", "approximate"):
            result.verdict = "approximate" if self.is_approximate else "different"
            result.problem = f"{loss}, and nothing else differs"
        else:
            result.notes.append(loss)
        return result
