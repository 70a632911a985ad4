"""`--precision int8` on encoders, whose activations are rounded as they run."""

import numpy as np
import onnx
import onnx_graft
import onnxruntime as ort
import pytest
from onnx import numpy_helper
from packaging_kit import decoder
from quantized import constants, model_of, product, relative_error, rounded_weights
from support import apply, graft, nodes_of, run

RNG = np.random.default_rng(0)
WIDTH = 64
FEEDS = {"x": RNG.standard_normal((2, 9, WIDTH), np.float32)}
CPU = ["--execution_provider", "cpu"]


def encoder(masking="masked = Identity(scores)", opset=20):
    """One layer of BERT."""
    sizes = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | {"u": (WIDTH, 128), "d": (128, WIDTH)}
    rng = np.random.default_rng(1)
    weights = {f"w{n}": rng.standard_normal(size, np.float32) / 8 for n, size in sizes.items()}
    weights |= {f"b{n}": rng.standard_normal(size[1], np.float32) for n, size in sizes.items()}

    def linear(name, x):
        return f"{name}0 = MatMul({x}, w{name}) {name} = Add({name}0, b{name})"

    def heads(name, order):
        split = f"{name}1 = Reshape({name}, apart) {name}2 = Transpose<perm={order}>({name}1)"
        return f"{linear(name, 'x')} {split}"

    body = f"""
        {heads("q", [0, 2, 1, 3])} {heads("k", [0, 2, 3, 1])} {heads("v", [0, 2, 1, 3])}
        dots = MatMul(q2, k2) scores = Mul(dots, scale) {masking} p = Softmax<axis=-1>(masked)
        a = MatMul(p, v2) a1 = Transpose<perm=[0,2,1,3]>(a) a2 = Reshape(a1, joined)
        {linear("o", "a2")} r = Add(o, x) h = LayerNormalization(r, gamma)
        {linear("u", "h")} g = Gelu(u) {linear("d", "g")} y = Add(d, h)"""
    others = {
        "apart": np.array([0, 0, 2, WIDTH // 2]),
        "joined": np.array([0, 0, WIDTH]),
        "scale": np.array(0.1, np.float32),
        "gamma": np.ones(WIDTH, np.float32),
    }
    signature = f"(float[B,S,{WIDTH}] x) => (float[B,S,{WIDTH}] y)"
    return model_of(signature, body, opset, **weights, **others)


CAUSAL = """
    n = Shape<start=1, end=2>(x) square = Concat<axis=0>(n, n)
    low = ConstantOfShape<value=float[1] {-3e38}>(square) one = Constant<value_int=1>()
    future = Trilu(low, one) masked = Add(scores, future)"""


def products_in(model):
    return {op: len(nodes_of(model, op)) for op in ("MatMulInteger", "MatMulNBits")}


@pytest.mark.parametrize("flags", [[], CPU])
def test_an_encoder_multiplies_integers(tmp_path, flags):
    result, _ = apply(encoder(), tmp_path, *flags, "--precision", "int8")
    assert products_in(result) == {"MatMulInteger": 6, "MatMulNBits": 0}
    assert len(nodes_of(result, "DynamicQuantizeLinear")) == 4
    assert 0 < relative_error(run(encoder(), FEEDS)["y"], run(result, FEEDS)["y"]) < 0.02


def test_the_runtime_makes_one_kernel_of_each_product(tmp_path):
    result, _ = apply(encoder(), tmp_path, *CPU, "--precision", "int8")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    ort.InferenceSession(result.SerializeToString(), options)
    kernels = [node.op_type for node in onnx.load(tmp_path / "loaded.onnx").graph.node]
    assert kernels.count("DynamicQuantizeMatMul") == kernels.count("MatMulIntegerToFloat") == 3


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        (decoder, [*CPU, "--precision", "int8"]),
        (decoder, ["--precision", "int8"]),
        (lambda: encoder(CAUSAL), [*CPU, "--precision", "int8"]),
        (lambda: encoder(CAUSAL), ["--precision", "int8"]),
        (encoder, [*CPU, "--precision", "int8(dynamic=never)"]),
        (encoder, [*CPU, "--precision", "int8(block_size=32)"]),
        (encoder, [*CPU, "--precision", "int4"]),
        (encoder, ["--execution_provider", "webgpu", "--precision", "int8"]),
        (encoder, ["--surgeons", "QuantizeWeights(bits=8)"]),
    ],
)
def test_all_else_keeps_its_blocks(tmp_path, model, flags):
    found = products_in(apply(model(), tmp_path, *flags)[0])
    assert found["MatMulNBits"] > 0 == found["MatMulInteger"]


@pytest.mark.parametrize("depth", [64, 77, 3072])
def test_no_two_neighbours_can_saturate_a_16_bit_sum(tmp_path, depth):
    weight = RNG.standard_t(4, (40, depth)).astype(np.float32)
    weight[0], weight[1], weight[2] = 0, -3, np.abs(weight[2])
    result, report = apply(product(weight), tmp_path, "--precision", "int8(dynamic=always)")
    codes, scales = constants(result)["w.codes"].T.astype(int), constants(result)["w.scales"]

    pairs = np.pad(codes, [(0, 0), (0, depth % 2)]).reshape(40, -1, 2)
    assert np.abs(pairs.sum(-1)).max() <= 128
    assert np.all(np.abs(codes * scales[:, None] - weight) <= scales[:, None] * 0.5001)
    assert np.all(scales <= np.abs(weight).max(1) / 63.4)
    assert rounded_weights(report)["w"]["block_size"] == depth
    # Every activation has the highest code.
    found = run(result, {"x": np.ones((3, depth), np.float32)})["y"]
    np.testing.assert_allclose(found[0], codes.sum(1) * scales, rtol=1e-5)


def test_one_huge_token_leaves_the_others_their_steps(tmp_path):
    weight = RNG.standard_normal((64, 512), np.float32)
    model = model_of(
        "(float[S,64] x) => (float[S,512] y)", "h = Gelu(x) y = MatMul(h, w)", w=weight
    )
    result, _ = apply(model, tmp_path, "--precision", "int8(dynamic=always)", "--verify")
    x = RNG.standard_normal((5, 64), np.float32)
    x[0, 3], x[1] = 500, -30
    expected, found = (run(each, {"x": x})["y"] for each in (model, result))
    assert relative_error(expected[1:], found[1:]) < 0.02
    assert onnx_graft.verify(model, result).problem.endswith("and nothing else differs")


def test_a_gemm_keeps_its_factors_and_its_bias(tmp_path):
    held = {"w": RNG.standard_normal((8, 64), np.float32), "c": np.arange(8, dtype=np.float32)}
    body = "y = Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(x, w, c)"
    model = model_of("(float[64,S] x) => (float[S,8] y)", body, **held)
    result, _ = apply(model, tmp_path, "--precision", "int8(dynamic=always)")
    feeds = {"x": RNG.standard_normal((64, 5), np.float32)}
    assert products_in(result)["MatMulInteger"] == 1
    assert relative_error(run(model, feeds)["y"], run(result, feeds)["y"]) < 0.01


def test_blocks_and_dynamic_rounding_exclude_each_other(tmp_path):
    onnx.save(encoder(), tmp_path / "in.onnx")
    command = ["apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--precision"]
    error = graft(*command, "int8(dynamic=always,block_size=32)", status=2).stderr
    assert "dynamic=always has no blocks" in error


def test_verification_sees_through_the_rounding(tmp_path):
    result, _ = apply(encoder(), tmp_path, *CPU, "--precision", "int8", "--verify")
    checked = onnx_graft.verify(encoder(), result)
    assert checked.verdict == "approximate"
    assert checked.problem.endswith("and nothing else differs")

    (scales,) = (tensor for tensor in result.graph.initializer if tensor.name == "wo.scales")
    scales.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scales) * 1.1, scales.name))
    assert onnx_graft.verify(encoder(), result).verdict == "different"
