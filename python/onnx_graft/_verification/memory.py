"""Bounds the memory that a comparison takes, by the system's limit on a process's data."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from onnx_graft._errors import UsageError

DEFAULT = 2 << 30
VARIABLE = "GRAFT_VERIFY_MEMORY"
UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}
# While it loads, the runtime holds a weight as a message, as a tensor, and packed for its kernel.
COPIES_WHILE_LOADING = 4
# Each of the runtime's threads reserves a stack, of which it touches next to nothing.
STACK = 8 << 20


@dataclass
class Bound:
    """The process may hold `base`, and beside it the largest model that has been loaded."""

    set_limit: Callable[[int], None]
    base: int
    weights: int = 0

    def enforce(self, extra: int = 0) -> None:
        self.set_limit(self.base + self.weights + extra)


bounds: list[Bound] = []


def budget_from(size: int | str | None) -> int:
    """Bytes, from a number or a text such as "4GiB" or "500MB"."""
    text = str(os.environ.get(VARIABLE, DEFAULT) if size is None else size)
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", text.lower())
    if not match or not float(match[1]):
        raise UsageError(f"{text!r} is no amount of memory", "write it as in 4GiB or 500MB")
    return int(float(match[1]) * (1024 if match[3] else 1000) ** UNITS[match[2] or ""])


def shortage(budget: int) -> str:
    return (
        f"it needs more than {budget / (1 << 30):.3g} GiB of memory beside the weights "
        f"(--max_memory or {VARIABLE} allows more)"
    )


def in_use() -> int:
    """0 where the system does not tell."""
    status = Path("/proc/self/status")
    is_known = sys.platform == "linux" and status.exists()
    held = re.search(r"VmData:\s*(\d+) kB", status.read_text()) if is_known else None
    return int(held[1]) * 1024 if held else 0


@contextmanager
def bounded(budget: int) -> Iterator[None]:
    """Allocations beyond the budget fail, in the runtime as in numpy. Only Linux can do that."""
    if bounds or not (held := in_use()):
        yield
        return
    import resource

    old, hard = resource.getrlimit(resource.RLIMIT_DATA)

    def set_limit(size: int) -> None:
        lowest = size if old == resource.RLIM_INFINITY else min(size, old)
        resource.setrlimit(resource.RLIMIT_DATA, (lowest, hard))

    bounds.append(Bound(set_limit, held + budget))
    bounds[0].enforce()
    try:
        yield
    finally:
        bounds.clear()
        resource.setrlimit(resource.RLIMIT_DATA, (old, hard))


@contextmanager
def loading(weight_bytes: int) -> Iterator[None]:
    """What a model takes as it is loaded does not count against the budget."""
    if not bounds:
        yield
        return
    bound, held = bounds[0], in_use()
    most = COPIES_WHILE_LOADING * weight_bytes + STACK * (os.cpu_count() or 1)
    bound.enforce(most)
    try:
        yield
    finally:
        bound.weights = max(bound.weights, min(most, in_use() - held))
        bound.enforce()


@contextmanager
def holding(weight_bytes: int) -> Iterator[None]:
    """For weights that stay in memory beside those of the model that is running."""
    for bound in bounds:
        bound.base += weight_bytes
        bound.enforce()
    try:
        yield
    finally:
        for bound in bounds:
            bound.base -= weight_bytes
            bound.enforce()
