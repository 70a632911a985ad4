"""graft extract and graft simplify."""

import numpy as np
import onnx
import onnx_graft
import pytest
from support import assert_same, graft, make_decoder, run

MODEL = """<ir_version: 10, opset_import: ["" : 21, "local" : 1]>
g (float[B,4] x, float[B,2] gate, bool flag, float[1] gain) => (float[B,2] y, float[B,4] spare)
  <float[4] w = {1, 2, 3, 4}, float[1] gain = {2}> {
  [scale] scaled = Mul(x, w)
  left, right = Split<axis = 1, num_outputs = 2>(scaled)
  called = local.Twice(left)
  sum = Add(called, right)
  chosen = If(flag) <
    then_branch = a () => (float[B,2] inner) { inner = Mul(sum, gate) },
    else_branch = b () => (float[B,2] other) { other = Neg(sum) }>
  y = Mul(chosen, gain)
  spare = Relu(scaled)
}
<domain: "local", opset_import: ["" : 21]> Twice (a) => (b) { b = Add(a, a) }"""
RNG = np.random.default_rng(0)
FEEDS = {
    "x": RNG.standard_normal((3, 4), np.float32),
    "gate": RNG.standard_normal((3, 2), np.float32),
    "flag": np.array(True),
}


def whole():
    return onnx.parser.parse_model(MODEL)


def all_values():
    model = whole()
    inner = {name for node in model.graph.node for name in node.output} - {"y", "spare"}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    return FEEDS | run(model, FEEDS) | {"w": np.float32([1, 2, 3, 4])}


def names(values):
    return [value.name for value in values]


@pytest.mark.parametrize(
    ("inputs", "outputs", "all_inputs", "operators"),
    [
        (["scaled"], ["sum"], ["scaled"], "Split Twice Add"),
        ([], ["scaled", "right"], ["x"], "Mul Split"),
        (["right", "called"], ["sum"], ["right", "called"], "Add"),
        (["left"], ["sum"], ["left", "x"], "Mul Split Twice Add"),
        (["sum"], ["y"], ["sum", "gate", "flag", "gain"], "If Mul"),
        (["chosen", "scaled"], [], ["chosen", "scaled", "gain"], "Mul Relu"),
        (["w", "x"], ["spare"], ["w", "x"], "Mul Relu"),
        (["scaled"], ["scaled", "spare"], ["scaled"], "Relu"),
    ],
)
def test_a_part_computes_what_the_whole_does(inputs, outputs, all_inputs, operators):
    part = onnx_graft.extract(whole(), inputs=inputs, outputs=outputs).model
    onnx.checker.check_model(part, full_check=True)
    assert names(part.graph.input) == all_inputs
    assert [node.op_type for node in part.graph.node] == operators.split()
    assert len(part.functions) == ("Twice" in operators)
    read = {name for node in part.graph.node for name in node.input}
    assert set(names(part.graph.initializer)) <= read - set(inputs)
    values = all_values()
    assert_same({name: values[name] for name in outputs or ["y", "spare"]}, run(part, values))


def test_a_cut_value_is_read_from_the_input_although_its_node_stays():
    part = onnx_graft.extract(whole(), inputs="left", outputs="sum").model
    values = all_values()
    fed = run(part, values | {"left": np.zeros((3, 2), np.float32)})
    np.testing.assert_array_equal(fed["sum"], values["right"])


def test_sizes_keep_their_names_even_behind_a_call():
    part = onnx_graft.extract(whole(), inputs=["called", "right"], outputs="sum").model
    for value in (*part.graph.input, *part.graph.output):
        assert onnx.helper.printable_type(value.type) == "FLOAT, Bx2"


@pytest.fixture
def source(tmp_path):
    onnx.save(whole(), tmp_path / "in.onnx")
    return tmp_path / "in.onnx"


def test_the_command_says_what_else_the_part_needs(source):
    out = source.with_name("out.onnx")
    done = graft("extract", source, "-o", out, "--inputs", "left,chosen", "--outputs", "sum")
    assert 'also needs, and keeps, these inputs: "x"' in done.stderr
    assert 'no output depends on "chosen"' in done.stderr
    assert names(onnx.load(out).graph.input) == ["left", "chosen", "x"]


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--outputs", "scalde"], 1, "did you mean scaled?"),
        (["--outputs", "scale"], 1, 'a node, whose first output is "scaled"'),
        (["--inputs", "inner"], 1, 'it is inside If "chosen"'),
        (["--outputs", "sum,sum"], 2, "twice"),
        ([], 2, "nothing says what to extract"),
        (["--outputs", "sum", "--verify"], 2, "has no flag"),
    ],
)
def test_a_mistake_is_explained(source, flags, status, words):
    out = source.with_name("out.onnx")
    assert words in graft("extract", source, "-o", out, *flags, status=status).stderr
    assert not out.exists()


def test_an_input_needs_a_type():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "acme" : 1]>
        g (float[2] x) => (float[2] y) { t = acme.Mix(x) y = Relu(t) }""")
    with pytest.raises(onnx_graft.Error, match=r'"t" cannot be an input.*acme\.Mix'):
        onnx_graft.extract(model, inputs="t")


def test_only_the_weights_of_the_part_are_written(tmp_path):
    make_decoder(source := tmp_path / "model.onnx", "--external")
    graph = onnx.load(source, load_external_data=False).graph
    first = next(node for node in graph.node if node.op_type == "MatMul")
    out = tmp_path / "part" / "model.onnx"
    graft("extract", source, "-o", out, "--inputs", first.input[0], "--outputs", first.output[0])
    (weight,) = onnx.load(out).graph.initializer
    original = next(t for t in onnx.load(source).graph.initializer if t.name == first.input[1])
    assert weight.raw_data == original.raw_data
    assert out.with_name("model.onnx.data").stat().st_size == len(weight.raw_data)


def test_simplify_is_apply_with_that_surgeon(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[B,2] x) => (float[B,2] y)
        { a = Identity(x) b = Transpose(a) c = Transpose(b) y = Relu(c) }""")
    onnx.save(model, source := tmp_path / "in.onnx")
    flags = ("--fixed_param_dict", "B=3", "--opset", 21)
    graft("simplify", source, "-o", tmp_path / "a.onnx", *flags)
    graft("apply", source, "-o", tmp_path / "b.onnx", "--surgeons", "Simplify", *flags)
    result = onnx.load(tmp_path / "a.onnx")
    assert [node.op_type for node in result.graph.node] == ["Relu"]
    assert result == onnx.load(tmp_path / "b.onnx")
    assert result == onnx_graft.simplify(model, fixed_dims={"B": 3}, opset=21).model
    assert "has no flag" in graft("simplify", source, "--surgeons", "FuseGelu", status=2).stderr
    assert "--surgeons" not in graft("simplify", "--help").stdout
    with pytest.raises(onnx_graft.UsageError, match="execution_provider"):
        onnx_graft.simplify(model, execution_provider="cpu")
