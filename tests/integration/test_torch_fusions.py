"""Layers beyond language models, as both of torch's exporters spell them."""

import collections
import subprocess

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from torch import nn
from torch.nn import functional

WIDTH = 16


class Layer(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.scale = nn.Parameter(torch.randn(WIDTH))
        self.bias = nn.Parameter(torch.randn(WIDTH))
        self.table = nn.Parameter(torch.randn(1, 2, 32, 32))
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def forward(self, x):
        return self.function(self, x)


def by_moments(m, x):
    mean = x.mean(-1, keepdim=True)
    variance = (x * x).mean(-1, keepdim=True) - mean**2
    return (x - mean) * torch.rsqrt(variance + 1e-5) * m.scale + m.bias


def by_var(m, x):
    deviation = (x.var(-1, keepdim=True, unbiased=False) + 1e-5).sqrt()
    return (x - x.mean(-1, keepdim=True)) / deviation * m.scale


def by_length(m, x):
    return m.scale * (x / (x.norm(2, dim=-1, keepdim=True) * WIDTH**-0.5 + 1e-8))


def over_time(m, x):
    x = x.transpose(1, 2)
    centred = x - x.mean(2, keepdim=True)
    return centred / (centred.square().mean(2, keepdim=True) + 1e-5).sqrt() * m.scale[:, None]


def biased(cut):
    def attend(m, x):
        heads = x.unflatten(-1, (2, WIDTH // 2)).transpose(1, 2)
        scores = heads @ heads.transpose(2, 3) + cut(m.table, x.shape[1])
        return scores.softmax(-1) @ heads

    return attend


def padded(m, x):
    padding = torch.where(x[..., 0] > 1.5, -1e4, 0.0)
    return m.attention(x, x, x, key_padding_mask=padding, need_weights=False)[0]


RMS_NORM, ATTENTION = "SimplifiedLayerNormalization", "MultiHeadAttention"
LAYERS = {
    "silu": (lambda _, x: functional.silu(x), "QuickGelu"),
    "quick_gelu": (lambda _, x: x * torch.sigmoid(1.702 * x), "QuickGelu"),
    "moments": (by_moments, "LayerNormalization"),
    "var": (by_var, "LayerNormalization"),
    "length": (by_length, RMS_NORM),
    "normalize": (lambda m, x: functional.normalize(x, dim=-1) * WIDTH**0.5 * m.scale, RMS_NORM),
    "over_time": (over_time, "InstanceNormalization"),
    "first_corner": (biased(lambda table, n: table[:, :, :n, :n]), ATTENTION),
    "last_corner": (biased(lambda table, n: table[:, :, -n:, -n:]), ATTENTION),
    "padded": (padded, ATTENTION),
}
SPELLED = {"ReduceL2", "ReduceMean", "Sigmoid", "Softmax"}


def export(module, example, axes, path, dynamo):
    sizes = {"dynamic_axes": {"x": axes}}
    if dynamo:
        sizes = {"dynamic_shapes": (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),)}
    options = {"input_names": ["x"], "opset_version": 18, "dynamo": dynamo, "verbose": False}
    torch.onnx.export(module.eval(), (example,), path, **options, **sizes)


def rewritten(path, *flags):
    result = path.with_name("result.onnx")
    subprocess.run(["graft", "apply", path, "-o", result, "--explain", *flags], check=True)
    return result, collections.Counter(node.op_type for node in onnx.load(result).graph.node)


def assert_agrees(path, module, x):
    found = ort.InferenceSession(path).run(None, {"x": x.numpy()})[0]
    np.testing.assert_allclose(found, module(x).detach().numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_the_cpu_profile_makes_one_operator(tmp_path, name, dynamo):
    torch.manual_seed(0)
    function, operator = LAYERS[name]
    module, path = Layer(function), tmp_path / "model.onnx"
    export(module, torch.randn(3, 5, WIDTH), {0: "batch", 1: "tokens"}, path, dynamo)
    result, operators = rewritten(path, "--execution_provider", "cpu")
    assert operators[operator] == 1
    assert not SPELLED & set(operators)
    # The older exporter fixes the number of tokens inside MultiheadAttention.
    tokens = 5 if name == "padded" and not dynamo else 7
    assert_agrees(result, module, torch.randn(2, tokens, WIDTH))


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_group_norm_and_its_silu_become_one_operator(tmp_path, dynamo):
    module, path = nn.Sequential(nn.GroupNorm(2, 8), nn.SiLU()), tmp_path / "model.onnx"
    for parameter in module.parameters():
        nn.init.normal_(parameter)
    export(module, torch.randn(3, 8, 5, 4), {0: "batch", 2: "rows", 3: "columns"}, path, dynamo)
    fusions = "Simplify,FuseSwish(runtime_ops=true),FuseGroupNormalization(runtime_ops=true)"
    assert rewritten(path, "--surgeons", fusions)[1] == {"GroupNorm": 1}
    lowered, _ = rewritten(path, "--surgeons", fusions, "--onnx_standard")
    assert_agrees(lowered, module, torch.randn(2, 8, 3, 7))
