"""Captured decoders are as fused as those of GenAI's model builder, and compute the same."""

from collections import Counter

import numpy as np
import onnx
import onnx_graft
import pytest
from support import all_nodes, nodes_of, run
from tiny_checkpoints import ARCHITECTURES, WINDOWS, capture, write

GQA = "GroupQueryAttention"
SCALED = {"rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 16}
LONG_FACTORS = {
    "short_factor": [1 + i / 8 for i in range(8)],
    "long_factor": [*map(float, range(1, 9))],
}
FAMILIES = ARCHITECTURES | {
    "llama3": (
        "llama",
        {
            "rope_parameters": SCALED
            | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
        },
    ),
    "dynamic": (
        "llama",
        {
            "max_position_embeddings": 16,
            "rope_parameters": {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 2.0},
        },
    ),
    "longrope": (
        "phi3",
        {
            "original_max_position_embeddings": 16,
            "rope_parameters": SCALED | LONG_FACTORS | {"rope_type": "longrope"},
        },
    ),
    "partial_interleaved": ("glm", {"head_dim": 32}),
    "borrowing": (
        "gemma4_text",
        WINDOWS
        | {
            "num_hidden_layers": 4,
            "layer_types": WINDOWS["layer_types"] * 2,
            "num_kv_shared_layers": 2,
            "head_dim": 16,
            "global_head_dim": 32,
            "vocab_size_per_layer_input": 320,
            "hidden_size_per_layer_input": 16,
        },
    ),
    "late_convolution": (
        "lfm2",
        ARCHITECTURES["lfm2"][1]
        | {"num_hidden_layers": 4, "layer_types": ["conv", "full_attention"] * 2},
    ),
}

# The attention layers, the matrix products, and the rotations that must stay outside the kernel.
EXPECTED = {
    ("qwen3", "mobius"): (2, 11, 0),
    ("gemma3", "mobius"): (2, 11, 0),
    ("gpt_oss", "mobius"): (2, 7, 0),
    ("qwen3", "torch"): (2, 11, 0),
    ("mistral", "torch"): (2, 11, 0),
    ("gemma2", "torch"): (2, 11, 0),
    ("gemma3", "torch"): (2, 11, 0),
    ("phi3_window", "torch"): (2, 9, 0),
    ("hunyuan", "torch"): (2, 11, 4),  # Its norms follow the rotation.
    ("qwen3_moe", "torch"): (2, 5, 0),
    ("gpt_oss", "torch"): (2, 5, 0),
    ("late_convolution", "torch"): (2, 21, 0),
    ("llama3", "torch"): (2, 11, 0),
    ("dynamic", "torch"): (2, 11, 0),
    ("longrope", "torch"): (2, 9, 0),
    ("partial_interleaved", "torch"): (2, 9, 0),
    ("borrowing", "torch"): (4, 30, 0),
}
LEFT_PADDED = np.arange(23) >= np.array([0, 3, 20])[:, None]
RIGHT_PADDED = LEFT_PADDED[:, ::-1]


@pytest.fixture(scope="module", params=EXPECTED, ids="-".join)
def export(request, tmp_path_factory):
    """The model as its exporter gives it, and what should become of it."""
    name, exporter = request.param
    folder = tmp_path_factory.mktemp(name)
    write(folder / "checkpoint", *FAMILIES[name])
    flags = ["--exporter", exporter, "--no_verify"]
    assert capture("-m", folder / "checkpoint", "-o", folder / "export", *flags) == 0
    return folder / "export/model.onnx", EXPECTED[request.param]


def real_logits(model, mask, steps):
    """At the real tokens of a prompt with this mask, and of the single tokens after it."""
    rng = np.random.default_rng(0)
    mask = mask.astype(np.int64)
    feeds = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        sizes = [len(mask), *(size.dim_value for size in tensor.shape.dim[1:])]
        feeds[value.name] = np.zeros(sizes, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
    found = []
    for count in [mask.shape[1], *[1] * steps]:
        feeds["input_ids"] = rng.integers(3, 300, (len(mask), count))
        feeds["attention_mask"] = mask
        feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)[:, -count:]
        results = run(model, feeds)
        found.append(results.pop("logits")[mask[:, -count:] == 1])
        feeds |= {name.replace("present", "past_key_values"): x for name, x in results.items()}
        mask = np.pad(mask, ((0, 0), (0, 1)), constant_values=1)
    return np.concatenate(found).astype(np.float32)


def applied(source, target, **options):
    onnx_graft.apply(source, target, **options)
    return onnx.load(target)


def count_operators(model):
    return Counter(node.op_type for node in model.graph.node)


@pytest.mark.parametrize(
    ("padding", "prompts"),
    [
        ("any", [(LEFT_PADDED, 3), (RIGHT_PADDED, 3)]),
        ("right", [(RIGHT_PADDED, 0), (np.ones((2, 14)), 5)]),
    ],
    ids=["any", "right"],
)
def test_the_cpu_profile_fuses_every_layer_and_can_be_undone(tmp_path, export, padding, prompts):
    source, (layers, products, rotations) = export
    fused = applied(source, tmp_path / "fused.onnx", execution_provider="cpu", padding=padding)
    counts = count_operators(fused)
    assert (counts[GQA], counts["MatMul"], counts["ReduceMean"]) == (layers, products, 0)
    assert padding == "any" or counts["RotaryEmbedding"] == rotations

    lowered = applied(tmp_path / "fused.onnx", tmp_path / "lowered.onnx", onnx_standard=True)
    assert not any(node.domain for node in all_nodes(lowered))
    for prompt in prompts:
        want = real_logits(onnx.load(source), *prompt)
        for result in (fused, lowered):
            got = real_logits(result, *prompt)
            np.testing.assert_allclose(got, want, rtol=0, atol=1e-4 * np.abs(want).max())


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
def test_quantised_projections_are_packed(tmp_path, export, provider):
    source, (layers, products, _) = export
    options = {"execution_provider": provider, "precision": "int4(mixed=false)"}
    result = applied(source, tmp_path / "int4.onnx", **options)
    assert len(nodes_of(result, GQA)) == layers
    counts = count_operators(result)
    assert counts["MatMulNBits"] + counts["MatMul"] == products
