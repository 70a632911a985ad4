"""`GraftSurgeries` in a real `olive run`."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_graft
import pytest
import support
from support import ROOT, assert_same, nodes_of, run

os.environ["CI"] = "1"  # Turns Olive's telemetry off.
sys.path.insert(0, str(ROOT / "tests" / "python"))

from experts import DenseModel, nbits
from olive.hardware import AcceleratorSpec
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from onnx_graft.olive import GraftSurgeries

MODEL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[B,S,512] x, float[B,S,512] skip, float[512,4] w) => (float[B,S,4] y) <float k = {0.5}> {
  sum = Add(x, skip)
  normed = LayerNormalization(sum, gamma)
  product = MatMul(normed, w)
  y = Mul(product, k)
}"""
RANDOM = np.random.default_rng(0)
SHAPES = {"x": (2, 3, 512), "skip": (2, 3, 512), "w": (512, 4)}
FEEDS = {name: RANDOM.random(shape, "f4") / 64 for name, shape in SHAPES.items()}


def call(*command, cwd):
    return support.call(*command, cwd=cwd).stdout


@pytest.fixture(scope="module")
def package_config(tmp_path_factory):
    path = tmp_path_factory.mktemp("olive") / "graft_passes.json"
    path.write_text(call(sys.executable, "-m", "onnx_graft.olive", cwd=path.parent))
    return path


@pytest.mark.parametrize("external", [True, False])
def test_a_workflow_chains_graft_with_olives_own_pass(package_config, tmp_path, external):
    model = onnx.parser.parse_model(MODEL)
    model.graph.initializer.append(onnx.numpy_helper.from_array(RANDOM.random(512, "f4"), "gamma"))
    (tmp_path / "export").mkdir()
    onnx.save(model, tmp_path / "export" / "model.onnx")

    workflow = json.loads((ROOT / "examples" / "olive" / "workflow.json").read_text())
    fuse = workflow["passes"]["fuse"]
    fuse["save_as_external_data"] = external
    fuse["rules"] = [str(ROOT / "examples" / "scaled_matmul" / "rules.onnxtxt")]
    fuse["surgeries"].append({"surgeon": "FuseScaledMatMul"})
    rename = {"surgeon": "RenameOutputs", "old_names": ["y"], "new_names": ["z"]}
    workflow["passes"] = {"own": {"type": "GraphSurgeries", "surgeries": [rename]}, "fuse": fuse}
    (tmp_path / "workflow.json").write_text(json.dumps(workflow))
    olive = Path(sys.executable).with_name("olive")
    flags = ["--config", "workflow.json", "--package-config", package_config]
    log = call(olive, "run", *flags, cwd=tmp_path)

    result = tmp_path / "fused" / "model.onnx"
    assert "FuseSkipLayerNormalization" in log
    operators = [node.op_type for node in onnx.load(result).graph.node]
    assert operators == ["SkipLayerNormalization", "FusedMatMul"]
    assert result.with_name("model.onnx.data").exists() == external
    assert_same({"z": run(model, FEEDS)["y"]}, run(result, FEEDS))


@pytest.mark.parametrize(("device", "provider"), [("cpu", "CPU"), ("gpu", "CUDA")])
def test_the_accelerator_decides_the_layout_of_experts(tmp_path, device, provider):
    source = tmp_path / "model.onnx"
    onnx.save(DenseModel(nbits(32, False), np.float16).build(64, 192), source)
    accelerator = AcceleratorSpec(device, f"{provider}ExecutionProvider")
    config = {"surgeries": [{"surgeon": "FuseDenseMoEToQMoE"}]}
    surgeries = create_pass_from_dict(GraftSurgeries, config, True, accelerator)
    result = surgeries.run(ONNXModelHandler(str(source)), str(tmp_path / "out"))
    named = onnx_graft.apply(source, surgeons=f"FuseDenseMoEToQMoE(layout={provider})")
    [fused], [expected] = (nodes_of(x, "QMoE") for x in (result.load_model(), named.model))
    assert fused.attribute == expected.attribute


@pytest.mark.parametrize("order", [1, -1])
def test_the_module_loads_beside_torch(tmp_path, order):
    imports = ", ".join(["onnx_graft._native", "torch", "onnx", "onnxruntime"][::order])
    call(sys.executable, ROOT / "tests" / "python" / "beside.py", imports, cwd=tmp_path)
