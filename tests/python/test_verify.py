"""`graft verify` and `onnx_graft.verify`."""

import shutil

import numpy as np
import onnx
import pytest
from onnx_graft import _verify
from onnx_graft._errors import Error, UsageError
from onnx_graft._verification import runtime
from onnx_graft._verify import verify
from planted_models import decoder, model_from, recording
from support import graft

RIGHT = {"form": "right", "assumes": ("right-padding", "natural-positions")}
WIDE = {"window": 300, "positions": 512}
X_TO_Y = "(float[B,S,8] x) => (float[B,S,8] y)"


def scenarios(result, agreeing=None):
    return {c.scenario for c in result.comparisons if agreeing in (None, c.agrees)}


def failing(result):
    assert (result.verdict, result.exit_status, bool(result)) == ("different", 3, False), result
    return scenarios(result, agreeing=False)


def test_an_exact_fusion_goes_through_every_scenario():
    result = verify(decoder(), decoder(form="any"))
    assert result.passed, result
    assert scenarios(result) == {
        *("prefill", "decode", "continued prompt", "batch", "size 1", "past a window of 9"),
        *("right padding", "left padding", "gaps", "offset positions", "scattered positions"),
        *("scattered mask", "a row of padding", "whole integer range", "far positions"),
        *("length 64", "length 64 with a cache", "table rows"),
    }
    assert [(o.scenario, o.by_assumption) for o in result.left_out] == [
        ("continued prompts", False)
    ]


@pytest.mark.parametrize("form", ["right", "lengths"])
def test_only_what_an_assumption_excludes_is_left_out(form):
    result = verify(decoder(), decoder(**RIGHT | {"form": form}))
    assert result.passed, result
    assert {"right padding", "decode", "batch"} <= scenarios(result)
    assert {o.scenario: o.reason for o in result.left_out if o.by_assumption} == {
        "left padding": "assumes right-padding",
        "gaps": "assumes right-padding",
        "scattered mask": "assumes right-padding",
        "a row of padding": "assumes right-padding",
        "wider mask": "assumes right-padding",
        "offset positions": "assumes natural-positions",
        "scattered positions": "assumes natural-positions",
    }


@pytest.mark.parametrize(
    ("original", "result"),
    [
        ({"dtype": "float16"}, {"dtype": "float16", "form": "any"}),
        (WIDE, WIDE | {"form": "any"}),
        ({"form": "right"}, {"form": "lengths"}),
        ({"form": "any"}, {}),
        ({"form": "lengths"}, {"form": "lengths"}),
    ],
)
def test_right_rewrites_raise_no_alarm(original, result):
    outcome = verify(decoder(**original), decoder(**result))
    assert outcome.passed, outcome


# The original, the wrong result, and a scenario that must show it.
WRONG_DECODERS = {
    "first layer's table everywhere": ({}, RIGHT | {"tables": (0, 0)}, "prefill"),
    "dropped window": ({}, {"form": "any", "window": None}, "past a window of 9"),
    "window one too wide": ({}, {"form": "any", "window": 10}, "past a window of 10"),
    "dropped wide window": (WIDE, WIDE | {"form": "any", "window": None}, "past a window of 300"),
    "dropped interleaved": ({}, RIGHT | {"interleaved": 0}, "prefill"),
    "wrong epsilon": ({}, {"form": "any", "epsilon": 1e-5}, "prefill"),
    "tanh for erf": ({}, {"form": "any", "gelu": "tanh"}, "prefill"),
    "causal for bidirectional": ({"causal": 0}, {"form": "any"}, "prefill"),
    "swapped K and V": ({}, {"form": "any", "swaps_key_and_value": True}, "prefill"),
    "swapped caches": ({}, {"form": "any", "swaps_caches": True}, "decode"),
    "past values lost": ({}, {"form": "any", "forgets_past": True}, "decode"),
    "left padding ignored": (
        {},
        {"form": "right", "assumes": RIGHT["assumes"][1:]},
        "left padding",
    ),
    "positions ignored": ({}, RIGHT | {"assumes": ("right-padding",)}, "offset positions"),
    "first row's mask for all": ({}, {"form": "any", "shares_first_row": True}, "left padding"),
    "default scale": ({}, {"form": "any", "scale": 0.25}, "prefill"),
    "dropped softcap": ({"softcap": 30.0}, {"form": "any"}, "prefill"),
    "dropped gain": ({}, {"form": "any", "skips_gain": True}, "prefill"),
    "wrong table in float16": (
        {"dtype": "float16"},
        {"dtype": "float16", "form": "any", "tables": (0, 0)},
        "prefill",
    ),
}


@pytest.mark.parametrize("mistake", WRONG_DECODERS)
def test_wrong_decoder_is_caught(mistake):
    original, wrong, scenario = WRONG_DECODERS[mistake]
    assert scenario in failing(verify(decoder(**original), decoder(**wrong)))


NORM = "(float[B,S,8] x, float[B,S,8] s, float[8] g) => (float[B,S,8] y)"
SCATTER = "(float[B,6,4] cache, float[B,2,4] x, int64[B] at) => (float[B,6,4] y)"
BRANCHES = """(float[4] x, bool flag) => (float[4] y) {{ y = If(flag) <
  then_branch = a () => (float[4] t) {{ t = Neg(x) }},
  else_branch = b () => (float[4] f) {{ f = {}(x) }}> }}"""
WRONG_GRAPHS = {
    "the kernel's default epsilon": (
        NORM + "{ t = Add(x, s) y = LayerNormalization(t, g) }",
        NORM + "{ y = com.microsoft.SkipLayerNormalization(x, s, g) }",
        "small values",
    ),
    "dropped clip": (
        X_TO_Y + "<float top = {6.0}> { y = Min(x, top) }",
        X_TO_Y + "{ y = Identity(x) }",
        "large values",
    ),
    "two symbols taken for one": (
        "(float[A] a, float[C] c) => (int64[1] y) { y = Shape(a) }",
        "(float[A] a, float[C] c) => (int64[1] y) { y = Shape(c) }",
        "one row",
    ),
    "every axis of size 1 squeezed": (
        "(float[B,S,1] x) => (float[B,S] y) <int64[1] last = {2}> { y = Squeeze(x, last) }",
        "(float[B,S,1] x) => (y) { y = Squeeze(x) }",
        "size 1",
    ),
    "a default folded in": (
        "(float[2] x, float[2] gain = {1.0, 1.0}) => (float[2] y) { y = Mul(x, gain) }",
        "(float[2] x, float[2] gain = {1.0, 1.0}) => (float[2] y) { y = Identity(x) }",
        "overridden defaults",
    ),
    "the wrong else branch": (BRANCHES.format("Abs"), BRANCHES.format("Relu"), "batch"),
    "one row's start for all": (
        SCATTER + "{ y = TensorScatter<axis = 1>(cache, x, at) }",
        SCATTER
        + """{ low = ReduceMin(at)  rows = Shape(at)  all = Expand(low, rows)
               y = TensorScatter<axis = 1>(cache, x, all) }""",
        "batch",
    ),
    "a needless trip through float16": (
        X_TO_Y + "{ y = Identity(x) }",
        X_TO_Y + "{ h = Cast<to = 10>(x) y = Cast<to = 1>(h) }",
        "one row",
    ),
    "NaN for numbers": (
        X_TO_Y + "{ y = Abs(x) }",
        X_TO_Y + "{ r = Sqrt(x) y = Mul(r, r) }",
        "one row",
    ),
}


@pytest.mark.parametrize("mistake", WRONG_GRAPHS)
def test_wrong_graph_is_caught(mistake):
    original, wrong, scenario = WRONG_GRAPHS[mistake]
    assert scenario in failing(verify(model_from(original, 24), model_from(wrong, 24)))
    assert verify(model_from(original, 24), model_from(original, 24)).passed


def test_a_window_shows_only_past_it():
    result = verify(decoder(window=20), decoder(form="any", window=None))
    assert "past a window of 20" in failing(result)
    assert {"prefill", "decode", "batch"} <= scenarios(result, agreeing=True)


def test_the_first_inner_value_that_diverges_is_named():
    result = verify(decoder(), decoder(form="any", tables=(0, 0)))
    assert result.divergence == "qr1"
    assert 'the first value to diverge is "qr1", from RotaryEmbedding' in str(result)


def test_renamed_inputs_and_outputs_are_followed():
    original = model_from("(float[B,2] a, float[B,2] b) => (float[B,2] y) { y = Sub(a, b) }")
    renamed = "(float[B,2] p, float[B,2] q) => (float[B,2] z) {{ z = Sub({}) }}"
    assert verify(original, model_from(renamed.format("p, q"))).passed
    assert verify(original, model_from(renamed.format("q, p"))).verdict == "different"


def test_a_fixed_size_is_followed_only_if_it_is_recorded():
    original = model_from(X_TO_Y + "{ y = Neg(x) }")
    narrowed = model_from(X_TO_Y.replace("S", "4") + "{ y = Neg(x) }")
    assert "fails in one row" in verify(original, narrowed).problem
    onnx.helper.set_model_props(narrowed, {"graft.fixed.S": "4"})
    result = verify(original, narrowed)
    assert (result.verdict, result.notes) == ("same", ["the result accepts only S = 4"])


def test_sizes_that_the_original_leaves_unsaid_are_found():
    graph = "(float[B,N] x) => (float[B,12] y) { y = MatMul(x, w) }"
    model = model_from(graph, w=np.ones((24, 12), np.float32))
    assert verify(model, model).passed


def test_bfloat16_goes_in_and_out():
    graph = """(bfloat16[B,4] x) => (bfloat16[B,4] y)
      {{ f = Cast<to = 1>(x)  g = {}(f)  y = Cast<to = 16>(g) }}"""
    assert verify(model_from(graph.format("Abs")), model_from(graph.format("Abs"))).passed
    assert failing(verify(model_from(graph.format("Abs")), model_from(graph.format("Relu"))))


@pytest.mark.parametrize(
    ("original", "result", "verdict", "words"),
    [
        ("y = Relu(x)", "y = acme.Relu(x)", "not-run", "the runtime lacks"),
        ("y = acme.Relu(x)", "y = acme.Relu(x)", "not-run", "the original cannot be run"),
        ("y = Reshape(x, odd)", "y = Reshape(x, odd)", "not-run", "the original cannot be run"),
        ("z = Sub(x, x) y = Div(z, z)", "y = Relu(x)", "not-run", "NaN in every scenario"),
        ("p = Sigmoid(x) y = Bernoulli(p)", "y = Relu(x)", "not-run", "random"),
        ("y = Relu(x)", "y = Relu<alpha = 1.0>(x)", "different", "does not load"),
        ("y = Relu(x)", "y = Reshape(x, odd)", "different", "fails in one row"),
    ],
)
def test_what_cannot_be_compared_is_no_pass(original, result, verdict, words):
    graph = "(float[B,S,8] x) => (y) <int64[2] odd = {{17, 19}}> {{ {} }}"
    outcome = verify(*(model_from(graph.format(body), 21) for body in (original, result)))
    assert (outcome.verdict, outcome.passed) == (verdict, False)
    assert words in outcome.problem


def test_a_dropped_output_is_a_difference():
    both = model_from("(float[2] x) => (float[2] y, float[2] z) { y = Neg(x) z = Abs(x) }")
    result = verify(both, model_from("(float[2] x) => (float[2] y) { y = Neg(x) }"))
    assert (result.verdict, result.problem) == ("different", 'the result has no output "z"')


def test_an_approximation_is_never_called_the_same():
    original = model_from(X_TO_Y + "{ y = Gelu(x) }")
    close = recording(model_from(X_TO_Y + "{ y = Gelu(x) }"), "rough", fidelity="approximate")
    result = verify(original, close)
    assert (result.verdict, result.passed) == ("approximate", False)
    far = recording(model_from(X_TO_Y + "{ y = Relu(x) }"), "rough", fidelity="approximate")
    assert "S is approximate: rough" in str(verify(original, far))
    assert failing(verify(original, far))


def test_the_reference_evaluator_judges_where_the_runtime_is_at_fault(monkeypatch):
    """The runtime is made to ignore the softcap of Attention, as one with a fault might."""
    load = runtime.Runtime.__init__

    def load_faulty(self, model, provider, proto=None):
        faulty = onnx.ModelProto()
        faulty.CopyFrom(proto or model.proto)
        for node in faulty.graph.node:
            for held in node.attribute:
                if (node.op_type, held.name) == ("Attention", "softcap"):
                    held.f = 0
        load(self, model, provider, faulty)

    monkeypatch.setattr(runtime.Runtime, "__init__", load_faulty)
    result = verify(decoder(softcap=2.0), decoder(**RIGHT, softcap=2.0))
    assert result.passed, result
    assert "reference evaluator" in result.notes[0]
    assert failing(verify(decoder(softcap=2.0), decoder(**RIGHT, softcap=3.0)))


def test_amplified_rounding_is_told_from_a_mistake():
    """The sum is rounded to float16 on one side only, and is then taken from a number near it."""
    head = "(float16[B,S,8] x) => (float16[B,S,8] y)"
    wide = "{{ f = Cast<to = 1>(x)  s = Add(f, big)  {}  d = Sub(r, big)  y = Cast<to = 10>(d) }}"
    rounds = "h = Cast<to = 10>(s)  t = Transpose(h)  u = Transpose(t)  r = Cast<to = 1>(u)"
    feeds = {"x": np.random.default_rng(0).normal(size=(2, 3, 8))}

    def verdict(big, step):
        before, after = (
            model_from(head + wide.format(body), big=np.float32(big), step=np.float32(step))
            for body in ("r = Identity(s)", rounds.replace("r =", "v =") + " r = Add(v, step)")
        )
        result = verify(before, after, feeds=feeds)
        return result.verdict, any("run in float32" in note for note in result.notes)

    assert verdict(100, 0) == ("same", True)
    assert verdict(100, 0.03) == ("different", False)
    assert verdict(3000, 0) == ("different", False)


def test_a_quantiser_may_amplify_rounding_but_hides_no_mistake():
    graph = """(float[B,S,4096] x) => (float[B,S,4096] y) {{ t = Tanh(x)  u = {}
      q, step, zero = DynamicQuantizeLinear(u)  y = DequantizeLinear(q, step, zero) }}"""
    feeds = {"x": np.random.default_rng(0).normal(size=(8, 16, 4096))}

    def outcome(body, k):
        before, after = (
            model_from(graph.format(b), 21, k=np.float32(k)) for b in ("Identity(t)", body)
        )
        return verify(before, after, feeds=feeds)

    rounded = outcome("Mul(t, k)", 1 + 2**-22)
    assert rounded.passed, rounded
    assert "rounding alone" in rounded.notes[0]
    assert failing(outcome("Mul(t, k)", 1.2))


def test_an_image_gets_the_channels_and_size_that_the_model_needs():
    graph = "(float[B,C,H,W] x) => (y) { p = Conv<strides = [16, 16]>(x, w)  y = Add(p, at) }"
    model = model_from(graph, w=np.ones((2, 3, 16, 16), "f"), at=np.ones((2, 14, 14), "f"))
    result = verify(model, model)
    assert (result.passed, result.left_out) == (True, [])


def test_a_static_cache_is_causal_from_its_last_token():
    """Some runtimes and evaluators align the triangle with the first key."""
    head = """(float[B,2,S,8] q, float[B,2,12,8] k, float[B,2,12,8] v, int64[B] lengths)
      => (float[B,2,S,8] y)"""
    implied = '{ y = Attention<is_causal = 1>(q, k, v, "", "", "", lengths) }'
    spelled = """{ S = Shape<start = 2, end = 3>(q)  s = Squeeze(S)  rows = Range(zero, s, one)
      column = Unsqueeze(rows, second)  each = Unsqueeze(lengths, others)  past = Sub(each, s)
      last = Add(column, past)  mask = LessOrEqual(keys, last)  y = Attention(q, k, v, mask) }"""
    numbers = {"zero": 0, "one": 1, "second": [1], "others": [1, 2, 3], "keys": np.arange(12)}
    original = model_from(head + implied, 24)
    result = verify(original, model_from(head + spelled, 24, **numbers))
    assert result.passed, result
    assert "continued prompt" in scenarios(result)


def test_cancellation_in_the_layer_norm_kernel_is_no_alarm():
    head = """(float[B,S,8] x, float[8] g) => (float[B,S,8] y)
      <float mean = {40.0}, int64[1] last = {-1}>"""
    spelled = """{ t = Add(x, mean)  m = ReduceMean(t, last)  c = Sub(t, m)  q = Mul(c, c)
      v = ReduceMean(q, last)  d = Sqrt(v)  n = Div(c, d)  y = Mul(n, g) }"""
    fused = "{ t = Add(x, mean) y = LayerNormalization<epsilon = 0.0>(t, g) }"
    random = np.random.default_rng(0)
    feeds = {"x": random.normal(size=(2, 3, 8)), "g": random.normal(size=8)}
    assert verify(model_from(head + spelled), model_from(head + fused), feeds=feeds).passed


def test_given_feeds_are_used_and_completed(tmp_path):
    def feeds(mask):
        past = np.zeros((1, 1, 0, 16), np.float32)
        caches = {f"past_{part}_{i}": past for part in ("key", "value") for i in range(2)}
        return caches | {"input_ids": [[3, 4, 5]], "attention_mask": [mask]}

    np.savez(tmp_path / "feeds.npz", **feeds([1, 1, 0]))
    result = verify(decoder(), decoder(form="lengths"), feeds=tmp_path / "feeds.npz")
    assert result.passed, result
    assert scenarios(result) == {str(tmp_path / "feeds.npz")}
    assert failing(verify(decoder(), decoder(form="lengths"), feeds=feeds([0, 1, 1])))
    with pytest.raises(UsageError, match='there is no input "tokens"'):
        verify(decoder(), decoder(), feeds={"tokens": [[1]]})


def test_packages_are_compared_model_by_model(tmp_path):
    before, after = tmp_path / "before", tmp_path / "after"
    for name, model in {
        "decoder": decoder(),
        "vision": model_from(X_TO_Y + "{y = acme.V(x)}"),
    }.items():
        (before / name).mkdir(parents=True)
        onnx.save(model, before / name / "model.onnx", save_as_external_data=True, location="data")
    shutil.copytree(before, after)
    onnx.save(decoder(form="any"), after / "decoder" / "model.onnx")
    result = verify(before, after)
    assert result.passed, result
    assert "identical" in result.components["vision/model.onnx"].notes[0]

    onnx.save(decoder(form="any", tables=(0, 0)), after / "decoder" / "model.onnx")
    result = verify(before, after)
    assert (result.exit_status, result.divergence) == (3, "qr1")
    shutil.rmtree(after / "decoder")
    assert "has no such model" in verify(before, after).problem


def test_bad_requests_are_errors(tmp_path, capsys):
    model = tmp_path / "model.onnx"
    onnx.save(decoder(), model)
    (tmp_path / "junk").write_bytes(b"not a model\xff")
    for words, status, message in [
        ([model, tmp_path / "absent.onnx"], 1, "absent.onnx: cannot read it"),
        ([tmp_path / "junk", model], 1, "junk: it is not an ONNX model"),
        ([model, model, "--feeds", tmp_path / "junk"], 1, "junk: cannot read it"),
        ([tmp_path, model], 2, "only with another folder"),
        ([model, model, "--execution_provider", "cudda"], 2, "did you mean cuda?"),
    ]:
        assert _verify.main(list(map(str, words))) == status
        assert message in capsys.readouterr().err
    broken = decoder()
    broken.metadata_props[0].value = "{"
    with pytest.raises(Error, match="not a list that graft wrote"):
        verify(decoder(), broken)


def test_a_provider_that_is_not_installed_is_no_pass():
    result = verify(decoder(), decoder(), execution_provider="vitisai")
    assert (result.exit_status, "VitisAIExecutionProvider" in result.problem) == (4, True)


def test_the_command_prints_a_table_and_sets_its_status(tmp_path):
    onnx.save(decoder(), tmp_path / "a.onnx")
    onnx.save(decoder(**RIGHT, window=None), tmp_path / "b.onnx")
    lines = graft("verify", tmp_path / "a.onnx", tmp_path / "b.onnx", status=3).stdout.splitlines()
    assert lines[0].split() == ["scenario", "output", "error", "tolerance"]
    assert any("present_key_* (2)" in line for line in lines)
    assert "left out: left padding (assumes right-padding)" in lines
    assert lines[-1].startswith('different: in past a window of 9 at step 1, "x2" is off by')
