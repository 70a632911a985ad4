"""Published checkpoints, as each exporter spells them, through the cpu and cuda profiles.

Exports are kept in GRAFT_EXPORTS, since they take minutes. Optimum needs an environment of its
own, so those tests run only if GRAFT_OPTIMUM_PYTHON names its interpreter or the export is there.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from support import ROOT, all_nodes, call, graft, runtime

EXPORTS = Path(os.environ.get("GRAFT_EXPORTS", ROOT / "out" / "exports"))
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def exported(name, file="model.onnx"):
    if name == "minilm":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))
    if not (EXPORTS / name / file).exists():
        python = os.environ.get("GRAFT_OPTIMUM_PYTHON") if "optimum" in name else sys.executable
        if not python:
            pytest.skip("not run: GRAFT_OPTIMUM_PYTHON is not set")
        call(python, ROOT / "bench/export_checkpoints.py", EXPORTS, name)
    return EXPORTS / name / file


def fuse(source, folder, provider):
    target, report = folder / "model.onnx", folder / "report.json"
    graft("apply", source, "-o", target, "--execution_provider", provider, "--report", report)
    return target, json.loads(report.read_text())["models"][0]["operators_after"]


@pytest.mark.parametrize(
    ("name", "file", "cached_layers"),
    [
        *(
            (f"smollm2.{e}", "model.onnx", 30)
            for e in ("mobius", "dynamo", "torchscript", "optimum")
        ),
        *((f"gpt2.{e}", "model.onnx", 12) for e in ("dynamo", "torchscript", "optimum")),
        ("bert.optimum", "model.onnx", 0),
        ("vit.optimum", "model.onnx", 0),
        ("whisper.optimum", "encoder_model.onnx", 0),
        ("whisper.optimum", "decoder_model.onnx", 0),
        ("whisper.optimum", "decoder_with_past_model.onnx", 4),
        ("whisper.optimum", "decoder_model_merged.onnx", 4),
        ("minilm", "model.onnx", 0),
        ("minilm", "model_quantized.onnx", 0),
    ],
)
def test_nothing_stays_spelled_out_and_the_result_verifies(name, file, cached_layers, tmp_path):
    source = exported(name, file)
    target, operators = fuse(source, tmp_path, "cpu")
    assert operators.get("com.microsoft.GroupQueryAttention", 0) == cached_layers
    assert not operators.keys() & {"Softmax", "ReduceMean", "Erf", "Neg"}
    graft("verify", source, target)


def generate(path, prompt, count):
    model = runtime(path)
    inputs = {value.name: value for value in model.get_inputs()}
    outputs = [value.name for value in model.get_outputs()]
    dtype = np.float16 if "float16" in inputs["past_key_values.0.key"].type else np.float32
    cache = {
        n: np.zeros((1, v.shape[1], 0, v.shape[3]), dtype) for n, v in inputs.items() if "past" in n
    }
    tokens, seen = list(prompt), 0
    for _ in range(count):
        feeds = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        results = dict(zip(outputs, model.run(None, feeds | cache), strict=True))
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}
        seen = len(tokens)
        tokens.append(int(results["logits"][0, -1].argmax()))
    return tokens


@pytest.mark.parametrize(("dtype", "provider"), [("f32", "cpu"), ("f16", "cuda")])
def test_fused_decoder_generates_the_same_tokens(dtype, provider, tmp_path):
    """The cuda profile's result runs on the CPU kernels here."""
    from tokenizers import Tokenizer

    source = exported("smollm2.mobius" if dtype == "f32" else "smollm2.mobius16")
    target, operators = fuse(source, tmp_path, provider)
    nodes = all_nodes(onnx.load(target, load_external_data=False))
    attentions = [node for node in nodes if node.op_type == "GroupQueryAttention"]
    assert [list(node.input[1:3]) for node in attentions] == [["", ""]] * 30
    assert operators["com.microsoft.SkipSimplifiedLayerNormalization"] == 60

    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json"))
    prompt = tokenizer.encode("The three laws of thermodynamics are").ids
    assert generate(target, prompt, 64) == generate(source, prompt, 64)
