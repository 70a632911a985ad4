"""Carries out the commands that need Python packages."""

import importlib
import sys

MODULES = {"capture": "_capture", "capture-onnx-graph": "_capture", "verify": "_verify"}

if __name__ == "__main__":
    module = importlib.import_module(f"onnx_graft.{MODULES[sys.argv[1]]}")
    sys.exit(module.main(sys.argv[2:]))
