"""What a comparison found, and how it is shown."""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from onnx_graft._verification.result import printable


@dataclass
class OutputError:
    """How far one output is from the reference's.

    Attributes:
        relative: The norm of the difference over that of the reference's output. For an output
            that is not made of floats, the share of its elements that differ.
        largest: The largest difference of one element, or None if the elements are not numbers.
    """

    relative: float
    largest: float | None


@dataclass
class Measurement:
    """The figures of one model. Those that do not apply to it are None.

    Attributes:
        path: As it was given.
        size: The bytes of the model's file and of its external data.
        kl_divergence: From the reference's prediction of the next token, in nats. A mean.
        top1_agreement: The share of positions at which its likeliest token is the reference's.
        perplexity: Of the text.
        tokens_per_second: While it generates one sequence.
        error: The largest relative error among `outputs`.
        outputs: The error of each output, by the reference's name for it.
        latency: The seconds that one run takes.
        speed_up: The reference's time over its own, from runs that took turns.
    """

    path: str
    size: int
    kl_divergence: float | None = None
    top1_agreement: float | None = None
    perplexity: float | None = None
    tokens_per_second: float | None = None
    error: float | None = None
    outputs: dict[str, OutputError] | None = None
    latency: float | None = None
    speed_up: float | None = None


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}" if size >= 1e7 else f"{size / 1e6:.2g}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.0f} ms" if seconds >= 0.1 else f"{seconds * 1e3:.3g} ms"


COLUMNS: list[tuple[str, str, Callable[[float], str]]] = [
    ("MB", "size", megabytes),
    ("KL", "kl_divergence", lambda x: f"{x:.3f}" if x >= 0.001 or x == 0 else f"{x:.0e}"),
    ("top-1", "top1_agreement", "{:.1%}".format),
    ("perplexity", "perplexity", lambda x: f"{x:.2f}" if x < 1e6 else f"{x:.1e}"),
    ("tokens/s", "tokens_per_second", "{:.1f}".format),
    ("error", "error", lambda x: f"{x:.1e}" if x else "0"),
    ("latency", "latency", milliseconds),
    ("speed-up", "speed_up", "{:.2f}".format),
]


@dataclass
class Comparison:
    """The outcome of `compare`. `str()` gives what `graft compare` prints.

    Attributes:
        kind: "decoder" if predictions of the next token were compared, or else "outputs".
        inputs: What the models were run on, as a phrase.
        reference: Its size and speed, and for a decoder its perplexity.
        candidates: In the order in which they were given.
        notes: What else bears on the figures.
    """

    kind: Literal["decoder", "outputs"]
    inputs: str
    reference: Measurement
    candidates: list[Measurement]
    notes: list[str] = field(default_factory=list)

    def to_json(self) -> str:
        """JSON has no infinity, so a figure that is not finite is null."""

        def finite(entries: list[tuple[str, Any]]) -> dict[str, Any]:
            return {
                key: None if isinstance(value, float) and not math.isfinite(value) else value
                for key, value in entries
                if value is not None
            }

        return json.dumps(asdict(self, dict_factory=finite), indent=2)

    def __str__(self) -> str:
        lines = [f"on {self.inputs}", *self._table(), *(f"note: {note}" for note in self.notes)]
        return "\n".join(map(printable, lines))

    def _table(self) -> Iterator[str]:
        models = [self.reference, *self.candidates]
        names = ["model", *(model.path for model in models)]
        columns = [[name.ljust(max(map(len, names))) for name in names]]
        for title, key, show in COLUMNS:
            figures = [getattr(model, key) for model in models]
            cells = [title, *("" if figure is None else show(figure) for figure in figures)]
            if any(cells[1:]):
                columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
        yield from ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
