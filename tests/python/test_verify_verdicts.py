"""What `graft verify` concludes of quantised models, of weak evidence, and when memory runs out."""

import resource
import sys

import numpy as np
import onnx
import pytest
from onnx_graft._errors import UsageError
from onnx_graft._verify import verify
from planted_models import model_from, recording
from support import ROOT, graft, python

WIDTH, LAYERS, BLOCK = 64, 6, 32
HEAD = f"(float[B,S,{WIDTH}] x0) => (float[B,S,{WIDTH}] y)"
WEIGHTS = np.random.default_rng(0).normal(0, 0.25, (LAYERS, WIDTH, WIDTH)).astype(np.float32)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux bounds the memory")


def chain(product, constants, gains=None, gelu="Gelu(p{0})"):
    """Layers of a product, a Gelu, a norm and a gain."""
    body = ""
    for i in range(LAYERS):
        body += f"""{product(i)}  g{i} = {gelu.format(i)}
          n{i} = LayerNormalization(g{i}, ones)  x{i + 1} = Mul(n{i}, gain{i})
          """
        constants[f"gain{i}"] = np.float32((gains or {}).get(i, 1))
    graph = f"{HEAD} {{ {body} y = Identity(x{LAYERS}) }}"
    return model_from(graph, 21, ones=np.ones(WIDTH, "f"), **constants)


def plain():
    return chain(
        lambda i: f"p{i} = MatMul(x{i}, w{i})", {f"w{i}": w for i, w in enumerate(WEIGHTS)}
    )


def int8(**changes):
    def product(i):
        return f"""q{i}, s{i}, z{i} = DynamicQuantizeLinear(x{i})
          m{i} = MatMulInteger(q{i}, w{i}, z{i})  f{i} = Cast<to = 1>(m{i})
          t{i} = Mul(s{i}, step)  p{i} = Mul(f{i}, t{i})"""

    codes = {f"w{i}": np.round(w * 50).astype(np.int8) for i, w in enumerate(WEIGHTS)}
    return chain(product, codes | {"step": np.float32(0.02)}, **changes)


def int4(level=0, weights=WEIGHTS, **changes):
    constants = {}
    for i, weight in enumerate(weights):
        blocks = weight.T.reshape(WIDTH, -1, BLOCK)
        scales = np.abs(blocks).max(axis=2) / 7
        codes = (np.round(blocks / scales[..., None]) + 8).astype(np.uint8)
        constants |= {f"w{i}": codes[..., ::2] | codes[..., 1::2] << 4, f"s{i}": scales}
    attributes = f"K = {WIDTH}, N = {WIDTH}, block_size = {BLOCK}, accuracy_level = {level}"
    product = f"p{{0}} = com.microsoft.MatMulNBits<{attributes}>(x{{0}}, w{{0}}, s{{0}})"
    return chain(product.format, constants, **changes)


def respelled(make, **changes):
    """The same numbers up to rounding."""
    model = make(gelu="com.microsoft.BiasGelu(p{0}, zeros)", **changes)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(WIDTH, "f"), "zeros"))
    return model


def test_a_right_rewrite_of_an_int8_model_passes_stage_by_stage():
    result = verify(int8(), respelled(int8, gains=dict.fromkeys(range(LAYERS), 1 + 2**-22)))
    assert result.passed, result
    assert any("stage by stage" in note for note in result.notes)
    assert max(c.tolerance for c in result.comparisons) <= 0.05


@pytest.mark.parametrize(("layer", "gain"), [(LAYERS - 1, 1.15), (LAYERS - 1, 1.002), (2, 1.01)])
def test_an_int8_model_hides_no_small_mistake(layer, gain):
    assert verify(int8(), respelled(int8, gains={layer: gain})).verdict == "different"


def test_a_mistake_is_no_pass_where_the_stages_have_other_names():
    wrong = int8(gains={2: 1.002})
    inner = {name for node in wrong.graph.node for name in node.output} - {"y"}
    for node in wrong.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"other {x}" if x in inner else x for x in names]
    assert verify(int8(), wrong).exit_status in (3, 4)


def test_accuracy_level_raises_no_alarm_and_hides_no_mistake():
    nudged = dict.fromkeys(range(LAYERS), 1 + 2**-22)
    assert verify(int4(level=4), respelled(int4, level=4, gains=nudged)).passed
    assert verify(int4(level=4), int4(level=4, gains={2: 1.002})).verdict == "different"


def test_an_added_or_dropped_accuracy_level_is_not_called_the_same():
    assert verify(int4(level=4), int4()).verdict == "approximate"
    assert verify(int4(), int4(level=4)).verdict == "approximate"


def test_quantised_weights_are_told_from_the_rest():
    silent = verify(plain(), int4())
    assert silent.verdict == "different"
    assert silent.problem.startswith('quantisation moves "y" by up to')
    declared = verify(plain(), recording(int4(level=4), "int4", fidelity="approximate"))
    assert (declared.verdict, declared.problem[-20:]) == ("approximate", "nothing else differs")


@pytest.mark.parametrize(
    "mistake",
    [
        {"gains": {3: 1.002}},
        {"weights": WEIGHTS[[0, 2, 1, 3, 4, 5]]},
        {"weights": WEIGHTS * np.float32([1, 1, 1.1, 1, 1, 1])[:, None, None]},
        {"weights": WEIGHTS.swapaxes(1, 2)},
    ],
)
def test_quantisation_excuses_no_mistake(mistake):
    result = verify(plain(), recording(int4(**mistake), "int4", fidelity="approximate"))
    assert result.verdict == "different"
    assert "nothing else differs" not in result.problem


def classifier(product="MatMul(x, w)", nudge=0.0):
    """Its label is 0 for all but the wildest inputs."""
    graph = f"""(float[B,{WIDTH}] x) => (int64[B] label)
      {{ p = {product}  scores = Add(p, bias)  label = ArgMax<axis = 1, keepdims = 0>(scores) }}"""
    return model_from(
        graph, w=WEIGHTS[0] + np.float32(nudge), bias=1e4 * np.eye(WIDTH, dtype="f")[0]
    )


def test_a_label_that_never_moves_needs_the_scores_to_agree():
    assert verify(classifier(), classifier()).passed
    assert verify(classifier(), classifier("Gemm(x, w)")).passed
    result = verify(classifier(), classifier(nudge=0.1))
    assert (result.verdict, result.exit_status, result.passed) == ("inconclusive", 4, False)
    assert 'no input that was tried moves "label"' in result.problem


def test_a_few_decisions_prove_little():
    graph = "(float[1,8] x) => (bool[1,4] y) { p = MatMul(x, w)  y = Greater(p, nought) }"
    before, after = (
        model_from(graph, w=WEIGHTS[0, :8, :4] + np.float32(nudge), nought=np.float32(0))
        for nudge in (0, 1e-4)
    )
    result = verify(before, after)
    assert (result.verdict, "decisions" in result.problem) == ("inconclusive", True)


def test_an_output_that_is_always_empty_proves_little():
    graph = """(float[N] x) => (y) { t = Tanh(x)  s = Softsign(t)  c = Greater(s, top)
      y = Compress(x, c) }"""
    before, after = (model_from(graph, top=np.float32(top)) for top in (0.6, 0.7))
    assert verify(before, after).verdict == "inconclusive"


def test_a_stage_that_is_all_noise_is_inconclusive():
    graph = "(float[B,8] x) => (float[B,8] y) {{ e = Exp(x)  {}  y = Sin(a) }}"
    numbers = {"big": np.float32(3e6), "third": np.float32(1e6), "three": np.float32(3)}
    before = model_from(graph.format("a = Mul(e, big)"), **numbers)
    after = model_from(graph.format("h = Mul(e, third)  b = Mul(h, three)  a = Abs(b)"), **numbers)
    assert verify(before, after).passed  # The stages agree.
    fused = "(float[B,8] x) => (float[B,8] y) { t = Exp(x)  h = Mul(t, third)  b = Mul(h, three)"
    halved = "half = Div(b, two)  s = Sin(half)  c = Cos(half)  sc = Mul(s, c)  y = Add(sc, sc) }"
    other = model_from(fused + halved, two=np.float32(2), **numbers)
    assert verify(before, other).verdict == "inconclusive"


def hungry(elements):
    graph = "(float[4] x) => (y) { wide = Expand(x, shape)  y = ReduceMax(wide, first) }"
    return model_from(graph, shape=[elements // 4, 4], first=[0])


@on_linux
@pytest.mark.parametrize("sizes", [(1 << 28, 8), (8, 1 << 28), (8, 1 << 45)])
def test_running_out_of_memory_is_no_difference(sizes):
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    result = verify(*map(hungry, sizes), max_memory="256MiB")
    assert result.exit_status == 4
    assert "it needs more than 0.25 GiB of memory beside the weights" in result.problem
    assert resource.getrlimit(resource.RLIMIT_DATA) == limits


@on_linux
def test_the_command_takes_a_budget(tmp_path):
    onnx.save(hungry(1 << 24), path := tmp_path / "model.onnx")
    graft("verify", path, path)
    done = graft("verify", path, path, "--max_memory", "32MB", status=4)
    assert ("--max_memory" in done.stdout, done.stderr) == (True, "")
    with pytest.raises(UsageError, match="no amount of memory"):
        verify(path, path, max_memory="plenty")


@on_linux
def test_weights_do_not_count_against_the_budget():
    graph = "(float[1,4096] x) => (y) { y = MatMul(x, w) }"
    model = model_from(graph, w=np.ones((4096, 4096), "f"))
    assert verify(model, model, max_memory="32MB").passed


def test_the_benchmark_plants_faults_and_they_are_caught(tmp_path):
    model = plain()
    onnx.save(model, tmp_path / "model.onnx")
    printed = python(ROOT / "bench" / "verify_mutants.py", tmp_path, "--faults", 18).stdout
    caught, _, planted = printed.splitlines()[-1].split()[4:7]
    assert int(caught) == int(planted) >= 10
