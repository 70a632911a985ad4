"""`graft capture` with the real exporter, and its packages in ONNX Runtime GenAI."""

import json
import re

import numpy as np
import onnx
import onnx_graft
import onnxruntime_genai as genai
import pytest
import torch
import transformers
from support import graft, nodes_of
from tiny_checkpoints import byte_tokenizer, capture

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "vocab_size": 128,
    "max_position_embeddings": 128,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "initializer_range": 0.2,
}
DECODER = TEXT | {"intermediate_size": 128, "num_key_value_heads": 2, "head_dim": 16}
WINDOWED = DECODER | {"sliding_window": 20}
GEMMA = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}


def checkpoint(folder, family, settings, dtype=torch.float32):
    torch.manual_seed(0)
    auto = transformers.AutoModelForCausalLM if "head_dim" in settings else transformers.AutoModel
    config = transformers.AutoConfig.for_model(family, **settings)
    auto.from_config(config).to(dtype).save_pretrained(folder / "checkpoint")
    return folder / "checkpoint"


def graph_of(path):
    return onnx.load(path, load_external_data=False)


def test_the_command_with_olives_flags(tmp_path):
    source = checkpoint(tmp_path, "llama", DECODER, torch.float16)
    flags = ["--use_mobius_builder", "--execution_provider", "qnn", "--device", "gpu"]
    done = graft("capture-onnx-graph", "-m", source, *flags, cwd=tmp_path)
    assert f"\n{source} for qnn/gpu" in done.stdout
    assert sorted(path.name for path in tmp_path.iterdir()) == ["checkpoint", "onnx-model"]
    model = graph_of(tmp_path / "onnx-model/model.onnx")
    assert len(nodes_of(model, "GroupQueryAttention")) == 2
    assert model.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    decoder = json.loads((tmp_path / "onnx-model/genai_config.json").read_text())["model"][
        "decoder"
    ]
    assert decoder["session_options"]["provider_options"][0]["QNN"]["backend_type"] == "gpu"


def test_the_function_with_a_precision(tmp_path):
    source = checkpoint(tmp_path, "llama", DECODER, torch.bfloat16)
    result = onnx_graft.capture(
        source, tmp_path / "out", precision="fp32", execution_provider="cpu"
    )
    assert result.report["models"][0]["operators_after"]["com.microsoft.GroupQueryAttention"] == 2


@pytest.mark.parametrize(
    ("family", "settings", "dtype", "verdict"),
    [
        ("llama", DECODER, torch.float32, "a prompt of 12 tokens, cached steps, a padded batch"),
        ("llama", DECODER, torch.float16, "repeated in float32"),
        (
            "gemma3_text",
            GEMMA | {"query_pre_attn_scalar": 16},
            torch.float32,
            "prompt of 32 tokens",
        ),
        (
            "gemma2",
            GEMMA | {"layer_types": GEMMA["layer_types"][::-1]},
            torch.float32,
            "prompt of 32 tokens",
        ),
        ("mistral", DECODER | {"sliding_window": 128}, torch.float32, "prompt of 12 tokens"),
        ("bert", TEXT | {"intermediate_size": 128}, torch.float32, "a padded batch"),
        ("vit", TEXT | {"intermediate_size": 128, "image_size": 32}, torch.float32, "hidden_state"),
    ],
)
def test_verify_agrees(tmp_path, capfd, family, settings, dtype, verdict):
    source = checkpoint(tmp_path, family, settings, dtype)
    assert (
        capture("-m", source, "-o", tmp_path / "out", "--execution_provider", "cpu", "--verify")
        == 0
    )
    assert verdict in capfd.readouterr().out


LOSSES = [
    ("mistral", WINDOWED),
    ("qwen2", WINDOWED | {"use_sliding_window": True, "max_window_layers": 1}),
    ("gemma3_text", GEMMA | {"query_pre_attn_scalar": 24}),
    ("gemma2", GEMMA),
    ("distilbert", TEXT | {"hidden_dim": 256}),
]


@pytest.mark.parametrize(("family", "settings"), LOSSES)
def test_an_export_that_loses_a_setting_is_not_written(tmp_path, capfd, family, settings):
    source = checkpoint(tmp_path, family, settings)
    assert capture("-m", source, "-o", tmp_path / "out", "--exporter", "mobius") == 3
    assert "Mobius: it differs from transformers on" in capfd.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint"]


def test_the_other_exporter_steps_in(tmp_path, capfd):
    source = checkpoint(tmp_path, *LOSSES[-1])
    assert capture("-m", source, "-o", tmp_path / "out") == 0
    first, second, *_ = capfd.readouterr().out.splitlines()
    assert first.startswith("not used: Mobius: it differs from transformers on a padded batch")
    assert second.startswith("exported with torch.onnx; it agrees with transformers")


def test_an_unchecked_export_of_mobius_comes_with_a_warning(tmp_path):
    source = checkpoint(tmp_path, "llama", DECODER)
    with pytest.warns(UserWarning, match="this export was not checked"):
        result = onnx_graft.capture(source, tmp_path / "out", no_verify=True)
    assert str(result).startswith("exported with Mobius\n")


@pytest.mark.parametrize("exporter", ["mobius", "torch"])
def test_the_default_precision_is_one_that_the_target_runs(tmp_path, exporter):
    source = checkpoint(tmp_path, "llama", DECODER, torch.bfloat16)
    types = []
    for provider in ("cpu", "cuda"):
        flags = ["--execution_provider", provider, "--exporter", exporter, "--no_verify"]
        assert capture("-m", source, "-o", tmp_path / provider, *flags) == 0
        model = graph_of(tmp_path / provider / "model.onnx")
        assert len(nodes_of(model, "GroupQueryAttention")) == 2
        assert str(tmp_path).encode() not in model.SerializeToString()
        types.append(model.graph.output[-1].type.tensor_type.elem_type)
    assert types == [onnx.TensorProto.FLOAT, onnx.TensorProto.BFLOAT16]


def test_a_folder_that_is_no_checkpoint(tmp_path, capfd):
    assert capture("-m", tmp_path, "-o", tmp_path / "out") == 1
    assert f"error: {tmp_path}: " in capfd.readouterr().err


def test_the_checkpoint_is_not_altered_by_a_package_in_its_folder(tmp_path, capfd):
    source = checkpoint(tmp_path, "llama", DECODER)
    assert [capture("-m", source, "-o", source) for _ in range(2)] == [0, 0]
    # graft would take this class out, as GenAI refuses it.
    (source / "genai_config.json").unlink()
    byte_tokenizer().save_pretrained(source)
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "BloomTokenizer"}')
    assert capture("-m", source, "-o", source) == 2
    assert "tokenizer_config.json: writing it would destroy" in capfd.readouterr().err
    assert "BloomTokenizer" in (source / "tokenizer_config.json").read_text()


def test_the_package_is_compared_on_feeds(tmp_path, capfd):
    source, feeds = checkpoint(tmp_path, "llama", DECODER), tmp_path / "prompt.npz"
    np.savez(feeds, input_ids=np.int64([[5, 9, 2]]))
    flags = ["--execution_provider", "cpu", "--feeds", feeds, "--report", tmp_path / "r.json"]
    assert capture("-m", source, "-o", tmp_path / "out", *flags) == 0
    assert f"run on {feeds}" in capfd.readouterr().out
    assert "GroupQueryAttention" in (tmp_path / "r.json").read_text()


def test_several_components(tmp_path, capfd):
    flags = ["--execution_provider", "cpu", "--verify"]
    assert capture("-m", "openai/whisper-tiny", "-o", tmp_path, *flags) == 0
    summary = capfd.readouterr().out
    assert "on the encoder, a prompt of 12 tokens, cached steps" in summary
    assert len(re.findall(r"ShieldResidualAdds +[1-9]", summary)) == 2  # In both halves.
    assert (tmp_path / "tokenizer.json").is_file()


QUESTIONS = [
    "Why is the sky blue?",
    "Name three rivers of Europe, and say where each of them ends.",
]
NEW_TOKENS = 24


@pytest.fixture(scope="module")
def conversations():
    """Each prompt's tokens, and what transformers goes on to say."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    pairs = []
    for question in QUESTIONS:
        chat = [{"role": "user", "content": question}]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        feeds = tokenizer(prompt, return_tensors="pt")
        tokens = model.generate(**feeds, do_sample=False, max_new_tokens=NEW_TOKENS)[0]
        answer = tokens[feeds.input_ids.shape[1] :]
        pairs.append((prompt, tokenizer.decode(answer, skip_special_tokens=True)))
    return pairs


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    assert capture("-m", SMOL, "-o", folder, "--precision", "fp32") == 0
    return folder


def answer(model, prompt):
    tokenizer = genai.Tokenizer(model)
    tokens = tokenizer.encode(prompt)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(do_sample=False, max_length=len(tokens) + NEW_TOKENS)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(tokens)
    while not generator.is_done():
        generator.generate_next_token()
    return tokenizer.decode(generator.get_sequence(0)[len(tokens) :])


@pytest.mark.parametrize(
    "flags",
    [
        "--execution_provider cpu",
        "--execution_provider cpu --padding right",
        "--surgeons AttentionToGroupQueryAttention(padding=right),AttentionMaskToSequenceLengths",
    ],
)
def test_genai_says_what_transformers_says(tmp_path, export, conversations, flags):
    graft("apply", export, "-o", tmp_path, *flags.split())
    config = json.loads((tmp_path / "genai_config.json").read_text())
    assert config["search"]["past_present_share_buffer"] is True
    assert len(nodes_of(graph_of(tmp_path / "model.onnx"), "GroupQueryAttention")) == 30
    model = genai.Model(str(tmp_path))
    assert [(prompt, answer(model, prompt)) for prompt, _ in conversations] == conversations


def test_the_first_command_of_the_readme(tmp_path, conversations):
    assert capture("-m", SMOL, "-o", tmp_path, "--precision=int4", "--execution_provider=cpu") == 0
    assert (tmp_path / "model.onnx.data").stat().st_size < 100e6
    assert "sky" in answer(genai.Model(str(tmp_path)), conversations[0][0])


def first_logits(package, prompts):
    """GenAI pads a batch on the right."""
    model = genai.Model(str(package))
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(batch_size=len(prompts), max_length=128)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(genai.Tokenizer(model).encode_batch(prompts))
    return generator.get_logits()[:, 0]


@pytest.mark.parametrize("mask", [None, "attention_mask"])
def test_genai_takes_logits_of_the_last_position(tmp_path, export, conversations, mask):
    onnx_graft.apply(export, tmp_path / "fused", execution_provider="cpu")
    want = first_logits(tmp_path / "fused", QUESTIONS)
    surgeon = {"surgeon": "LastPositionLogits", **({"padding_mask": mask} if mask else {})}
    onnx_graft.apply(tmp_path / "fused", tmp_path / "short", surgeons=[surgeon], strict=True)
    same = np.isclose(first_logits(tmp_path / "short", QUESTIONS), want, atol=1e-3).all(axis=1)
    assert same.tolist() == [mask is not None, True]  # The first question is the shorter one.
    prompt, expected = conversations[0]
    assert answer(genai.Model(str(tmp_path / "short")), prompt) == expected
