"""Exports without a genai_config.json, through `graft apply` and into ONNX Runtime GenAI."""

import dataclasses
import json

import mobius
import numpy as np
import onnxruntime_genai as genai
import pytest
import torch
import transformers
from support import graft, run
from test_checkpoints import SMOLLM2, exported
from tiny_checkpoints import BASE

CPU = ("--execution_provider", "cpu")
FAMILIES = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
    "olmo2": {},
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_key_head_dim": 16,
        "linear_value_head_dim": 16,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "deepseek_v3": {"num_key_value_heads": 4, "qk_rope_head_dim": 16, "v_head_dim": 16},
}
TOKENS = np.arange(3, 300, 10)
PROMPT = 24
# Under this name Mobius keeps its calls of LinearAttention, which can update a state in place.
mobius.register_ep(dataclasses.replace(mobius.get_ep("onnx-standard"), name="with-calls"))


def tiny_export(folder, family, provider="onnx-standard"):
    """Write the checkpoint and its export to one folder, and return its logits for TOKENS."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **{**BASE, **FAMILIES[family]})
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    package = mobius.build(str(folder), dtype="f32", execution_provider=provider)
    package.save(str(folder), progress_bar=False)
    with torch.no_grad():
        return model(torch.tensor(TOKENS)[None]).logits[0].numpy()


def generator_for(model, **options):
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(**options)
    return genai.Generator(model, parameters)


def logits_in_genai(folder):
    """After the prompt, and after each later token."""
    generator = generator_for(genai.Model(str(folder)), max_length=64)
    rows = []
    for tokens in np.split(TOKENS, range(PROMPT, len(TOKENS))):
        generator.append_tokens(tokens)
        rows.append(generator.get_logits()[0, -1])
    return np.stack(rows)


@pytest.mark.parametrize(
    ("family", "provider"),
    [
        ("qwen3_moe", "onnx-standard"),
        ("olmo2", "onnx-standard"),
        ("qwen3_5_text", "onnx-standard"),
        ("qwen3_5_text", "with-calls"),
    ],
)
def test_genai_gives_the_logits_of_transformers(tmp_path, family, provider):
    want = tiny_export(tmp_path / "in", family, provider)[PROMPT - 1 :]
    for flags in ((), CPU):
        assert "GenAI" not in graft("apply", tmp_path / "in", "-o", tmp_path / "out", *flags).stderr
        np.testing.assert_allclose(logits_in_genai(tmp_path / "out"), want, atol=1e-4)
    config = json.loads((tmp_path / "out/genai_config.json").read_text())
    has_scan = (family, provider) == ("qwen3_5_text", "onnx-standard")
    assert config["search"]["past_present_share_buffer"] is not has_scan


def test_genai_cannot_hold_keys_and_values_of_two_sizes(tmp_path):
    tiny_export(tmp_path / "in", "deepseek_v3")
    warnings = graft("apply", tmp_path / "in", "-o", tmp_path / "out", *CPU).stderr
    assert "GenAI cannot run this decoder" in warnings
    with pytest.raises(
        RuntimeError, match=r"invalid dimensions for input: past_key_values.0.value"
    ):
        logits_in_genai(tmp_path / "out")


def test_an_optimum_folder_chats_alone_and_in_a_batch(tmp_path):
    graft("apply", exported("smollm2.optimum").parent, "-o", tmp_path, *CPU)
    model = genai.Model(str(tmp_path))
    tokenizer = genai.Tokenizer(model)
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    prompts = [
        tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": question}]))
        for question in ("What is the capital of France?", "What is the capital of Italy?")
    ]
    tokens = np.stack([tokenizer.encode(prompt) for prompt in prompts])
    want = reference.generate(
        torch.tensor(tokens).long(), attention_mask=torch.ones(tokens.shape), max_new_tokens=40
    )
    for rows in (1, 2):
        generator = generator_for(model, batch_size=rows, max_length=tokens.shape[1] + 40)
        generator.append_tokens(tokens[:rows])
        while not generator.is_done():
            generator.generate_next_token()
        for row in range(rows):
            said = tokenizer.decode(generator.get_sequence(row))
            assert said == tokenizer.decode(want[row].numpy().astype(np.int32))


def test_optimums_whisper_gives_the_same_logits(tmp_path):
    source = exported("whisper.optimum", "encoder_model.onnx").parent
    graft("apply", source, "-o", tmp_path, *CPU)
    sound = np.random.default_rng(0).normal(size=(1, 80, 3000)).astype(np.float32)

    def second_step(folder):
        (states,) = run(folder / "encoder_model.onnx", {"input_features": sound}).values()
        feeds = {"input_ids": np.array([[50258, 50259]]), "encoder_hidden_states": states}
        first = run(folder / "decoder_model.onnx", feeds)
        feeds = {name.replace("present", "past_key_values"): past for name, past in first.items()}
        feeds |= {"input_ids": np.array([[50359]]), "cache_position": np.array([2])}
        return run(folder / "decoder_with_past_model.onnx", feeds)["logits"]

    np.testing.assert_allclose(second_step(tmp_path), second_step(source), atol=1e-3)
