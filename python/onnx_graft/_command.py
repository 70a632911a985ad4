"""Finds the native `graft` command."""

import shutil
from importlib import metadata
from pathlib import Path

from onnx_graft._errors import Error


def native_command() -> Path:
    """The one that was installed with this package, or else the one on the PATH."""
    for installed in metadata.distributions(name="onnx-graft"):
        for file in installed.files or ():
            if file.name == "graft":
                return Path(file.locate()).resolve()
    if found := shutil.which("graft"):
        return Path(found)
    raise Error("the graft command cannot be found", "install onnx-graft again")
