"""Each lowering, on generated nodes, against the kernel that it replaces.

Set GRAFT_EXAMPLES to try more nodes.
"""

import copy
import os
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.reference
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from support import all_nodes, apply, assert_same, attributes_of, run, runtime

MS = "com.microsoft"
OPSETS = (13, 14, 17, 18, 21, 23, 24)


def for_generated_nodes(test):
    limits = settings(
        max_examples=int(os.environ.get("GRAFT_EXAMPLES", "12")),
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )

    def run_one(data):
        test(Draw(data))

    run_one.__name__ = test.__name__
    return limits(given(st.data())(run_one))


class Draw:
    """Draws one node, whose sizes are declared as numbers, as names or not at all."""

    def __init__(self, data):
        self.data = data
        self.rng = np.random.default_rng(self.between(0, 1 << 16))
        self.dtype = np.dtype(self.one("float32", "float32", "float16"))
        self.declared = self.one("names", "numbers", "blank")
        self.sizes, self.feeds, self.inputs, self.weights = {}, {}, [], []

    def one(self, *choices):
        return self.data.draw(st.sampled_from(choices))

    def flag(self):
        return self.one(False, True)

    def between(self, low, high):
        return self.data.draw(st.integers(low, high))

    def some(self, **attributes):
        return {name: value for name, value in attributes.items() if self.flag()}

    def maybe(self, *dims, **options):
        return self.input(*dims, **options) if self.flag() else ""

    def input(self, *dims, data=None, dtype=None, constant=False):
        """Each of `dims` is a number or the name of one of `self.sizes`."""
        shape = [self.sizes.get(d, d) for d in dims]
        data = self.rng.standard_normal(shape) if data is None else np.broadcast_to(data, shape)
        array = np.array(data, dtype or self.dtype, order="C")
        name = f"in{len(self.inputs) + len(self.weights)}"
        if constant:
            self.weights.append(numpy_helper.from_array(array, name))
            return name
        declared = {"names": dims, "numbers": shape, "blank": [None] * len(dims)}[self.declared]
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared))
        self.feeds[name] = array
        return name

    def model(self, op, inputs, outputs, opset=None, domain="", **attributes):
        """`outputs` has the rank of each output, or None to omit it."""
        while not inputs[-1]:
            inputs = inputs[:-1]
        names = ["" if rank is None else f"out{slot}" for slot, rank in enumerate(outputs)]
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        results = [
            helper.make_tensor_value_info(name, element, [None] * rank)
            for name, rank in zip(names, outputs, strict=True)
            if name
        ]
        node = helper.make_node(op, inputs, names, domain=domain, **attributes)
        graph = helper.make_graph([node], op, self.inputs, results, self.weights)
        imports = [helper.make_opsetid("", opset or self.one(*OPSETS)), helper.make_opsetid(MS, 1)]
        return helper.make_model(graph, opset_imports=imports, ir_version=10)


def lowered(model, surgeon, *flags):
    with tempfile.TemporaryDirectory() as folder:
        result, report = apply(model, Path(folder), "--surgeons", surgeon, *flags)
    assert (report["surgeons"][0]["applied"], report["surgeons"][0]["declines"]) == (1, [])
    assert not any(node.domain for node in all_nodes(result))
    onnx.checker.check_model(result, full_check=True)
    return result


def check(draw, model, surgeon="LowerRuntimeOperators", *flags, judge=run):
    result = lowered(model, surgeon, *flags)
    assert_same(judge(model, draw.feeds), run(result, draw.feeds))
    return result


def reference(model, feeds):
    evaluator = onnx.reference.ReferenceEvaluator(model)
    return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))


def rotary_tables(draw, *dims):
    angles = draw.rng.uniform(-3, 3, [draw.sizes.get(d, d) for d in dims])
    return [draw.input(*dims, data=f(angles)) for f in (np.cos, np.sin)]


def draw_rows(draw):
    """The length of each row of a batch after a first prompt, a decode step or a later prompt."""
    phase = draw.one("first", "decode", "later")
    batch = 1 if phase == "later" else draw.between(1, 3)
    new = 1 if phase == "decode" else draw.between(2, 5)
    past = 0 if phase == "first" else draw.between(1, 5)
    lengths = [past + new] + [draw.between(1, past + new) for _ in range(batch - 1)]
    draw.sizes |= {"B": batch, "S": new, "T": past + new, "P": past + draw.one(0, 0, new, 7)}
    return draw.rng.permutation(lengths), phase != "first" or draw.flag()


@for_generated_nodes
def test_group_query_attention(draw):
    lengths, has_past = draw_rows(draw)
    kv_heads, depth = draw.between(1, 2), draw.one(16, 32)
    heads = kv_heads * draw.between(1, 3)
    inputs = [""] * 12
    if draw.flag():
        inputs[0] = draw.input("B", "S", (heads + 2 * kv_heads) * depth)
    else:
        inputs[:3] = [draw.input("B", "S", n * depth) for n in (heads, kv_heads, kv_heads)]
    if has_past:
        inputs[3:5] = [draw.input("B", kv_heads, "P", depth) for _ in range(2)]
    inputs[5] = draw.input("B", data=lengths - 1, dtype=np.int32)
    inputs[6] = draw.input(*draw.one((), (1,)), data=draw.sizes["T"], dtype=np.int32)
    attributes = draw.some(scale=0.3, softcap=1.5, local_window_size=draw.between(1, 4))
    if draw.flag():
        attributes |= {"do_rotary": 1, **draw.some(rotary_interleaved=1)}
        inputs[7:9] = rotary_tables(draw, 32, draw.one(8, depth // 2))
        positions = draw.rng.integers(20, size=(draw.sizes["B"], draw.sizes["S"]))
        inputs[9] = draw.maybe("B", "S", data=positions, dtype=np.int64)
    inputs[10] = draw.maybe(draw.one("B", 1), draw.one(heads, 1), "S", "T")
    inputs[11] = draw.maybe(heads)
    attributes |= draw.some(smooth_softmax=1) | {"num_heads": heads, "kv_num_heads": kv_heads}
    model = draw.model("GroupQueryAttention", inputs, (3, 4, 4), domain=MS, **attributes)

    def real_tokens(outputs):
        result, *caches = outputs.values()
        real = np.arange(draw.sizes["S"]) < lengths[:, None]
        cached = (np.arange(caches[0].shape[2]) < lengths[:, None])[:, None, :, None]
        return dict(enumerate([result[real], *(np.where(cached, cache, 0) for cache in caches)]))

    result = lowered(model, "LowerRuntimeOperators")
    assert_same(real_tokens(run(model, draw.feeds)), real_tokens(run(result, draw.feeds)))


def draw_key_padding(draw):
    batch, total = draw.sizes["B"], draw.sizes["T"]
    lengths = draw.rng.integers(1, total + 1, batch)
    form = draw.one("none", "lengths", "offsets", "keys", "pairs")
    if form == "lengths":
        return draw.input("B", data=lengths, dtype=np.int32)
    if form == "offsets":
        starts = [np.arange(batch + 1) * draw.sizes[size] for size in "ST"]
        return draw.input(3 * batch + 2, data=np.concatenate([lengths, *starts]), dtype=np.int32)
    dims = ("B", "T") if form == "keys" else ("B", "S", "T")
    kept = draw.rng.integers(2, size=[draw.sizes[d] for d in dims])
    kept[..., 0] = 1
    return "" if form == "none" else draw.input(*dims, data=kept, dtype=np.int32)


@for_generated_nodes
def test_multi_head_attention(draw):
    draw.dtype = np.dtype("float32")
    form = draw.one("self", "cross", "past", "split")
    heads, depth = draw.between(1, 3), draw.one(4, 8)
    value_depth = draw.one(depth, 6) if form in {"self", "cross"} else depth
    new, past = draw.between(1, 4), draw.between(0, 3) * (form == "past")
    keys = "S" if form in {"self", "past"} else "L"
    draw.sizes |= {"B": draw.between(1, 3), "S": new, "L": draw.between(1, 5), "P": past}
    draw.sizes["T"] = past + draw.sizes[keys]
    inputs = [draw.input("B", "S", heads * depth)]
    for size in (depth, value_depth):
        dims = (heads, keys, size) if form == "split" else (keys, heads * size)
        inputs.append(draw.input("B", *dims))
    inputs.append(draw.maybe(heads * (2 * depth + value_depth), constant=draw.flag()))
    inputs.append(draw_key_padding(draw))
    inputs.append(draw.maybe(draw.one("B", 1), draw.one(heads, 1), "S", "T"))
    if form == "past":
        inputs += [draw.input("B", heads, "P", depth) for _ in range(2)]
    attributes = draw.some(scale=0.3, unidirectional=1, mask_filter_value=-2.0)
    outputs = (3, 4, 4) if form == "past" or (form == "self" and draw.flag()) else (3,)
    attributes["num_heads"] = heads
    check(draw, draw.model("MultiHeadAttention", inputs, outputs, domain=MS, **attributes))


def plain_attention(query, key, value, scale, bias=0):
    """Over [tokens, heads, depth], in float64."""
    scores = np.einsum("qhd,khd->hqk", query.astype(float), key) * scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return np.einsum("hqk,khd->qhd", weights, value).reshape(len(query), -1)


@for_generated_nodes
def test_multi_head_attention_with_interleaved_projections(draw):
    """Only the CUDA kernel takes these."""
    heads, depth = draw.between(1, 3), 4
    draw.sizes |= {"B": draw.between(1, 2), "S": draw.between(1, 4), "L": draw.between(1, 4)}
    if draw.flag():
        inputs = [draw.input("B", "S", heads, 3, depth)]
        parts = list(np.moveaxis(draw.feeds[inputs[0]], 3, 0))
    else:
        inputs = [draw.input("B", "S", heads * depth), draw.input("B", "L", heads, 2, depth)]
        query, packed = (draw.feeds[name] for name in inputs)
        parts = [query.reshape(*query.shape[:2], heads, depth), *np.moveaxis(packed, 3, 0)]
    rows = [plain_attention(*row, depth**-0.5) for row in zip(*parts, strict=True)]
    model = draw.model("MultiHeadAttention", inputs, (3,), domain=MS, num_heads=heads)
    check(draw, model, judge=lambda *_: {"out0": np.array(rows, draw.dtype)})


@for_generated_nodes
def test_packed_multi_head_attention(draw):
    """There is no kernel for the CPU, so each sequence is worked out on its own."""
    lengths = [draw.between(1, 4)] + [draw.between(0, 4) for _ in range(draw.between(0, 3))]
    ends = np.cumsum([0, *lengths])
    heads, depth = draw.between(1, 3), 4
    draw.sizes |= {"T": int(ends[-1]), "N": len(lengths), "L": max(lengths)}
    if draw.flag():
        inputs = [draw.input("T", heads, 3, depth), "", ""]
        parts = np.moveaxis(draw.feeds[inputs[0]], 2, 0)
    else:
        inputs = [draw.input("T", heads * depth) for _ in range(3)]
        parts = np.array([draw.feeds[name].reshape(-1, heads, depth) for name in inputs])
    inputs.append(draw.maybe(3 * heads * depth))
    if inputs[3]:
        parts = parts + draw.feeds[inputs[3]].reshape(3, 1, heads, depth)
    inputs.append(draw.input("N", "L", data=0, dtype=np.int32))
    inputs.append(draw.input(len(ends), data=ends, dtype=np.int32))
    inputs.append(draw.maybe(draw.one("N", 1), draw.one(heads, 1), "L", "L"))
    attributes = draw.some(scale=0.3)

    bias = np.broadcast_to(draw.feeds.get(inputs[6], 0), (len(lengths), heads, *[max(lengths)] * 2))
    rows = [
        plain_attention(*parts[:, end - n : end], attributes.get("scale", 0.5), own[:, :n, :n])
        for n, end, own in zip(lengths, ends[1:], bias, strict=True)
        if n
    ]
    attributes["num_heads"] = heads
    model = draw.model("PackedMultiHeadAttention", inputs, (2,), domain=MS, **attributes)
    check(draw, model, judge=lambda *_: {"out0": np.concatenate(rows).astype(draw.dtype)})


def draw_skip_norm(draw, op, width):
    draw.sizes |= {"B": draw.between(1, 3), "S": draw.between(1, 3)}
    dims = draw.one(("B", "S"), ("S",))
    skip = draw.one(dims, ("S",), (1, "S")[-len(dims) :])
    inputs = [draw.input(*dims, width), draw.input(*skip, width)]
    inputs.append(draw.input(width, constant=True))
    inputs += [draw.maybe(width) for _ in range(2 if op == "SkipLayerNormalization" else 1)]
    rank = len(dims) + 1
    outputs = draw.one((rank,), (rank, None, None, rank))
    return draw.model(op, inputs, outputs, domain=MS, **draw.some(epsilon=0.1))


@for_generated_nodes
def test_skip_norms(draw):
    op = draw.one("SkipLayerNormalization", "SkipSimplifiedLayerNormalization")
    check(draw, draw_skip_norm(draw, op, draw.one(8, 13)))


@for_generated_nodes
def test_plain_norms(draw):
    draw.dtype = np.dtype(draw.one("float32", "float16", "float64"))
    op = draw.one("SimplifiedLayerNormalization", "LayerNormalization")
    shape = [draw.between(1, 3) for _ in range(draw.between(0, 3))] + [8]
    axis = draw.between(-len(shape), len(shape) - 1)
    dims = shape[axis:]
    inputs = [draw.input(*shape), draw.input(*dims)]
    opset = None
    if op == "LayerNormalization":
        inputs.append(draw.maybe(*dims))
        opset = draw.one(11, 13, 16)
    attributes = draw.some(epsilon=0.125) | {"axis": axis}
    check(draw, draw.model(op, inputs, (len(shape),), opset, **attributes))


@for_generated_nodes
def test_rms_norms_in_primitives(draw):
    model = draw_skip_norm(draw, "SkipSimplifiedLayerNormalization", 8)
    result = check(draw, model, "SimplifiedLayerNormToRMSNorm")
    assert not any("Norm" in node.op_type for node in all_nodes(result))


@for_generated_nodes
def test_exact_l2_norm(draw):
    model = draw_skip_norm(draw, "SkipSimplifiedLayerNormalization", draw.one(8, 13))
    check(draw, model, "SimplifiedLayerNormToL2Norm", "--exact")


@for_generated_nodes
def test_rank4_rms_norm(draw):
    draw.sizes |= {name: draw.between(1, 3) for name in "BSN"}
    dims, axis = ("B", "S", draw.one("N", 2), 8), draw.one(-1, 3, 2, 1, 0)
    gamma = [draw.one(d, 1) for d in dims[draw.between(0, 3) :]]
    inputs = [draw.input(*dims), draw.input(*gamma, constant=draw.flag())]
    model = draw.model("RMSNormalization", inputs, (4,), 23, axis=axis, epsilon=0.125)
    check(draw, model, "Rank4RMSNormToRank3", judge=reference)


@for_generated_nodes
def test_gelu_family(draw):
    op = draw.one("Gelu", "BiasGelu", "FastGelu", "QuickGelu")
    shape = [draw.between(1, 4) for _ in range(draw.between(1, 4))]
    inputs = [draw.input(*shape, data=3 * draw.rng.standard_normal(shape))]
    if op == "BiasGelu" or (op == "FastGelu" and draw.flag()):
        inputs.append(draw.input(shape[-1]))
    attributes = draw.some(alpha=draw.one(1.0, 0.4)) if op == "QuickGelu" else {}
    check(draw, draw.model(op, inputs, (len(shape),), domain=MS, **attributes))


def draw_rotated(draw, needs_heads):
    heads, depth = draw.between(1, 3), draw.one(4, 8)
    draw.sizes |= {"B": draw.between(1, 3), "S": draw.between(1, 4)}
    attributes = draw.some(interleaved=1, rotary_embedding_dim=draw.one(2, depth))
    dims = draw.one(("B", "S", heads * depth), ("B", heads, "S", depth))
    if "rotary_embedding_dim" in attributes or (needs_heads and len(dims) == 3) or draw.flag():
        attributes["num_heads"] = heads
    positions = draw.rng.integers(9, size=(draw.sizes["B"], draw.sizes["S"]))
    half = attributes.get("rotary_embedding_dim", depth) // 2
    return dims, half, positions, attributes


@for_generated_nodes
def test_runtime_rotary_embedding(draw):
    dims, half, positions, attributes = draw_rotated(draw, needs_heads=False)
    if draw.flag():
        positions = draw.input("B", "S", data=positions, dtype=np.int64)
    else:
        positions = draw.input(1, data=draw.between(0, 4), dtype=np.int64)
    inputs = [draw.input(*dims), positions, *rotary_tables(draw, 9, half)]
    attributes |= draw.some(scale=0.5)
    model = draw.model("RotaryEmbedding", inputs, (len(dims),), domain=MS, **attributes)
    check(draw, model, draw.one("LowerRuntimeOperators", "DecomposeRotaryEmbedding"))


@for_generated_nodes
def test_standard_rotary_embedding(draw):
    dims, half, positions, attributes = draw_rotated(draw, needs_heads=True)
    positions = draw.maybe("B", "S", data=positions, dtype=np.int64)
    tables = rotary_tables(draw, *((9,) if positions else ("B", "S")), half)
    inputs = [draw.input(*dims), *tables, positions]
    model = draw.model("RotaryEmbedding", inputs, (len(dims),), 23, **attributes)
    check(draw, model, "DecomposeOnnxRotaryEmbedding")


def draw_bytes(draw, *shape, constant=True):
    data = draw.rng.integers(256, size=shape)
    return draw.input(*shape, data=data, dtype=np.uint8, constant=constant)


def with_float_zero_points(model, feeds):
    """Given a g_idx, the CPU kernel ignores zero points that are packed."""
    model = copy.deepcopy(model)
    node = model.graph.node[0]
    sizes = attributes_of(node)
    for tensor in model.graph.initializer:
        if tensor.name == node.input[3] and tensor.data_type == tensor.UINT8:
            packed = numpy_helper.to_array(tensor)
            codes = np.stack([packed % 16, packed // 16], -1).reshape(sizes["N"], -1)
            codes = codes[:, : sizes["K"] // sizes["block_size"]].astype(feeds["in0"].dtype)
            tensor.CopyFrom(numpy_helper.from_array(codes, tensor.name))
    return run(model, feeds)


@for_generated_nodes
def test_matmul_nbits(draw):
    bits, block = draw.one(4, 4, 8, 2), draw.one(16, 32)
    rows, blocks = draw.between(1, 5), draw.between(1, 4)
    columns = blocks * block - draw.one(0, 0, 5)
    flat, constant = draw.flag(), draw.one(True, True, False)
    by_block = (rows * blocks,) if flat else (rows, blocks)
    lead = [draw.between(1, 3) for _ in range(draw.between(1, 2))]
    scales = draw.rng.uniform(0.02, 0.1, by_block) / (1 << bits)
    inputs = [
        draw.input(*lead, columns),
        draw_bytes(draw, rows, blocks, block * bits // 8, constant=constant),
        draw.input(*by_block, data=scales * 8, constant=constant),
        *[""] * 3,
    ]
    zero_points = draw.one("default", "packed", "floats") if bits == 4 else draw.one("", "packed")
    if zero_points == "packed":
        width = -(-blocks * bits // 8)
        inputs[3] = draw_bytes(draw, *((rows * width,) if flat else (rows, width)))
    if zero_points == "floats":
        inputs[3] = draw.input(*by_block, data=draw.rng.uniform(6, 9, by_block), constant=True)
    if bits == 4 and columns % block == 0 and draw.flag():
        groups = draw.rng.permutation(columns) // block
        inputs[4] = draw.input(columns, data=groups, dtype=np.int32, constant=True)
    inputs[5] = draw.maybe(rows, constant=True)
    attributes = {"K": columns, "N": rows, "bits": bits, "block_size": block}
    model = draw.model("MatMulNBits", inputs, (len(lead) + 1,), domain=MS, **attributes)
    result = check(draw, model, judge=with_float_zero_points if inputs[4] else run)
    stored = [sum(len(t.raw_data) for t in m.graph.initializer) for m in (model, result)]
    assert stored[1] <= stored[0] + rows * blocks + 200, "the weights are no longer quantized"


@for_generated_nodes
def test_gather_block_quantized(draw):
    bits, rows, blocks = draw.one(4, 8), draw.between(1, 6), draw.between(1, 3)
    shape = [draw.between(1, 3) for _ in range(draw.between(1, 2))]
    inputs = [
        draw_bytes(draw, rows, blocks * 16 * bits // 8),
        draw.input(*shape, data=draw.rng.integers(-rows, rows, shape), dtype=np.int64),
        draw.input(rows, blocks, constant=True),
        draw_bytes(draw, rows, -(-blocks * bits // 8)) if draw.flag() else "",
    ]
    attributes = {"bits": bits, "block_size": 16}
    check(
        draw, draw.model("GatherBlockQuantized", inputs, (len(shape) + 1,), None, MS, **attributes)
    )


def draw_attention_mask(draw, heads, opset):
    total = draw.sizes["T"]
    keys = draw.between(1, total) if opset > 23 and draw.flag() else "T"
    dims = (draw.one("B", 1), draw.one(heads, 1), "S", keys)[draw.between(0, 2) :]
    kept = draw.rng.random([draw.sizes.get(d, d) for d in dims]) < 0.7
    if draw.flag():
        return draw.input(*dims, data=kept, dtype=bool)
    return draw.input(*dims, data=np.where(kept, draw.rng.standard_normal(kept.shape), -np.inf))


@for_generated_nodes
def test_attention(draw):
    """ONNX's reference is the judge, since ONNX Runtime has had several of these wrong."""
    opset, cache = draw.one(23, 24, 25), draw.one("none", "past", "fixed")
    cache = "none" if opset == 23 and cache == "fixed" else cache
    kv_heads, new = draw.between(1, 2), draw.between(1, 4)
    heads, value_depth = kv_heads * draw.between(1, 3), draw.one(4, 6)
    keys = draw.between(new if cache == "fixed" else 1, 6)
    past = draw.between(0, 3) * (cache == "past")
    draw.sizes |= {"B": draw.between(1, 3), "S": new, "L": keys, "P": past, "T": past + keys}
    attributes = draw.some(scale=0.3, softcap=1.5, is_causal=1, softmax_precision=1)
    if opset == 25:
        attributes |= draw.some(left_window_size=draw.between(0, 2), right_window_size=1)
    rank = draw.one(3, 4)
    if rank == 3:
        attributes |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
    inputs = [
        draw.input("B", *((length, n * depth) if rank == 3 else (n, length, depth)))
        for n, length, depth in ((heads, "S", 4), (kv_heads, "L", 4), (kv_heads, "L", value_depth))
    ]
    inputs.append(draw_attention_mask(draw, heads, opset) if draw.flag() else "")
    outputs = [rank, None, None]
    if cache == "past":
        inputs += [draw.input("B", kv_heads, "P", depth) for depth in (4, value_depth)]
        outputs[1:] = 4, 4
    if cache == "fixed":
        lengths = draw.rng.integers(keys + 1, size=draw.sizes["B"])
        inputs += ["", "", draw.input("B", data=lengths, dtype=np.int64)]
    if draw.flag():
        # With a cap, the reference gives the capped scores for mode 0 too, against the schema.
        attributes["qk_matmul_output_mode"] = draw.between(int("softcap" in attributes), 3)
        outputs.append(4)
    model = draw.model("Attention", inputs, outputs, opset, **attributes)
    check(draw, model, "DecomposeAttention", judge=reference)


@for_generated_nodes
def test_tensor_scatter(draw):
    draw.dtype = np.dtype(draw.one("float32", "float16", "int64"))
    rank, capacity = draw.between(2, 5), draw.between(1, 6)
    axis, mode = draw.between(1, rank - 1), draw.one("linear", "circular")
    draw.sizes |= {"B": draw.between(1, 3), "L": capacity, "S": draw.between(1, capacity)}
    dims = [draw.one("B", 1)] + [draw.between(1, 3) for _ in range(rank - 1)]
    inputs = []
    for length in (draw.one("L", capacity), "S"):
        dims[axis] = length
        data = 9 * draw.rng.standard_normal([draw.sizes.get(d, d) for d in dims])
        inputs.append(draw.input(*dims, data=data))
    last = 20 if mode == "circular" else capacity - draw.sizes["S"]
    starts = draw.rng.integers(last + 1, size=draw.sizes.get(dims[0], 1))
    inputs.append(draw.maybe(dims[0], data=starts, dtype=np.int64))
    axis = draw.one(axis, axis - rank)
    model = draw.model("TensorScatter", inputs, (rank,), 24, axis=axis, mode=mode)
    check(draw, model, "TensorScatterToScatterND")


@for_generated_nodes
def test_clip(draw):
    draw.dtype = np.dtype(draw.one("float32", "float16", "float64", "int8", "uint8", "int64"))
    inputs = [draw.input(2, 5, data=draw.rng.uniform(0, 9, (2, 5)))]
    inputs += [draw.maybe(data=draw.between(0, 9), constant=draw.flag()) for _ in range(2)]
    check(draw, draw.model("Clip", inputs, (2,)), "ClipToMinMax")


def test_lowered_cache_can_be_its_own_output_buffer(tmp_path):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]>
        step (float[1,S,24] qkv, float[1,1,P,8] k, float[1,1,P,8] v, int32[1] last, int32 total)
            => (float[1,S,8] y, float[1,1,T,8] new_k, float[1,1,T,8] new_v) {
          y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
              (qkv, "", "", k, v, last, total)
        }""")

    def generate(decoder):
        session, rng, results = runtime(decoder), np.random.default_rng(0), {}
        caches = {name: np.full((1, 1, 9, 8), np.nan, np.float32) for name in "kv"}
        for total, new in ((3, 3), (4, 1), (6, 2)):
            binding = session.io_binding()
            binding.bind_cpu_input("qkv", rng.standard_normal((1, new, 24), np.float32))
            binding.bind_cpu_input("last", np.array([total - 1], np.int32))
            binding.bind_cpu_input("total", np.array(total, np.int32))
            binding.bind_output("y")
            for name, cache in caches.items():
                place = ("cpu", 0, np.float32, cache.shape, cache.ctypes.data)
                binding.bind_input(name, *place)
                binding.bind_output(f"new_{name}", *place)
            session.run_with_iobinding(binding)
            results[f"step {total}"] = binding.copy_outputs_to_cpu()[0]
        assert all(np.isfinite(result).all() for result in results.values())
        return results | {name: cache[:, :, :total] for name, cache in caches.items()}

    result, _ = apply(model, tmp_path, "--surgeons", "LowerRuntimeOperators")
    assert_same(generate(model), generate(result))


def test_float8_cache(tmp_path):
    """Only the CUDA kernel has one, so one decode step is worked out here."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        step (float[1,1,24] qkv, float[2,1,1,3,8] past) => (float[1,1,8] y, float[2,1,4,8] present)
        <int32[1] last = {3}, int32 total = {4}, float[1] scale = {0.002},
         int64 K = {0}, int64 V = {1}>
        {
          wide_k = Gather(past, K)
          wide_v = Gather(past, V)
          k = Cast<to = 17>(wide_k)
          v = Cast<to = 17>(wide_v)
          y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1,
              k_quant_type = "PER_TENSOR", v_quant_type = "PER_TENSOR", kv_cache_bit_width = 8>
              (qkv, "", "", k, v, last, total, "", "", "", "", "", scale, scale)
          shown_k = Cast<to = 1>(new_k)
          shown_v = Cast<to = 1>(new_v)
          present = Concat<axis = 0>(shown_k, shown_v)
        }""")
    rng = np.random.default_rng(0)
    qkv = rng.standard_normal((3, 1, 8), np.float32)
    past = 100 * rng.standard_normal((2, 3, 8), np.float32)
    float8 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.FLOAT8E4M3FN)
    codes = np.concatenate([past, qkv[1:] / np.float32(0.002)], 1)
    assert abs(codes).max() > 448, "nothing saturates"
    codes = codes.clip(-448, 448).astype(float8).astype(np.float32)
    y = plain_attention(qkv[:1], *(0.002 * codes[:, :, None]), 8**-0.5)

    result, _ = apply(model, tmp_path, "--onnx_standard")
    onnx.checker.check_model(result, full_check=True)
    feeds = {"qkv": qkv.reshape(1, 1, 24), "past": past[:, None, None]}
    assert_same({"y": y[None].astype(np.float32), "present": codes[:, None]}, run(result, feeds))
