"""Imports the modules that the argument lists, in order, and then uses each copy of ONNX."""

import importlib
import sys
from pathlib import Path

for name in sys.argv[1].split(", "):
    importlib.import_module(name)

import onnx  # noqa: E402
import onnx_graft  # noqa: E402
import onnxruntime  # noqa: E402

example = Path(__file__).parents[2] / "examples" / "scaled_matmul"
model = onnx_graft.apply(example / "model.onnxtxt", rules=example / "rules.onnxtxt").model
assert [node.op_type for node in model.graph.node] == ["FusedMatMul"]
onnx.checker.check_model(model, full_check=True)
onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
