"""Times two pieces of work in turns, so that a busy machine slows both alike."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

FEWEST_TURNS = 3
SECONDS = 3.0


@dataclass(frozen=True)
class Timing:
    """The seconds of one call, as medians."""

    reference: float
    candidate: float

    @property
    def speed_up(self) -> float:
        return self.reference / self.candidate


def time_in_turns(
    reference: Callable[[], object], candidate: Callable[[], object], turns: int, calls: int
) -> Timing:
    """Takes at most that many turns of `calls` calls each, and fewer if they are slow."""
    taken: tuple[list[float], list[float]] = [], []
    deadline = time.perf_counter() + SECONDS
    for turn in range(turns):
        if turn >= FEWEST_TURNS and time.perf_counter() > deadline:
            break
        for work, times in zip((reference, candidate), taken, strict=True):
            for _ in range(calls):
                start = time.perf_counter()
                work()
                times.append(time.perf_counter() - start)
    return Timing(*map(statistics.median, taken))
