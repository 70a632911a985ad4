"""A decoder that was fused for ONNX Runtime runs elsewhere once it is lowered."""

import sys

import numpy as np
import pytest
from support import apply, assert_same, make_decoder, nodes_of, run

# Importing openvino also imports its converter, which reports usage. Neither is needed.
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None

import openvino  # noqa: E402

FUSIONS = "PackQKVForGroupQueryAttention,FuseSkipRMSNormalization"


def feeds_for(model, mask, new, rng):
    batch, total = mask.shape
    feeds = {
        "input_ids": rng.integers(256, size=(batch, new)),
        "attention_mask": mask,
        "position_ids": np.maximum(np.cumsum(mask, 1) - 1, 0)[:, -new:].copy(),
    }
    for value in model.graph.input:
        if value.name not in feeds:
            _, heads, _, depth = (d.dim_value for d in value.type.tensor_type.shape.dim)
            feeds[value.name] = rng.standard_normal((batch, heads, total - new, depth), np.float32)
    return {value.name: feeds[value.name] for value in model.graph.input}


@pytest.mark.parametrize("padding", ["any", "right"])
def test_fused_then_lowered_decoder(padding, tmp_path):
    original = tmp_path / "decoder.onnx"
    make_decoder(original)
    surgeons = f"AttentionToGroupQueryAttention(padding={padding},supported_dtypes=[FLOAT])"
    fused, _ = apply(original, tmp_path / "fused", "--surgeons", f"{surgeons},{FUSIONS}")
    assert len(nodes_of(fused, "GroupQueryAttention")) == 2
    assert nodes_of(fused, "SkipSimplifiedLayerNormalization")

    lowered, _ = apply(fused, tmp_path / "lowered", "--onnx_standard")
    assert [entry.domain for entry in lowered.opset_import] == [""]
    compiled = openvino.Core().compile_model(
        tmp_path / "lowered" / "out.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )

    rng = np.random.default_rng(0)
    padded = np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    prompt = padded if padding == "right" else padded[:, ::-1].copy()
    for mask, new in ((prompt, 5), (np.ones((2, 6), np.int64), 1), (np.ones((1, 7), np.int64), 3)):
        feeds = feeds_for(lowered, mask, new, rng)
        expected, results = run(original, feeds), compiled(feeds)
        assert_same(expected, {name: results[name] for name in expected}, mask)
