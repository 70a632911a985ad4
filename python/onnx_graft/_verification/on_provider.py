"""Compares two models for an execution provider, and says where the CPU had to stand in for it.

The result runs on the provider and the original on the CPU, as a kernel that is wrong in both would
otherwise go unseen.
"""

from collections.abc import Callable
from typing import TypeAlias

from onnx_graft._verification.comparer import ORIGINAL_IS_REFUSED, RESULT_IS_REFUSED
from onnx_graft._verification.judge import MOST_AMPLIFIED
from onnx_graft._verification.providers import CPU, Provider, find
from onnx_graft._verification.result import Verification

Compare: TypeAlias = Callable[[str, str], Verification]
"""Takes the providers of the original and of the result."""


def agrees(result: Verification) -> bool:
    return result.verdict in ("same", "approximate")


def is_refused(result: Verification) -> bool:
    return result.problem.startswith(RESULT_IS_REFUSED)


def standing_in(compare: Compare, provider: Provider, reason: str) -> Verification:
    result = compare(CPU, CPU)
    if is_refused(result):  # It was not made for the CPU.
        result.verdict = "not-run"
    result.warnings.append(f"the CPU stood in for {provider.name}: {reason}")
    return result


def compare_for(named: str, compare: Compare) -> Verification:
    provider = find(named)
    if provider.name == CPU:
        return compare(CPU, CPU)
    if provider.absence:
        return standing_in(compare, provider, provider.absence)
    result = compare(CPU, named)
    if result.left_to_cpu and not result.provider:
        sizes = "; it needs fixed sizes" * provider.computes_in_half
        stood_in = standing_in(compare, provider, f"it takes none of the nodes{sizes}")
        stood_in.left_to_cpu = result.left_to_cpu
        return stood_in
    if not agrees(result):
        return second_opinion(named, compare, result)
    return completed_on_cpu(compare, result) if provider.is_limited else result


def second_opinion(named: str, compare: Compare, first: Verification) -> Verification:
    """The provider may fail the original as it fails the result, or the CPU may be at fault."""
    provider, both = find(named), compare(named, named)
    if agrees(both):
        if first.verdict == "different":
            both.warnings.append(
                f"both models agree on {provider}, but there even the original is not what it is "
                f"on the CPU: {first.problem}"
            )
        return completed_on_cpu(compare, both) if provider.is_limited else both
    if first.verdict == "not-run" and both.verdict == "different":
        return both
    fails_original = both.problem.startswith(ORIGINAL_IS_REFUSED)
    if first.verdict == "inconclusive" or (fails_original and not first.comparisons):
        return standing_in(compare, provider, (both if fails_original else first).problem)
    if first.verdict == "different" and not is_refused(first):
        is_near = all(c.error <= MOST_AMPLIFIED * c.tolerance for c in first.comparisons)
        if provider.computes_in_half and is_near and first.comparisons:
            reason = f"rounding to float16 may be all that differs there: {first.problem}"
            return standing_in(compare, provider, reason)
        on_cpu = compare(CPU, CPU)
        if on_cpu.verdict == "different" and not is_refused(on_cpu):
            return on_cpu
        if agrees(on_cpu):
            first.problem += ". On the CPU the two agree, so the provider's kernel differs"
    first.problem = f"on {provider}, {first.problem}"
    return first


def completed_on_cpu(compare: Compare, result: Verification) -> Verification:
    """Adds the scenarios, and the tolerance, that the provider cannot be held to."""
    on_cpu = compare(CPU, CPU)
    if on_cpu.verdict == "not-run" or is_refused(on_cpu):
        result.notes.append("the CPU cannot run both models, so only ordinary inputs were tried")
        return result
    if not agrees(on_cpu):
        return on_cpu
    result.comparisons += [
        item.renamed(f"{item.scenario}, on the CPU") for item in on_cpu.comparisons
    ]
    result.left_out += [each for each in on_cpu.left_out if each not in result.left_out]
    result.notes += [note for note in on_cpu.notes if note not in result.notes]
    return result
