"""`apply` and its result."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from onnx_graft import _native
from onnx_graft._errors import UsageError
from onnx_graft._rules import Rules, native_rules
from onnx_graft._source import Captured, ModelLike, StrPath, source_of

if TYPE_CHECKING:
    import onnx
    from numpy.typing import ArrayLike

Feeds: TypeAlias = "StrPath | Mapping[str, ArrayLike]"

if sys.executable:
    _native.set_host_python(Path(sys.executable))


@dataclass(frozen=True)
class Result:
    """What `apply` did. `str()` gives the summary that the command prints.

    Attributes:
        report: What `graft apply --report FILE.json` stores.
        path: Where the model was written, if it was.
    """

    report: dict[str, Any] = field(repr=False)
    path: Path | None
    _summary: str = field(repr=False)
    _serialized: bytes | None = field(repr=False)

    @cached_property
    def model(self) -> "onnx.ModelProto":
        """The rewritten model, loaded with its weights at the first use. It needs `onnx`."""
        import onnx

        if self._serialized is not None:
            return onnx.load_model_from_string(self._serialized)
        if self.path is None:
            raise UsageError("a dry run keeps no model")
        if self.path.is_dir():
            raise UsageError(f"{self.path} is a package", "load one of its files with onnx.load")
        return onnx.load(self.path)

    def __str__(self) -> str:
        return self._summary


def apply(
    model: ModelLike,
    output: StrPath | None = None,
    *,
    surgeons: str | Sequence[str | Mapping[str, Any]] = (),
    config: StrPath | Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    execution_provider: str | None = None,
    device: str | None = None,
    rules: StrPath | Rules | Sequence[StrPath | Rules] = (),
    components: str | Sequence[str] = (),
    precision: str | None = None,
    calibrate: bool = False,
    calibration_data: "Feeds | None" = None,
    max_size: int | str | None = None,
    onnx_standard: bool = False,
    fixed_dims: Mapping[str, int] | None = None,
    opset: int | None = None,
    padding: str | None = None,
    exact: bool = False,
    strict: bool = False,
    verify: bool = False,
    feeds: "Feeds | Sequence[Feeds] | None" = None,
    explain: bool = False,
    dry_run: bool = False,
    reuse_weights: bool = False,
    progress: Callable[[int, int], object] | None = None,
    task_progress: Callable[[str, float], object] | None = None,
) -> Result:
    """Rewrite a model, as `graft apply` does. Other threads run meanwhile, and Ctrl-C stops it.

    Give at most one of `surgeons`, `config` and `execution_provider`.

    Args:
        model: The path of a model file or a package folder, or an `onnx.ModelProto`, which is
            left as it is. From a path to a path, weights are copied without being loaded.
        output: Where to write. Without it the result stays in memory, and must be under 2 GiB.
        surgeons: Those to run, in order: "A,B(padding=right)", or a list of such strings and of
            mappings like {"surgeon": "B", "padding": "right"}.
        config: An Olive `GraphSurgeries` config, as a path or as data.
        execution_provider: Run this provider's profile.
        device: "cpu", "gpu" or "npu", if the provider has several.
        rules: Your own surgeons: rule files, or `Rules`. Given alone, they all run in order.
        components: The models of a package to work on. By default a profile goes to the
            decoder, or to all of an encoder-decoder, and surgeons go to all.
        precision: "int4", "int8", "fp16", "bf16" or "fp32". Options of the surgeon behind it may
            follow, as in "int4(block_size=64)".
        calibrate: Run the model, and round its weights so that errors cancel.
        calibration_data: A text file, an .npz file or a mapping to calibrate on. By default the
            model writes its own text.
        max_size: Calibrate, and make the best model of at most so many bytes, such as "104MB".
        onnx_standard: Lower the model to standard ONNX operators.
        fixed_dims: Sizes for named dimensions.
        opset: Convert the standard operators to this opset, up or down.
        padding: Where batches may have padding: "any", "right" or "none".
        exact: Permit exact rewrites only.
        strict: Fail if a requested surgeon changes nothing.
        verify: Check the rewrites on ONNX Runtime before anything is written.
        feeds: Inputs to verify the whole model on, in place of made-up ones: an .npz file or a
            mapping, or several. They turn `verify` on.
        explain: Look for near misses, and give every decline in the summary.
        dry_run: Do everything but keep the model.
        reuse_weights: Leave unchanged weights in the input's data file.
        progress: Called with the bytes written and their total. It may raise to cancel.
        task_progress: Called during calibration with a task and the share of it that is done.

    Raises:
        UsageError: A name, an option or a rule is wrong.
        VerificationFailed: `verify` found a difference.
        VerificationNotRun: `verify` could not be carried out.
        Error: Anything else, such as a damaged model. In every case nothing was written.
    """
    options = _native.ApplyOptions()
    for surgeon in [surgeons] if isinstance(surgeons, str) else surgeons:
        _add_surgeon(options, surgeon)
    if isinstance(config, str | os.PathLike):
        options.set_config_path(Path(config))
    elif config is not None:
        options.config_json = _to_json(config)
    options.execution_provider = execution_provider or ""
    options.device = device or ""
    options.components = [components] if isinstance(components, str) else components
    options.precision = precision or ""
    options.calibrate = calibrate
    options.max_size = "" if max_size is None else str(max_size)
    options.onnx_standard = onnx_standard
    options.fixed_dims = dict(fixed_dims or {})
    if opset is not None and opset < 1:
        raise UsageError(f"there is no opset {opset}")
    options.opset = opset or 0
    options.padding = padding or ""
    options.exact = exact
    options.strict = strict
    options.dry_run = dry_run
    options.explain = explain
    if reuse_weights:
        options.reuse_weights()
    given = [feeds] if isinstance(feeds, str | os.PathLike | Mapping) else list(feeds or ())
    checks = None
    if verify or given:
        checks = _native.VerifyOptions()
        checks.python = sys.executable

    own = []
    for each in [rules] if isinstance(rules, str | os.PathLike | Rules) else rules:
        text, origin, condition = native_rules(
            each if isinstance(each, Rules) else Rules.read(each)
        )
        own.append((text, origin, condition))
        if os.path.lexists(origin):
            options.protect(Path(origin))
    source = source_of(model)
    path = None if output is None else Path(output)
    is_package = isinstance(source, Path) and source.is_dir()
    if is_package and path is None and not dry_run:
        raise UsageError(f"{model} is a package, so an output folder is needed")
    with ExitStack() as cleanup:
        if checks is not None:
            for number, inputs in enumerate(given, 1):
                checks.add_feeds(_feeds_file(inputs, f"feeds {number}.npz", cleanup))
        if calibration_data is not None:
            options.set_calibration_data(_feeds_file(calibration_data, "calibration.npz", cleanup))
        if isinstance(source, bytes) and path is not None:
            # The route from file to file is the one that knows how a config wants weights stored.
            copy = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "model.onnx")
            copy.write_bytes(source)
            source = copy
        capture = None
        if isinstance(model, Captured):
            capture = _native.Capture(model.checkpoint, model.bindings or "")
        stored, summary, serialized = _native.apply(
            source, path, options, checks, own, progress, task_progress, capture
        )

    report = json.loads(stored)
    if path is None or dry_run:
        return Result(report, None, summary, serialized)
    # A config takes an output without a model's extension for a folder.
    written = Path(report["files_written"][0]) if path.is_dir() and not is_package else path
    return Result(report, written.absolute(), summary, None)


def _feeds_file(feeds: Feeds, name: str, cleanup: ExitStack) -> Path:
    if not isinstance(feeds, Mapping):
        return Path(feeds)
    import zipfile

    import numpy as np

    path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), name)
    # Not numpy.savez, which takes an input called "file" for its own argument.
    with zipfile.ZipFile(path, "w") as archive:
        for key, array in feeds.items():
            with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array))
    return path


def _add_surgeon(options: _native.ApplyOptions, surgeon: str | Mapping[str, Any]) -> None:
    if isinstance(surgeon, str):
        options.add_surgeon_list(surgeon)
    elif isinstance(surgeon, Mapping) and isinstance(surgeon.get("surgeon"), str):
        texts = {key: _to_json(value) for key, value in surgeon.items() if key != "surgeon"}
        options.add_surgeon(surgeon["surgeon"], texts)
    else:
        raise UsageError(f"{surgeon!r} names no surgeon", 'write {"surgeon": NAME, OPTION: VALUE}')


def _to_json(data: object) -> str:
    return json.dumps(data, ensure_ascii=False, default=os.fspath)
