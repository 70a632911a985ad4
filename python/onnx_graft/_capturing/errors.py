"""How the failures of capture are told apart."""

from collections.abc import Iterator
from contextlib import contextmanager

from onnx_graft._errors import Error


class CheckpointError(Error):
    """The fault is in the checkpoint's files, so no other exporter would do better."""


@contextmanager
def failing_as(kind: type[Error], what: str) -> Iterator[None]:
    """Mobius, torch, transformers and ONNX Runtime each raise kinds of their own."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        # torch's messages go on for pages, and the first paragraph has the cause.
        cause = error
        while type(cause).__module__.startswith("torch") and cause.__cause__:
            cause = cause.__cause__  # type: ignore[assignment]
        words = " ".join(str(cause).strip().split("\n\n")[0].split())
        raise kind(f"{what}: {type(cause).__name__}: {words[:600]}") from error


def some_of(names: list[str]) -> str:
    shown = ", ".join(f'"{name}"' for name in sorted(names)[:3])
    return shown if len(names) <= 3 else f"{shown} and {len(names) - 3} more"
