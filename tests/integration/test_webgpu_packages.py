"""`webgpu` packages in ONNX Runtime GenAI, on the software adapter, whose prompts must be short."""

import json

import onnxruntime_ep_webgpu
import onnxruntime_genai as genai
import pytest
import torch
import transformers
from support import graft
from tiny_checkpoints import byte_tokenizer

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 6


@pytest.fixture(scope="module", autouse=True)
def plugin():
    library = onnxruntime_ep_webgpu.get_library_path()
    genai.register_execution_provider_library("WebGpuExecutionProvider", library)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smol") / "export"
    graft("capture", "-m", SMOL, "-o", folder, "--precision", "fp32", "--no_verify")
    return folder


def package(source, folder, provider, *flags):
    graft("apply", source, "-o", folder / provider, "--execution_provider", provider, *flags)
    return folder / provider


def captures(folder):
    decoder = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
    return decoder["session_options"]["provider_options"][0]["webgpu"]["enableGraphCapture"] == "1"


def continuation(folder, prompt):
    model = genai.Model(str(folder))
    tokenizer = genai.Tokenizer(model)
    tokens = tokenizer.encode(prompt)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=len(tokens) + NEW_TOKENS, do_sample=False)
    generator = genai.Generator(model, settings)
    generator.append_tokens(tokens)
    while not generator.is_done():
        generator.generate_next_token()
    new = list(generator.get_sequence(0)[len(tokens) :])
    return new, tokenizer.decode(new)


@pytest.mark.parametrize("source", ["export", "cpu"])
def test_float32_gives_the_tokens_of_the_cpu(source, export, tmp_path):
    on_cpu = package(export, tmp_path, "cpu")
    result = package(export if source == "export" else on_cpu, tmp_path, "webgpu")
    assert captures(result) or source == "cpu"
    prompt = "The capital of France is"
    assert continuation(result, prompt) == continuation(on_cpu, prompt)


@pytest.mark.parametrize("precision", ["fp16", "int4"])
def test_smaller_precisions_answer(precision, export, tmp_path):
    result = package(export, tmp_path, "webgpu", "--precision", precision)
    assert captures(result)
    assert continuation(result, "1, 2, 3,")[1].startswith(" 4, 5")


@pytest.mark.parametrize(
    ("family", "exporter", "is_captured"),
    [
        ("llama", "torch", False),
        ("qwen3", "mobius", True),
        ("mistral", "torch", False),
        ("gemma2", "torch", False),
    ],
)
def test_capture_is_on_only_where_it_works(family, exporter, is_captured, tmp_path):
    """Between them these have sizes on the CPU, norms of heads, a window and a softcap."""
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 260, "head_dim": 16}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
    sizes |= {"initializer_range": 0.2, "max_position_embeddings": 128, "pad_token_id": 0}
    sizes |= {"sliding_window": 4} if family in ("mistral", "gemma2") else {}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **sizes)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "checkpoint")
    byte_tokenizer().save_pretrained(tmp_path / "checkpoint")
    export = tmp_path / "export"
    graft("capture", "-m", tmp_path / "checkpoint", "-o", export, "--exporter", exporter)
    result = package(export, tmp_path, "webgpu")
    assert captures(result) == is_captured
    assert continuation(result, "abcdef") == continuation(
        package(export, tmp_path, "cpu"), "abcdef"
    )
