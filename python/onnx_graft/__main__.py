"""`python -m onnx_graft`, which does all that `graft` does."""

import importlib
import os
import sys

from onnx_graft._command import native_command
from onnx_graft._errors import Error

# The native command hands exactly these over to Python, so neither passes a command back.
MODULES = {"capture": "_capture", "capture-onnx-graph": "_capture", "verify": "_verify"}


def main(words: list[str]) -> int:
    if words and words[0] in MODULES:
        return int(importlib.import_module(f"onnx_graft.{MODULES[words[0]]}").main(words[1:]))
    try:
        command = native_command()
    except Error as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    os.environ.setdefault("GRAFT_PYTHON", sys.executable)
    os.execv(command, [command, *words])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
