"""Mobius's exports for ONNX Runtime, made standard, still compute what the checkpoint does."""

import mobius
import numpy as np
import onnx
import pytest
import torch
import transformers
from support import all_nodes, apply, assert_same, run

SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "vocab_size": 128}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(max_position_embeddings=64, initializer_range=0.2, **SIZES)
    model = transformers.LlamaForCausalLM(config).eval()
    folder = tmp_path_factory.mktemp("checkpoint")
    model.save_pretrained(folder)
    return model, folder


@pytest.mark.parametrize("provider", ["cpu", "default"])
def test_export_is_made_standard(provider, checkpoint, tmp_path):
    model, folder = checkpoint
    package = mobius.build(str(folder), dtype="f32", execution_provider=provider)
    package.save(str(tmp_path / "export"), progress_bar=False)
    exported = tmp_path / "export" / "model.onnx"
    assert any(node.domain == "com.microsoft" for node in onnx.load(exported).graph.node)

    lowered, _ = apply(exported, tmp_path / "lowered", "--onnx_standard")
    assert not lowered.functions
    assert {node.domain for node in all_nodes(lowered)} == {""}
    onnx.checker.check_model(lowered, full_check=True)

    tokens = np.random.default_rng(0).integers(128, size=(2, 7))
    with torch.no_grad():
        expected = model(torch.from_numpy(tokens)).logits.numpy()
    names = [value.name for value in lowered.graph.input if value.name.startswith("past")]
    caches = dict.fromkeys(names, np.zeros((2, 2, 0, 16), np.float32))
    for start, end in ((0, 6), (6, 7)):
        feeds = {
            "input_ids": tokens[:, start:end].copy(),
            "attention_mask": np.ones((2, end), np.int64),
            "position_ids": np.tile(np.arange(start, end), (2, 1)),
        }
        logits, *presents = run(lowered, feeds | caches).values()
        np.testing.assert_allclose(logits, expected[:, start:end], atol=1e-4)
        caches = dict(zip(names, presents, strict=True))


def test_bodies_of_operators_that_graft_cannot_lower(tmp_path):
    torch.manual_seed(0)
    sizes = {"num_heads": 8, "head_dim": 8, "state_size": 8, "n_groups": 1, "chunk_size": 4}
    config = transformers.Mamba2Config(hidden_size=32, num_hidden_layers=2, vocab_size=128, **sizes)
    transformers.Mamba2ForCausalLM(config).save_pretrained(tmp_path / "checkpoint")
    package = mobius.build(str(tmp_path / "checkpoint"), dtype="f32", execution_provider="cpu")
    package.save(str(tmp_path / "export"), progress_bar=False)
    exported = tmp_path / "export" / "model.onnx"
    assert {"LinearAttention", "CausalConvWithState"} <= {
        node.op_type for node in onnx.load(exported).graph.node
    }

    lowered, _ = apply(exported, tmp_path / "lowered", "--onnx_standard")
    assert {node.domain for node in all_nodes(lowered)} == {""}
    rng = np.random.default_rng(0)
    feeds = {"input_ids": rng.integers(128, size=(2, 5))}
    for value in lowered.graph.input[1:]:
        shape = [d.dim_value or 2 for d in value.type.tensor_type.shape.dim]
        feeds[value.name] = rng.standard_normal(shape, np.float32)
    assert_same(run(exported, feeds), run(lowered, feeds))
