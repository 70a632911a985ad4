"""Keeps capture from writing over its checkpoint, of which `apply` sees only the export."""

import filecmp
from collections.abc import Iterable
from pathlib import Path

from onnx_graft._errors import UsageError


def keep_reports_clear_of(checkpoint: Path, reports: Iterable[Path]) -> None:
    """Raise if a report would replace a file of the checkpoint, other than an earlier report."""
    for report in reports:
        if report.suffix.lower() != ".json" or not _is_file_of(checkpoint, report):
            continue
        if b'"files_written"' not in report.read_bytes():
            raise UsageError(
                f"{report}: the report would take the place of a file of the checkpoint",
                "choose another name for the report",
            )


def keep_export_clear_of(checkpoint: Path, export: Path, output: Path) -> None:
    """Raise if the package would alter a file of the checkpoint, such as its tokenizer's config."""
    for file in sorted(export.rglob("*")):
        if file.is_dir() or ".onnx" in file.suffixes or file.name == "genai_config.json":
            continue
        target = output / file.relative_to(export)
        is_source = _is_file_of(checkpoint, target) and output.samefile(checkpoint)
        if is_source and not filecmp.cmp(file, target, shallow=False):
            raise UsageError(
                f"{target}: writing it would destroy a file of the checkpoint",
                f"choose another folder for the output, such as {output / 'onnx'}",
            )


def _is_file_of(checkpoint: Path, path: Path) -> bool:
    return (
        checkpoint.is_dir()
        and path.is_file()
        and path.parent.resolve().is_relative_to(checkpoint.resolve())
    )
