"""The tables of docs/performance.md."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from peers import PEERS
from workloads import MOST_GROWTH, ROWS

Results = dict[str, dict[str, Any]]


def table(lines: list[list[str]]) -> str:
    head, *body = lines
    return "\n".join(f"| {' | '.join(line)} |" for line in (head, ["---"] * len(head), *body))


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.3g} s"


def size(count: int) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 9e8 else f"{count / 1e6:.1f} MB"


def judge(name: str, results: Results) -> list[tuple[str, bool]]:
    """Each target of a row, and whether it is met."""
    row, tools = ROWS[name], results[name]["tools"]
    graft, verdicts = tools["graft"], []
    if row.most_seconds:
        verdicts.append((duration(row.most_seconds), graft["seconds"] <= row.most_seconds))
    if row.most_times_cp:
        ratio = graft["seconds"] / tools["cp"]["seconds"]
        verdicts.append((f"{row.most_times_cp:g} x `cp`", ratio <= row.most_times_cp))
    if row.most_mib:
        verdicts.append((f"{row.most_mib} MiB", graft["mib"] <= row.most_mib))
    if row.tenth in results and "failure" not in (tenth := results[row.tenth]["tools"]["graft"]):
        for what, key in (("time", "seconds"), ("memory", "mib")):
            growth = graft[key] / tenth[key]
            target = f"{MOST_GROWTH} x the {what} of the row above (is {growth:.1f} x)"
            verdicts.append((target, growth <= MOST_GROWTH))
    return verdicts


def target_table(results: Results) -> str:
    lines = [["Work", "Input", "graft", "`cp`", "Ratio", "Peak memory", "At most", "Runs", "Load"]]
    for name in (name for name in ROWS if name in results):
        result = results[name]
        graft, cp = result["tools"]["graft"], result["tools"]["cp"]
        if failure := graft.get("failure") or cp.get("failure"):
            figures = [failure, "", "", "", "**missed**"]
        else:
            beside_cp = [duration(cp["seconds"]), f"{graft['seconds'] / cp['seconds']:.2f}"]
            verdicts = judge(name, results)
            figures = [
                duration(graft["seconds"]),
                *(beside_cp if ROWS[name].most_times_cp else ["", ""]),
                f"{graft['mib']:.0f} MiB",
                "; ".join(f"{what}: {'met' if met else '**missed**'}" for what, met in verdicts),
            ]
        conditions = [str(result["runs"]), str(result["load"])]
        lines.append([ROWS[name].title, size(result["bytes"]), *figures, *conditions])
    return table(lines)


def peer_tables(results: Results) -> str:
    def cpu(run: dict[str, Any], graft: dict[str, Any]) -> str:
        plain = duration(run["cpu_seconds"])
        if run is graft or "failure" in graft:
            return plain
        return f"{plain} ({run['cpu_seconds'] / graft['cpu_seconds']:.0f} x)"

    figures: dict[str, Callable[[dict[str, Any], dict[str, Any]], str]] = {
        "CPU time": cpu,
        "Elapsed time": lambda run, _: duration(run["seconds"]),
        "Peak memory": lambda run, _: f"{run['mib']:,.0f} MiB",
    }
    tables = []
    for title, figure in figures.items():
        lines = [[title, "graft", *PEERS]]
        for name in (name for name in ROWS if name in results):
            tools = results[name]["tools"]
            runs = [tools.get(tool, {"failure": "not run"}) for tool in lines[0][1:]]
            cells = [run.get("failure") or figure(run, tools["graft"]) for run in runs]
            lines.append([ROWS[name].title, *cells])
        tables.append(table(lines))
    return "\n\n".join(tables)


def replace_section(page: Path, section: str, body: str) -> None:
    opening, closing = f"<!-- {section} -->\n", f"<!-- /{section} -->"
    before, rest = page.read_text().split(opening)
    page.write_text(f"{before}{opening}{body}\n{closing}{rest.split(closing)[1]}")
