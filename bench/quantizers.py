"""Time graft's int4 beside cp, ONNX Runtime's quantiser and llama.cpp's, on the 1B geometry."""

import argparse
import subprocess
import sys
from pathlib import Path

from speed import DOCS, HERE, medians_in_turns, model_path
from speed_report import duration, replace_section, table
from workloads import ROWS


def commands(args: argparse.Namespace, output: Path) -> dict[str, list[str | Path]]:
    source, gguf = model_path(ROWS["int4"].model, args), args.models / "llama1b.gguf"
    if not gguf.exists():
        subprocess.run([args.python, HERE / "make_gguf.py", gguf], check=True)
    target = output / "model.onnx"
    return {
        "`cp`": ["cp", *source.parent.iterdir(), output],
        "graft": ["graft", "apply", source, "-o", target, *ROWS["int4"].flags.split()],
        "`llama-quantize --pure Q4_0`": [args.llama, "--pure", gguf, output / "q.gguf", "Q4_0"],
        "ONNX Runtime's `MatMulNBitsQuantizer`": [
            *(args.python, HERE / "peers.py", "matmul_nbits", source, target)
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", type=Path, default=HERE.parent / "out" / "bench", help="kept between runs")
    add("--python", default=sys.executable, help="one that has requirements/bench.txt")
    add("--llama", default="llama-quantize", help="the path of llama.cpp's quantiser")
    add("--runs", type=int, default=3)
    add("--write", action="store_true", help="put the results in docs/quantization.md")
    args = parser.parse_args()
    args.models = args.models.resolve()
    output = args.models / "output"
    medians = medians_in_turns(commands(args, output), output, args.runs)

    lines = [["Tool", "Time", "Times `cp`", "Peak memory"]]
    for tool, run in medians.items():
        ratio = run["seconds"] / medians["`cp`"]["seconds"]
        lines.append([tool, duration(run["seconds"]), f"{ratio:.2f}", f"{run['mib']:,.0f} MiB"])
    print(table(lines))
    if args.write:
        replace_section(DOCS / "quantization.md", "quantizers", table(lines))


if __name__ == "__main__":
    main()
