"""Time graft's int4 beside cp, ONNX Runtime's quantiser and llama.cpp's, on the 1B geometry."""

import argparse
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

from speed import DOCS, HERE, measure, model_path
from speed_report import duration, replace_section, table
from workloads import ROWS

TIME_CAP = 600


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
    tools = commands(args, output)

    runs: dict[str, list[dict[str, float]]] = {tool: [] for tool in tools}
    for _ in range(args.runs):
        for tool, command in tools.items():
            output.mkdir()
            try:
                run = measure(command, output / "log", TIME_CAP)
            finally:
                shutil.rmtree(output)
            if "failure" in run:
                raise SystemExit(f"{tool}: {run['failure']}")
            runs[tool].append(run)

    def median(tool: str, key: str) -> float:
        return statistics.median(run[key] for run in runs[tool])

    lines = [["Tool", "Time", "Times `cp`", "Peak memory"]]
    for tool in tools:
        seconds = median(tool, "seconds")
        ratio = seconds / median("`cp`", "seconds")
        lines.append([tool, duration(seconds), f"{ratio:.2f}", f"{median(tool, 'mib'):,.0f} MiB"])
    print(table(lines))
    if args.write:
        replace_section(DOCS / "quantization.md", "quantizers", table(lines))


if __name__ == "__main__":
    main()
