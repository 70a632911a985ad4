"""The values, sizes and masks that `graft verify` makes up, and what each kind of them catches."""

import json

import numpy as np
import onnx
import pytest
from onnx_graft._verify import verify
from planted_models import decoder, model_from

RANDOM = np.random.default_rng(0)
ATTEND = """(float[B,S,8] q, float[B,S,8] k, {}[B,S] m) => (float[B,S,8] y) {{
  {}  visible = Unsqueeze(seen, second)  kt = Transpose<perm = [0, 2, 1]>(k)  s = MatMul(q, kt)
  hidden = Where(visible, s, low)  w = Softmax(hidden)  z = MatMul(w, k)  {} }}"""
NUMBERS = {"second": [1], "third": [2], "low": np.float32(-1e9), "nought": np.float32(0)}


def failing(result):
    assert result.verdict == "different", result
    return {c.scenario for c in result.comparisons if not c.agrees}


def scaled_if(head, condition, factor, **constants):
    graph = f"{head} {{ {condition}  f = Where(c, k, one)  y = Mul(x, f) }}"
    return model_from(graph, k=np.float32(factor), one=np.float32(1), **constants)


def assuming(model, code, subject):
    entry = {"surgeon": "S", "fidelity": "assumes", "code": code, "message": f'"{subject}" is so'}
    onnx.helper.set_model_props(model, {"graft.assumptions": json.dumps([entry])})
    return model


@pytest.mark.parametrize(
    ("dtype", "narrower"), [("uint8", 3), ("int16", 3), ("uint16", 5), ("int64", 6)]
)
def test_an_integer_takes_its_whole_range(dtype, narrower):
    head = f"({dtype}[B,12] x) => (float[B,12] y)"
    narrowed = model_from(f"{head} {{ n = Cast<to = {narrower}>(x)  y = Cast<to = 1>(n) }}")
    assert failing(verify(model_from(head + "{ y = Cast<to = 1>(x) }"), narrowed))


@pytest.mark.parametrize(("rows", "row"), [(300, 0), (300, 299), (200_000, 123_457)])
def test_every_row_of_a_table_counts(rows, row):
    graph = "(int64[B,S] ids) => (float[B,S,4] y) { y = Gather(table, ids) }"
    table = RANDOM.normal(size=(rows, 4)).astype(np.float32)
    original = model_from(graph, table=table)
    table[row, 2] += 0.1
    assert "table rows" in failing(verify(original, model_from(graph, table=table)))


def test_a_factor_may_move_out_of_a_table():
    head = "(int64[B,S] ids) => (float[B,S,4] y)"
    table = RANDOM.normal(size=(50_000, 4)).astype(np.float32)
    split = "{ r = Gather(table, ids)  y = Add(r, r) }"
    folded = model_from(head + "{ y = Gather(table, ids) }", table=2 * table)
    assert verify(model_from(head + split, table=table), folded).passed


@pytest.mark.parametrize(
    ("dtype", "limit", "moved"),
    [("float32", 900, 950), ("float32", -3e-5, 0), ("int64", 70_000, 70_001), ("int32", -5, -6)],
)
def test_values_lie_on_both_sides_of_a_constant(dtype, limit, moved):
    head = f"(float[B,4] x, {dtype.replace('float32', 'float')}[B,4] t) => (float[B,4] y)"
    before, after = (
        scaled_if(head, "c = Greater(t, limit)", 2, limit=np.array(number, dtype))
        for number in (limit, moved)
    )
    assert "around constants" in failing(verify(before, after))


def test_a_far_bound_behind_a_weight_is_reached():
    head, w = "(float[B,8] x) => (float[B,8] y)", np.eye(8, dtype=np.float32)
    clipped = model_from(head + "{ p = MatMul(x, w)  y = Min(p, top) }", w=w, top=np.float32(500))
    assert failing(verify(clipped, model_from(head + "{ y = MatMul(x, w) }", w=w))) == {
        "huge values"
    }


def test_a_guard_against_zero_is_reached():
    graph = "(float[B,8] x) => (float[B,8] y) {{ n = ReduceL2(x, last)  {}  y = Div(x, d) }}"
    before, after = (
        model_from(graph.format(body), last=[1], tiny=np.float32(1e-12))
        for body in ("d = Max(n, tiny)", "d = Identity(n)")
    )
    assert failing(verify(before, after)) == {"zeros"}


@pytest.mark.parametrize(
    ("axis", "test", "size"),
    [(1, "Greater", 20_000), (1, "Equal", 77), (0, "Greater", 40), (0, "Equal", 2)],
)
def test_sizes_reach_those_that_a_graph_compares_with(axis, test, size):
    head = "(float[B,S,4] x) => (float[B,S,4] y)"
    condition = f"n = Shape<start = {axis}, end = {axis + 1}>(x)  c = {test}(n, size)"
    wrong = scaled_if(head, condition, 2, size=size)
    assert failing(verify(model_from(head + "{ y = Identity(x) }"), wrong))


def test_lengths_go_to_thousands_where_no_constant_says_so():
    head = "(float[B,S,4] x) => (y) { n = Shape<start = 1, end = 2>(x)"
    rounded = model_from(head + "h = Cast<to = 10>(n)  y = Cast<to = 7>(h) }")
    assert failing(verify(model_from(head + "y = Identity(n) }"), rounded)) == {"S = 4101"}


def test_a_prompt_goes_beyond_the_table_of_positions_if_a_graph_asks():
    head = "(float[B,S,4] x, int64[B,S] at) => (float[B,S,4] y)"
    body = """{ rows = Gather(table, at)  n = Shape<start = 1>(at)  c = Greater(n, size)
      f = Where(c, k, one)  z = Mul(x, rows)  y = Mul(z, f) }"""
    numbers = {"table": RANDOM.normal(size=(32, 4)).astype("f"), "one": np.float32(1)}
    before = model_from(head + "{ rows = Gather(table, at)  y = Mul(x, rows) }", **numbers)
    assert failing(verify(before, model_from(head + body, size=90, k=np.float32(2), **numbers)))


def test_one_name_for_two_sizes_does_not_tie_them():
    graph = """(float[B,S,4] a, float[B,S,4] b) => (y) {{ total = ReduceSum(b, second)
      n = Shape<start = 1, end = 2>({})  count = Cast<to = 1>(n)  y = Div(total, count) }}"""
    before, after = (model_from(graph.format(source), second=[1]) for source in "ba")
    assert failing(verify(before, after)) == {"untied sizes"}


def test_each_part_of_an_output_has_its_own_scale():
    graph = "(float16[B,6] x) => (float16[B,6] y) { g = Sigmoid(x)  y = Mul(g, scales) }"
    boxes = [640] * 4
    before, after = (model_from(graph, scales=np.float16([*boxes, 1, s])) for s in (1, 0.9))
    assert failing(verify(before, after))


def attention(dtype, seen, ending="y = Identity(z)"):
    return model_from(ATTEND.format(dtype, seen, ending), **NUMBERS, two=2)


def test_a_float_mask_may_be_additive():
    additive = attention("float", "seen = GreaterOrEqual(m, nought)")
    assert failing(verify(additive, attention("float", "seen = Cast<to = 9>(m)")))
    assert failing(verify(additive, attention("float", "seen = Equal(m, m)")))


def test_an_integer_mask_holds_only_flags_if_that_is_assumed():
    original = attention("int64", "seen = Cast<to = 9>(m)")
    only_one = attention("int64", "one = Div(two, two)  seen = Equal(m, one)")
    assert failing(verify(original, only_one)) == {"whole integer range"}
    assert verify(original, assuming(only_one, "binary-mask", "m")).passed


def test_padded_positions_count_unless_an_assumption_frees_them():
    seen = "seen = Identity(m)"
    blanking = "kept = Unsqueeze(m, third)  y = Where(kept, z, nought)"
    result = verify(attention("bool", seen), attention("bool", seen, blanking))
    assert "right padding" in failing(result)
    assert "only at padded positions" in result.problem
    freed = assuming(attention("bool", seen, blanking), "padded-positions", "m")
    assert verify(attention("bool", seen), freed).passed
    assert failing(verify(decoder(), decoder(form="any", records_padding=False)))


def test_an_assumption_does_not_free_what_padded_positions_reach():
    seen, mean = "seen = Identity(m)", "r = ReduceMean({}, second)  y = Add(z, r)"
    blanked = "kept = Unsqueeze(m, third)  b = Where(kept, z, nought)" + mean.format("b")
    wrong = assuming(attention("bool", seen, blanked), "padded-positions", "m")
    assert "right padding" in failing(verify(attention("bool", seen, mean.format("z")), wrong))


def test_samples_are_enough_for_the_convolutions():
    graph = """(float[B,T] x) => (y) { u = Unsqueeze(x, second)
      a = Conv<strides = [20]>(u, w)  b = Conv<strides = [20]>(a, w)  y = Conv(b, w) }"""
    model = model_from(graph, second=[1], w=RANDOM.normal(size=(1, 1, 60)).astype("f"))
    assert verify(model, model).passed


def test_a_symbolic_head_size_is_read_from_the_weights():
    graph = """(float[B,S,48] x, int32[B] last, int32 total,
                float[B,1,P,D] pk, float[B,1,P,D] pv) => (y, float[B,1,T,D] k, float[B,1,T,D] v) {{
      qkv = MatMul(x, w)
      y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, scale = {}>
        (qkv, "", "", pk, pv, last, total) }}"""
    w = RANDOM.normal(0, 0.1, (48, 4 * 24)).astype("f")
    right, wrong = (model_from(graph.format(scale), w=w) for scale in (0.2, 0.3))
    assert "decode" in {c.scenario for c in verify(right, right).comparisons}
    assert "decode" in failing(verify(right, wrong))


def test_the_state_of_a_convolution_does_not_fix_the_length_of_the_past():
    graph = """(float[B,S,48] x, int32[B] last, int32 total, float[B,3,48] state,
                float[B,1,P,16] pk, float[B,1,P,16] pv)
        => (y, float[B,3,48] next, float[B,1,T,16] k, float[B,1,T,16] v) {
      joined = Concat<axis = 1>(state, x)  next = Slice(joined, start, end, axes)
      y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>
        (x, "", "", pk, pv, last, total) }"""
    model = model_from(graph, start=[-3], end=[2**62], axes=[1])
    assert {"prefill", "decode", "batch"} <= {c.scenario for c in verify(model, model).comparisons}


def test_a_factor_of_a_size_stays_near_one():
    graph = """(float[4] x, float[1] speed) => (y) { d = Div(frames, speed)  n = Cast<to = 7>(d)
      one = Div(four, four)  times = Max(n, one)  y = Tile(x, times) }"""
    model = model_from(graph, frames=np.float32([1e6]), four=[4])
    result = verify(model, model, max_memory="600MB")
    assert (result.verdict, result.left_out) == ("same", [])


def test_both_models_get_the_same_random_numbers():
    graph = "(float[B,8] x) => (y) {{ n = RandomNormalLike<scale = {}>(x)  y = Add({}) }}"
    original = model_from(graph.format(1.0, "x, n"), 21)
    assert verify(original, model_from(graph.format(1.0, "n, x"), 21)).passed
    assert failing(verify(original, model_from(graph.format(1.1, "n, x"), 21)))
