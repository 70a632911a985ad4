"""The scenarios that try long inputs, as far as that is affordable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from onnx_graft._verification.interface import POSITIONS_ASSUMED, Interface
from onnx_graft._verification.playing import Case
from onnx_graft._verification.roles import Axis
from onnx_graft._verification.scenarios import LONGEST_PROMPT, Scenario, fitted

# Attention over a prompt is quadratic. It goes further only to pass a size that a graph mentions.
USUAL_LENGTH, USUAL_PROMPT, USUAL_PROMPT_WITH_CACHE = 4101, 1031, 259
LONGEST_ATTENDED, LONGEST = 4200, 1 << 18
# A model is light if it could take a prompt this many times the usual one.
LIGHT = 8
FALLBACKS = (131, 35)
MOST_ROWS = 1024
MOST_EXACT, MOST_SYMBOLS, MOST_FALLBACKS = 6, 3, 3
# For one scenario: multiplications by weights, bytes of inputs and outputs, and bytes of caches.
MOST_WORK, MOST_BYTES, MOST_CACHE_BYTES = 6e10, 48 << 20, 96 << 20
# A convolutional model applies its weights about once for this many pixels or samples.
SAMPLES_PER_TOKEN = 128
# Windows and patches commonly need a multiple of this.
ROUND = 8

Ladder = list[Scenario]
"""The first of these that the original accepts is used."""


@dataclass(frozen=True)
class Budget:
    """How many times as large as an ordinary step one may be."""

    prompt: float
    cache: float


def budget_of(interface: Interface, case: Case, effort: float) -> Budget:
    """`case` is an ordinary one, which shows what a token costs."""
    step, outputs = case.steps[0], case.expected[0]
    arrays = (*step.feeds.values(), *outputs.values())
    size = sum(x.nbytes for x in arrays)
    caches = sum(outputs[f.present].nbytes for f in interface.inputs.values() if f.present)
    tokens = step.real.size
    if not caches and "Conv" in interface.before.operators:
        tokens = max(tokens, max(x.size for x in arrays) // SAMPLES_PER_TOKEN)
    prompt = min(
        MOST_BYTES / max(size, 1), MOST_WORK / max(interface.before.weight_count * tokens, 1)
    )
    lengths = {step.real.shape[1], *step.free_sizes.values()} - {1}
    if any(x.shape[1:].count(length) > 1 for x in outputs.values() for length in lengths):
        prompt = min(prompt, math.sqrt(MOST_BYTES / max(size, 1)))  # It grows with the square.
    return Budget(effort * prompt, effort * MOST_CACHE_BYTES / max(caches or size, 1))


def descending(interface: Interface, usual: int, most: float) -> list[int]:
    """Beyond all that the models mention, then the mentioned sizes, which may be their limits."""
    most = int(min(most, interface.longest or LONGEST))
    mentioned = sorted((size for size in interface.mentioned_sizes if size <= most), reverse=True)
    first = min(most, max([usual, *(size + 3 for size in mentioned[:1])]))
    # A table of positions may set its first two rows aside.
    limits = [size - spare for size in mentioned[:MOST_FALLBACKS] for spare in (0, 2)]
    lengths = {length for length in (first, *limits, *FALLBACKS) if ROUND < length <= first}
    return sorted(lengths, reverse=True)


def token_ladders(interface: Interface, budget: Budget, ordinary: int) -> Iterator[Ladder]:
    def prompt(length: int) -> Scenario:
        return Scenario(f"length {length}", lengths=(length,))

    def cached(length: int) -> Scenario:
        return Scenario(f"length {length} with a cache", lengths=(3, 1), past=length - 4)

    has_past = interface.has_past and interface.fixed(Axis.PAST) is None
    usual, longest_cache = USUAL_LENGTH, budget.cache * ordinary
    affordable = longest_prompt = 0 if interface.fixed(Axis.NEW) else budget.prompt * ordinary
    if interface.attends:
        is_light = not has_past or affordable > LIGHT * USUAL_PROMPT
        usual = USUAL_PROMPT if is_light else USUAL_PROMPT_WITH_CACHE
        affordable = min(affordable, LONGEST_ATTENDED)
        longest_prompt = min(affordable, usual) if has_past else affordable
    yield list(map(prompt, descending(interface, usual, longest_prompt)))
    if has_past:
        yield list(map(cached, descending(interface, USUAL_LENGTH, longest_cache)))
    for size, is_telling in exact_sizes(interface):
        if size < (affordable if is_telling else longest_prompt):
            yield from ([prompt(length)] for length in (size, size + 1))
            if size >= (interface.longest or LONGEST) and not interface.assumed & POSITIONS_ASSUMED:
                yield [replace(prompt(size + 1), repeats_positions=True, may_be_refused=True)]
        if has_past and LONGEST_PROMPT < size < longest_cache:
            yield [cached(size + 1)]


def exact_sizes(interface: Interface) -> list[tuple[int, bool]]:
    return list(interface.compared_lengths.items())[:MOST_EXACT]


def batch_ladders(interface: Interface, budget: Budget, case: Case) -> Iterator[Ladder]:
    """Nothing tells which axis a compared size is that of, so it may be the number of rows."""
    for size, is_telling in exact_sizes(interface):
        if is_telling and size < min(budget.prompt, MOST_ROWS):
            for rows in (size, size + 1):
                yield [Scenario(f"batch of {rows}", rows, case.scenario.lengths[:1])]


def symbol_ladders(interface: Interface, budget: Budget, case: Case) -> Iterator[Ladder]:
    """One symbol at a time, as the sizes of an image multiply."""

    def stretching(symbols: list[str], size: int) -> Scenario:
        name = " = ".join(f"axis {s[1:]}" if s.startswith("#") else s for s in symbols)
        return Scenario(f"{name} = {size}", stretched=dict.fromkeys(symbols, size))

    free = case.steps[0].free_sizes
    stride = max((found.window.stride for found in interface.inputs.values()), default=1)
    for symbol, ordinary in list(free.items())[:MOST_SYMBOLS]:
        usual, most = USUAL_LENGTH, budget.prompt * ordinary
        if interface.attends:
            users = [found for found in interface.inputs.values() if symbol in found.dims]
            is_side = any(len(free.keys() & set(found.dims)) > 1 for found in users)
            usual = USUAL_PROMPT // (2 * ROUND if is_side else 1)
            most = min(most, 4 * usual * (1 if is_side else stride))
        sizes = [size for size in descending(interface, usual, most) if size > ordinary]
        rounded = [-(-size // ROUND) * ROUND for size in sizes[:1]]
        ladder = [stretching([symbol], size) for size in (*sizes[:1], *rounded, *sizes[1:])]
        # Symbols that have to be equal can only grow together.
        if symbol == next(iter(free)) and len(free) > 1 and ordinary < FALLBACKS[-1]:
            ladder.append(stretching(list(free), FALLBACKS[-1]))
        yield ladder
        for size, _ in exact_sizes(interface):
            if size < most:
                yield from ([stretching([symbol], near)] for near in (size, size + 1))


def ladders(interface: Interface, budget: Budget, case: Case) -> Iterator[Ladder]:
    found = list(symbol_ladders(interface, budget, case))
    if interface.having(Axis.NEW, Axis.TOTAL, Axis.PAST):
        found += token_ladders(interface, budget, case.steps[0].real.shape[1])
    if not interface.fixed(Axis.BATCH):
        found += batch_ladders(interface, budget, case)
    for ladder in found:
        fitting = (fitted(replace(scenario, is_probe=True), interface) for scenario in ladder)
        yield [scenario for scenario in fitting if scenario]
