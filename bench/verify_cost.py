"""Time `graft apply --verify`, from the PATH, beside cp and beside the same run without it.

Memory is the peak of the largest process, which is the Python that runs the regions.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LLAMA_1B = (
    "--hidden 2048 --heads 32 --kv-heads 8 --ffn 8192 --vocab 128256 --positions 131072 "
    "--tie --dtype f16 --external"
)


def measure(command: list[str | Path]) -> dict[str, float]:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return {"seconds": time.perf_counter() - start, "mib": usage.ru_maxrss / 1024}


def write_decoder(folder: Path, layers: int) -> Path:
    folder.mkdir()
    maker = Path(__file__).with_name("make_decoder.py")
    flags = [*LLAMA_1B.split(), "--layers", str(layers)]
    subprocess.run([sys.executable, maker, folder / "model.onnx", *flags], check=True)
    return folder / "model.onnx"


def compare(model: Path, scratch: Path, provider: str, runs: int) -> None:
    out, report = scratch / "out", scratch / "report.json"
    apply: list[str | Path] = ["graft", "apply", model, "-o", out / model.name]
    apply += ["--execution_provider", provider]
    commands: dict[str, list[str | Path]] = {
        "cp": ["cp", "--reflink=never", *model.parent.glob(f"{model.name}*"), out],
        "apply": apply,
        "apply --verify": [*apply, "--verify", "--report", report],
    }
    samples: dict[str, list[dict[str, float]]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            out.mkdir()
            samples[name].append(measure(command))
            shutil.rmtree(out)

    whole, *regions = json.loads(report.read_text())["models"][0]["checks"]
    print(f"{model}: {whole['sites']} rewrites in {len(regions)} checks")
    seconds = {name: statistics.median(s["seconds"] for s in samples[name]) for name in commands}
    for name in commands:
        ratio, memory = seconds[name] / seconds["cp"], max(s["mib"] for s in samples[name])
        print(f"  {name:15} {seconds[name]:6.2f} s {ratio:5.1f} x cp {memory:6.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, action="append", help="in place of generated ones")
    parser.add_argument(
        "--layers", type=int, nargs="+", default=[4, 16], help="of Llama-3.2-1B's geometry"
    )
    parser.add_argument(
        "--execution_provider", default="cuda", help="its profile fuses float16 attention"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scratch", type=Path, help="a folder with room for the models")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.scratch) as folder:
        scratch = Path(folder)
        for model in args.model or [write_decoder(scratch / str(n), n) for n in args.layers]:
            compare(model, scratch, args.execution_provider, args.runs)


if __name__ == "__main__":
    main()
