"""`python -m onnx_graft`, which does all that `graft` does."""

import importlib
import os
import sys

from onnx_graft._command import native_command
from onnx_graft._errors import Error

# The native command hands exactly these over to Python, so neither passes a command back.
MODULES = {
    "capture": "_capture_command",
    "capture-onnx-graph": "_capture_command",
    "compare": "_compare",
    "verify": "_verify",
}
VERIFICATION_NOT_RUN = 4


def run_in_python(command: str, words: list[str]) -> int:
    try:
        module = importlib.import_module(f"onnx_graft.{MODULES[command]}")
    except ModuleNotFoundError as missing:
        extra = MODULES[command].split("_")[1]
        error = Error(f"graft {command} needs {missing.name}", f"pip install 'onnx-graft[{extra}]'")
        print(f"error: {error}", file=sys.stderr)
        return VERIFICATION_NOT_RUN if command == "verify" else 1
    return int(module.main(words))


def main(words: list[str]) -> int:
    if words and words[0] in MODULES:
        return run_in_python(words[0], words[1:])
    try:
        command = native_command()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    os.environ.setdefault("GRAFT_PYTHON", sys.executable)
    os.execv(command, [str(command), *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
