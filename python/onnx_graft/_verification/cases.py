"""Finds inputs that the original accepts in each scenario, and records what it makes of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from onnx_graft._errors import UsageError
from onnx_graft._verification import branches, lengths, tables
from onnx_graft._verification.feeds import Step, TooLargeError, make_steps, step_from
from onnx_graft._verification.interface import POSITIONS_ASSUMED, Interface
from onnx_graft._verification.model import Arrays
from onnx_graft._verification.playing import Case, play
from onnx_graft._verification.result import Omission
from onnx_graft._verification.roles import Axis, Role
from onnx_graft._verification.runtime import RefusedError, Runtime
from onnx_graft._verification.scenarios import Scenario, fitted, plan
from onnx_graft._verification.sizes import TIED, Guess, guesses

SWEPT_BATCH, SWEPT_LENGTH = 4, 32
FEW_DRAWS, MOST_DRAWS = 4, 256


class Cases:
    def __init__(self, interface: Interface, provider: str, effort: float) -> None:
        """`effort` scales how long an input may be, and is 1 by default."""
        self.interface, self.effort = interface, effort
        self.runtime = Runtime(interface.before, provider)
        self.guesses = guesses(interface)
        self.found: list[Case] = []
        self.left_out: list[Omission] = []
        self.notes: list[str] = []
        self.starved: list[str] = []
        """The ordinary scenarios in which the original ran out of memory."""
        is_new = all(entry.code != branches.CODE for entry in interface.before.assumptions)
        assumes_branch = is_new and branches.CODE in interface.assumed
        self.branches = branches.Branches(interface, provider) if assumes_branch else None

    def play(self, steps: list[Step]) -> list[Arrays]:
        return play(self.interface, self.interface.before, self.runtime, steps)

    def add_given(self, feeds: Mapping[str, Arrays]) -> None:
        for label, arrays in feeds.items():
            steps = [step_from(self.interface, arrays)]
            self.found.append(Case(Scenario(label), steps, self.play(steps)))

    def add_made_up(self, with_probes: bool) -> None:
        scenarios, self.left_out = plan(self.interface)
        refusals = []
        for scenario in scenarios:
            if scenario.is_probe and not with_probes:
                continue
            try:
                self.found.append(self.accepted(scenario))
            except RefusedError as error:
                refusals.append(error)
                self.leave_out(scenario, error)
                # Some exports take no batch, and can still be tried on the rest of a scenario.
                if scenario.batch > 1 and (alone := replace(scenario, batch=1)) not in scenarios:
                    scenarios.append(replace(alone, name=f"{scenario.name}, one row"))
        if not self.found:
            raise refusals[0] if refusals else RefusedError(ValueError("no scenario suits it"))
        if with_probes:
            budget = lengths.budget_of(self.interface, self.found[0], self.effort)
            for ladder in lengths.ladders(self.interface, budget, self.found[0]):
                self.add_first_accepted(ladder)
            self.note_lengths_not_reached()
            self.add_table_rows(budget.prompt * self.found[0].steps[0].real.size)
        if self.branches:
            self.found = [case for case in self.found if self.takes_assumed_branch(case)]
        if not self.found:
            raise RefusedError(ValueError(f"no scenario meets the assumption {branches.CODE}"))

    def leave_out(self, scenario: Scenario, error: RefusedError) -> None:
        if error.lacks_memory:
            self.left_out.append(Omission(scenario.name, "the original runs out of memory"))
            if not scenario.is_probe and scenario.values is None:
                self.starved.append(scenario.name)
        elif not scenario.is_probe:
            self.left_out.append(Omission(scenario.name, f"the original fails: {error}"))

    def takes_assumed_branch(self, case: Case) -> bool:
        if self.branches and not self.branches.hold_in(case.steps):
            reason = f"assumes {branches.CODE}"
            self.left_out.append(Omission(case.scenario.name, reason, by_assumption=True))
            return False
        return True

    def add_first_accepted(self, ladder: Sequence[Scenario]) -> bool:
        for scenario in ladder:
            if not scenario.rows and any(case.scenario == scenario for case in self.found):
                return True
            try:
                self.found.append(self.accepted(scenario))
                return True
            except RefusedError as error:
                self.leave_out(scenario, error)
        return False

    def accepted(self, scenario: Scenario) -> Case:
        """The scenario with the first guess at its sizes that the original accepts."""
        refusals: list[RefusedError] = []
        tried: list[object] = []
        for guess in self.guesses:
            try:
                case = self.played(scenario, guess, tried)
            except TooLargeError:
                continue
            except MemoryError as error:
                raise RefusedError(error) from error
            except RefusedError as error:
                if error.lacks_memory:
                    raise
                refusals.append(error)
                continue
            if case:
                # From here on, what is refused is the scenario and not the sizes.
                if not self.found:
                    self.guesses = list(dict.fromkeys([guess, None, *TIED]))
                return case
        raise refusals[0] if refusals else RefusedError(ValueError("its inputs are too large"))

    def played(self, scenario: Scenario, guess: Guess, tried: list[object]) -> Case | None:
        """The draws that the original accepts. None if the same sizes have been tried."""
        case, refusal = Case(scenario, [], []), None
        for draw in range(scenario.draws):
            steps = make_steps(self.interface, scenario, guess, draw)
            if draw == 0:
                attempt = (guess is None, [array.shape for array in steps[0].feeds.values()])
                if attempt in tried:
                    return None
                tried.append(attempt)
            try:
                case.expected += self.play(steps)
                case.steps += steps
            except RefusedError as error:
                if scenario.values is None or error.lacks_memory:
                    raise
                refusal = error
        if refusal and not case.steps:
            raise refusal
        return case

    def note_lengths_not_reached(self) -> None:
        interface, steps = self.interface, [step for case in self.found for step in case.steps]
        reached = max(max([*step.real.shape, *step.free_sizes.values()]) for step in steps)
        room = interface.longest or math.inf
        if beyond := [size for size in interface.compared_lengths if reached < size < room]:
            self.notes.append(
                f"a length is compared with {min(beyond)}, but none beyond {reached} was tried"
            )

    def add_table_rows(self, budget: float) -> None:
        """`budget` is in tokens."""
        interface = self.interface
        roles = {Role.INDICES} | (
            set() if interface.assumed & POSITIONS_ASSUMED else {Role.POSITIONS}
        )
        bounds = {n: f.bound for n, f in interface.inputs.items() if f.bound and f.role in roles}
        if not bounds:
            return
        known = [case.scenario for case in self.found]
        length = min(SWEPT_LENGTH, max(scenario.lengths[0] for scenario in known))
        has_batch = any(scenario.batch > 1 for scenario in known) and budget > SWEPT_BATCH * length
        wide = Scenario("table rows", SWEPT_BATCH if has_batch else 1, (length,), is_probe=True)
        if not interface.having(Axis.NEW):
            wide = replace(wide, lengths=known[0].lengths)
        for scenario in (fitted(wide, interface), replace(known[0], name=wide.name, is_probe=True)):
            if scenario and self.sweep(scenario, bounds, budget):
                return

    def sweep(self, scenario: Scenario, bounds: Mapping[str, int], most_tokens: float) -> bool:
        try:
            step = make_steps(self.interface, scenario, self.guesses[0])[0]
        except TooLargeError:
            return False
        most_draws = int(max(1, min(MOST_DRAWS, most_tokens / step.real.size)))
        rows: dict[str, Sequence[int]] = {}
        draws, notes = 1, []
        for name, bound in bounds.items():
            size = max(1, step.feeds[name].size)
            needed, rows[name] = math.ceil(bound / size), range(bound - 1, -1, -1)
            if needed > min(FEW_DRAWS, most_draws) and (suspects := self.suspects(name, bound)):
                needed, rows[name] = min(FEW_DRAWS, most_draws), suspects
            elif needed > most_draws:
                needed = most_draws
                rows[name] = range(bound - 1, -1, -math.ceil(bound / (needed * size)))
                notes.append(f'"{name}" took only {len(rows[name])} of its {bound} values')
            draws = max(draws, needed)
        if is_added := self.add_first_accepted([replace(scenario, rows=rows, draws=draws)]):
            self.notes += notes
        return is_added

    def suspects(self, name: str, bound: int) -> list[int]:
        interface = self.interface
        before = tables.signatures(interface.before, name, bound)
        after = tables.signatures(interface.after, interface.input_names.get(name, ""), bound)
        return [] if before is None or after is None else tables.rows_by_suspicion(before, after)


def require_known_inputs(interface: Interface, feeds: Mapping[str, Arrays]) -> None:
    known = [*interface.before.inputs, *interface.after.inputs]
    for label, arrays in feeds.items():
        if unknown := [name for name in arrays if name not in known]:
            names = ", ".join(dict.fromkeys(known))
            raise UsageError(f'{label}: there is no input "{unknown[0]}"', f"there are {names}")
