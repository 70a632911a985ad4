"""`graft apply --rules`."""

import numpy as np
import onnx
import pytest
from support import apply, assert_same, attributes_of, graft, run


def rule(pattern, replacement, name="Mine"):
    return f'<domain: "pattern">\n{name} {pattern}\n<domain: "replacement">\n{name} {replacement}\n'


def model_of(graph, opset=21):
    imports = f'"" : {opset}, "com.microsoft" : 1, "acme" : 1'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> g {graph}")


@pytest.fixture
def rewrite(tmp_path):
    def rewrite(rules, model, *flags):
        (tmp_path / "rules.onnxtxt").write_text(rules)
        return apply(model, tmp_path, "--rules", tmp_path / "rules.onnxtxt", *flags)

    return rewrite


def random_feeds(model):
    random = np.random.default_rng(0)
    return {
        v.name: random.normal(size=[d.dim_value or 3 for d in v.type.tensor_type.shape.dim]).astype(
            onnx.helper.tensor_dtype_to_np_dtype(v.type.tensor_type.elem_type)
        )
        for v in model.graph.input
    }


QUICK_GELU = rule(
    "(x) => (y) { k = Constant<value_float = 1.702>() s = Mul(x, k) g = Sigmoid(s) y = Mul(x, g) }",
    "(x) => (y) { y = com.microsoft.QuickGelu<alpha = 1.702>(x) }",
)
LOG_SOFTMAX = rule(
    "(x) => (y) { p = Softmax<axis = -1>(x) y = Log(p) }",
    "(x) => (y) { y = LogSoftmax<axis = -1>(x) }",
)
GEMM = rule(
    "(float[M,K] a, float[K,N] b, float[N] c) => (y) { p = MatMul(a, b) y = Add(p, c) }",
    "(a, b, c) => (y) { y = Gemm(a, b, c) }",
)
LEAKY = rule(
    "<a> (x) => (y) { t = LeakyRelu<alpha = @a>(x) y = LeakyRelu<alpha = @a>(t) }",
    """<a> (x) => (y) { k = Constant<value_float = @a>() c = CastLike(k, x) kk = Mul(c, c)
       y = PRelu(x, kk) }""",
)
TENTH = rule(
    "(x) => (y) { k = Constant<value_float = 10.0>() y = Div(x, k) }",
    "(x) => (y) { k = Constant<value_float = 0.1>() c = CastLike(k, x) y = Mul(x, c) }",
)
REJOIN = rule(
    "<n> (x) => (y) { a, b = Split<axis = 0, num_outputs = @n>(x) y = Concat<axis = 0>(a, b) }",
    "(x) => (y) { y = Identity(x) }",
)
SKIP = rule(
    """<eps> (x, s, g) => (y, t) { t = Add(x, s) y = LayerNormalization<epsilon = @eps>(t, g)
       = graft.Require<shape = "[B, S, H]">(x, s) }""",
    """<eps> (x, s, g) => (y, t) {
       y, "", "", t = com.microsoft.SkipLayerNormalization<epsilon = @eps>(x, s, g) }""",
)
NEGATIONS = "(x) => (y) {{ t = Neg(x) y = Neg(t) {} }}"
NOTHING = "(x) => (x) { }"
HALVES = rule(
    """(x, like) => (y) { t = Relu(x) y = Concat<axis = 1>(t, like)
       = graft.Require<shape = "[_, H]">(like) = graft.Require<shape = "[..., 2*H]">(x) }""",
    "<H> (x, like) => (y) { y = acme.Halves<half = @H>(x, like) }",
)
FIRST_ROW = rule(
    "(x) => (y) { i = Constant<value_int = 0>() y = Gather(x, i) }",
    "(x) => (y) { y = acme.First(x) }",
)
SUM = rule(
    "(x) => (y) { axes = Constant<value_ints = [1]>() y = ReduceSum<keepdims = 0>(x, axes) }",
    '(x) => (y) { y = Einsum<equation = "ij->i">(x) }',
)
XY = "(float[B,4] x) => (float[B,4] y)"
GELU_NODES = "s = Mul(k, x) g = Sigmoid(s) y = Mul(g, x)"


def gemm_graph(bias):
    head = f"(float[B,4] a, float[4,2] b, {bias} c) => (float[B,2] y)"
    return head + " { p = MatMul(a, b) y = Add(c, p) }"


def halves_graph(wide, narrow):
    head = f"(float[B,{wide}] x, float[B,{narrow}] h) => (float[B,?] y)"
    return head + " { t = Relu(x) y = Concat<axis = -1>(t, h) }"


FIRES = {
    "commuted": (QUICK_GELU, f"{XY} <float k = {{1.702}}> {{ {GELU_NODES} }}", ["QuickGelu"]),
    "one element": (QUICK_GELU, f"{XY} <float[1] k = {{1.702}}> {{ {GELU_NODES} }}", ["QuickGelu"]),
    "default attribute": (LOG_SOFTMAX, f"{XY} {{ p = Softmax(x) y = Log(p) }}", ["LogSoftmax"]),
    "axis from the front": (
        LOG_SOFTMAX,
        f"{XY} {{ p = Softmax<axis = 1>(x) y = Log(p) }}",
        ["LogSoftmax"],
    ),
    "types in the head": (GEMM, gemm_graph("float[2]"), ["Gemm"]),
    "variable takes a default": (
        LEAKY,
        f"{XY} {{ t = LeakyRelu(x) y = LeakyRelu<alpha = 0.01>(t) }}",
        ["Mul", "PRelu"],
    ),
    "number in double precision": (
        TENTH,
        "(double[4] x) => (double[4] y) <double k = {10}> { y = Div(x, k) }",
        ["Mul"],
    ),
    "two outputs of one node": (
        REJOIN,
        """(float[4,4] x) => (float[4,4] y) { a, b = Split<num_outputs = 2>(x)
           c = Concat<axis = 0>(a, b) y = Relu(c) }""",
        ["Relu"],
    ),
    "two outputs of the pattern": (
        SKIP,
        """(float[B,S,4] x, float[B,S,4] s, float[4] g) => (float[B,S,4] y, float[B,S,4] t)
           { t = Add(x, s) y = LayerNormalization(t, g) }""",
        ["SkipLayerNormalization"],
    ),
    "shared value": (
        rule(NEGATIONS.format("= graft.Shared(t)"), NOTHING),
        f"{XY} {{ t = Neg(x) u = Neg(t) y = Sub(u, t) }}",
        ["Neg", "Sub"],
    ),
    "list constant": (
        SUM,
        """(float[B,4] x) => (float[B] y) <int64[1] a = {1}>
           { y = ReduceSum<keepdims = 0, noop_with_empty_axes = 0>(x, a) }""",
        ["Einsum"],
    ),
}


@pytest.mark.parametrize(("rules", "graph", "operators"), FIRES.values(), ids=FIRES)
def test_a_rule_keeps_what_the_model_computes(rewrite, rules, graph, operators):
    model = model_of(graph)
    result, report = rewrite(rules, model)
    assert [node.op_type for node in result.graph.node] == operators
    assert report["surgeons"][0]["applied"] == 1
    onnx.checker.check_model(result, full_check=True)
    feeds = random_feeds(model)
    assert_same(run(model, feeds), run(result, feeds))


DECLINES = {
    "other number": (QUICK_GELU, f"{XY} <float k = {{1.7}}> {{ {GELU_NODES} }}", "wrong-constant"),
    "constant raises the rank": (
        QUICK_GELU,
        f"(float[4] x) => (float[1,4] y) <float[1,1] k = {{1.702}}> {{ {GELU_NODES} }}",
        "shape-mismatch",
    ),
    "index of another rank": (
        FIRST_ROW,
        "(float[3,4] x) => (float[1,4] y) <int64[1] i = {0}> { y = Gather(x, i) }",
        "shape-mismatch",
    ),
    "other list": (
        SUM,
        "(float[3,4] x) => (float[4] y) <int64[1] a = {0}> { y = ReduceSum<keepdims = 0>(x, a) }",
        "wrong-constant",
    ),
    "other axis": (LOG_SOFTMAX, f"{XY} {{ p = Softmax<axis = 0>(x) y = Log(p) }}", "attribute"),
    "attribute that the pattern lacks": (
        FIRST_ROW,
        "(float[3,4] x) => (float[3] y) <int64 i = {0}> { y = Gather<axis = 1>(x, i) }",
        "attribute",
    ),
    "variable with two values": (
        LEAKY,
        f"{XY} {{ t = LeakyRelu(x) y = LeakyRelu<alpha = 0.2>(t) }}",
        "attribute",
    ),
    "inner value is read": (
        LOG_SOFTMAX,
        f"{XY} {{ p = Softmax(x) l = Log(p) y = Mul(p, l) }}",
        "used-elsewhere",
    ),
    "inner value is an output": (
        LOG_SOFTMAX,
        "(float[4] x) => (float[4] y, float[4] p) { p = Softmax(x) y = Log(p) }",
        "used-elsewhere",
    ),
    "output that the pattern lacks": (
        SKIP,
        """(float[B,S,4] x, float[B,S,4] s, float[4] g) => (float[B,S,4] y, float[B,S,1] mean)
           { t = Add(x, s) y, mean = LayerNormalization(t, g) }""",
        "used-elsewhere",
    ),
    "shape": (GEMM, gemm_graph("float[1,2]"), "shape-mismatch"),
    "unknown size": (GEMM, gemm_graph("float[W]"), "unproven"),
    "dtype": (GEMM, gemm_graph("float[2]").replace("float", "double"), "dtype"),
    "size expression": (HALVES, halves_graph(7, 4), "shape-mismatch"),
    "size that is no number": (HALVES, halves_graph('"2*W"', "W"), "unproven"),
    "not constant": (
        rule(NEGATIONS.format("= graft.Require<constant = 1>(x)"), NOTHING),
        f"{XY} {{ t = Neg(x) y = Neg(t) }}",
        "not-constant",
    ),
    "outputs of two nodes": (
        REJOIN,
        """(float[4,4] x) => (float[4,4] y) { a, b = Split<num_outputs = 2>(x)
           c, d = Split<num_outputs = 2>(x) y = Concat<axis = 0>(a, d) }""",
        "different-nodes",
    ),
    "split in three": (
        REJOIN,
        """(float[6,4] x) => (float[4,4] y) { a, b, c = Split<num_outputs = 3>(x)
           y = Concat<axis = 0>(a, b) }""",
        "extra-output",
    ),
    "older opset": (
        LOG_SOFTMAX.replace('"replacement"', '"replacement", opset_import: ["" : 23]'),
        f"{XY} {{ p = Softmax(x) y = Log(p) }}",
        "opset",
    ),
}


@pytest.mark.parametrize(("rules", "graph", "code"), DECLINES.values(), ids=DECLINES)
def test_a_rule_declines_with_a_reason(rewrite, rules, graph, code):
    model = model_of(graph)
    result, report = rewrite(rules, model)
    assert result == model
    assert [decline["code"] for decline in report["surgeons"][0]["declines"]] == [code]


def test_the_default_of_an_attribute_follows_the_models_opset(rewrite):
    graph = "(float[2,3,4] x) => (float[2,3,4] y) { p = Softmax(x) y = Log(p) }"
    _, report = rewrite(LOG_SOFTMAX, model_of(graph, opset=11))
    assert "is 1 and must be -1" in report["surgeons"][0]["declines"][0]["message"]


def test_a_size_can_become_an_attribute(rewrite):
    result, _ = rewrite(HALVES, model_of(halves_graph(8, 4)))
    assert attributes_of(result.graph.node[0]) == {"half": 4}


def test_a_written_number_is_not_rounded_through_float32(rewrite):
    result, _ = rewrite(TENTH, model_of(FIRES["number in double precision"][1]))
    assert onnx.numpy_helper.to_array(result.graph.initializer[0]) == 0.1


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("e", "e", {}), ("e = 0.5", "e = 2.0", {"epsilon": 0.5}), ("e", "e = 2.0", {"epsilon": 2.0})],
)
def test_an_absent_attribute_of_an_unknown_operator(rewrite, first, second, expected):
    rules = rule(
        f"<{first}> (x) => (y) {{ y = acme.Old<eps = @e>(x) }}",
        f"<{second}> (x) => (y) {{ y = acme.New<epsilon = @e>(x) }}",
    )
    result, _ = rewrite(rules, model_of(f"{XY} {{ y = acme.Old(x) }}"))
    assert [(n.op_type, attributes_of(n)) for n in result.graph.node] == [("New", expected)]


@pytest.mark.parametrize(
    ("directive", "fidelity"), [("Assumes", "assumes"), ("Approximates", "approximate")]
)
def test_a_rule_states_its_fidelity(rewrite, directive, fidelity):
    rules = rule(
        "(x) => (y) { y = Abs(x) }",
        f'(x) => (y) {{ y = Relu(x) = graft.{directive}<code = "sign", message = "x >= 0">() }}',
    )
    model = model_of(f"{XY} {{ y = Abs(x) }}")
    result, report = rewrite(rules, model)
    remark = report["surgeons"][0]["remarks"][0]
    assert (remark["fidelity"], remark["code"], remark["message"]) == (fidelity, "sign", "x >= 0")
    assert "x >= 0" in {p.key: p.value for p in result.metadata_props}["graft.assumptions"]

    result, report = rewrite(rules, model, "--exact")
    assert result == model
    assert report["surgeons"][0]["declines"][0]["code"] == "not-exact"


def renaming(old, new, name):
    return rule(*(f"(x) => (y) {{ y = acme.{op}(x) }}" for op in (old, new)), name)


def test_surgeons_run_in_file_order_unless_they_are_listed(rewrite):
    rules = renaming("A", "B", "Z") + renaming("B", "C", "Y") + renaming("D", "B", "Z")
    model = model_of(f"{XY} {{ t = acme.A(x) y = acme.D(t) }}")
    result, report = rewrite(rules, model)
    assert [(s["name"], s["applied"]) for s in report["surgeons"]] == [("Z", 2), ("Y", 2)]
    assert [node.op_type for node in result.graph.node] == ["C", "C"]

    result, _ = rewrite(rules, model, "--surgeons", "y,RemoveDeadCode,z")
    assert [node.op_type for node in result.graph.node] == ["B", "B"]


@pytest.fixture
def failure(tmp_path):
    def failure(rules, *flags, status=2):
        (tmp_path / "r.onnxtxt").write_text(rules)
        onnx.save(model_of(f"{XY} {{ y = acme.A(x) }}"), tmp_path / "in.onnx")
        words = ["apply", "in.onnx", "-o", "out.onnx", "--rules", "r.onnxtxt", *flags]
        done = graft(*words, status=status, cwd=tmp_path)
        assert not (tmp_path / "out.onnx").exists()
        return done.stderr

    return failure


GOOD = """# A comment with a { brace.
<domain: "pattern", doc_string: "a { brace > in a string">
Mine <a = 0.5, t = float[1] {1.0}> (x) => (y) {
  t = LeakyRelu<alpha = @a>(x)

  y = Neg(t)  # another
  = graft.Require<shape = "[..., H]", dtypes = ["float"]>(x)
}
<domain: "replacement">
Mine <a> (v) => (w) {
  w = acme.B<slope = @a>(v)
}
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("Neg(t)", "Neg t)", 6, "Expected character ("),
        ("Neg(t)", "Neg(u)", 6, '"u" is not defined'),
        ("Neg(t)", "Neg(t, t)", 6, "cannot have 2 inputs"),
        ("Neg(t)", "Neg(x)", 4, "does not lead to"),
        ("y = Neg", "t = Neg", 6, "defined twice"),
        ("LeakyRelu", "LekyRelu", 4, "did you mean LeakyRelu?"),
        ("alpha = @a", "alfa = @a", 4, "did you mean alpha?"),
        ("alpha = @a", "alpha = 1", 4, "must be a float"),
        ("alpha = @a", "alpha = @a, alpha = 1.0", 4, "given twice"),
        ("alpha = @a", "alpha = g () => () {}", 4, "holds a graph"),
        ("[..., H]", "[H, ...]", 7, "is not a shape"),
        ("[..., H]", "[2*H]", 7, "before it is bound"),
        ("[..., H]", "[a]", 2, "both an attribute and a size"),
        ('["float"]', '["flaot"]', 7, "not an ONNX type"),
        ('["float"]', '"float"', 7, "must be a list of strings"),
        ("Require", "Requires", 7, "did you mean Require?"),
        ("(x) => (y)", "(x, z) => (y)", 2, 'does not read its input "z"'),
        ("(x) => (y)", "(x) => (t)", 6, "must give an output"),
        ("(x) => (y)", "(x) => (x)", 2, "not computed by an operator"),
        ("(v) => (w)", "(v, u) => (w)", 9, "must have 1 inputs"),
        ("slope = @a", "slope = @b", 11, "does not bind @b"),
        ("w = acme.B", "= graft.Assumes() w = acme.B", 11, "needs a code and a message"),
        ("w = acme.B", "k = Constant() w = acme.B", 11, "one attribute"),
        ('"pattern"', '"patern"', 2, "a pattern is expected"),
        ("Mine <a>", "Other <a>", 9, "the replacement of Mine is expected"),
        (GOOD[GOOD.index('<domain: "rep') :], "", 2, "has no replacement"),
    ],
)
def test_a_mistake_is_reported_with_its_line(failure, old, new, line, message):
    complaint = failure(GOOD.replace(old, new))
    assert f"r.onnxtxt:{line}: " in complaint
    assert message in complaint


def test_requests_that_cannot_work(failure):
    assert "holds no rule" in failure("# nothing\n")
    assert "not a text file" in failure(GOOD + "\0")
    assert "another name" in failure(GOOD.replace("Mine", "RemoveDeadCode"))
    assert "add Mine" in failure(GOOD, "--surgeons", "RemoveDeadCode")
    assert "missing.onnxtxt" in failure(GOOD, "--rules", "missing.onnxtxt", status=1)
    assert "does not finish" in failure(renaming("A", "A", "Loop"), status=1)
