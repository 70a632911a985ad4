"""What the user asked to have the models run on."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from onnx_graft._verification.model import Arrays

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Request:
    text: Path | None
    feeds: dict[str, Arrays]
    """By the names that they are shown under."""
    length: int
    samples: int
    progress: Progress


def count_of(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
