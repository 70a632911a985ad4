"""What a verification found, and how it is shown."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

Verdict = Literal["same", "approximate", "inconclusive", "not-run", "different"]
EXIT_STATUS: dict[Verdict, int] = {
    "same": 0,
    "approximate": 0,
    "inconclusive": 4,
    "not-run": 4,
    "different": 3,
}
"""From the best verdict to the worst."""


@dataclass(frozen=True)
class Comparison:
    """The largest error of one output over the steps of one scenario."""

    scenario: str
    output: str
    error: float
    tolerance: float

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance

    def renamed(self, scenario: str) -> "Comparison":
        return replace(self, scenario=scenario)


@dataclass(frozen=True)
class Omission:
    """A scenario that was not compared."""

    scenario: str
    reason: str
    by_assumption: bool = False

    def __str__(self) -> str:
        return f"{self.scenario} ({self.reason})"


def severity(comparison: Comparison) -> float:
    if comparison.tolerance == 0:
        return math.inf if comparison.error else -1
    return comparison.error / comparison.tolerance


def printable(text: str) -> str:
    """Names in a model are arbitrary, and must not steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass
class Verification:
    """The outcome of comparing two models. `str()` gives what `graft verify` prints.

    Attributes:
        verdict: "same"; "approximate" if the outputs agree here, but the result records a rewrite
            that changes numbers by design; "different"; "inconclusive" if they were run, but the
            comparison proves too little; or "not-run".
        problem: The first difference, or why nothing could be run or concluded.
        divergence: The first inner value that differs, if one was found.
        comparisons: One for each scenario and output.
        left_out: The scenarios that an assumption excludes, or that the original cannot run.
        notes: What else bears on the verdict.
        components: For two packages, the outcome of each model by its path.
        provider: The execution provider that ran nodes of the result; empty if the CPU ran all.
        left_to_cpu: The operators of the result that the provider left to the CPU.
        warnings: That the CPU stood in for the provider, or that the provider is not to be trusted.
    """

    verdict: Verdict
    problem: str = ""
    divergence: str | None = None
    comparisons: list[Comparison] = field(default_factory=list)
    left_out: list[Omission] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    components: dict[str, "Verification"] = field(default_factory=dict)
    provider: str = ""
    left_to_cpu: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.verdict == "same"

    @property
    def exit_status(self) -> int:
        return EXIT_STATUS[self.verdict]

    @property
    def worst(self) -> Comparison | None:
        return max(self.comparisons, key=severity, default=None)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _lines(self) -> Iterator[str]:
        for name, component in self.components.items():
            yield name
            yield from (f"  {line}" for line in component._lines())
        yield from table(self.comparisons)
        yield from (f"left out: {omission}" for omission in self.left_out)
        yield from (f"note: {note}" for note in self.notes)
        if self.provider:
            yield f"note: {placement(self.provider, self.left_to_cpu)}"
        yield from (f"warning: {warning}" for warning in self.warnings)
        scenarios = len({comparison.scenario for comparison in self.comparisons})
        agreement = f"all outputs agree in {scenarios} scenario{'s' * (scenarios != 1)}"
        detail = self.problem or (agreement if scenarios else "")
        yield f"{self.verdict}: {detail}" if detail else self.verdict


def placement(provider: str, left_to_cpu: Iterable[str]) -> str:
    left = ", ".join(sorted(left_to_cpu))
    return f"run on {provider}" + f", where the CPU stood in for {left}" * bool(left)


def table(comparisons: list[Comparison]) -> Iterator[str]:
    """Outputs that agree and differ only by a layer's number share a row, with the worst error."""
    groups: dict[tuple[str, str, bool], list[Comparison]] = {}
    for item in comparisons:
        key = (item.scenario, re.sub(r"\d+", "*", item.output), item.agrees)
        groups.setdefault(key, []).append(item)
    rows, previous = [("scenario", "output", "error", "tolerance", "")], None
    for (scenario, pattern, agrees), group in groups.items():
        worst = max(group, key=severity)
        output = worst.output if len(group) == 1 else f"{pattern} ({len(group)})"
        numbers = (f"{worst.error:.1e}", f"{worst.tolerance:.1e}")
        rows.append((scenario * (scenario != previous), output, *numbers, "DIFFERS" * (not agrees)))
        previous = scenario
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    for scenario, output, error, tolerance, mark in rows if groups else ():
        yield f"{scenario:{first}}  {output:{second}}  {error:>7}  {tolerance:>9}  {mark}".rstrip()
