"""The model builder's packages go to every target, and GenAI runs the results on the CPU."""

import json
import re

import numpy as np
import onnx
import onnxruntime_genai as genai
import pytest
from onnxruntime_genai.models import builder
from support import graft
from tiny_checkpoints import ARCHITECTURES, write

TARGETS = [
    "cpu",
    "cuda --precision fp16",
    "dml --precision fp16",
    "trt-rtx --precision fp16",
    "webgpu",
    "qnn --device gpu",
    "qnn --device npu",
    "qnn-htp",
]
# The prompt is longer than any window.
TOKENS, PROMPT = np.arange(3, 300, 10), 24


def built(folder, family, precision, provider):
    write(folder / "checkpoint", *ARCHITECTURES[family])
    places = (str(folder / "checkpoint"), str(folder / provider))
    words = (None, *places, precision, provider, str(folder / "cache"))
    # Rounded activations would differ with every change of the graph.
    options = ["hf_token=false", "accuracy_level=0"]
    builder.create_model(*words, **builder.parse_extra_options(*words, options))
    return folder / provider


def logits_on_the_cpu(folder):
    path = folder / "genai_config.json"
    written = path.read_text()
    config = json.loads(written)
    decoder = config["model"]["decoder"]
    # TensorRT-RTX keeps only the window unasked, and the CPU then needs whole caches.
    if "NvTensorRtRtx" in written:
        decoder.pop("sliding_window", None)
    decoder["session_options"]["provider_options"] = []
    path.write_text(json.dumps(config))
    model = genai.Model(str(folder))
    path.write_text(written)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=64)
    generator, rows = genai.Generator(model, parameters), []
    for tokens in np.split(TOKENS, range(PROMPT, len(TOKENS))):
        generator.append_tokens(tokens)
        rows.append(generator.get_logits()[0, -1])
    return np.stack(rows)


def retargeted(source, folder, target):
    done = graft("apply", source, "-o", folder, "--execution_provider", *target.split())
    assert not re.search(
        r" would (fail|miscompute|leave .*?: it\w* (has no )?com\.microsoft)", done.stderr
    )
    return folder


@pytest.mark.parametrize(
    ("family", "precision"),
    [
        *(
            (family, precision)
            for family in ("qwen3", "gemma2", "lfm2")
            for precision in ("fp32", "int4")
        ),
        ("gpt_oss", "fp32"),
    ],
)
def test_a_cpu_package_goes_to_every_target(tmp_path, family, precision):
    source = built(tmp_path, family, precision, "cpu")
    want = logits_on_the_cpu(source)
    for number, target in enumerate(TARGETS):
        result = retargeted(source, tmp_path / str(number), target)
        if target.startswith(("cuda", "webgpu")):  # Their attention takes in norms.
            retargeted(result, result, "cpu")
        got = logits_on_the_cpu(result)
        is_inexact = "fp16" in target or "npu" in target
        tolerance = (1e-2 if is_inexact else 1e-5) * np.abs(want).max()
        np.testing.assert_allclose(got, want, atol=tolerance, err_msg=target)


def test_the_cpu_runs_a_package_whose_attention_had_the_norms(tmp_path):
    source = built(tmp_path, "qwen3", "fp32", "webgpu")
    nodes = onnx.load(source / "model.onnx").graph.node
    assert any(node.input[14:] for node in nodes)
    want = logits_on_the_cpu(built(tmp_path, "qwen3", "fp32", "cpu"))
    got = logits_on_the_cpu(retargeted(source, tmp_path / "out", "cpu"))
    np.testing.assert_allclose(got, want, atol=1e-4)
