"""Draw graft beside its peers: speed_plot.py RESULTS.json OUTPUT.svg."""

import json
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from peers import PEERS
from workloads import ROWS

TOOLS = ["graft", *PEERS]
FIGURES = {"cpu_seconds": "CPU seconds", "mib": "Peak memory, MiB"}


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())["peers"]
    names = [name for name in ROWS if name in results]
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "graft", "font.size": 9})
    figure = Figure(figsize=(9, 1.6 * len(names) + 0.4), layout="constrained")
    grid = figure.subplots(len(names), len(FIGURES), sharex="col", sharey="row", squeeze=False)
    for name, panels in zip(names, grid, strict=True):
        tools = [tool for tool in TOOLS if tool in results[name]["tools"]]
        runs = [results[name]["tools"][tool] for tool in tools]
        for key, axes in zip(FIGURES, panels, strict=True):
            colours = ["#0b6bcb" if tool == "graft" else "#a8b0b8" for tool in tools]
            axes.barh(tools, [run.get(key, 0) for run in runs], color=colours, log=True)
            for place, run in enumerate(runs):
                if "failure" in run:
                    beside_axis = axes.get_yaxis_transform()
                    axes.text(0.01, place, run["failure"], va="center", transform=beside_axis)
                else:
                    label = f" {run[key]:.2g}" if run[key] < 10 else f" {run[key]:,.0f}"
                    axes.text(run[key], place, label, va="center")
            axes.spines[["top", "right"]].set_visible(False)
            axes.tick_params(which="minor", bottom=False)
            axes.set_ylim(len(tools) - 0.5, -0.5)
            axes.margins(x=0.12)
        panels[0].set_title(ROWS[name].title, loc="left")
    for label, axes in zip(FIGURES.values(), grid[-1], strict=True):
        axes.set_xlabel(f"{label} (logarithmic)")
    figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()
