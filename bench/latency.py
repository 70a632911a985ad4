"""What a user gains: latency on ONNX Runtime's CPU provider at its default optimisation level.

    latency.py FOLDER/smollm2.dynamo FOLDER/bert.optimum ...
    latency.py --genai HuggingFaceTB/SmolLM2-135M-Instruct

The folders come from export_checkpoints.py. Beside each export this writes the results of graft's
cpu profile and of the peers, unless a peer's is there, and prints a Markdown table of speed-ups
over the export: ratios of the medians of interleaved runs. A result that does not compute what
the export does is not timed.

With --genai, the models generate text in ONNX Runtime GenAI, and the speed-ups are over the
packages that its model builder makes of the same checkpoint.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

Arrays = dict[str, Any]
PEERS = ("onnxscript", "ort.transformers")
COLUMNS = ("graft", "graft, shared cache", *PEERS)
PROMPT, PAST = 128, 2000
# GPT-2 has 1,024 positions.
SHORT_PAST = {"gpt2": 1000}
# What onnxruntime.transformers has to be told: a model type, the heads and the hidden size.
HINTS = {
    "smollm2": ("gpt2", 9, 576),
    "gpt2": ("gpt2", 12, 768),
    "bert": ("bert", 12, 768),
    "vit": ("vit", 12, 768),
    "minilm": ("bert", 12, 384),
}


def run_peer(peer: str, family: str, source: str, target: str) -> None:
    if peer == "onnxscript":
        import onnx_ir
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        model, _ = optimize_for_ort(onnx_ir.load(source))
        onnx_ir.save(model, target, external_data=Path(target).name + ".data")
    else:
        from onnxruntime.transformers.optimizer import optimize_model

        result = optimize_model(source, *HINTS[family], opt_level=0)
        result.save_model_to_file(target, use_external_data_format=True)


def prepare(folder: Path, work: Path) -> dict[str, Path]:
    source = folder / "model.onnx"
    paths = {tool: work / folder.name / f"{tool}.onnx" for tool in ("graft", *PEERS)}
    command = ["graft", "apply", source, "-o", paths["graft"], "--execution_provider", "cpu"]
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
    for peer in PEERS:
        log = paths[peer].with_suffix(".log")
        if not log.exists():
            with log.open("w") as out:
                words = [__file__, "--peer", peer, folder.name.split(".")[0], source, paths[peer]]
                subprocess.run(
                    [sys.executable, *map(str, words)], check=False, stdout=out, stderr=out
                )
    return {"export": source, **paths}


def make_feeds(runtime: Any, new: int, past: int) -> Arrays:
    rng = np.random.default_rng(0)
    feeds = {
        "input_ids": rng.integers(1000, 2000, (1, new)),
        "attention_mask": np.ones((1, past + new), np.int64),
        "position_ids": np.arange(past, past + new)[None],
        "token_type_ids": np.zeros((1, new), np.int64),
        "pixel_values": rng.standard_normal((1, 3, 224, 224), np.float32),
    }
    for value in runtime.get_inputs():
        if value.name.startswith("past_key_values"):
            shape = (1, value.shape[1], past, value.shape[3])
            feeds[value.name] = rng.standard_normal(shape, np.float32) / 4
    return feeds


def stepper(runtime: Any, feeds: Arrays, shared: bool) -> Callable[[], Any]:
    """One run with bound buffers, so that no tool pays for copies to or from numpy."""
    binding, held = runtime.io_binding(), {}
    for value in runtime.get_inputs():
        array = feeds[value.name]
        if shared and value.name.startswith("past_key_values"):
            array = np.pad(array, [(0, 0), (0, 0), (0, PROMPT), (0, 0)])
        held[value.name] = ort.OrtValue.ortvalue_from_numpy(array)
        binding.bind_ortvalue_input(value.name, held[value.name])

    def step() -> Any:
        for value in runtime.get_outputs():
            if shared and value.name.startswith("present"):
                binding.bind_ortvalue_output(
                    value.name, held[value.name.replace("present", "past_key_values")]
                )
            else:
                binding.bind_output(value.name)
        runtime.run_with_iobinding(binding)
        return binding.get_outputs()[0].numpy()

    return step


def has_shareable_cache(path: Path) -> bool:
    nodes = onnx.load(path, load_external_data=False).graph.node
    readers = {n.op_type for n in nodes if any(i.startswith("past_key_values") for i in n.input)}
    return readers == {"GroupQueryAttention"}


def measure(runtimes: dict[str, Any], feeds: Arrays, seconds: float) -> list[str]:
    steps, cells = {}, {}
    expected = stepper(runtimes["export"], feeds, False)()
    for tool, runtime in runtimes.items():
        try:
            step = stepper(runtime, feeds, "shared" in tool)
            if np.abs(step() - expected).max() <= 1e-3 * np.abs(expected).max():
                steps[tool] = step
            else:
                cells[tool] = "wrong"
        except Exception:  # ONNX Runtime's errors share no narrower base class.
            cells[tool] = "broken"
    times: dict[str, list[float]] = {tool: [] for tool in steps}
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline or len(times["export"]) < 9:
        for tool, step in steps.items():
            start = time.perf_counter()
            step()
            times[tool].append(time.perf_counter() - start)
    base = statistics.median(times["export"])
    cells |= {tool: f"{base / statistics.median(taken):.2f}" for tool, taken in times.items()}
    return [f"{base * 1000:.1f} ms", *(cells.get(tool, "-") for tool in COLUMNS)]


def load(path: Path) -> Any:
    options = ort.SessionOptions()
    # Several models are loaded at once, and idle ones must not spin on the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception:
        return None


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--work", type=Path, default=Path("out/latency"), help="for the results")
    parser.add_argument("--seconds", type=float, default=8, help="to spend on each row")
    genai = parser.add_argument_group("in GenAI")
    genai.add_argument("--genai", metavar="CHECKPOINT", help="a model id or a folder")
    genai.add_argument("--precision", action="append", choices=("fp32", "int4"), help="or both")
    genai.add_argument("--also", action="append", type=Path, help="another int4 package to time")
    genai.add_argument("--one_core", action="store_true", help="take the CPU time of one thread")
    args = parser.parse_args()
    if bool(args.folders) == bool(args.genai):
        parser.error("give either folders or --genai")
    if args.genai:
        from latency_genai import report

        results, precisions = args.work / Path(args.genai).name, args.precision or ("fp32", "int4")
        report(args.genai, precisions, args.also or (), results, args.one_core)
        return
    ort.set_default_logger_severity(4)
    print("| " + " | ".join(("Model", "Work", "Export", *COLUMNS)) + " |\n" + "|---" * 7 + "|")
    for folder in args.folders:
        paths = prepare(folder, args.work)
        runtimes = {tool: load(path) for tool, path in paths.items()}
        work = {"one input": (PROMPT, 0)}
        if any(value.name.startswith("past") for value in runtimes["export"].get_inputs()):
            past = SHORT_PAST.get(folder.name.split(".")[0], PAST)
            work = {f"prompt of {PROMPT}": (PROMPT, 0), f"decode after {past}": (1, past)}
            if has_shareable_cache(paths["graft"]):
                runtimes["graft, shared cache"] = runtimes["graft"]
        for title, (new, past) in work.items():
            cells = measure(runtimes, make_feeds(runtimes["export"], new, past), args.seconds)
            print("| " + " | ".join((folder.name, title, *cells)) + " |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        run_peer(*sys.argv[2:])
    else:
        main()
