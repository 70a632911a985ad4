"""Time `graft capture` to int4 beside GenAI's model builder, on random checkpoints."""

import argparse
import subprocess
import sys
from pathlib import Path

from speed import DOCS, HERE, medians_in_turns
from speed_report import duration, replace_section, table

BUILDER = "1B, GenAI's model builder"


def checkpoint(geometry: str, args: argparse.Namespace) -> Path:
    folder: Path = args.models / f"checkpoint-{geometry}"
    if not (folder / "model.safetensors.index.json").exists():
        subprocess.run([args.python, HERE / "make_checkpoint.py", geometry, folder], check=True)
    return folder


def commands(args: argparse.Namespace, output: Path) -> dict[str, list[str | Path]]:
    builder = [args.python, "-m", "onnxruntime_genai.models.builder", "-i", checkpoint("1b", args)]
    builder += ["-o", output, "-c", output / "cache", "-p", "int4", "-e", "cpu"]
    found = {BUILDER: [*builder, "--extra_options", "hf_token=false"]}
    for geometry in args.geometries:
        graft = [args.python, "-m", "onnx_graft", "capture", "-m", checkpoint(geometry, args)]
        graft += ["-o", output, "--precision", "int4", "--execution_provider", "cpu"]
        found[f"{geometry.upper()}, graft with `--no_verify`"] = [*graft, "--no_verify"]
        found[f"{geometry.upper()}, graft"] = graft
        found[f"{geometry.upper()}, graft with `--exporter torch`"] = [*graft, "--exporter=torch"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--models", type=Path, default=HERE.parent / "out" / "bench", help="kept between runs")
    add(
        "--python", default=sys.executable, help="one that has requirements/integration/capture.txt"
    )
    add("--geometries", nargs="+", default=["1b"], choices=["1b", "8b"])
    add("--runs", type=int, default=3)
    add("--write", action="store_true", help="put the results in docs/capture.md")
    args = parser.parse_args()
    output = args.models.resolve() / "output"
    medians = medians_in_turns(commands(args, output), output, args.runs)

    lines = [["Checkpoint and tool", "Time", "Times as fast as the builder", "Peak memory"]]
    for tool, run in medians.items():
        ratio = f"{medians[BUILDER]['seconds'] / run['seconds']:.1f}" * tool.startswith("1B")
        lines.append([tool, duration(run["seconds"]), ratio, f"{run['mib']:,.0f} MiB"])
    print(table(lines))
    if args.write:
        replace_section(DOCS / "capture.md", "capture", table(lines))


if __name__ == "__main__":
    main()
