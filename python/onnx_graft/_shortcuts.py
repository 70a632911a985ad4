"""The commands that are `apply` with one surgeon."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from onnx_graft._apply import Result, apply
from onnx_graft._errors import UsageError
from onnx_graft._source import ModelLike, StrPath


def simplify(model: ModelLike, output: StrPath | None = None, **options: Any) -> Result:
    """Make a model smaller and plainer, with the same results, as `graft simplify` does.

    Args:
        model: The path of a model file or a package folder, or an `onnx.ModelProto`.
        output: Where to write. Without it the result stays in memory.
        **options: Those of `apply`, such as `opset`, `fixed_dims` or `verify`, except the ones
            that choose surgeons.
    """
    for name in ("surgeons", "config", "execution_provider", "device", "rules"):
        if name in options:
            raise UsageError(f"simplify does not take {name}", "apply does")
    return apply(model, output, surgeons="Simplify", **options)


def extract(
    model: ModelLike,
    output: StrPath | None = None,
    *,
    inputs: str | Sequence[str] = (),
    outputs: str | Sequence[str] = (),
    dry_run: bool = False,
    reuse_weights: bool = False,
    progress: Callable[[int, int], object] | None = None,
) -> Result:
    """Cut out the part of a model between named values, as `graft extract` does.

    Args:
        model: The path of a model file, or an `onnx.ModelProto`.
        output: Where to write. Without it the result stays in memory.
        inputs: The values that become inputs. The model's own are kept where they are needed.
        outputs: The values that become outputs. By default, the model's own.
        dry_run: Do everything but keep the model.
        reuse_weights: Leave the weights in the input's data file.
        progress: Called with the bytes written and their total. It may raise to cancel.
    """
    if isinstance(model, str | Path) and Path(model).is_dir():
        raise UsageError(f"{model} is a folder", "give one of its .onnx files")
    names = {"inputs": inputs, "outputs": outputs}
    request = {key: [x] if isinstance(x, str) else list(x) for key, x in names.items()}
    return apply(
        model,
        output,
        surgeons=[{"surgeon": "Extract", **request}],
        dry_run=dry_run,
        reuse_weights=reuse_weights,
        progress=progress,
    )
