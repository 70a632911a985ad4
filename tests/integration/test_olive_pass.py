"""graft's passes in a real `olive run`, and Olive's own beside what graft makes of them."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_graft
import pytest
import support
from support import ROOT, assert_same, attributes_of, nodes_of, run

os.environ["CI"] = "1"  # Turns Olive's telemetry off.
sys.path.insert(0, str(ROOT / "tests" / "python"))

from experts import DenseModel, nbits
from olive.hardware import AcceleratorSpec
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.float16_conversion import OnnxFloatToFloat16
from olive.passes.onnx.kquant_quantization import OnnxKQuantQuantization
from olive.passes.onnx.mnb_to_qdq import MatMulNBitsToQDQ
from olive.passes.onnx.rtn_quantization import OnnxBlockWiseRtnQuantization
from onnx_graft.olive import GraftSurgeries
from quantized import constants, model_of, relative_error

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


def product():
    weight = np.random.default_rng(0).standard_t(8, (256, 96)).astype("f4")
    body = "[copy] h = Identity(x) [product] y = MatMul(h, w)"
    return model_of("(float[S,256] x) => (float[S,96] y)", body, w=weight)


def test_the_quantiser_and_simplify_are_passes_for_olive_and_for_graft(package_config, tmp_path):
    onnx.save(product(), tmp_path / "model.onnx")
    rules = [{"is": ["head"], "bits": 8}]
    workflow = {
        "input_model": {"type": "ONNXModel", "model_path": "model.onnx"},
        "passes": {
            "simplify": {"type": "GraftSimplify"},
            "quantize": {"type": "GraftQuantize", "block_size": 64, "formats": rules},
        },
        "output_dir": "by_olive",
    }
    (tmp_path / "workflow.json").write_text(json.dumps(workflow))
    olive = Path(sys.executable).with_name("olive")
    call(olive, "run", "--config=workflow.json", "--package-config", package_config, cwd=tmp_path)
    call("graft", "apply", "--config=workflow.json", "-o", "by_graft", cwd=tmp_path)
    ours, theirs = (onnx.load(tmp_path / x / "model.onnx") for x in ("by_graft", "by_olive"))
    [node] = theirs.graph.node
    assert (attributes_of(node)["bits"], attributes_of(node)["block_size"]) == (8, 64)
    feeds = {"x": np.eye(256, dtype="f4")}
    assert_same(run(ours, feeds), run(theirs, feeds))
    assert relative_error(constants(product())["w"], run(theirs, feeds)["y"]) < 0.02


def by_both(kind, settings, model, folder):
    onnx.save(model, folder / "model.onnx")
    own = create_pass_from_dict(kind, settings, disable_search=True)
    theirs = own.run(ONNXModelHandler(str(folder / "model.onnx")), str(folder / "out"))
    ours = onnx_graft.apply(model, config={"type": kind.__name__, **settings})
    return ours.model, onnx.load(theirs.model_path)


def outline(model, operator):
    [node] = nodes_of(model, operator)
    held = {x.name: (x.data_type, np.prod(x.dims)) for x in model.graph.initializer}
    return attributes_of(node), [held.get(name) for name in node.input]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (OnnxBlockWiseRtnQuantization, {}),
        (OnnxBlockWiseRtnQuantization, {"block_size": 32, "is_symmetric": False}),
        (OnnxBlockWiseRtnQuantization, {"bits": 8, "accuracy_level": 1}),
        (OnnxKQuantQuantization, {}),
    ],
)
def test_a_quantiser_has_olives_format_and_its_error(tmp_path, kind, settings):
    ours, theirs = by_both(kind, settings, product(), tmp_path)
    assert outline(ours, "MatMulNBits") == outline(theirs, "MatMulNBits")
    weight, feeds = constants(product())["w"], {"x": np.eye(256, dtype="f4")}
    errors = [relative_error(weight, *run(model, feeds).values()) for model in (ours, theirs)]
    assert errors[0] < 1.02 * errors[1]


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("block_size", [32, 256])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_int4": True},
        {"use_signed_int": True, "add_zero_point": True, "use_transpose_op": True},
    ],
)
def test_qdq_is_olives(tmp_path, settings, block_size, symmetric):
    surgeon = {"surgeon": "QuantizeWeights", "block_size": block_size, "symmetric": symmetric}
    source = onnx_graft.apply(product(), surgeons=[surgeon | {"accuracy_level": 0}]).model
    ours, theirs = by_both(MatMulNBitsToQDQ, settings, source, tmp_path)
    assert outline(ours, "DequantizeLinear") == outline(theirs, "DequantizeLinear")
    feeds = {"x": np.eye(256, dtype="f4")}
    assert_same(run(theirs, feeds), run(ours, feeds))


@pytest.mark.parametrize("kept", [False, True, ["y"]])
def test_float16_has_olives_inputs_and_outputs(tmp_path, kept):
    ours, theirs = by_both(OnnxFloatToFloat16, {"keep_io_types": kept}, product(), tmp_path)
    types = [[x.type for x in (*m.graph.input, *m.graph.output)] for m in (ours, theirs)]
    assert types[0] == types[1]


@pytest.mark.parametrize("order", [1, -1])
def test_the_module_loads_beside_torch(tmp_path, order):
    imports = ", ".join(["onnx_graft._native", "torch", "onnx", "onnxruntime"][::order])
    call(sys.executable, ROOT / "tests" / "python" / "beside.py", imports, cwd=tmp_path)
