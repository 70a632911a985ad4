"""--opset, on whole models, and on the steps that ONNX's converter gets wrong."""

import json

import numpy as np
import onnx
import onnx_graft
import pytest
from support import all_nodes, apply, assert_same, graft, make_decoder, nodes_of, run

RNG = np.random.default_rng(0)
SIZES = {"B": 2, "S": 7, "T": 1}


def model_at(opset, text, ir_version=8, imports=""):
    head = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>'
    return onnx.parser.parse_model(f"{head} g {text}")


def feeds_for(model):
    stored = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for value in (value for value in model.graph.input if value.name not in stored):
        tensor = value.type.tensor_type
        shape = [SIZES.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        feeds[value.name] = np.asarray(3 * RNG.standard_normal(shape)).astype(dtype)
    return feeds


def opsets(holder):
    return [each.version for each in holder.opset_import if not each.domain]


def converted(model, opset, **options):
    result = onnx_graft.apply(model, opset=opset, **options).model
    onnx.checker.check_model(result, full_check=True)
    assert {version for part in (result, *result.functions) for version in opsets(part)} == {opset}
    return result


def assert_converts(model, opset):
    result, feeds = converted(model, opset), feeds_for(model)
    assert_same(run(model, feeds), run(result, feeds))
    return result


IMAGE = "(float[1,2,5,7] x) => (float[1,2,?,?] y)"
CUBE = "(float[B,3,S] x) => (float[B,3,S] y)"
STEPS = {
    "softmax over the axes from 1 on": (11, 13, CUBE + "{ y = Softmax(x) }"),
    "hardmax over the axes from 1 on": (9, 17, CUBE + "{ y = Hardmax<axis = 1>(x) }"),
    "softmax over a middle axis": (13, 9, CUBE + "{ y = Softmax<axis = -2>(x) }"),
    "softmax between a flatten and a reshape": (
        13,
        12,
        CUBE + "{ s = Shape(x) f = Flatten(x) p = Softmax(f) y = Reshape(p, s) }",
    ),
    "clip of halves": (10, 13, "(float16[B] x) => (float16[B] y) { y = Clip<max = 0.5>(x) }"),
    "pad of doubles": (
        10,
        13,
        "(double[B] x) => (double[?] y) { y = Pad<pads = [1, 2], value = 0.5>(x) }",
    ),
    "shrinking to the nearest": (
        10,
        13,
        IMAGE + "<float[4] s = {1, 1, 0.6, 0.6}> { y = Resize(x, s) }",
    ),
    "shrinking and growing": (
        10,
        19,
        IMAGE + "<float[4] s = {1, 1, 0.6, 1.7}> { y = Resize(x, s) }",
    ),
    "upsample": (7, 13, IMAGE + "{ y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x) }"),
    "linear upsample": (
        9,
        18,
        IMAGE + '<float[4] s = {1, 1, 2, 3}> { y = Upsample<mode = "linear">(x, s) }',
    ),
    "a scale for each group": (
        18,
        21,
        """(float[B,6,S] x) => (float[B,6,S] y) <float[2] g = {2, 3}, float[2] b = {-1, 1}>
        { y = GroupNormalization<num_groups = 2>(x, g, b) }""",
    ),
    "uneven pieces of an unknown size": (
        18,
        11,
        """(float[B,S] x) => (float[B,?] a, float[B,?] b, float[B,?] c)
        { a, b, c = Split<axis = -1, num_outputs = 3>(x) }""",
    ),
    "a triangle of an unknown size": (
        14,
        11,
        "(float[B,S,S] x) => (float[B,S,S] y) <int64 k = {-1}> { y = Trilu<upper = 0>(x, k) }",
    ),
    "extremes of integers": (
        14,
        11,
        """(int32[S] a, int32[S] b) => (int32[S] y) <int32 top = {2}>
        { m = Max(a, b) r = Relu(m) y = Clip(r, "", top) }""",
    ),
    "an integer exponent": (
        15,
        11,
        "(float16[S] x) => (float16[S] y) <int64 two = {2}> { y = Pow(x, two) }",
    ),
}


@pytest.mark.parametrize(("source", "target", "text"), STEPS.values(), ids=STEPS)
def test_a_step_keeps_the_meaning(source, target, text):
    assert_converts(model_at(source, text), target)


ATTENTION = """(float[1,2,3,4] q, float[1,2,S,4] k, float[1,2,S,4] v, float[3,{width}] mask)
    => (float[1,2,3,4] y) {{ y = Attention(q, k, v, mask) }}"""


@pytest.mark.parametrize(("source", "target", "width"), [(23, 24, "T"), (24, 23, "5")])
def test_a_short_mask_is_broadcast_in_one_opset_and_padded_in_the_next(source, target, width):
    model = model_at(source, ATTENTION.format(width=width), 11)
    feeds = feeds_for(model)
    missing = SIZES["S"] - feeds["mask"].shape[1]
    mask = feeds["mask"] + np.zeros(7) if source == 23 else feeds["mask"]
    mask = np.pad(mask, [(0, 0), (0, missing * (source == 24))], constant_values=-np.inf)
    weights = np.exp(feeds["q"] @ feeds["k"].swapaxes(2, 3) / 2 + mask)
    want = weights / weights.sum(-1, keepdims=True) @ feeds["v"]
    np.testing.assert_allclose(run(converted(model, target), feeds)["y"], want, 1e-4, 1e-5)


def test_a_model_from_before_broadcasting_runs_again():
    text = """(float[1,3,4,1] x, float[3] bias, float[12,2] w, float[2] c) => (int32[1,2] y)
        <float[3] bias = {1, 2, 3}> {
          [add] t = Add<broadcast = 1, axis = 1>(x, bias)
          r = Relu<consumed_inputs = [0]>(t)
          flat = Reshape<shape = [1, 12]>(r)
          product = Gemm<broadcast = 1>(flat, w, c)
          y = Cast<to = "INT32">(product)
        }"""
    model = model_at(4, text, ir_version=3)
    result, feeds = converted(model, 17), feeds_for(model)
    flat = np.maximum(feeds["x"] + np.float32([1, 2, 3]).reshape(3, 1, 1), 0).reshape(1, 12)
    want = (flat @ feeds["w"] + feeds["c"]).astype(np.int32)
    np.testing.assert_array_equal(run(result, feeds)["y"], want)
    assert "bias" not in [value.name for value in result.graph.input], "it is still a constant"
    assert nodes_of(result, "Add")[0].name == "add"


def test_nested_graphs_and_annotations_are_kept():
    model = model_at(
        12,
        """(float[B,S] x, bool flag) => (float[B,1] y) <int64 n = {2}, bool go = {1}> {
          y = If(flag) <
            then_branch = a () => (float[B,1] sum) { [total] sum = ReduceSum<axes = [1]>(x) },
            else_branch = b () => (float[B,1] looped) {
              first = ReduceMax<axes = [1]>(x)
              looped = Loop(n, go, first) <
               body = c (int64 i, bool on, float[B,1] v) => (bool still, float[B,1] w) {
                still = Identity(on)
                flat = Squeeze<axes = [1]>(v)
                w = Unsqueeze<axes = [1]>(flat)
              }>
            }>
        }""",
        ir_version=10,
    )
    onnx.helper.set_model_props(model, {"author": "someone"})
    for node in all_nodes(model):
        node.doc_string = f"about {node.op_type}"
        node.metadata_props.add(key="origin", value=node.output[0])

    def annotations(of):
        return [(n.name, n.doc_string, n.metadata_props, n.output) for n in all_nodes(of)]

    up = converted(model, 21)
    for result in (up, converted(up, 11)):
        assert annotations(result) == annotations(model)
        assert result.metadata_props == model.metadata_props
        for flag in (True, False):
            feeds = feeds_for(model) | {"flag": np.array(flag)}
            assert_same(run(model, feeds), run(result, feeds))


def with_functions(opset, calls, body):
    text = f"""(float[B,3,S] x) => (float[B,3,S] y) {{ {calls} }}
        <domain: "local", opset_import: ["" : {opset}]> Block <axis, alpha> (a) => (b) {{ {body} }}
        <domain: "local", opset_import: ["" : {opset}]> Plain (a) => (b) {{ b = Tanh(a) }}"""
    return model_at(opset, text, imports=', "local" : 1')


SOFTMAX = "s = Softmax<axis: int = @axis>(a) b = LeakyRelu<alpha: float = @alpha>(s)"


def test_a_function_is_converted_for_what_its_calls_agree_on():
    calls = """t = local.Block<axis = 1, alpha = 0.5>(x) u = local.Block<axis = 1, alpha = 2.0>(x)
        s = Add(t, u) y = local.Plain(s)"""
    result = assert_converts(with_functions(13, calls, SOFTMAX), 11)
    assert [function.name for function in result.functions] == ["Block", "Plain"]
    assert not result.functions[0].value_info


def test_only_a_function_whose_calls_disagree_is_inlined():
    calls = """t = local.Block<axis = 1, alpha = 0.5>(x) u = local.Block<axis = 0, alpha = 2.0>(x)
        s = Add(t, u) y = local.Plain(s)"""
    model = with_functions(13, calls, SOFTMAX)
    assert [function.name for function in assert_converts(model, 11).functions] == ["Plain"]
    (warning,) = onnx_graft.apply(model, opset=11).report["models"][0]["warnings"]
    assert "inlined the function local.Block" in warning


def test_an_operator_is_lowered_inside_a_function():
    body = "g = Constant<value_floats = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]>()"
    body += " n = RMSNormalization<epsilon: float = @alpha>(a, g) b = Mish(n)"
    result = assert_converts(with_functions(23, "y = local.Block<alpha = 0.5>(x)", body), 13)
    assert [node.op_type for node in result.graph.node] == ["Block"]


def test_what_cannot_be_converted_is_named_and_nothing_is_written(tmp_path):
    text = """(float[1,1,4,4] x, float[1,2,2,2] grid, int64[1] axes)
        => (float[1,1,2,2] y, float[?,?,?] z) {
        [warp] y = GridSample(x, grid)
        [first] s = Unsqueeze(x, axes) [second] t = Unsqueeze(s, axes)
        [cut] z = Flatten(t) }"""
    onnx.save(model_at(17, text), tmp_path / "in.onnx")
    words = ("apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--opset", 11)
    printed = graft(*words, status=1).stderr
    assert 'GridSample "warp": opset 15 has no GridSample' in printed
    assert (
        'Unsqueeze "first" and 1 more: in opset 12, "axes" would have to be a constant' in printed
    )
    assert "as far as opset 16" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


@pytest.mark.parametrize(
    ("source", "target", "text", "words"),
    [
        (14, 13, "(int8[2] x) => (int8[2] y) { y = Add(x, x) }", "cannot have int8"),
        (19, 18, "(float[2] x) => (float8e5m2[2] y) { y = Cast<to = 19>(x) }", "float8e5m2"),
        (
            14,
            13,
            "(seq(float[2]) x) => (seq(float[2]) y) { y = Identity(x) }",
            "seq(tensor(float))",
        ),
        (
            12,
            11,
            "(float[2] x) => (int64[1] y) { y = ArgMax<select_last_index = 1>(x) }",
            "index = 1",
        ),
        (13, 12, "(float[] x) => (float[] y) { y = Softmax<axis = 1>(x) }", 'the rank of "x"'),
    ],
)
def test_the_reason_is_given(source, target, text, words):
    with pytest.raises(onnx_graft.Error) as caught:
        onnx_graft.apply(model_at(source, text, 10), opset=target)
    assert words in caught.value.message


def test_a_size_that_may_be_zero_is_an_assumption():
    text = "(float[B,S] x, int64[2] s) => (float[?,?] y) { y = Reshape<allowzero = 1>(x, s) }"
    (entry,) = converted(model_at(14, text), 13).metadata_props
    assert [each["code"] for each in json.loads(entry.value)] == ["no-empty-reshape"]
    with pytest.raises(onnx_graft.Error, match="only exact rewrites"):
        onnx_graft.apply(model_at(14, text), opset=13, exact=True)


def test_the_ir_version_follows_the_opset():
    model = model_at(23, "(float[2] x) => (float[2] y) { y = Relu(x) }", 11)
    assert converted(model, 13).ir_version == 7
    assert converted(converted(model, 13), 21).ir_version == 10
    at_least = onnx_graft.apply(model, surgeons="ConvertOpset(opset=21,at_least=true)")
    assert at_least.model == model == converted(model, 23)


@pytest.mark.parametrize(
    ("last", "operators", "declines"),
    [
        ("Cos(n)", ["SimplifiedLayerNormalization", "Cos"], 0),
        ("Relu(n)", None, 0),
        ("Cos(n) unused = BitCast<to = 6>(x)", None, 1),
    ],
)
def test_a_model_goes_down_for_a_kernel_only_if_it_gains_one(last, operators, declines):
    text = "(float[B,2] x) => (float[B,2] y) <float[2] g = {2, 3}> { n = RMSNormalization(x, g)"
    model = model_at(26 if declines else 23, f"{text} y = {last} }}", 11)
    request = "ConvertOpset(opset=21,for_kernels=true,provider=dml)"
    result = onnx_graft.apply(model, surgeons=request)
    assert len(result.report["models"][0]["surgeons"][0]["declines"]) == declines
    if not operators:
        assert result.model == model
        return
    assert [node.op_type for node in result.model.graph.node] == operators
    assert opsets(result.model) == [21]
    feeds = feeds_for(model)
    assert_same(run(model, feeds), run(result.model, feeds))


@pytest.mark.parametrize("opset", ["0", "6", "1000", "x", "17.5"])
def test_an_opset_that_does_not_exist_is_a_usage_error(opset):
    assert opset in graft("apply", "absent.onnx", "--dry_run", "--opset", opset, status=2).stderr


def test_a_decoder_is_converted_and_fused_without_a_copy_of_its_weights(tmp_path):
    make_decoder(source := tmp_path / "model.onnx", "--external")
    result, _ = apply(source, tmp_path, "--opset", 17, "--reuse_weights", "--verify")
    assert opsets(result) == [17] and not (tmp_path / "out.onnx.data").exists()
    flags = ("--opset", 17, "--precision", "int4", "--onnx_standard")
    result, report = apply(source, tmp_path / "int4", *flags)
    onnx.checker.check_model(result, full_check=True)
    assert report["weight_bytes_after"] < report["weight_bytes_before"] / 2
    result, _ = apply(source, tmp_path / "cpu", "--opset", 17, "--execution_provider", "cpu")
    assert opsets(result) == [17] and len(nodes_of(result, "GroupQueryAttention")) == 2
