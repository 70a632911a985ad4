"""Writes docs/surgeons.md from `graft list --json` and each surgeon's example case."""

import json
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "surgeons.md"

INTRODUCTION = """\
# Surgeons

<!-- Written by `./dev run python scripts/surgeon_reference.py`. -->

A surgeon is one kind of rewrite. Run some with `--surgeons 'A,B(option=value)'`. Names ignore
case, and an option that takes a list is written `option=[a,b]`. [Terms](terms.md) explains words
such as "spelled out" and "skip norm".

A surgeon rewrites a node only if it can prove that its conditions hold. Otherwise it *declines*,
and gives one of the codes that are listed with it below.
[`--explain`](verification.md#graft-apply---explain) prints the full reason for each node.

The examples are in ONNX's text syntax. In their results, `%0` is a new value, `[1,2]` is an int64
constant, and `float[4,32]` is a new weight.
"""


def cell(text: str) -> str:
    return text.replace("|", "\\|")


def option_rows(options: list[dict[str, Any]]) -> list[str]:
    rows = ["| Option | Type | Default | Meaning |", "|---|---|---|---|"]
    for option in options:
        kind = " or ".join(f"`{choice}`" for choice in option["choices"]) or option["type"]
        unset = "required" if option["required"] else "unset"
        default = f"`{option['default']}`" if option["default"] else unset
        rows.append(f"| `{option['name']}` | {kind} | {default} | {cell(option['help'])} |")
    return [*rows, ""]


def example(name: str) -> list[str]:
    case = (ROOT / "tests" / "cases" / name / "example.onnxtxt").read_text()
    source, _, result = case.partition("# result:\n")
    lines = source.splitlines()
    before = [line for line in lines if not line.startswith(("#", "<ir_version"))]
    how = [line.split(": ", 1)[1] for line in lines if line.startswith(("# surgeons:", "# flags:"))]
    after = [line[4:] for line in result.splitlines()]
    title = f"With `{' '.join(how)}`, this" if how else "This"
    return [title, "", "```", *before, "```", "", "becomes", "", "```", *after, "```", ""]


def section(surgeon: dict[str, Any]) -> list[str]:
    lines = [f"## {surgeon['name']}", "", surgeon["summary"], ""]
    if surgeon["aliases"]:
        lines += [f"Also answers to {', '.join(surgeon['aliases'])}.", ""]
    if surgeon["options"]:
        lines += option_rows(surgeon["options"])
    if surgeon["declines"]:
        lines += [f"Declines as {', '.join(f'`{c}`' for c in sorted(surgeon['declines']))}.", ""]
    return lines + example(surgeon["name"])


def reference() -> str:
    listing = subprocess.run(["graft", "list", "--json"], capture_output=True, check=True).stdout
    surgeons = json.loads(listing)["surgeons"]
    lines = [INTRODUCTION, "| Surgeon | What it does |", "|---|---|"]
    lines += [f"| [{s['name']}](#{s['name'].lower()}) | {cell(s['summary'])} |" for s in surgeons]
    return "\n".join([*lines, "", *(line for surgeon in surgeons for line in section(surgeon))])


if __name__ == "__main__":
    PAGE.write_text(reference())
