"""Times models that take turns on ONNX Runtime's CPU provider, at its default optimisation."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

Arrays = dict[str, Any]
# Where a model's weights land in memory moves its speed by several percent, so each is reloaded.
LOADS, FEWEST_TURNS = 3, 5


def load(path: Path, on_one_core: bool) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1 if on_one_core else 0
    # Several models are loaded at once, and idle ones must not spin on the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return ort.InferenceSession(path, options, ["CPUExecutionProvider"])


def run(runtime: Any, feeds: Arrays) -> Any:
    return runtime.run(None, {value.name: feeds[value.name] for value in runtime.get_inputs()})[0]


def take_turns(
    paths: Sequence[Path], work: Mapping[str, Arrays], seconds: float, on_one_core: bool
) -> dict[str, Any]:
    """For each work, the seconds that each model took in each turn."""
    clock = time.thread_time if on_one_core else time.perf_counter
    rng = np.random.default_rng(0)
    turns: dict[str, list[Any]] = {title: [] for title in work}
    for _ in range(LOADS):
        runtimes = {at: load(paths[at], on_one_core) for at in rng.permutation(len(paths))}
        for title, feeds in work.items():
            for runtime in runtimes.values():
                run(runtime, feeds)
            taken: list[Any] = []
            while len(taken) < FEWEST_TURNS or np.sum(taken) < seconds / LOADS:
                taken.append(np.zeros(len(paths)))
                for at in rng.permutation(len(paths)):
                    start = clock()
                    run(runtimes[at], feeds)
                    taken[-1][at] = clock() - start
            turns[title] += taken
        del runtimes
    return {title: np.array(taken) for title, taken in turns.items()}


def cells(turns: Any) -> list[str]:
    """The first model's time, and the median of each other's speed-up over it within a turn."""
    ratios = np.median(turns[:, :1] / turns[:, 1:], axis=0)
    return [f"{np.median(turns[:, 0]) * 1000:.1f} ms", *(f"{ratio:.2f}" for ratio in ratios)]


def print_row(*row: str, is_head: bool = False) -> None:
    print("| " + " | ".join(row) + " |", flush=True)
    if is_head:
        print("|---" * len(row) + "|")
