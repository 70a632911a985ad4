"""Experts that arrive quantised, the profiles' part in fusing them, and their lowering."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from experts import DenseModel
from onnx import helper, numpy_helper
from quantized import model_of, rounded_weights
from support import apply, attributes_of, nodes_of, run

EXPERTS, HIDDEN, INNER = 3, 64, 128
FEEDS = {
    "x": np.random.default_rng(0).standard_normal((5, HIDDEN), np.float32),
    "logits": np.random.default_rng(1).standard_normal((5, EXPERTS), np.float32),
}
SIGNATURE = f"(float[T,{HIDDEN}] x, float[T,{EXPERTS}] logits) => (float[T,{HIDDEN}] y)"
SHAPES = {"first": (EXPERTS, 2 * INNER, HIDDEN), "second": (EXPERTS, HIDDEN, INNER)}
# As torch exports transformers' batched experts.
GATHERED = f"""
    k = Constant<value_ints = [2]>()
    one = Constant<value_ints = [1]>()
    last = Constant<value_ints = [-1]>()
    middle = Constant<value_ints = [1, 3]>()
    largest, chosen = TopK(logits, k)
    shares = Softmax(largest)
    columns = Unsqueeze(x, middle)
    firsts = Gather(first, chosen)
    both = MatMul(firsts, columns)
    size = Constant<value_int = {INNER}>()
    halves = SplitToSequence<axis = 2>(both, size)
    at_0 = Constant<value_int = 0>()
    at_1 = Constant<value_int = 1>()
    gate = SequenceAt(halves, at_0)
    up = SequenceAt(halves, at_1)
    sigmoid = Sigmoid(gate)
    silu = Mul(gate, sigmoid)
    inner = Mul(silu, up)
    seconds = Gather(second, chosen)
    products = MatMul(seconds, inner)
    results = Squeeze(products, last)
    factors = Unsqueeze(shares, last)
    terms = Mul(results, factors)
    y = ReduceSum<keepdims = 0>(terms, one)
"""
CODES = {
    "uint4": (ml_dtypes.uint4, np.arange(16)),
    "int4": (ml_dtypes.int4, np.arange(-8, 8)),
    "uint8": (np.uint8, np.arange(256)),
    "int8": (np.int8, np.arange(-128, 128)),
    "e2m1": (ml_dtypes.float4_e2m1fn, np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).ravel()),
}


def float_layer():
    rng = np.random.default_rng(2)
    weights = {n: rng.standard_normal(shape, np.float32) / 8 for n, shape in SHAPES.items()}
    return model_of(SIGNATURE, GATHERED, **weights)


def quantized_layer(kind, block, zeros=None, is_transposed=False):
    """The layer with DequantizeLinear, and with the floats that those nodes give."""
    rng = np.random.default_rng(2)
    dtype, values = CODES[kind]
    body, stored, floats = "", {}, {}
    for name, shape in SHAPES.items():
        blocks = (*shape[:2], -(-shape[2] // block))
        parts = {
            "codes": rng.choice(values, shape),
            "scales": 2.0 ** rng.integers(-5, -2, blocks) / 2 ** np.ceil(np.log2(values.max())),
        }
        if zeros:
            parts["zeros"] = rng.choice(values, blocks) if zeros == "any" else np.full(blocks, 8)
        zero, scale = (
            parts.get(part, np.zeros(blocks)).repeat(block, 2)[..., : shape[2]]
            for part in ("zeros", "scales")
        )
        floats[name] = ((parts["codes"] - zero) * scale).astype(np.float32)
        for part, array in parts.items():
            turned = array.transpose(0, 2, 1) if is_transposed else array
            stored[f"{name}_{part}"] = turned.astype("f4" if part == "scales" else dtype, order="C")
        operands = ", ".join(f"{name}_{part}" for part in parts)
        axis, order = (1, [0, 2, 1]) if is_transposed else (2, [0, 1, 2])
        body += f"""
            {name}_floats = DequantizeLinear<axis = {axis}, block_size = {block}>({operands})
            {name} = Transpose<perm = {order}>({name}_floats)"""
    model = model_of(SIGNATURE, body + GATHERED, 23, **stored)
    model.ir_version = 11
    return model, model_of(SIGNATURE, GATHERED, **floats)


def error_of(model, reference):
    want, got = (run(each, FEEDS)["y"] for each in (reference, model))
    return np.abs(got - want).max() / np.abs(want).max()


def remarks_of(report):
    return {remark["code"] for step in report["surgeons"] for remark in step["remarks"]}


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize(
    ("kind", "block", "zeros", "bits"),
    [
        ("uint4", 32, "any", 4),
        ("uint4", 16, None, 4),
        ("uint4", 64, "middle", 4),
        ("uint4", 128, "any", 4),
        ("int4", 32, None, 4),
        ("int4", 32, "any", 4),
        ("uint8", 32, "any", 8),
        ("int8", 32, None, 8),
        ("e2m1", 32, None, 8),
    ],
)
def test_quantised_experts_keep_their_numbers(tmp_path, kind, block, zeros, bits, is_transposed):
    model, floats = quantized_layer(kind, block, zeros, is_transposed)
    fused, report = apply(model, tmp_path, "--execution_provider", "cpu")
    (node,) = fused.graph.node
    assert (node.op_type, attributes_of(node)["expert_weight_bits"]) == ("QMoE", bits)
    assert any(node.input[11:]) == (zeros == "any" or (kind, zeros) == ("uint4", None))
    # The 8-bit kernel rounds its input, so only the lowered form shows the weights to be exact.
    assert ("rounded-activations" in remarks_of(report)) == (bits == 8)
    assert error_of(fused, floats) < (1e-5 if bits == 4 else 0.03)
    assert error_of(apply(fused, tmp_path, "--onnx_standard")[0], floats) < 1e-5


def test_quantised_experts_are_not_rounded_again(tmp_path):
    model, floats = quantized_layer("uint4", 32, "any")
    fused, _ = apply(model, tmp_path, "--precision", "int8")
    assert attributes_of(*nodes_of(fused, "QMoE"))["expert_weight_bits"] == 4
    assert error_of(fused, floats) < 1e-5


def test_the_cuda_kernel_is_told_that_the_codes_are_raw(tmp_path):
    model, floats = quantized_layer("uint4", 32, "any")
    fused, _ = apply(model, tmp_path, "--execution_provider", "cuda", "--precision", "int4")
    assert attributes_of(*nodes_of(fused, "QMoE"))["weights_prepacked"] == 0
    feeds = {name: array.astype(np.float16) for name, array in FEEDS.items()}
    if fused.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT:
        feeds = FEEDS
    want = run(floats, FEEDS)["y"]
    np.testing.assert_allclose(run(fused, feeds)["y"], want, atol=0.01 * np.abs(want).max())


@pytest.mark.parametrize(("kind", "block"), [("int4", 32), ("e2m1", 16)])
def test_webgpu_gets_small_blocks_for_8_bits(tmp_path, kind, block):
    model, floats = quantized_layer(kind, 32)
    fused, _ = apply(model, tmp_path, "--execution_provider", "webgpu")
    assert attributes_of(*nodes_of(fused, "QMoE"))["block_size"] == block
    assert error_of(apply(fused, tmp_path, "--onnx_standard")[0], floats) < 1e-5


def test_calibrated_experts_are_fused_afterwards(tmp_path):
    def project(model, x, depth, rows):
        weight = model.rng.standard_normal((depth, rows), np.float32) / 8
        return model.op("MatMul", x, model.constant(weight))

    model = DenseModel(project).build(64, 64)
    feeds = {"x": np.random.default_rng(6).standard_normal((4, 64, 64), np.float32)}
    np.savez(tmp_path / "samples.npz", **feeds)
    flags = ["--precision", "int8", "--calibration_data", tmp_path / "samples.npz"]
    fused, report = apply(model, tmp_path, *flags)
    assert (len(nodes_of(fused, "QMoE")), nodes_of(fused, "MatMulNBits")) == (1, [])
    assert all("output_error" in weight for weight in rounded_weights(report).values())
    (want,), (got,) = (run(each, feeds).values() for each in (model, fused))
    np.testing.assert_allclose(got, want, atol=0.03 * np.abs(want).max())


@pytest.mark.parametrize("provider", ["cpu", "cuda", "webgpu", "dml", "trt-rtx"])
def test_a_profile_fuses_experts_if_it_has_the_kernel(tmp_path, provider):
    result, _ = apply(float_layer(), tmp_path, "--execution_provider", provider, "--verify")
    assert len(nodes_of(result, "MoE")) == (provider in ("cpu", "cuda", "webgpu"))
    assert error_of(result, float_layer()) < 1e-5


@pytest.mark.parametrize(
    ("flags", "operator", "error"),
    [
        (["--precision", "int8", "--verify"], "QMoE", 0.03),
        (["--precision", "int4", "--execution_provider", "cpu", "--verify"], "QMoE", 0.2),
        (["--precision", "int4(accuracy_level=4)", "--verify"], "QMoE", 0.2),
        (["--precision", "int8", "--onnx_standard"], "DequantizeLinear", 0.02),
    ],
)
def test_gathered_experts_are_quantised(tmp_path, flags, operator, error):
    result, _ = apply(float_layer(), tmp_path, *flags)
    assert nodes_of(result, operator)
    assert result.ByteSize() < float_layer().ByteSize() / 3
    assert error_of(result, float_layer()) < error


def kernel_call(operator, inputs, opset=21, **attributes):
    """`inputs` follow x and the logits, and None omits one."""
    names = ["" if array is None else f"w{slot}" for slot, array in enumerate(inputs)]
    weights = {name: array for name, array in zip(names, inputs, strict=True) if name}
    model = model_of(SIGNATURE, "", opset, **weights)
    model.opset_import.add(domain="com.microsoft", version=1)
    attributes = {"k": 2, "normalize_routing_weights": 1, **attributes}
    node = helper.make_node(operator, ["x", "logits", *names], ["y"], domain="com.microsoft")
    node.attribute.extend(helper.make_attribute(*entry) for entry in attributes.items())
    model.graph.node.append(node)
    return model


@pytest.mark.parametrize("activation", ["relu", "silu", "gelu", "identity"])
def test_each_activation_is_lowered(tmp_path, activation):
    rng = np.random.default_rng(3)
    first, second = rng.standard_normal((2, EXPERTS, HIDDEN, HIDDEN), np.float32) / 8
    model = kernel_call("MoE", [first, None, second], activation_type=activation)
    assert error_of(apply(model, tmp_path, "--onnx_standard")[0], model) < 1e-5


@pytest.mark.parametrize("layout", ["halves", "swiglu apart", "silu apart"])
def test_layouts_that_only_cuda_runs_are_lowered(tmp_path, layout):
    first, second = (numpy_helper.to_array(t) for t in float_layer().graph.initializer)
    if layout == "halves":
        model = kernel_call("MoE", [first, None, second], activation_type="swiglu", swiglu_fusion=2)
    else:
        inputs = [first[:, :INNER], None, second, None, first[:, INNER:]]
        model = kernel_call("MoE", inputs, activation_type=layout.split()[0])
    assert error_of(apply(model, tmp_path, "--onnx_standard")[0], float_layer()) < 1e-5


@pytest.mark.parametrize("opset", [13, 21])
@pytest.mark.parametrize("normalizes", [0, 1])
@pytest.mark.parametrize(("bits", "block"), [(2, 16), (2, 0), (4, 32), (4, 0), (8, 0)])
def test_each_format_of_qmoe_is_lowered(tmp_path, bits, block, normalizes, opset):
    rng = np.random.default_rng(4)
    inputs, zeros = [], []
    for _, rows, columns in SHAPES.values():
        blocks = (EXPERTS, rows, columns // block) if block else (EXPERTS, rows)
        inputs.append(rng.integers(0, 256, (EXPERTS, rows, columns * bits // 8), np.uint8))
        inputs.append(rng.random(blocks, np.float32) / 2**bits / 4)
        inputs.append(rng.standard_normal((EXPERTS, rows), np.float32))
        zeros.append(rng.integers(0, 256, (*blocks[:-1], -(-blocks[-1] * bits // 8)), np.uint8))
    shares = rng.random(FEEDS["logits"].shape, np.float32)
    model = kernel_call(
        "QMoE",
        [*inputs, None, None, None, *zeros, None, shares],
        opset,
        activation_type="swiglu",
        swiglu_fusion=1,
        expert_weight_bits=bits,
        normalize_routing_weights=normalizes,
        **({"block_size": block} if block else {}),
    )
    assert error_of(apply(model, tmp_path, "--onnx_standard")[0], model) < 1e-5


RECURRENT = """
    <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
    recurrent (float[1,4,4] x, float[4,1,2] w) => (float[1,4,4] y) {
      mixed, rest = com.microsoft.CausalConvWithState(x, w)
      y, state = com.microsoft.LinearAttention<
        q_num_heads = 2, kv_num_heads = 2, update_rule = "linear">(mixed, mixed, x)
    }
"""


@pytest.mark.parametrize(
    ("flags", "stays"),
    [
        (["--execution_provider", "cpu"], True),
        (["--execution_provider", "cuda"], True),
        (["--execution_provider", "webgpu"], True),
        (["--execution_provider", "dml"], False),
        (["--execution_provider", "qnn-htp"], False),
        (["--execution_provider", "vitisai"], False),
        (["--execution_provider", "cpu", "--onnx_standard"], False),
    ],
)
def test_recurrent_operators_stay_where_there_is_a_kernel(tmp_path, flags, stays):
    model = onnx.parser.parse_model(RECURRENT)
    result, _ = apply(model, tmp_path, *flags)
    assert sum(node.domain == "com.microsoft" for node in result.graph.node) == 2 * stays
    rng = np.random.default_rng(5)
    feeds = {"x": rng.random((1, 4, 4), np.float32), "w": rng.random((4, 1, 2), np.float32)}
    np.testing.assert_allclose(run(result, feeds)["y"], run(model, feeds)["y"], 1e-5)
