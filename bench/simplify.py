"""Simplify real models with graft, from the PATH, and with onnxslim and onnxsim.

export_for_simplify.py gathers the models. docs/simplify.md has the method. It exits with 1 if graft
leaves more nodes than the better peer, or takes more than a tenth of the faster one's CPU time.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from speed import DOCS, HERE, LONGEST_RUN, measure
from speed_report import replace_section, table

FILES = {
    "Piper voice": "piper/model.onnx",
    "Kokoro": "kokoro/model.onnx",
    "detr-resnet-50": "detr-resnet-50/model.onnx",
    "wav2vec2": "wav2vec2/model.onnx",
    "whisper-tiny encoder": "whisper-tiny/encoder_model.onnx",
    "whisper-tiny decoder": "whisper-tiny/decoder_model_merged.onnx",
    "t5-small encoder": "t5-small/encoder_model.onnx",
    "t5-small decoder": "t5-small/decoder_model_merged.onnx",
    "MiniLM": "minilm/model.onnx",
    "resnet50": "resnet50/model.onnx",
}
PEERS = ("onnxslim", "onnxsim")
MOST_OF_PEERS_TIME = 0.1
# In a process of its own, as a child's peak memory starts at its parent's.
COUNT_NODES = """
import sys, onnx
def count(graph):
    return sum(1 + sum(count(a.g) for a in node.attribute) for node in graph.node)
print(count(onnx.load(sys.argv[1], load_external_data=False).graph))
"""


def count_nodes(model: Path) -> int:
    return int(subprocess.check_output([sys.executable, "-c", COUNT_NODES, model]))


def run_tool(tool: str, source: Path, runs: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        target = Path(folder) / "out.onnx"
        command: list[str | Path] = [sys.executable, HERE / "peers.py", tool, source, target]
        if tool == "graft":
            command = ["graft", "apply", source, "-o", target, "--surgeons", "Simplify"]
        measured = []
        for _ in range(runs):
            target.unlink(missing_ok=True)
            measured.append(measure(command, Path(folder) / "log", LONGEST_RUN))
            if "failure" in measured[-1]:
                raise SystemExit(f"{tool} on {source}: {measured[-1]['failure']}")
        medians = {key: statistics.median(run[key] for run in measured) for key in measured[0]}
        return medians | {"nodes": count_nodes(target)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, help="the folder that export_for_simplify.py filled")
    parser.add_argument("--runs", type=int, default=3, help="of graft; the median counts")
    parser.add_argument("--peer_runs", type=int, default=1)
    parser.add_argument("--write_docs", action="store_true")
    args = parser.parse_args()

    lines = [["Model", "Nodes before", "Nodes after", "CPU seconds", "Share", "Peak MiB"]]
    missed = []
    for name, file in FILES.items():
        source = args.models / file
        own = run_tool("graft", source, args.runs)
        peers = [run_tool(peer, source, args.peer_runs) for peer in PEERS]
        share = own["cpu_seconds"] / min(peer["cpu_seconds"] for peer in peers)
        if share > MOST_OF_PEERS_TIME or own["nodes"] > min(peer["nodes"] for peer in peers):
            missed.append(name)
        nodes, seconds, memory = (
            " / ".join(format(run[key], spec) for run in (own, *peers))
            for key, spec in (("nodes", ","), ("cpu_seconds", ".2f"), ("mib", ",.0f"))
        )
        lines.append([name, f"{count_nodes(source):,}", nodes, seconds, f"{share:.0%}", memory])
        print(*lines[-1], sep=" | ", flush=True)
    if args.write_docs:
        replace_section(DOCS / "simplify.md", "peers", table(lines))
    if missed:
        print(f"missed on {', '.join(missed)}", file=sys.stderr)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
