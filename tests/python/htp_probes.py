"""Finds what QNN's HTP backend does with an operator, by compiling and running one node of it.

src/ops/kernels/qnn_forms.inc recognises the forms by the same names. The CPU gives the answers.
"""

import json
import re
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from providers import Session

TYPES = ("float", "float16", "int8", "uint8", "int32", "int64", "bool")
# HTP computes in float16, and takes some functions from tables.
TOLERANCE = 2e-2
MS = "com.microsoft."


def attention_on_htp(folder):
    """The provider option without which the plugin leaves GroupQueryAttention to the CPU."""
    path = Path(folder, "op_affinity.json")
    path.write_text(json.dumps({"op_type": {"GroupQueryAttention": "HTP"}}))
    return {"op_affinity": str(path)}


@dataclass
class Probe:
    """One call. An operand is an array, None, or a type and sizes such as "T[2,3]".

    T is the type that is tried, with positive numbers, and S the same with both signs. I is for
    small indices, and "!" makes a constant. A list is an input with just these numbers.
    """

    operands: tuple
    attributes: dict = field(default_factory=dict)
    outputs: int = 1
    opset: int = 23


def call(*operands, outputs=1, opset=23, **attributes):
    return Probe(operands, attributes, outputs, opset)


def ints(*numbers):
    return np.array(numbers, np.int64)


def drawn(spelling, dtype, seed):
    """Distinct numbers, so that no sorting finds them tied."""
    name, sizes = re.fullmatch(r"!?(\w+)\[(.*)\]", spelling).groups()
    shape = [int(size) for size in sizes.split(",") if size]
    rng = np.random.default_rng(seed)
    is_signed = name == "S"
    name = {"T": dtype, "S": dtype, "I": "int64"}.get(name, name)
    if name == "bool" or spelling.startswith("I"):
        return np.array(rng.integers(2, size=shape), name)
    order = rng.permutation(int(np.prod(shape))).reshape(shape) + 1
    if "int" in name:
        return np.array(order, name)
    fractions = order / (order.size + 1)
    numbers = fractions * 4 - 2 if is_signed else fractions * 0.8 + 0.1
    return np.array(numbers, "float32" if name == "float" else name)


def model_of(operator, probe, dtype):
    """With its feeds."""
    graph, feeds, names = onnx.GraphProto(name="probe"), {}, []
    for slot, operand in enumerate(probe.operands):
        names.append("" if operand is None else f"x{slot}")
        if operand is None:
            continue
        array = drawn(operand, dtype, slot) if isinstance(operand, str) else np.asarray(operand)
        if isinstance(operand, list) or (isinstance(operand, str) and operand[0] != "!"):
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            graph.input.append(onnx.helper.make_tensor_value_info(names[-1], kind, array.shape))
            feeds[names[-1]] = array
        else:
            graph.initializer.append(onnx.numpy_helper.from_array(array, names[-1]))
    results = [f"y{slot}" for slot in range(probe.outputs)]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in results)
    domain, _, op_type = operator.rpartition(".")
    graph.node.append(
        onnx.helper.make_node(op_type, names, results, "probe", domain=domain, **probe.attributes)
    )
    imports = [onnx.helper.make_opsetid("", probe.opset), onnx.helper.make_opsetid(MS[:-1], 1)]
    return onnx.helper.make_model(graph, opset_imports=imports, ir_version=11), feeds


def fate_of(model, feeds, options=None):
    """None if the CPU has no answer."""
    try:
        answers = Session("cpu", model).run(feeds)
    except Exception:  # ONNX Runtime's errors share no narrower base class.
        return None
    for output, answer in zip(model.graph.output, answers.values(), strict=True):
        kind = onnx.helper.np_dtype_to_tensor_dtype(answer.dtype)
        output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, kind, answer.shape))
    try:
        session = Session("qnn", model, options)
        if session.nodes_elsewhere():
            return "on_cpu"
        results = session.run(feeds)
    except Exception:  # The same.
        return "fails"
    for name, want in answers.items():
        gap = np.abs(results[name].astype(np.float64) - want).max()
        if not gap <= (TOLERANCE * np.abs(want).max() if want.dtype.kind == "f" else 0):
            return "miscomputes"
    return "runs"


X, SQUARE, IMAGE, HEADS = "T[2,3,4]", "T[4,4]", "T[1,4,6,6]", "S[1,2,4,16]"
ANGLES = ("!T[30,8]", "!T[30,8]")
PACKED = np.random.default_rng(0).integers(256, size=(8, 2, 16), dtype=np.uint8)
FORMAT = {"K": 64, "N": 8, "bits": 4, "block_size": 32}


def for_each(names, probe):
    return dict.fromkeys(names.split(), probe)


# An operator that is not here counts as one that HTP lacks.
KERNELS = {
    **for_each(
        """Abs Acos ArgMax ArgMin Asin Atan Ceil Celu Cos Cosh Elu Erf Exp Flatten Floor Gelu
        HardSigmoid HardSwish Hardmax Identity IsInf IsNaN LeakyRelu Log LogSoftmax LpNormalization
        Mish Neg Not Reciprocal Relu Round Selu Shape Sigmoid Sign Sin Sinh Softmax Softplus
        Softsign Sqrt Tan Tanh Transpose Trilu com.microsoft.FastGelu com.microsoft.Gelu
        com.microsoft.QuickGelu""",
        call(X),
    ),
    **for_each(
        """Add And Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean Min Mul Or PRelu Pow
        Sub Sum Xor com.microsoft.BiasGelu LayerNormalization RMSNormalization
        SimplifiedLayerNormalization""",
        call(X, "T[4]"),
    ),
    **for_each(
        """ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
        ReduceSumSquare Unsqueeze""",
        call(X, ints(2)),
    ),
    **for_each("Gemm MatMul com.microsoft.FusedMatMul", call(SQUARE, "T[4,3]")),
    **for_each("AveragePool LpPool MaxPool", call(IMAGE, kernel_shape=[2, 2])),
    **for_each("GlobalAveragePool GlobalMaxPool", call(IMAGE)),
    **for_each("DepthToSpace SpaceToDepth", call(IMAGE, blocksize=2)),
    **for_each("Conv ConvTranspose", call(IMAGE, "!T[4,4,3,3]")),
    "Attention": call(HEADS, HEADS, HEADS, "T[1,1,4,4]", is_causal=1),
    "BatchNormalization": call(IMAGE, *["!T[4]"] * 4),
    "Cast": call(X, to=onnx.TensorProto.FLOAT16),
    "CastLike": call(X, "float16[1]"),
    "Clip": call(X, "!T[]"),
    "Concat": call(X, "T[2,1,4]", axis=1),
    "CumSum": call(X, np.int64(2)),
    "Einsum": call(SQUARE, "T[4,3]", equation="ij,jk->ik"),
    "Expand": call("T[3,1]", ints(2, 3, 4)),
    "GRU": call("T[2,1,4]", "!T[1,6,4]", "!T[1,6,2]", hidden_size=2),
    "Gather": call(X, "I[2,2]", axis=1),
    "GatherElements": call(X, "I[2,2,4]", axis=1),
    "GatherND": call(X, "I[5,2]"),
    "GridSample": call(IMAGE, "T[1,3,3,2]", opset=20),
    "GroupNormalization": call(IMAGE, "!T[4]", "!T[4]", num_groups=2),
    "InstanceNormalization": call(IMAGE, "!T[4]", "!T[4]"),
    "LRN": call(IMAGE, size=3),
    "LSTM": call("T[2,1,4]", "!T[1,8,4]", "!T[1,8,2]", hidden_size=2),
    "Mod": call(X, "T[4]"),
    "OneHot": call("I[3]", np.int64(4), np.array([0, 1], np.float32)),
    "Pad": call(X, ints(0, 0, 0, 0, 0, 2)),
    "Reshape": call(X, ints(6, 4)),
    "Resize": call(IMAGE, None, np.array([1, 1, 2, 2], np.float32)),
    "RotaryEmbedding": call(HEADS, *ANGLES, "int64[1,4]"),
    "ScatterElements": call(X, "I[2,1,4]", "T[2,1,4]", axis=1),
    "ScatterND": call(X, "I[1,2]", "T[1,4]"),
    "Slice": call(X, ints(1), ints(2), ints(2)),
    "Split": call(X, outputs=2, axis=2, num_outputs=2),
    "Squeeze": call("T[2,1,4]", ints(1)),
    "ThresholdedRelu": call(X, alpha=0.5),
    "Tile": call(X, ints(1, 2, 1)),
    "TopK": call(X, ints(2), outputs=2),
    "Where": call("bool[3,1]", X, "T[4]"),
    MS + "MatMulNBits": call("T[1,3,64]", PACKED, "!T[8,2]", **FORMAT),
    MS + "MultiHeadAttention": call(X, X, X, num_heads=2),
    MS + "RotaryEmbedding": call(HEADS, "int64[1,4]", *ANGLES),
    MS + "SkipLayerNormalization": call(X, X, "!T[4]"),
    MS + "SkipSimplifiedLayerNormalization": call(X, X, "!T[4]"),
}


def cast(source, to):
    return call(source, to=getattr(onnx.TensorProto, to.upper()))


def nbits(x="T[1,3,64]", *further, **changes):
    return call(x, PACKED, "!T[8,2]", *further, **FORMAT | changes)


FIVE = "T[2,2,3,2,4]"
# Each is tried with floats.
FORMS = {
    ("*", "rank_6"): ("Sigmoid", call("T[2,2,2,3,2,4]")),
    ("Attention", "boolean_mask"): call(HEADS, HEADS, HEADS, "bool[1,1,4,4]"),
    ("Attention", "integer_mask"): call(HEADS, HEADS, HEADS, "I[4,4]"),
    ("Attention", "real_keys"): call(HEADS, HEADS, HEADS, None, None, None, [3], opset=24),
    ("Attention", "softmax_precision"): call(HEADS, HEADS, HEADS, softmax_precision=1),
    ("Attention", "window"): call(HEADS, HEADS, HEADS, left_window_size=1, opset=25),
    ("Cast", "to_double"): cast(X, "double"),
    ("Cast", "to_int8"): cast("int32[5]", "int8"),
    ("Cast", "to_int64+!from_wide_integers"): cast("bool[5]", "int64"),
    ("Cast", "from_float16+to_bool"): cast("float16[5]", "bool"),
    ("Cast", "from_uint8+to_float"): cast("uint8[5]", "float"),
    ("Concat", "empty_part"): call("T[2,0,4]", X, axis=1),
    ("DequantizeLinear", "blocks"): call("int8[4,32]", "!T[4,2]", axis=1, block_size=16),
    ("Gather", "five_axes"): call(X, "I[2,2,2]"),
    ("GatherND", "batch_dims"): call(X, "I[2,5,1]", batch_dims=1),
    ("LayerNormalization", "several_axes"): call(X, "!T[3,4]", axis=1),
    ("Mod", "integers"): call([100001, 2049], [7, 2048]),
    ("Neg", "rank_5"): call(FIVE),
    ("RMSNormalization", "rank_5"): call(FIVE, "!T[4]"),
    ("RMSNormalization", "several_axes"): call(X, "!T[3,4]", axis=1),
    ("SimplifiedLayerNormalization", "rank_5"): call(FIVE, "!T[4]"),
    ("SimplifiedLayerNormalization", "several_axes"): call(X, "!T[3,4]", axis=1),
    (MS + "MatMulNBits", "zero_points"): nbits("T[1,3,64]", PACKED[:, 0, :1]),
    (MS + "MatMulNBits", "float_zero_points"): nbits("T[1,3,64]", "!T[8,2]"),
    (MS + "MatMulNBits", "g_idx"): nbits("T[1,3,64]", None, np.arange(64, dtype=np.int32) % 2),
    (MS + "MatMulNBits", "bias"): nbits("T[1,3,64]", None, None, "!T[8]"),
    (MS + "MatMulNBits", "8_bits"): call(
        "T[1,3,64]", np.tile(PACKED, 2), "!T[8,2]", **FORMAT | {"bits": 8}
    ),
    (MS + "MatMulNBits", "partial_block"): nbits("T[1,3,48]", K=48),
    (MS + "MatMulNBits", "not_rank_3"): nbits("T[3,64]"),
}
GQA = MS + "GroupQueryAttention"


def cached_attention(*further, packed=False, **attributes):
    """Two new tokens, which fill a cache of 8."""
    projections = ("S[1,2,128]", None, None) if packed else ("S[1,2,64]", *["S[1,2,32]"] * 2)
    operands = (*projections, *["S[1,1,8,32]"] * 2, [np.int32(7)], np.int32(8), *further)
    return call(*operands, outputs=3, num_heads=2, kv_num_heads=1, **attributes)


TABLES = ("!T[9,16]", "!T[9,16]")
ATTENTION_FORMS = {
    "packed_qkv": cached_attention(packed=True),
    "rotation": cached_attention(*TABLES, do_rotary=1),
    "rotation+interleaved": cached_attention(*TABLES, do_rotary=1, rotary_interleaved=1),
    "rotation+partial_rotation": cached_attention("!T[9,8]", "!T[9,8]", do_rotary=1),
    "rotation+position_ids": cached_attention(*TABLES, [[6, 7]], do_rotary=1),
    "attention_bias": cached_attention(None, None, None, "T[1,1,2,8]"),
    "head_sink": cached_attention(None, None, None, None, "T[2]"),
    "not_causal": cached_attention(causal=0),
    "smooth_softmax": cached_attention(smooth_softmax=1),
    "softcap": cached_attention(softcap=1.0),
    "window": cached_attention(local_window_size=3),
}


def form_model(operator, forms):
    probe = ATTENTION_FORMS[forms] if operator == GQA else FORMS[operator, forms]
    return model_of(*(probe if isinstance(probe, tuple) else (operator, probe)), "float")


def kernel_row(operator, probe, options=None):
    fates = {dtype: fate_of(*model_of(operator, probe, dtype), options) for dtype in TYPES}
    assert any(fates.values()), f"the CPU runs no probe of {operator}"
    types = [dtype for dtype in TYPES if fates[dtype] == "runs"]
    return f"kernel {operator} 1- {' '.join(types) or 'none'}"


def form_row(operator, forms, options=None):
    return f"form {operator} {forms} {fate_of(*form_model(operator, forms), options)}"


def rows(provider):
    """The table's lines, for qnn-htp or for what the qnn profile has beyond it."""
    if provider == "qnn-htp":
        kernels = [kernel_row(operator, KERNELS[operator]) for operator in sorted(KERNELS)]
        return ["kernel * 1- none", *kernels, *(form_row(*entry) for entry in FORMS)]
    with tempfile.TemporaryDirectory() as folder:
        options = attention_on_htp(folder)
        forms = [form_row(GQA, forms, options) for forms in ATTENTION_FORMS]
        return [kernel_row(GQA, cached_attention(), options), *forms]
