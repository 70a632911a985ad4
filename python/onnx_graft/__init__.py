"""ONNX graph surgery: proved rewrites at the speed of a file copy.

>>> result = onnx_graft.apply("export/model.onnx", "out/model.onnx", execution_provider="cpu")
>>> print(result)
"""

import importlib
from typing import TYPE_CHECKING

from onnx_graft._errors import Error, UsageError, VerificationFailed, VerificationNotRun

if TYPE_CHECKING:
    from onnx_graft._apply import Result, apply
    from onnx_graft._capture import capture
    from onnx_graft._compare import Comparison, compare
    from onnx_graft._describe import inspect, surgeons
    from onnx_graft._rules import Decline, Match, Rules, Value
    from onnx_graft._shortcuts import extract, simplify
    from onnx_graft._verify import Verification, verify

__all__ = [
    "Comparison",
    "Decline",
    "Error",
    "Match",
    "Result",
    "Rules",
    "UsageError",
    "Value",
    "Verification",
    "VerificationFailed",
    "VerificationNotRun",
    "apply",
    "capture",
    "compare",
    "extract",
    "inspect",
    "simplify",
    "surgeons",
    "verify",
]

# Each is loaded at its first use, as some need packages that are optional.
_HOMES = {
    "_apply": ("Result", "apply"),
    "_capture": ("capture",),
    "_compare": ("Comparison", "compare"),
    "_describe": ("inspect", "surgeons"),
    "_rules": ("Decline", "Match", "Rules", "Value"),
    "_shortcuts": ("extract", "simplify"),
    "_verify": ("Verification", "verify"),
}

# Hidden from type checkers, which would otherwise accept any name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
