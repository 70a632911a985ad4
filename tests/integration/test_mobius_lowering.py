"""Mobius's exports for ONNX Runtime, made standard, still compute what the checkpoint does."""

import mobius
import numpy as np
import onnx
import pytest
import torch
import transformers
from support import all_nodes, apply, run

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
