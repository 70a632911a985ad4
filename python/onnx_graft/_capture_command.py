"""The command line of `graft capture`."""

import argparse
import functools
import logging
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path
from typing import NoReturn

from onnx_graft._capture import checked, exported
from onnx_graft._capturing.guard import keep_reports_clear_of
from onnx_graft._capturing.request import Check, Request
from onnx_graft._command import native_command
from onnx_graft._errors import Error, UsageError, VerificationFailed, VerificationNotRun
from onnx_graft._source import Captured

STATUSES = {UsageError: 2, VerificationFailed: 3, VerificationNotRun: 4}
DEFAULT_LOG_LEVEL = 2


class _ApplyFailedError(Exception):
    """The native command has already said why."""

    def __init__(self, status: int) -> None:
        self.status = status


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message, "see graft capture --help")


def _parse(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    """Return capture's own arguments, and the flags that are only for `graft apply`."""
    parser = _Parser(
        prog="graft capture",
        description="Export a Hugging Face model and make it ready for a target.",
        epilog="Every other flag is one of graft apply, such as --device and --calibrate.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("-m", "--model_name_or_path", dest="model", required=True, help="a model id or a folder")
    add("-o", "--output_path", "--output", dest="output", type=Path,
        help="the package's folder (default: that of a recipe, or else onnx-model)")  # fmt: skip
    add("--precision", help="fp32, fp16, bf16, int4 or int8 (default: that of the checkpoint)")
    add("--execution_provider", help="run this provider's profile; see graft list")
    add("--exporter", default="auto",
        help="mobius, torch, or auto for the first that passes the check (default)")  # fmt: skip
    add("--trust_remote_code", action="store_true", help="run code that the checkpoint brings")
    add("--verify", action="store_true",
        help="compare all layers with transformers, and check each rewrite")  # fmt: skip
    add("--no_verify", action="store_true", help="do not compare even one layer of each kind")
    add("--feeds", action="append", default=[], metavar="FILE.npz",
        help="compare the package with the export on these inputs; may be repeated")  # fmt: skip
    add("--report", action="append", default=[], metavar="FILE",
        help="write what was done to this .json or .html file")  # fmt: skip
    add("--log_level", type=int, choices=range(5), default=DEFAULT_LOG_LEVEL,
        help="of the exporter; 0 is debug")  # fmt: skip
    add("--use_dynamo_exporter", dest="exporter", action="store_const", const="torch",
        help="Olive's spelling of --exporter torch")  # fmt: skip
    for flag in ("--use_mobius_builder", "--use_ort_genai"):
        add(flag, action="store_true", help="accepted for Olive's sake")

    words = [_with_underscores(word) for word in argv]
    if "--use_model_builder" in words:
        raise UsageError(
            "graft does not run the model builder, so it has no --use_model_builder",
            "leave it out; graft fuses and quantises the model itself",
        )
    return parser.parse_known_args(words)


def _with_underscores(word: str) -> str:
    if not word.startswith("--"):
        return word
    name, equals, value = word[2:].partition("=")
    return f"--{name.replace('-', '_')}{equals}{value}"


def _set_up_logging(level: int, check: Check) -> None:
    logging.basicConfig(format="%(name)s: %(message)s", level=10 * (level + 1))
    if level >= DEFAULT_LOG_LEVEL:
        warnings.simplefilter("ignore")  # They are for the authors of torch and transformers.
    if level == DEFAULT_LOG_LEVEL and check is not Check.NONE:
        logging.getLogger("mobius").setLevel(logging.ERROR)  # The check decides what matters.


def _apply(command: list[str], captured: Captured) -> None:
    """The command prints its own summary and errors."""
    command = [*command, f"--captured_from={captured.checkpoint}"]
    command.append(f"--captured_package={captured.folder.absolute()}")
    if captured.bindings:
        command.append(f"--captured_bindings={captured.bindings}")
    with subprocess.Popen(command, env={"GRAFT_PYTHON": sys.executable, **os.environ}) as child:
        try:
            status = child.wait()
        except BaseException:
            child.terminate()  # Unlike a kill, this lets it remove its temporary files.
            child.wait()
            raise
    if status:
        raise _ApplyFailedError(status if status > 0 else 128 - status)


def _run(argv: list[str]) -> None:
    given, flags = _parse(argv)
    check = Check.asked(given.verify, given.no_verify)
    request = Request(
        given.model,
        given.precision,
        given.execution_provider,
        given.exporter,
        check,
        given.trust_remote_code,
    )
    command = [str(native_command()), "apply", *flags]
    command += [f"--output={given.output}"] * bool(given.output)
    command += ["--verify"] * given.verify
    command += [f"--precision={request.precision}"] * request.quantizes
    command += [f"--execution_provider={request.provider}"] * bool(request.provider)
    command += [f"--feeds={path}" for path in given.feeds]
    command += [f"--report={path}" for path in given.report]
    keep_reports_clear_of(Path(request.model), map(Path, given.report))
    request, outputs = checked(request, functools.partial(_apply, command))

    _set_up_logging(given.log_level, check)
    with exported(request, outputs) as outcome:
        print(*outcome.lines, sep="\n", flush=True)
        try:
            _apply(command, outcome.captured)
        finally:
            for warning in outcome.warnings:
                print(f"warning: {warning}", file=sys.stderr)


def main(argv: list[str]) -> int:
    """Carry out `graft capture`, and return its exit status."""
    # As exceptions, these remove the temporary export.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        _run(argv)
        return 0
    except _ApplyFailedError as failure:
        return failure.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return STATUSES.get(type(error), 1)
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
