"""Generation in ONNX Runtime GenAI, beside the packages of GenAI's own model builder."""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai
from latency_turns import LOADS, cells

PASTS = (500, 2000)
TURNS, TOKENS_IN_A_TURN = 6, 6
GRAFT_FLAGS = {"fp32": [], "int4": ["--precision", "int4"]}

Clock = Callable[[], float]


def call(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), check=False, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-2000:]}")


def prepare(checkpoint: str, precision: str, work: Path) -> list[Path]:
    """The builder's package, and graft's two. What graft does not make is kept between runs."""
    export, builder = work / "export", work / f"builder-{precision}"
    if not (export / "genai_config.json").exists():
        call("graft", "capture", "-m", checkpoint, "-o", export, "--precision", "fp32")
    if not (builder / "genai_config.json").exists():
        source = ["-i" if Path(checkpoint).is_dir() else "-m", checkpoint, "-c", work / "cache"]
        target = ["-o", builder, "-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        call(sys.executable, "-m", "onnxruntime_genai.models.builder", *source, *target)
    fused, short = work / f"graft-{precision}", work / f"graft-{precision}-last-position"
    for stale in filter(Path.exists, (fused, short)):
        shutil.rmtree(stale)
    flags = ["--execution_provider", "cpu", *GRAFT_FLAGS[precision]]
    call("graft", "apply", export, "-o", fused, *flags)
    call("graft", "apply", fused, "-o", short, "--surgeons", "LastPositionLogits", "--strict")
    return [builder, fused, short]


def load(package: Path, threads: int | None) -> Any:
    config = genai.Config(str(package))
    if threads:
        decoder = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": decoder}}))
    return genai.Model(config)


def start(model: Any) -> Any:
    """A generator that will not stop early."""
    options, longest = genai.GeneratorParams(model), max(PASTS) + (TURNS + 1) * TOKENS_IN_A_TURN
    options.set_search_options(min_length=longest, max_length=longest)
    return genai.Generator(model, options)


def fill_to(generator: Any, length: int) -> None:
    missing = length - len(generator.get_sequence(0))
    generator.append_tokens(np.random.default_rng(0).integers(1000, 2000, missing, np.int32))
    generator.generate_next_token()


def timed(clock: Clock, work: Callable[..., object], *arguments: object) -> float:
    before = clock()
    work(*arguments)
    return clock() - before


def token_time(clock: Clock, generator: Any) -> float:
    return statistics.median(
        timed(clock, generator.generate_next_token) for _ in range(TOKENS_IN_A_TURN)
    )


def measure(models: Sequence[Any], clock: Clock) -> Iterator[tuple[str, list[float]]]:
    """The seconds that each model takes in one turn, with the title of the work."""
    generators = [start(model) for model in models]
    for past in PASTS:
        prompt_times = [timed(clock, fill_to, each, past) for each in generators]
        if past == PASTS[0]:
            yield f"prompt of {past}", prompt_times
        for _ in range(TURNS):
            yield f"decode after {past}", [token_time(clock, each) for each in generators]


def turns_of(packages: Sequence[Path], on_one_core: bool) -> dict[str, list[Any]]:
    """Each package is in another place of the order each time that they are loaded."""
    clock, turns = time.process_time if on_one_core else time.perf_counter, defaultdict(list)
    for shift in range(LOADS):
        order = np.roll(np.arange(len(packages)), shift).tolist()
        models = [load(packages[index], 1 if on_one_core else None) for index in order]
        for title, times in measure(models, clock):
            turns[title].append(np.roll(times, -shift))
        del models
    return turns


def report(
    checkpoint: str,
    precisions: Sequence[str],
    others: Sequence[Path],
    work: Path,
    on_one_core: bool,
) -> None:
    columns = ["Precision", "Work", "Model builder", "graft", "graft, last position"]
    columns += [package.name for package in others]
    print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
    for precision in precisions:
        packages = [*prepare(checkpoint, precision, work), *(others if precision == "int4" else ())]
        for title, turns in turns_of(packages, on_one_core).items():
            row = [precision, title, *cells(np.array(turns))]
            print("| " + " | ".join(row + ["-"] * (len(columns) - len(row))) + " |", flush=True)
