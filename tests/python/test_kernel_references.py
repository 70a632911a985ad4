"""Operators that no CPU kernel runs, judged by numpy versions of their documented behaviour."""

import json
from itertools import pairwise

import numpy as np
import onnx
import pytest
from experts import DenseModel, gguf, nbits
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from support import ROOT, apply, assert_same, attributes_of, graft, nodes_of, run

FP8 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)


def case_model(name):
    return onnx.parser.parse_model((ROOT / "tests/cases" / f"{name}.onnxtxt").read_text())


def evaluate(model, feeds, domain, **kernels):
    """Each kernel takes a node's inputs, and its attributes as keywords."""

    def wrap(name, kernel):
        def _run(self, *inputs, **_):
            given = [x if n else None for n, x in zip(self.onnx_node.input, inputs, strict=True)]
            results = kernel(*given, **attributes_of(self.onnx_node))
            return results if isinstance(results, tuple) else (results,)

        return type(name, (OpRun,), {"op_domain": domain, "_run": _run})

    judge = ReferenceEvaluator(model, new_ops=[wrap(*entry) for entry in kernels.items()])
    return dict(zip(judge.output_names, judge.run(None, feeds), strict=True))


def softmax(scores):
    odds = np.exp(scores - scores.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def swiglu(gate, up):
    return gate / (1 + np.exp(-gate)) * up


def packed_mha(q, k, v, bias, token_offset, boundaries, num_heads, scale=None):
    """Spreads the tokens over the padded grid by `token_offset`, as the CUDA kernel does."""
    assert bias is None
    assert token_offset.dtype == boundaries.dtype == np.int32
    assert sorted(token_offset.flat) == list(range(token_offset.size))
    cells = token_offset.ravel()[: len(q)]

    def spread(x):
        grid = np.zeros((token_offset.size, x.shape[1]), x.dtype)
        grid[cells] = x
        return grid.reshape(*token_offset.shape, num_heads, -1).transpose(0, 2, 1, 3)

    scores = spread(q) @ spread(k).swapaxes(2, 3) * (scale or (q.shape[1] / num_heads) ** -0.5)
    real = np.arange(token_offset.shape[1]) < np.diff(boundaries)[:, None]
    grid = softmax(np.where(real[:, None, None], scores, -1e30)) @ spread(v)
    return grid.transpose(0, 2, 1, 3).reshape(token_offset.size, -1)[cells].astype(q.dtype)


BOUNDARIES = [[0, 2, 3], [0, 1, 4], [0, 5], [0, 3, 3, 4, 9]]


@pytest.mark.parametrize(
    ("form", "boundaries", "tokens"),
    [
        *((form, ends, ends[-1]) for form in ("any", "ordered") for ends in BOUNDARIES),
        *(("any", ends, 7) for ends in ([2, 5], [5, 0, 2, 2], [-3, 4, 20], [7])),
    ],
)
@pytest.mark.parametrize("name", ["example", "head_axis", "boolean_mask", "ten_thousand"])
def test_block_diagonal_attention(name, form, boundaries, tokens, tmp_path):
    before = case_model(f"BlockDiagonalAttentionToPackedMHA/{name}")
    surgeon = f"BlockDiagonalAttentionToPackedMHA(boundaries={form})"
    after, _ = apply(before, tmp_path, "--surgeons", surgeon)
    assert not nodes_of(after, "Attention")
    shape = (2, tokens, 8) if name == "head_axis" else (tokens, 16)
    q, k, v = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
    feeds = {"q": q, "k": k, "v": v, "boundaries": np.array(boundaries)}
    actual = evaluate(after, feeds, "com.microsoft", PackedMultiHeadAttention=packed_mha)
    assert_same(run(before, feeds), actual)


@pytest.mark.parametrize("boundaries", BOUNDARIES)
@pytest.mark.parametrize("surgeon", ["PackedAttentionToPackedMHA", "PackedAttentionToLoopMHA"])
def test_packed_attention_placeholder(surgeon, boundaries, tmp_path):
    after, _ = apply(case_model(f"{surgeon}/example"), tmp_path, "--surgeons", surgeon)
    assert "custom" not in {opset.domain for opset in after.opset_import}
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, boundaries[-1], 8), np.float32)
    pieces = [np.s_[:, :, start:end] for start, end in pairwise(boundaries) if start < end]
    heads = [softmax(q[at] @ k[at].swapaxes(2, 3) * 0.5) @ v[at] for at in pieces]
    feeds = {"q": q, "k": k, "v": v, "boundaries": np.array(boundaries, np.int32)}
    if "Loop" in surgeon:
        actual = run(after, feeds)
    else:
        actual = evaluate(after, feeds, "com.microsoft", PackedMultiHeadAttention=packed_mha)
    assert_same({"y": np.concatenate(heads, 2).transpose(0, 2, 1, 3)}, actual)


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1).astype(int)


def cuda_qmoe(x, logits, w1, s1, b1, w2, s2, *rest, k, block_size, **attributes):
    assert attributes == {
        "activation_type": b"swiglu",
        "swiglu_fusion": 1,
        "normalize_routing_weights": 1,
        "expert_weight_bits": 4,
        "quant_type": b"int",
        "weights_prepacked": 0,
    }
    assert logits.ndim == 2
    assert all(unused is None for unused in (b1, *rest[:4]))

    def dequantize(codes, scales, zeros):
        zeros = np.full(scales.shape, 8) if zeros is None else nibbles(zeros)
        zeros = zeros[..., : scales.shape[-1]].repeat(block_size, -1)
        return (nibbles(codes) - zeros) * scales.repeat(block_size, -1).astype(np.float32)

    z1, z2 = rest[4:] or (None, None)
    fc1, fc2 = dequantize(w1, s1, z1), dequantize(w2, s2, z2)
    rows = []
    for token, scores in zip(x.reshape(len(logits), -1), logits, strict=True):
        chosen = np.argsort(-scores)[:k]
        outputs = [fc2[e] @ swiglu(*(fc1[e] @ token).reshape(-1, 2).T) for e in chosen]
        rows.append(softmax(scores[chosen].astype(np.float32)) @ np.array(outputs))
    return np.reshape(rows, x.shape).astype(x.dtype)


@pytest.mark.parametrize("zero_points", [False, True])
def test_qmoe_for_cuda(zero_points, tmp_path):
    before = DenseModel(nbits(32, zero_points), np.float16).build(64, 192)
    after, _ = apply(before, tmp_path, "--surgeons", "FuseDenseMoEToQMoE(layout=cuda)")
    assert not nodes_of(after, "MatMulNBits")
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, 64)).astype(np.float16)}
    assert_same(run(before, feeds), evaluate(after, feeds, "com.microsoft", QMoE=cuda_qmoe))


def decode_blocks(blocks, format):
    """Not GGUF's arithmetic: any decoding shows whether each block is in its place, and this
    one fails on a block of the other format."""
    assert blocks.shape[-1] == {b"mxfp4": 17, b"iq4_nl": 18}[format]
    scales = blocks[..., :-16].mean(-1, keepdims=True) / 10000
    values = (nibbles(blocks[..., -16:]) - 8) * scales
    return values.reshape(*blocks.shape[:-2], -1).astype(np.float32)


def block_matmul(x, blocks, format, **_):
    return x @ decode_blocks(blocks, format).T


def block_moe(x, choices, fc1, b1, fc2, b2, fc3, b3, weights, k, format, swiglu_fusion, **rest):
    assert x.dtype == choices.dtype == weights.dtype == np.float32
    assert b1 is b2 is b3 is None
    assert rest["normalize_routing_weights"] == 0
    assert swiglu_fusion == (2 if fc3 is None else 0)
    first = decode_blocks(fc1, rest.get("fc1_format", format))
    if fc3 is not None:
        first = np.concatenate([first, decode_blocks(fc3, rest["fc3_format"])], 1)
    second = decode_blocks(fc2, rest.get("fc2_format", format))
    rows = []
    for token, scores, shares in zip(x.reshape(len(choices), -1), choices, weights, strict=True):
        chosen = np.argsort(-scores)[:k]
        outputs = [second[e] @ swiglu(*np.split(first[e] @ token, 2)) for e in chosen]
        rows.append(shares[chosen] @ np.array(outputs))
    return np.reshape(rows, x.shape)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "formats", ["mxfp4 mxfp4 mxfp4", "mxfp4 iq4_nl mxfp4", "iq4_nl iq4_nl mxfp4"]
)
def test_block_quantized_moe(formats, dtype, tmp_path):
    before = DenseModel(gguf(formats.split()), dtype).build(64, 96, layers=2)
    surgeon = "FuseBlockQuantizedMoE(_allow_perproj_v2_schema=true)"
    after, _ = apply(before, tmp_path, "--surgeons", surgeon)
    assert len(nodes_of(after, "BlockQuantizedMoE")) == 2
    assert "bqmoe.layer1.fc2_experts_weights" in {t.name for t in after.graph.initializer}
    feeds = {"x": np.random.default_rng(0).standard_normal((2, 3, 64)).astype(dtype)}
    assert_same(
        evaluate(before, feeds, "pkg.nxrt", BlockQuantizedMatMul=block_matmul),
        evaluate(after, feeds, "pkg.nxrt", BlockQuantizedMoE=block_moe),
    )


def fp8_attention(q, k, v, past_k, past_v, *rest, **attributes):
    """One head and one new token."""
    assert attributes["k_quant_type"] == attributes["v_quant_type"] == b"PER_TENSOR"
    assert attributes["kv_cache_bit_width"] == 8
    k_scale, v_scale = rest[7:]
    keys = np.concatenate([past_k, np.clip(k[:, None] / k_scale, -448, 448).astype(FP8)], 2)
    values = np.concatenate([past_v, np.clip(v[:, None] / v_scale, -448, 448).astype(FP8)], 2)
    scores = q[:, None] @ (keys.astype(np.float32) * k_scale).swapaxes(2, 3) / np.sqrt(8)
    y = softmax(scores) @ (values.astype(np.float32) * v_scale)
    return y[:, 0].astype(q.dtype), keys, values


def test_fp8_cache_with_scales_from_a_file(tmp_path):
    scales = {7: (0.01, 0.04), 12: (0.08, 0.02)}
    (tmp_path / "scales.json").write_text("\ufeff" + json.dumps({"scales": scales}))
    before = case_model("ConvertGroupQueryAttentionKVCacheToFp8/unlisted_layer")
    surgeon = f"ConvertGroupQueryAttentionKVCacheToFp8(scales={tmp_path / 'scales.json'})"
    after, _ = apply(before, tmp_path, "--surgeons", surgeon)

    rng = np.random.default_rng(0)
    feeds = {"q": rng.standard_normal((2, 1, 8)).astype(np.float16)}
    feeds |= {"lens": np.full(2, 5, np.int32), "total": np.array(6, np.int32)}
    narrow = dict(feeds)
    for layer, pair in scales.items():
        for side, scale in zip(("key", "value"), pair, strict=True):
            name = f"past_key_values.{layer}.{side}"
            feeds[name] = rng.standard_normal((2, 1, 5, 8)).astype(np.float16)
            narrow[name] = (feeds[name] / scale).astype(FP8)
    expected = run(before, feeds)
    actual = evaluate(after, narrow, "com.microsoft", GroupQueryAttention=fp8_attention)
    for layer, pair in scales.items():
        # Four significant bits are within a sixteenth.
        for side, scale in zip("kv", pair, strict=True):
            restored = actual[f"{side}{layer}"].astype(np.float32) * scale
            np.testing.assert_allclose(restored, expected[f"{side}{layer}"], 1 / 16, 1e-3)
        error = actual[f"y{layer}"] - expected[f"y{layer}"]
        assert np.linalg.norm(error) < np.linalg.norm(expected[f"y{layer}"]) / 16


@pytest.mark.parametrize(
    ("scales", "complaint"),
    [
        ('{"0": [0, 1]}', "not a positive float32"),
        ('{"0": [1, 1e-60]}', "not a positive float32"),
        ('{"0": [1e60, 1]}', "not a positive float32"),
        ('{"0": ["1", 1]}', "not a positive float32"),
        ('{"0": [1]}', "must have two scales"),
        ('{"first": [1, 1]}', "not a layer number"),
        ('{"k_scales": [1], "v_scales": []}', "lists of one length"),
        ("[1, 1]", "must be a JSON object"),
        ("missing.json", "cannot be read"),
    ],
)
def test_bad_fp8_scales_are_wrong_usage(scales, complaint, tmp_path):
    name = "ConvertGroupQueryAttentionKVCacheToFp8"
    source = ROOT / "tests/cases" / name / "example.onnxtxt"
    flags = ("-o", tmp_path / "out.onnx", "--surgeons", f"{name}(scales={scales})")
    assert complaint in graft("apply", source, *flags, status=2).stderr
