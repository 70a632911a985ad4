"""Quantised checkpoints are made from known codes, and the package must compute with just those."""

import json

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import nodes_of
from test_capture_architectures import TOKENS, assert_near, eager, logits_of, logits_on_the_runtime
from tiny_checkpoints import ARCHITECTURES, capture

RANDOM = np.random.default_rng(0)
FLOAT4 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def words(codes, bits, order=None):
    """Packs along the last axis."""
    fields = codes.reshape(*codes.shape[:-1], -1, 32 // bits).astype(np.uint32)
    fields = fields[..., order] if order else fields
    return (fields << np.arange(0, 32, bits, dtype=np.uint32)).sum(-1, np.uint32).view(np.int32)


def grouped(shape, settings):
    """Return a weight, and its tensors in a GPTQ or AWQ checkpoint."""
    (outputs, inputs), bits = shape, settings["bits"]
    size = settings["group_size"] if settings["group_size"] > 0 else inputs
    groups = np.arange(inputs, dtype=np.int32) // size
    if settings.get("desc_act"):
        groups = RANDOM.permutation(groups)
    codes = RANDOM.integers(0, 2**bits, (inputs, outputs))
    zeros = RANDOM.integers(1, 2**bits, (inputs // size, outputs))
    scales = (RANDOM.uniform(0.1, 0.3, zeros.shape) / 2**bits).astype(np.float16)
    weight = ((codes - zeros[groups]) * scales[groups].astype(np.float32)).T
    if settings["quant_method"] == "awq":
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        parts = {"qweight": words(codes, 4, order), "qzeros": words(zeros, 4, order)}
    else:
        zeros = zeros - (settings.get("checkpoint_format") != "gptq_v2")
        parts = {"qweight": words(codes.T, bits).T, "qzeros": words(zeros, bits), "g_idx": groups}
    return weight, {f".{name}": x for name, x in (parts | {"scales": scales}).items()}


def mxfp4(shape, _settings):
    experts, inputs, outputs = shape
    codes = RANDOM.integers(0, 16, (experts, outputs, inputs // 32, 32), np.uint8)
    exponents = RANDOM.integers(120, 124, codes.shape[:-1], np.uint8)
    weight = FLOAT4[codes] * 2.0 ** (exponents[..., None] - 127.0)
    parts = {"_blocks": codes[..., ::2] | codes[..., 1::2] << 4, "_scales": exponents}
    return weight.reshape(experts, outputs, inputs).transpose(0, 2, 1), parts


def float8(shape, _settings):
    codes = torch.randn(shape).to(torch.float8_e4m3fn)
    scales = torch.rand(-(-shape[0] // 48), -(-shape[1] // 48)) / 5
    spread = torch.kron(scales, torch.ones(48, 48))[: shape[0], : shape[1]]
    return codes.float() * spread, {".weight": codes, ".weight_scale_inv": scales}


def quantized_checkpoint(folder, architecture, settings):
    """Return the float model that has the same weights."""
    model = eager(folder / "floats", *architecture)
    eager(folder / "checkpoint", *architecture)
    floats, stored = load_file(folder / "floats/model.safetensors"), {}
    make = {"mxfp4": mxfp4, "fp8": float8}.get(settings["quant_method"], grouped)
    for name, tensor in floats.items():
        if name.endswith("_proj" if make is mxfp4 else "_proj.weight"):
            weight, parts = make(tensor.shape, settings)
            floats[name] = torch.as_tensor(weight).float().contiguous()
            stem = name.removesuffix(".weight")
            stored |= {stem + key: torch.as_tensor(x).contiguous() for key, x in parts.items()}
        else:
            stored[name] = tensor
    save_file(stored, folder / "checkpoint/model.safetensors")
    config = json.loads((folder / "checkpoint/config.json").read_text())
    config["quantization_config"] = settings
    (folder / "checkpoint/config.json").write_text(json.dumps(config))
    return type(model).from_pretrained(
        None, config=model.config, state_dict=floats, attn_implementation="eager"
    )


def captured(folder, architecture, settings, *flags):
    model = quantized_checkpoint(folder, architecture, settings)
    assert capture("-m", folder / "checkpoint", "-o", folder / "out", *flags) == 0
    assert_near(logits_on_the_runtime(folder / "out/model.onnx", TOKENS), logits_of(model, TOKENS))
    return onnx.load(folder / "out/model.onnx")


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}
AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}
CPU = ("--execution_provider", "cpu")


@pytest.mark.parametrize(
    ("family", "settings", "exporter"),
    [
        ("llama", GPTQ, "mobius"),
        ("llama", GPTQ | {"desc_act": True}, "mobius"),
        ("llama", GPTQ | {"desc_act": True}, "torch"),
        ("llama", GPTQ | {"bits": 8, "group_size": -1}, "mobius"),
        ("llama", GPTQ | {"bits": 2, "checkpoint_format": "gptq_v2"}, "mobius"),
        ("llama", AWQ, "mobius"),
        ("phi3", AWQ, "mobius"),
        ("phi3", AWQ, "torch"),
    ],
)
def test_projections_keep_their_codes(tmp_path, family, settings, exporter):
    model = captured(tmp_path, (family, {}), settings, "--exporter", exporter, *CPU)
    assert len(nodes_of(model, "MatMul")) == 1  # The head.
    assert len(nodes_of(model, "GroupQueryAttention")) == 2


@pytest.mark.parametrize(
    ("name", "settings", "exporter"),
    [
        ("qwen3_moe", GPTQ, "mobius"),
        ("qwen3_moe", AWQ, "torch"),
        ("gpt_oss", {"quant_method": "mxfp4"}, "auto"),
    ],
)
def test_experts_keep_their_codes(tmp_path, capfd, monkeypatch, name, settings, exporter):
    monkeypatch.setenv("ORT_QMOE_CPU_QNBIT_GEMM", "0")  # Or the 8-bit kernel rounds its inputs.
    model = captured(tmp_path, ARCHITECTURES[name], settings, "--exporter", exporter, *CPU)
    assert len(nodes_of(model, "QMoE")) == 2
    assert "not compared" not in capfd.readouterr().err


def test_mxfp4_runs_without_a_provider(tmp_path):
    captured(tmp_path, ARCHITECTURES["gpt_oss"], {"quant_method": "mxfp4"})


def test_float8_is_widened(tmp_path):
    captured(tmp_path, ("llama", {}), {"quant_method": "fp8", "weight_block_size": [48, 48]})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 3}, "no type for weights of 3 bits"),
        ({"checkpoint_format": "marlin"}, 'laid out as "marlin"'),
        ({"group_size": 16}, 'down_proj.scales" is float16[4, 64], and has to be float16[8, 64]'),
    ],
)
def test_a_layout_that_cannot_be_read(tmp_path, capfd, change, message):
    quantized_checkpoint(tmp_path, ("llama", {}), GPTQ)
    config = json.loads((tmp_path / "checkpoint/config.json").read_text())
    config["quantization_config"] |= change
    (tmp_path / "checkpoint/config.json").write_text(json.dumps(config))
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out") == 1
    assert message in capfd.readouterr().err
