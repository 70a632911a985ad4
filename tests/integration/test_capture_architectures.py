"""Captured decoders, in ONNX Runtime GenAI, beside transformers."""

import numpy as np
import onnx
import onnx_graft
import onnxruntime_genai as genai
import pytest
import torch
from support import all_nodes, graft, nodes_of, run
from tiny_checkpoints import ARCHITECTURES, EXPERTS, capture, write

PROMPT, STEPS = 40, 4
LONG_ROPE = {
    "rope_type": "longrope",
    "rope_theta": 1e4,
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [1.0 + i for i in range(8)],
    "original_max_position_embeddings": 32,
}
OTHERS = {
    # As in the real model, the two halves of the cache differ in width.
    "wide_latent": ("deepseek_v3", ARCHITECTURES["deepseek_v3"][1] | {"kv_lora_rank": 48}),
    "complex_rotation": ("deepseek_v2", ARCHITECTURES["deepseek_v3"][1] | {"n_group": 1}),
    "borrowed_caches": (
        "gemma4_text",
        {
            "num_hidden_layers": 4,
            "sliding_window": 8,
            "layer_types": ["sliding_attention", "full_attention"] * 2,
            "num_kv_shared_layers": 2,
            "head_dim": 16,
            "global_head_dim": 16,
            "vocab_size_per_layer_input": 320,
            "hidden_size_per_layer_input": 16,
        },
    ),
    "alibi": ("bloom", {}),
    "glm4_moe": ("glm4_moe", EXPERTS | {"n_routed_experts": 4, "head_dim": 16}),
    "state_space": (
        "granitemoehybrid",
        {
            "layer_types": ["mamba", "attention"],
            "mamba_n_heads": 8,
            "mamba_d_state": 16,
            "num_local_experts": 4,
            "shared_intermediate_size": 64,
        },
    ),
}
TOKENS = np.random.default_rng(0).integers(3, 300, PROMPT + STEPS)


def logits_of(model, tokens):
    with torch.no_grad():
        return model(torch.from_numpy(tokens)[None]).logits[0].numpy()


def logits_in_genai(package):
    """After the prompt, and after each further token."""
    model = genai.Model(str(package))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=2 * PROMPT)
    generator = genai.Generator(model, parameters)
    rows = []
    for piece in np.split(TOKENS, range(PROMPT, len(TOKENS))):
        generator.append_tokens(piece)
        rows.append(generator.get_logits()[0, -1].copy())
    return np.stack(rows)


def assert_near(got, want):
    np.testing.assert_allclose(got, want, rtol=0, atol=2e-4 * np.abs(want).max())


def logits_on_the_runtime(path, tokens):
    feeds = {
        "input_ids": tokens[None],
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens))[None],
    }
    for value in onnx.load(path, load_external_data=False).graph.input:
        sizes = [size.dim_value for size in value.type.tensor_type.shape.dim]
        if value.name == "position_ids" and len(sizes) == 3:
            feeds[value.name] = np.stack([feeds[value.name]] * 3)
        feeds.setdefault(value.name, np.zeros([1, *sizes[1:]], np.float32))
    return run(path, feeds)["logits"][0]


def eager(folder, family, settings):
    model = write(folder, family, settings)
    model.set_attn_implementation("eager")  # The others ignore a softcap.
    return model


@pytest.mark.parametrize("name", [*ARCHITECTURES, *OTHERS])
def test_genai_gives_the_logits_of_transformers(tmp_path, capfd, name):
    model = eager(tmp_path / "checkpoint", *(ARCHITECTURES | OTHERS)[name])
    flags = ["--execution_provider", "cpu", "--verify"]
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out", *flags) == 0
    assert "not compared" not in capfd.readouterr().err
    assert_near(logits_in_genai(tmp_path / "out"), logits_of(model, TOKENS)[PROMPT - 1 :])


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0}}),
        ("phi3", {"rope_parameters": LONG_ROPE, "original_max_position_embeddings": 32}),
        ("mamba", {}),
        ARCHITECTURES["qwen3_5"],
    ],
)
def test_a_trace_holds_at_every_length(tmp_path, family, settings):
    """transformers branches on the length in each of these, or loops over it."""
    model = eager(tmp_path / "checkpoint", family, settings)
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out", "--exporter=torch") == 0
    for length in (1, 20, 300):
        tokens = np.resize(TOKENS, length)
        got = logits_on_the_runtime(tmp_path / "out/model.onnx", tokens)
        assert_near(got, logits_of(model, tokens))


@pytest.mark.parametrize(
    ("name", "exporter", "counts"),
    [
        ("qwen3_moe", "mobius", {"GroupQueryAttention": 2, "MoE": 2}),
        ("qwen3_moe", "torch", {"GroupQueryAttention": 2, "MoE": 2}),
        ("gpt_oss", "torch", {"GroupQueryAttention": 2, "MoE": 2}),
        ("deepseek_v3", "torch", {"MoE": 1}),
        ("qwen3_5", "mobius", {"LinearAttention": 1, "CausalConvWithState": 1, "Scan": 0}),
    ],
)
def test_what_is_fused_can_be_quantised_and_lowered(tmp_path, name, exporter, counts):
    model = eager(tmp_path / "checkpoint", *ARCHITECTURES[name])
    flags = ["--exporter", exporter, "--execution_provider", "cpu"]
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "fused", *flags) == 0
    fused = onnx.load(tmp_path / "fused/model.onnx")
    del fused.functions[:]
    assert {op: len(nodes_of(fused, op)) for op in counts} == counts

    onnx_graft.apply(tmp_path / "fused", tmp_path / "standard", onnx_standard=True)
    onnx.checker.check_model(tmp_path / "standard/model.onnx")
    assert not any(node.domain for node in all_nodes(onnx.load(tmp_path / "standard/model.onnx")))
    lowered = logits_on_the_runtime(tmp_path / "standard/model.onnx", TOKENS)
    assert_near(lowered, logits_of(model, TOKENS))

    flags += ["--precision", "int4", "--no_verify"]
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "int4", *flags) == 0
    assert len(nodes_of(onnx.load(tmp_path / "int4/model.onnx"), "QMoE")) == counts.get("MoE", 0)
    assert np.isfinite(logits_in_genai(tmp_path / "int4")).all()
    onnx_graft.apply(tmp_path / "int4", tmp_path / "int4_standard", onnx_standard=True)
    graft("verify", tmp_path / "int4/model.onnx", tmp_path / "int4_standard/model.onnx")
