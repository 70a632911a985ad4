"""Random attentions under masks that may or may not be padding, with readers of padded positions.

Whatever the attention surgeons make of one must agree with it at every position, for all feeds that
meet the assumptions which they record. GRAFT_EXAMPLES raises the number of examples.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import apply, assert_same, nodes_of, run
from test_properties_raising import for_random_graphs

LOWEST = "-3.4028235e38"
# The type of the input, and the nodes that make `by_key` and `by_query` of it into `allowed`.
PADDINGS = {
    "flags": ("bool", "allowed = Identity(by_key)"),
    "non-zero": ("int64", "allowed = Cast<to = 9>(by_key)"),
    "real zeros": ("float", "pad = Equal(by_key, nought) allowed = Not(pad)"),
    "pairs": ("bool", "allowed = And(by_key, by_query)"),
    "positive": ("int64", "allowed = Greater(by_key, zero)"),
    "one": ("int64", "allowed = Equal(one, by_key)"),
    "one minus": ("int64", "d = Sub(one, by_key) pad = Cast<to = 9>(d) allowed = Not(pad)"),
}
OTHER_MASKS = {
    "inverted": ("bool", "allowed = Not(by_key)"),
    "two tests": (
        "int64",
        "key = Cast<to = 9>(by_key) query = Equal(by_query, one) allowed = And(key, query)",
    ),
    "second kind": ("int64", "allowed = Less(by_key, two)"),
    "pad id": ("int64", "pad = Equal(by_key, one) allowed = Not(pad)"),
    "additive": ("float", "allowed = GreaterOrEqual(by_key, nought)"),
    "segments": ("bool", "allowed = Equal(by_key, by_query)"),
    "documents": (
        "int64",
        "same = Equal(by_key, by_query) used = Cast<to = 9>(by_key) allowed = And(same, used)",
    ),
    "global": ("bool", "near = Less(distance, two) g = Or(by_key, by_query) allowed = Or(g, near)"),
    "prefix": ("bool", "plain = Not(by_query) allowed = Or(by_key, plain)"),
}
OWN_FLAGS = "nonzero = Cast<to = 9>(own) real = Unsqueeze(nonzero, minus_one)"
ADD_SUM = "m = ReduceSum(k, axis1) y = Add(in0, m)"
READERS = {
    "none": "y = Identity(last)",
    "by token": "h = Softmax(last) y = Add(h, last)",
    "in a branch": """yes = Less(zero, end) y = If(yes) <
        then_branch = a () => (float[B,S,16] u) { u = Tanh(last) },
        else_branch = b () => (float[B,S,16] w) { w = Identity(last) }>""",
    "mean": "m = ReduceSum(last, axis1) y = Add(last, m)",
    "masked mean": f"{OWN_FLAGS} k = Where(real, last, nought) {ADD_SUM}",
    "weighted mean": f"{OWN_FLAGS} w = Cast<to = 1>(real) k = Mul(w, last) {ADD_SUM}",
    "mean of padding": f"{OWN_FLAGS} k = Where(real, nought, last) {ADD_SUM}",
    "batch mean": "m = ReduceSum(last, axis0) y = Add(last, m)",
    "softmax": "y = Softmax<axis = 1>(last)",
    "running sum": "y = CumSum(last, one)",
    "reversal": "y = Slice(last, minus_one, far_back, axis1, minus_one)",
    "last to all": "t = Gather<axis = 1>(last, minus_one) y = Add(last, t)",
    "tail to all": "t = Slice(last, minus_one, far_on, axis1) y = Add(last, t)",
    "shift": """a = Slice(last, axis0, minus_one, axis1) b = Slice(in0, axis0, axis1, axis1)
        y = Concat<axis = 1>(b, a)""",
    "rotation": """a = Slice(in0, axis0, axis1, axis1) b = Slice(last, axis1, far_on, axis1)
        y = Concat<axis = 1>(b, a)""",
    "keys without a mask": """t = Transpose<perm = [0,2,1]>(last) s = MatMul(in0, t)
        w = Softmax(s) y = MatMul(w, in0)""",
    "values without a mask": """t = Transpose<perm = [0,2,1]>(in0) s = MatMul(in0, t)
        w = Softmax(s) y = MatMul(w, last)""",
    "mean in a branch": """yes = Less(zero, end) y = If(yes) <
        then_branch = a () => (float[B,S,16] u) { m = ReduceSum(last, axis1) u = Add(last, m) },
        else_branch = b () => (float[B,S,16] w) { w = Identity(last) }>""",
    "convolution": """c = Transpose<perm = [0,2,1]>(last) s = Unsqueeze(c, axis1)
        w = Conv<pads = [0,1,0,1]>(s, taps) u = Squeeze(w, axis1)
        y = Transpose<perm = [0,2,1]>(u)""",
    "reinterpretation": """t = Transpose<perm = [0,2,1]>(last) size = Shape(last)
        y = Reshape(t, size)""",
}
SURGEONS = [
    "FuseAttention(runtime_ops=true)",
    *(f"AttentionToGroupQueryAttention(padding={form})" for form in ("any", "right", "none")),
    *(
        f"FuseAttention(runtime_ops=true),AttentionToGroupQueryAttention(padding={form})"
        for form in ("any", "right")
    ),
]


def masking(random):
    """Nodes that make `masked@` of `scores@`."""
    first, second = (random.choice(["-inf", LOWEST, LOWEST, "-1e9", "-1e4"]) for _ in range(2))
    added = "bias@ = Where({}, nought, {}) {} = Add({}, bias@)"
    steps = random.choice(
        [
            "masked@ = Where(visible, scores@, low)",
            added.format("visible", "low", "masked@", "scores@"),
            "part@ = Where(ordered, scores@, low) masked@ = Where(allowed, part@, other_low)",
            "part@ = Where(ordered, scores@, low) "
            + added.format("allowed", "other_low", "masked@", "part@"),
            """b@ = Where(ordered, nought, low) c@ = Where(allowed, nought, other_low)
            d@ = Add(b@, c@) e@ = Add(scores@, d@) masked@ = Max(e@, lowest)""",
        ]
    )
    return f"float low = {{{first}}}, float other_low = {{{second}}}", steps


def layer(random, opset, steps):
    """An attention from `in@` to `out@`, with a cache."""
    heads = """split@ = Reshape(in@, by_head) q@ = Transpose<perm = [0,2,1,3]>(split@)
        k@ = Sin(q@) v@ = Cos(q@)"""
    if opset == 23 and random.random() < 0.3:
        core = """size@ = Concat<axis = 0>(new, total) mask@ = Expand(visible, size@)
            mixed@, keys@, values@ = Attention(q@, k@, v@, mask@, past_keys@, past_values@)"""
    else:
        guard = "blind@ = IsNaN(soft@) weights@ = Where(blind@, nought, soft@)"
        core = f"""keys@ = Concat<axis = 2>(past_keys@, k@)
            values@ = Concat<axis = 2>(past_values@, v@)
            turned@ = Transpose<perm = [0,1,3,2]>(keys@) scores@ = MatMul(q@, turned@)
            {steps} soft@ = Softmax(masked@)
            {guard if random.random() < 0.6 else "weights@ = Identity(soft@)"}
            mixed@ = MatMul(weights@, values@)"""
    return f"""{heads} {core}
        tokens@ = Transpose<perm = [0,2,1,3]>(mixed@) out@ = Reshape(tokens@, merged)"""


def decoder(random, dtype, allowed, reader):
    opset = random.choice([17, 23])
    constants, steps = masking(random)
    columns = random.choice(
        [
            "flags = Identity(attention_mask)",
            "flags = Gather<axis = 1>(attention_mask, slots)",
            "flags = Slice(attention_mask, axis0, total, axis1)",
        ]
    )
    order = random.choice(
        ["ordered = Identity(causal)", "close = Less(distance, two) ordered = And(causal, close)"]
    )
    layers = "".join(layer(random, opset, steps).replace("@", n) + "\n" for n in "01")
    caches = "float[B,2,{0},8] {1}keys0, float[B,2,{0},8] {1}values0"
    caches += ", " + caches.replace("s0", "s1")
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {opset}]>
        main (float[B,S,16] in0, {dtype}[B,W] attention_mask, {caches.format("P", "past_")})
          => (float[B,S,16] y, {caches.format("T", "")})
        <{constants}, float nought = {{0}}, float lowest = {{{LOWEST}}}, int64 zero = {{0}},
         int64 one = {{1}}, int64 two = {{2}}, int64[1] axis0 = {{0}}, int64[1] axis1 = {{1}},
         int64[1] minus_one = {{-1}}, int64[1] far_back = {{-1000}}, int64[2] as_key = {{1, 2}},
         int64[1] far_on = {{1000}}, int64[2] as_query = {{1, 3}},
         int64[4] by_head = {{0, 0, 2, 8}},
         int64[3] merged = {{0, 0, 16}}, float[1,1,1,3] taps = {{1, 2, 3}}>
        {{
          new = Shape<start = 1, end = 2>(in0) past = Shape<start = 2, end = 3>(past_keys0)
          total = Add(past, new) first = Squeeze(past) end = Squeeze(total)
          slots = Range(zero, end, one) places = Range(first, end, one)
          rows = Unsqueeze(places, axis1) distance = Sub(rows, slots)
          causal = GreaterOrEqual(distance, zero) {order} {columns}
          by_key = Unsqueeze(flags, as_key) own = Gather<axis = 1>(attention_mask, places)
          by_query = Unsqueeze(own, as_query) {allowed} visible = And(ordered, allowed)
          {layers.replace("split1 =", "in1 = Add(in0, out0) split1 =")}
          last = Identity(out1) {reader}
        }}""")


def feeds_under(assumed, model, rng):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(model.graph.input[1].type.tensor_type.elem_type)
    is_cut = any(node.input[0] == "attention_mask" for node in nodes_of(model, "Slice"))
    for batch, new, past in ((4, 5, 0), (4, 1, 3), (1, 3, 2)):
        total = new + past
        spare = 2 if is_cut and not assumed & {"right-padding", "no-padding"} else 0
        shape = (batch, total + spare)
        real = rng.random(shape) < 0.5
        if "right-padding" in assumed:
            real = np.arange(total) < rng.integers(total if past else 1, total + 1, (batch, 1))
        numbers = [1] if "binary-mask" in assumed else [1, 1, 2, -3]
        mask = (real | ("no-padding" in assumed)) * rng.choice(numbers, shape)
        feeds = {"in0": rng.standard_normal((batch, new, 16), np.float32)}
        for value in model.graph.input[2:]:
            feeds[value.name] = rng.standard_normal((batch, 2, past, 8), np.float32)
        yield feeds | {"attention_mask": mask.astype(dtype)}


def check_attention(random, before, *flags):
    with tempfile.TemporaryDirectory() as folder:
        after, report = apply(before, Path(folder), "--surgeons", *flags)
    remarks = [remark for surgeon in report["surgeons"] for remark in surgeon["remarks"]]
    assumed = {remark["code"] for remark in remarks if remark["fidelity"] == "assumes"}
    for feeds in feeds_under(assumed, before, np.random.default_rng(random.getrandbits(32))):
        expected, actual = run(before, feeds), run(after, feeds)
        ignores = bool(assumed & {"padded-positions", "right-padding"})
        if np.isnan(expected["y" if ignores else "values1"]).any():
            continue  # How far a NaN spreads through a weight of 0 is up to each kernel.
        try:
            by_key = feeds["attention_mask"][:, : expected["keys0"].shape[2]]
            assert_same(expected, actual, by_key if ignores else None)
        except AssertionError as error:
            error.add_note(f"{flags} assumed {assumed} of\n{onnx.printer.to_text(before)}")
            raise
    return after


@pytest.mark.parametrize("masks", [PADDINGS, OTHER_MASKS], ids=["padding", "no padding"])
@for_random_graphs
def test_any_mask_and_any_reader(masks, random):
    mask = random.choice(list(masks.values()))
    reader = random.choice([READERS["none"], *READERS.values()])
    exact = ["--exact"] * (random.random() < 0.2)
    check_attention(random, decoder(random, *mask, reader), random.choice(SURGEONS), *exact)


@for_random_graphs
def test_padding_that_nothing_mixes_is_fused(random):
    reader = READERS[random.choice(["by token", "in a branch", "masked mean", "weighted mean"])]
    before = decoder(random, *random.choice(list(PADDINGS.values())), reader)
    after = check_attention(random, before, random.choice(SURGEONS[1:]))
    assert len(nodes_of(after, "GroupQueryAttention")) == 2, onnx.printer.to_text(before)
