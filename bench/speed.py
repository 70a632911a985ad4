"""Time graft, from the PATH, beside cp and other tools. docs/performance.md has the method."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from peers import PEERS
from speed_report import Results, peer_tables, replace_section, target_table
from workloads import MODELS, ROWS

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"
RESULTS = HERE / "speed.json"
PLOT = "performance.svg"
LONGEST_RUN = 600
OUT_OF_MEMORY = ("memoryerror", "bad_alloc", "allocate", "out of memory")


def model_path(name: str, args: argparse.Namespace) -> Path:
    folder: Path = args.models / name
    if not folder.exists():
        print(f"writing {folder}", file=sys.stderr)
        script, *flags = MODELS[name].split()
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        command = [args.python, HERE / script, partial / "model.onnx", *flags]
        subprocess.run(command, cwd=args.models, check=True)
        partial.rename(folder)
        os.sync()  # Or writing it out would slow the first runs.
    return folder / "model.onnx"


def measure(command: list[str | Path], log: Path, seconds: float) -> dict[str, Any]:
    """One whole process. A child's peak memory starts at its parent's, so this one stays small."""
    with log.open("w") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output, start_new_session=True)
        cap = threading.Timer(seconds, os.killpg, (child.pid, signal.SIGKILL))
        cap.daemon = True
        cap.start()
        try:
            _, status, usage = os.wait4(child.pid, 0)
        except KeyboardInterrupt:
            os.killpg(child.pid, signal.SIGKILL)
            raise
        wall = time.perf_counter() - start
        cap.cancel()
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode == 0:
        cpu = usage.ru_utime + usage.ru_stime
        return {"seconds": wall, "cpu_seconds": cpu, "mib": usage.ru_maxrss / 1024}
    if wall >= seconds:
        return {"failure": f"over {seconds:g} s"}
    said = log.read_text(errors="replace")
    print(f"{' '.join(map(str, command))} failed:\n{said[-500:]}", file=sys.stderr)
    starved = any(sign in said.lower() for sign in OUT_OF_MEMORY)
    return {"failure": "out of memory" if starved else "failed"}


def medians_in_turns(
    commands: dict[str, list[str | Path]], output: Path, count: int
) -> dict[str, dict[str, float]]:
    """Each command writes into `output`, which is removed after it."""
    runs: dict[str, list[dict[str, float]]] = {tool: [] for tool in commands}
    for _ in range(count):
        for tool, command in commands.items():
            output.mkdir()
            try:
                run = measure(command, output / "log", LONGEST_RUN)
            finally:
                shutil.rmtree(output)
            if "failure" in run:
                raise SystemExit(f"{tool}: {run['failure']}")
            runs[tool].append(run)
    return {
        tool: {key: statistics.median(run[key] for run in own) for key in own[0]}
        for tool, own in runs.items()
    }


def run_once(row: str, tool: str, args: argparse.Namespace) -> dict[str, Any]:
    source = model_path(ROWS[row].model, args)
    scratch = args.models / "output"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    # --reuse_weights needs the input under the output's folder.
    target = (args.models if tool == "graft" else scratch) / "output.onnx"
    command: list[str | Path]
    if tool == "cp":
        command = ["cp", *source.parent.iterdir(), scratch]
    elif tool == "graft":
        command = ["graft", "apply", source, "-o", target, *ROWS[row].flags.split()]
    else:
        command = ["prlimit", f"--data={args.memory_cap << 30}", "--core=0", args.python]
        command += [HERE / "peers.py", tool, source, target]
    try:
        return measure(command, scratch / "log", args.time_cap)
    finally:
        for path in (target, Path(f"{target}.data")):
            path.unlink(missing_ok=True)
        shutil.rmtree(scratch)


def run_row(row: str, args: argparse.Namespace) -> dict[str, Any]:
    own = [tool for tool in ("cp", "graft") if tool in args.tools]
    samples: dict[str, list[dict[str, Any]]] = {tool: [] for tool in args.tools}
    run_once(row, "cp", args)  # Brings the input into the page cache.
    for turn in range(max(args.runs, args.peer_runs)):
        tools = own * (turn < args.runs)
        tools += [tool for tool in args.tools if tool in PEERS and turn < args.peer_runs]
        for tool in tools[:: -1 if turn % 2 else 1]:
            samples[tool].append(run_once(row, tool, args))

    def median(runs: list[dict[str, Any]]) -> dict[str, Any]:
        failed = [run for run in runs if "failure" in run]
        if failed:
            return failed[0]
        return {key: round(statistics.median(run[key] for run in runs), 4) for key in runs[0]}

    files = model_path(ROWS[row].model, args).parent.iterdir()
    return {
        "bytes": sum(path.stat().st_size for path in files),
        "runs": args.runs,
        "load": round(os.getloadavg()[0], 1),
        "tools": {tool: median(runs) for tool, runs in samples.items()},
    }


def publish(results: Results, section: str, args: argparse.Namespace) -> None:
    stored = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    merged = stored[section] = stored.get(section, {}) | results
    RESULTS.write_text(json.dumps(stored, indent=1) + "\n")
    if section == "targets":
        body = target_table(merged)
    else:
        subprocess.run([args.python, HERE / "speed_plot.py", RESULTS, DOCS / PLOT], check=True)
        body = f"![CPU time and peak memory of each tool]({PLOT})\n\n{peer_tables(merged)}"
    replace_section(DOCS / "performance.md", section, body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--rows", nargs="+", choices=ROWS, default=[row for row in ROWS if "8b" not in row])
    add("--peers", nargs="*", choices=PEERS, help="also run these, or with no names all")
    add("--models", type=Path, default=HERE.parent / "out" / "bench", help="kept between runs")
    add("--python", default=sys.executable, help="one that has requirements/bench.txt")
    add("--runs", type=int, default=5, help="of graft and of cp")
    add("--peer_runs", type=int, default=3)
    add("--time_cap", type=float, default=120, help="seconds for one run")
    add("--memory_cap", type=int, default=12, help="GiB for a peer")
    add("--write", action="store_true", help="put the results in docs/performance.md")
    args = parser.parse_args()
    args.models = args.models.resolve()
    peers = [] if args.peers is None else args.peers or list(PEERS)
    args.tools = ["cp", "graft", *peers]

    results = {}
    for row in args.rows:
        results[row] = run_row(row, args)
        print(row, json.dumps(results[row]["tools"]), file=sys.stderr)
    print((peer_tables if peers else target_table)(results))
    if args.write:
        publish(results, "peers" if peers else "targets", args)


if __name__ == "__main__":
    main()
