"""`graft capture`: Mobius exports a checkpoint, and graft gives the export its final form."""

import argparse
import importlib.util
import logging
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from onnx_graft._capture_guard import keep_export_clear_of, keep_reports_clear_of
from onnx_graft._command import native_command
from onnx_graft._errors import Error, UsageError, VerificationFailed, VerificationNotRun

if TYPE_CHECKING:
    from onnx_graft._apply import Result

PRECISIONS = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
QUANTIZED = ("int4", "int8")
STATUSES = {UsageError: 2, VerificationFailed: 3, VerificationNotRun: 4}
OTHER_EXPORTERS = ("--use_dynamo_exporter", "--use_model_builder")


def capture(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    precision: str | None = None,
    trust_remote_code: bool = False,
    verify: bool = False,
    **options: Any,
) -> "Result":
    """Export a Hugging Face model and make it a package for a target, as `graft capture` does.

    Args:
        model: A model id, or the folder of a checkpoint.
        output: The package's folder.
        precision: "fp32", "fp16", "bf16", "int4" or "int8". By default, that of the checkpoint.
        trust_remote_code: Let transformers run code that comes with the checkpoint.
        verify: Compare the export with the transformers model, and the package with the export.
        **options: Those of `apply`, such as `execution_provider`, or `feeds` to compare the
            package with the export on inputs of your own.

    Raises:
        UsageError: A name or an option is wrong.
        VerificationFailed: `verify` found a difference.
        VerificationNotRun: `verify` could not be carried out.
        Error: Anything else, such as a setting that the export is known to lose. In every case
            nothing was written.
    """
    from onnx_graft._apply import apply

    if _quantizes(precision):
        options["precision"] = precision

    def finish(folder: Path) -> "Result":
        return apply(folder, output, verify=verify, **options)

    with _export(model, Path(output), precision, trust_remote_code, verify, finish) as (folder, _):
        return finish(folder)


def _quantizes(precision: str | None) -> bool:
    """Such a precision may have options in brackets, and is left to `apply`."""
    return precision is not None and precision.partition("(")[0].strip().lower() in QUANTIZED


@contextmanager
def _export(
    model: str | os.PathLike[str],
    output: Path,
    precision: str | None,
    trust_remote_code: bool,
    verify: bool,
    finish: Callable[[Path], object],
) -> Iterator[tuple[Path, str]]:
    """Yield a temporary folder that holds the export, and what verifying it found."""
    if _quantizes(precision):
        precision = "fp32"
    if precision is not None and precision.lower() not in PRECISIONS:
        raise UsageError(
            f"there is no precision {precision!r}",
            f"the valid ones are {', '.join([*PRECISIONS, *QUANTIZED])}",
        )
    if output.exists() and not output.is_dir():
        raise UsageError(f"{output}: the output of capture must be a folder")
    with tempfile.TemporaryDirectory(prefix=".graft-export-", dir=_near(output)) as scratch:
        folder = Path(scratch, "export")
        folder.mkdir()
        _check_options(folder, finish)
        if importlib.util.find_spec("mobius") is None:
            raise Error(
                "capture needs Mobius, which is not installed",
                "pip install 'onnx-graft[capture]'",
            )
        from onnx_graft._capture_export import Checkpoint

        checkpoint = Checkpoint(os.fspath(model), trust_remote_code)
        checkpoint.export(folder, PRECISIONS[precision.lower()] if precision else None)
        keep_export_clear_of(Path(model), folder, output)
        verdict = ""
        if verify:
            from onnx_graft._capture_verify import compare_with_transformers

            verdict = compare_with_transformers(checkpoint, folder, Path(scratch, "float32"))
        yield folder, verdict


def _near(output: Path) -> Path | None:
    """A folder on the output's disk, as the system's temporary one may be too small."""
    nearest = next(path for path in (output, *output.absolute().parents) if path.is_dir())
    return nearest if os.access(nearest, os.W_OK) else None


def _check_options(empty: Path, finish: Callable[[Path], object]) -> None:
    """Find mistakes before a long export: `apply` checks options before it seeks a model."""
    try:
        finish(empty)
    except Error as error:
        if not error.message.startswith(str(empty)):
            raise


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, "see graft capture --help")


def _parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return capture's own arguments, and the flags that are for `graft apply`."""
    parser = _Parser(
        prog="graft capture",
        description="Export a Hugging Face model and make it ready for a target.",
        epilog="Every other flag is one of graft apply, such as --execution_provider and --device.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-m", "--model_name_or_path", dest="model", required=True, help="a model id or a folder")
    add("-o", "--output_path", "--output", dest="output", type=Path, default="onnx-model",
        help="the package's folder (default: %(default)s)")  # fmt: skip
    add("--precision", help="fp32, fp16, bf16, int4 or int8 (default: that of the checkpoint)")
    add("--trust_remote_code", action="store_true", help="run code that the checkpoint brings")
    add("--verify", action="store_true", help="compare with the transformers model first")
    add("--feeds", action="append", default=[], metavar="FILE.npz",
        help="compare the package with the export on these inputs; may be repeated")  # fmt: skip
    add("--report", action="append", default=[], metavar="FILE",
        help="write what was done to this .json or .html file")  # fmt: skip
    add("--log_level", type=int, choices=range(5), default=2, help="of the exporter; 0 is debug")
    for flag in ("--use_mobius_builder", "--use_ort_genai"):
        add(flag, action="store_true", help="always so; accepted for Olive's sake")

    words = [_with_underscores(word) for word in argv]
    for flag in set(words).intersection(OTHER_EXPORTERS):
        raise UsageError(
            f"graft exports with Mobius only, so it has no {flag}",
            "export the model that way yourself, and give the result to graft apply",
        )
    return parser.parse_known_args(words)


def _with_underscores(word: str) -> str:
    if not word.startswith("--"):
        return word
    name, equals, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"


def _run(argv: list[str]) -> int:
    arguments, flags = _parse(argv)
    logging.basicConfig(format="%(name)s: %(message)s", level=10 * (arguments.log_level + 1))
    command = [str(native_command()), "apply", f"--output={arguments.output}", *flags]
    command += ["--verify"] * arguments.verify
    command += [f"--precision={arguments.precision}"] * _quantizes(arguments.precision)
    command += [f"--feeds={path}" for path in arguments.feeds]
    command += [f"--report={path}" for path in arguments.report]
    keep_reports_clear_of(Path(arguments.model), map(Path, arguments.report))
    environment = {"GRAFT_PYTHON": sys.executable, **os.environ}

    def try_flags(folder: Path) -> None:
        done = subprocess.run(
            [*command, folder], env=environment, capture_output=True, text=True, check=False
        )
        message, _, hint = done.stderr.strip().removeprefix("error: ").partition("\n  hint: ")
        raise (UsageError if done.returncode == STATUSES[UsageError] else Error)(message, hint)

    with _export(
        arguments.model,
        arguments.output,
        arguments.precision,
        arguments.trust_remote_code,
        arguments.verify,
        try_flags,
    ) as (folder, verdict):
        if verdict:
            print(verdict, flush=True)
        with subprocess.Popen([*command, folder], env=environment, stdout=subprocess.PIPE) as child:
            try:
                summary, _ = child.communicate()
            except BaseException:
                child.terminate()  # Unlike a kill, this lets it remove its temporary files.
                child.wait()
                raise
        sys.stdout.buffer.write(summary.replace(bytes(folder), os.fsencode(arguments.model)))
        return child.returncode if child.returncode >= 0 else 128 - child.returncode


def main(argv: list[str]) -> int:
    """Carry out `graft capture`, and return its exit status."""
    # As exceptions, these remove the temporary export.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        return _run(argv)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return STATUSES.get(type(error), 1)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
