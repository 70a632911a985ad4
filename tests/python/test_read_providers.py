"""The profiles of the providers that cannot run here: against the table, and in numbers on the CPU.

GRAFT_CORPUS may name a folder of further exports, as for test_webgpu.py.
"""

import re

import numpy as np
import onnx
import pytest
from exports import FLOAT16, PADDED_ANYWHERE, check, corpus, decoder_feeds, remarks_of, usable_feeds
from support import apply, attributes_of, graft, make_decoder, nodes_of, run

PROVIDERS = ["cuda", "dml", "trt-rtx"]
GQA = "GroupQueryAttention"


def retargeted(source, folder, provider, *flags):
    return apply(source, folder, "--execution_provider", provider, *flags)


def complaints(folder, provider):
    said = graft("inspect", folder / "out.onnx", "--execution_provider", provider).stdout
    return re.findall(rf"^{provider} would (?!leave \d+ small).*", said, re.MULTILINE)


def in_types_of(model, feeds):
    dtypes = {v.name: v.type.tensor_type.elem_type for v in model.graph.input}
    return {n: feeds[n].astype(onnx.helper.tensor_dtype_to_np_dtype(t)) for n, t in dtypes.items()}


@pytest.mark.parametrize("export", corpus(), ids=lambda path: path.name)
@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_export_suits_the_table(provider, export, tmp_path):
    result, report = retargeted(export / "model.onnx", tmp_path, provider, "--precision", "fp16")
    assert not complaints(tmp_path, provider)
    for feeds, expected in usable_feeds(export, report):
        check(
            expected, run(result, in_types_of(result, feeds)), feeds.get("attention_mask"), FLOAT16
        )


@pytest.mark.parametrize("precision", ["fp16", "int4"])
@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_decoder_suits_the_table(provider, precision, tmp_path):
    make_decoder(tmp_path / "source.onnx")
    result, report = retargeted(
        tmp_path / "source.onnx", tmp_path, provider, "--precision", precision
    )
    assert len(nodes_of(result, GQA)) == 2
    assert not complaints(tmp_path, provider)
    assert not [line for line in report["warnings"] if not line.startswith("onnx.checker")]


def half_attention(operator, opset):
    imports = f'["" : {opset}, "com.microsoft" : 1]'
    return onnx.parser.parse_model(f"""<ir_version: 11, opset_import: {imports}>
    g (float16[1,S,64] q, float16[1,S,64] k, float16[1,S,64] v, int64[1,S] position_ids,
       float16[64,16] cos, float16[64,16] sin, float16[1,2,P,32] pk, float16[1,2,P,32] pv)
      => (float16[1,S,64] y, float16[1,2,T,32] k2, float16[1,2,T,32] v2) {{ {operator} }}""")


ROTATED = """
  rq = com.microsoft.RotaryEmbedding<num_heads = 2>(q, position_ids, cos, sin)
  rk = com.microsoft.RotaryEmbedding<num_heads = 2>(k, position_ids, cos, sin)
  y, k2, v2 = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(rq, rk, v, "", "", "", pk, pv)"""  # noqa: E501


def test_directml_gets_the_rotation_outside_its_attention(tmp_path):
    before = half_attention(ROTATED, 21)
    for source in (before, retargeted(before, tmp_path / "cuda", "cuda")[0]):
        result, _ = retargeted(source, tmp_path, "dml")
        (attention,) = nodes_of(result, GQA)
        assert not attributes_of(attention).get("do_rotary")
        assert [node.domain for node in nodes_of(result, "RotaryEmbedding")] == [
            "com.microsoft"
        ] * 2


@pytest.mark.parametrize("setting", ["softcap = 1.0", "left_window_size = 2"])
def test_directml_gets_no_attention_whose_setting_it_would_ignore(setting, tmp_path):
    heads = "q_num_heads = 2, kv_num_heads = 2, is_causal = 1"
    before = half_attention(f'y, k2, v2 = Attention<{heads}, {setting}>(q, k, v, "", pk, pv)', 25)
    assert nodes_of(retargeted(before, tmp_path, "cuda")[0], GQA)
    result, _ = retargeted(before, tmp_path, "dml")
    assert not nodes_of(result, GQA)
    assert next(entry.version for entry in result.opset_import if not entry.domain) <= 21


def test_cuda_takes_padding_anywhere_under_exact(tmp_path):
    source = tmp_path / "source.onnx"
    make_decoder(source)
    half, _ = apply(source, tmp_path / "half", "--precision", "fp16")
    result, report = retargeted(half, tmp_path, "cuda", "--exact")
    assert len(nodes_of(result, GQA)) == 2
    assert "right-padding" not in remarks_of(report)
    for mask, past in PADDED_ANYWHERE:
        feeds = decoder_feeds(mask, past)
        check(run(source, feeds), run(result, in_types_of(result, feeds)), np.array(mask), FLOAT16)


@pytest.mark.parametrize("provider", ["cpu", "cuda"])
def test_a_batch_goes_on_with_several_tokens(provider, tmp_path):
    source = tmp_path / "source.onnx"
    make_decoder(source)
    result, report = retargeted(
        source, tmp_path, provider, "--precision", "fp16" if provider == "cuda" else "fp32"
    )
    assert len(nodes_of(result, GQA)) == 2
    assert "continued-prompt-batch" not in remarks_of(report)
    feeds = decoder_feeds(np.ones((2, 7), np.int64), past=4)
    check(run(source, feeds), run(result, in_types_of(result, feeds)), tolerance=FLOAT16)
    older, _ = apply(result, tmp_path / "older", "--surgeons", "RemoveQuerySeqlens")
    assert all(len(node.input) <= 16 for node in nodes_of(older, GQA))
