"""Seeded searches over head counts, layouts and block sizes. GRAFT_EXAMPLES widens them."""

import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
from experts import DenseModel, nbits
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import apply, assert_same, attributes_of, nodes_of, run

SEARCH = settings(
    max_examples=int(os.environ.get("GRAFT_EXAMPLES", "25")),
    derandomize=True,
    database=None,
    deadline=None,
)


def rewritten(model, surgeons):
    with tempfile.TemporaryDirectory() as folder:
        after, _ = apply(model, Path(folder), "--surgeons", surgeons)
        assert apply(after, Path(folder), "--surgeons", surgeons)[0] == after
    onnx.checker.check_model(after, full_check=True)
    return after


@SEARCH
@given(
    kv_heads=st.integers(1, 3),
    group=st.integers(1, 3),
    size_and_columns=st.sampled_from([(16, 8), (32, 8), (32, 16)]),
    interleaved=st.booleans(),
    by_rows=st.booleans(),
    biased=st.booleans(),
    phase=st.sampled_from([(2, 4, 0), (3, 1, 5), (1, 3, 2)]),
    separate=st.booleans(),
)
def test_unpack_and_separate(
    kv_heads, group, size_and_columns, interleaved, by_rows, biased, phase, separate
):
    (size, columns), (batch, new, past) = size_and_columns, phase
    heads = kv_heads * group
    width, cache = (heads + 2 * kv_heads) * size, f"float[B,{kv_heads},P,{size}]"
    before = onnx.parser.parse_model(f"""
        <ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>
        g (float[B,S,5] h, {cache} pk, {cache} pv, int32[B] lens, int32 total)
          => (float[B,S,{heads * size}] y, {cache.replace("P", "T")} keys) {{
          {"wt = Transpose(w)  product = MatMul(h, wt)" if by_rows else "product = MatMul(h, w)"}
          {"biased = Add(product, b)" if biased else ""}
          y, keys, values = com.microsoft.GroupQueryAttention
            <num_heads = {heads}, kv_num_heads = {kv_heads}, do_rotary = 1,
             rotary_interleaved = {int(interleaved)}>
            ({"biased" if biased else "product"}, "", "", pk, pv, lens, total, cos, sin)
        }}""")
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 6, (8, columns))
    weights = {"w": rng.standard_normal((width, 5) if by_rows else (5, width)) / 2}
    weights |= {"b": rng.standard_normal(width), "cos": np.cos(angles), "sin": np.sin(angles)}
    before.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.float32(w), name) for name, w in weights.items()
    )
    surgeons = "UnpackGroupQueryAttentionQKV" + ",SeparateGroupQueryAttentionRoPE" * separate
    after = rewritten(before, surgeons)
    assert len(nodes_of(after, "MatMul")) == 3
    assert attributes_of(nodes_of(after, "GroupQueryAttention")[0])["do_rotary"] != separate

    pk, pv = rng.standard_normal((2, batch, kv_heads, past, size), np.float32)
    feeds = {"h": rng.standard_normal((batch, new, 5), np.float32), "pk": pk, "pv": pv}
    feeds |= {"lens": np.full(batch, past + new - 1, np.int32), "total": np.array(past + new, "i")}
    assert_same(run(before, feeds), run(after, feeds))


@SEARCH
@given(
    block_size=st.sampled_from([16, 32, 64]),
    blocks=st.tuples(st.integers(1, 4), st.integers(1, 4)),
    experts=st.integers(2, 5),
    k=st.integers(1, 5),
    zero_points=st.booleans(),
    layers=st.integers(1, 2),
)
@example(block_size=16, blocks=(3, 5), experts=2, k=1, zero_points=True, layers=1)
@example(block_size=32, blocks=(3, 1), experts=3, k=2, zero_points=True, layers=1)
@example(block_size=32, blocks=(1, 3), experts=3, k=2, zero_points=False, layers=1)
def test_qmoe(block_size, blocks, experts, k, zero_points, layers):
    hidden, inner = (count * block_size for count in blocks)
    dense = DenseModel(nbits(block_size, zero_points))
    before = dense.build(hidden, inner, experts, min(k, experts), layers)
    after = rewritten(before, "FuseDenseMoEToQMoE")
    # ONNX Runtime 1.26 misreads or refuses these, so they must stay dense.
    misread = min(blocks) == 1 and (zero_points or blocks[1] > 1)
    assert len(nodes_of(after, "QMoE")) == (0 if misread else layers)
    assert bool(nodes_of(after, "MatMulNBits")) == misread
    feeds = {"x": dense.rng.standard_normal((2, 5, hidden), np.float32)}
    assert_same(run(before, feeds), run(after, feeds))
