"""Weights that are computed as they are written, at sizes that span many chunks."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from support import apply, assert_same, nodes_of, run

HEADER = '<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>'


def with_weights(graph, **weights):
    model = onnx.parser.parse_model(HEADER + graph)
    model.graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    return model


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_int8_embedding_is_within_half_a_step(dtype, tmp_path):
    table = np.random.default_rng(0).standard_normal((3001, 96))
    table = table.astype(np.float32 if dtype == "float" else np.float16)
    table[5] = 0
    graph = f"g (int64[S] input_ids) => ({dtype}[S,96] y) {{ y = Gather(table, input_ids) }}"
    after, _ = apply(
        with_weights(graph, table=table), tmp_path, "--surgeons", "QuantizeEmbeddingInt8"
    )
    assert "table" not in {weight.name for weight in after.graph.initializer}
    restored = run(after, {"input_ids": np.arange(len(table))})["y"]
    blocks = table.reshape(-1, 32).astype(np.float64)
    largest = abs(blocks).max(1, keepdims=True)
    bound = largest / 127 / 2 + 2 * largest * np.finfo(table.dtype).eps
    assert (abs(restored.reshape(-1, 32) - blocks) <= bound).all()


@pytest.mark.parametrize("dtype", ["INT4", "UINT4", "INT8", "UINT16"])
@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("axis = 0", (301,)),
        ("axis = -1", (703,)),
        ("axis = 0, block_size = 32", (10, 703)),
        ("axis = 1, block_size = 32", (301, 22)),
    ],
)
def test_folded_dequantisation(dtype, attributes, shape, tmp_path):
    rng = np.random.default_rng(0)
    element = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, dtype))
    low = 0 if dtype.startswith("U") else -8
    before = with_weights(
        f"g () => (float[301,703] y) {{ w = DequantizeLinear<{attributes}>(q, s, z)  y = Neg(w) }}",
        q=rng.integers(low, low + 16, (301, 703)).astype(element),
        s=rng.random(shape, np.float32),
        z=rng.integers(low, low + 16, shape).astype(element),
    )
    after, _ = apply(before, tmp_path, "--surgeons", "RemoveDeqLin")
    assert not nodes_of(after, "DequantizeLinear")
    np.testing.assert_array_equal(run(after, {})["y"], run(before, {})["y"])


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(("bits", "depth"), [(4, 7), (4, 33), (4, 1536), (8, 96), (8, 1536)])
def test_reblocking_a_block_of_any_size(bits, depth, has_zeros, tmp_path):
    rng, rows = np.random.default_rng(0), 400
    packed = rng.integers(256, size=(rows, 1, -(-depth * bits // 8)), dtype=np.uint8)
    weights = {"codes": packed, "scales": rng.random((rows, 1), np.float32) / 2**bits / depth}
    if has_zeros:
        weights["zeros"] = rng.integers(2**bits, size=(rows, 1), dtype=np.uint8)
    sizes = f"K = {depth}, N = {rows}, bits = {bits}, block_size = {depth}"
    graph = f"""g (float[2,{depth}] x) => (float[2,{rows}] y) {{
        [head] y = com.microsoft.MatMulNBits<{sizes}>(x, {", ".join(weights)}) }}"""
    surgeon = "ReblockMatMulNBits(node_names=[head])"
    after, _ = apply(with_weights(graph, **weights), tmp_path, "--surgeons", surgeon)

    codes = packed[:, 0, :, None] >> np.arange(0, 8, bits) & (2**bits - 1)
    matrix = codes.reshape(rows, -1)[:, :depth] - weights.get("zeros", 2 ** (bits - 1))
    x = rng.standard_normal((2, depth), np.float32)
    assert_same({"y": np.float32(x @ (matrix * weights["scales"]).T)}, run(after, {"x": x}))


def test_erf_is_approximated_as_closely_as_the_report_says(tmp_path):
    before = with_weights("g (float[N] x) => (float[N] y) { y = Erf(x) }")
    after, report = apply(before, tmp_path, "--surgeons", "ReplaceErfWithTanh")
    feeds = {"x": np.linspace(-5, 5, 1001, dtype=np.float32)}
    assert 0.01 < abs(run(after, feeds)["y"] - run(before, feeds)["y"]).max() <= 0.02
    assert "0.02" in report["surgeons"][0]["remarks"][0]["message"]
