"""Mixtures of experts and vision attention as Mobius's own modules spell them."""

import numpy as np
import onnx_ir as ir
import pytest
from mobius._testing import create_test_builder, create_test_input, make_config
from mobius.components._mlp import MLP
from mobius.components._moe import MoELayer, SoftmaxTopKGate, TopKGate
from mobius.components._quantized_linear import BlockQuantizedLinear, QuantizedLinear
from mobius.components._qwen3_vl_vision import Qwen3VLVisionAttention
from mobius.components._qwen25_vl_vision import Qwen25VLVisionAttention
from onnxscript import nn
from support import apply, assert_same, nodes_of, run


def export(call, shapes):
    """Traces `call(op, *inputs)`, and gives its parameters random values."""
    builder, op, graph = create_test_builder()
    inputs = [create_test_input(builder, name, *typed) for name, typed in shapes.items()]
    result = call(op, *inputs)
    result.name, result.type, result.shape = "y", inputs[0].type, inputs[0].shape
    graph.outputs.append(result)
    graph.opset_imports["com.microsoft"] = 1
    rng = np.random.default_rng(0)
    for weight in graph.initializers.values():
        if weight.const_value is None:
            shape, is_packed = tuple(weight.shape), weight.dtype == ir.DataType.UINT8
            data = rng.integers(256, size=shape) if is_packed else rng.standard_normal(shape) / 30
            weight.const_value = ir.tensor(data.astype(weight.dtype.numpy()))
    return ir.to_proto(ir.Model(graph, ir_version=11))


def dense_experts(gate, linear):
    config = make_config(num_local_experts=4, num_experts_per_tok=2)
    layer = MoELayer(config, gate(config.hidden_size, 4, 2))
    layer.experts = nn.ModuleList([MLP(config, linear) for _ in range(4)])
    return export(layer, {"x": (["B", "S", config.hidden_size],)})


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize("gate", [TopKGate, SoftmaxTopKGate])
def test_qmoe(gate, zero_points, tmp_path):
    before = dense_experts(
        gate, lambda k, n, bias: QuantizedLinear(k, n, has_zero_point=zero_points, bias=bias)
    )
    after, _ = apply(before, tmp_path, "--surgeons", "FuseDenseMoEToQMoE")
    assert (len(nodes_of(after, "QMoE")), nodes_of(after, "MatMulNBits")) == (1, [])
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 5, 64), np.float32)}
    assert_same(run(before, feeds), run(after, feeds))


@pytest.mark.parametrize("gate", [TopKGate, SoftmaxTopKGate])
def test_block_quantized_moe_is_recognised(gate, tmp_path):
    before = dense_experts(
        gate, lambda k, n, bias: BlockQuantizedLinear(k, n, format="mxfp4", bias=bias)
    )
    after, _ = apply(before, tmp_path, "--surgeons", "FuseBlockQuantizedMoE")
    assert len(nodes_of(after, "BlockQuantizedMoE")) == 1
    assert not nodes_of(after, "BlockQuantizedMatMul")


@pytest.mark.parametrize("module", [Qwen3VLVisionAttention, Qwen25VLVisionAttention])
def test_vision_attention_is_recognised(module, tmp_path):
    attention, is_qwen3 = module(32, 2), module is Qwen3VLVisionAttention

    def call(op, x, boundaries, *angles):
        return attention(op, x, boundaries, *([angles] if is_qwen3 else angles))

    angles = (["T", 8 if is_qwen3 else 32],)
    shapes = {"x": (["T", 32],), "boundaries": (["N"], ir.DataType.INT64)}
    before = export(call, shapes | {"cos": angles, "sin": angles})
    after, report = apply(before, tmp_path, "--surgeons", "BlockDiagonalAttentionToPackedMHA")
    assert report["surgeons"][0]["declines"] == []
    assert len(nodes_of(after, "PackedMultiHeadAttention")) == 1
