"""ConvertPrecision on whole models, run with the rounding of a 16-bit device."""

import json

import numpy as np
import onnx
import pytest
from node_tests import node_tests
from onnx import TensorProto, helper, numpy_helper
from rounding import run_with_rounding
from support import all_nodes, apply, graft, make_decoder, nodes_of, run, runtime

HALVES = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}
# The largest error beside the largest output: a few roundings of each type.
MOST_ERROR = {"fp16": 8 * 2.0**-11, "bf16": 8 * 2.0**-8}
HEADER = '<ir_version: 10, opset_import: ["" : 21]>\n'


def parse(text, **weights):
    model = onnx.parser.parse_model(HEADER + text)
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.float32), name))
    return model


def convert(model, folder, options, *flags):
    return apply(model, folder, "--surgeons", f"ConvertPrecision({options})", *flags)


def convert_for(provider, model, folder, to):
    """This surgeon alone, for a provider, as an Olive workflow can ask for it."""
    surgeries = [{"surgeon": "ConvertPrecision", "to": to}]
    accelerator = {"execution_providers": [f"{provider}ExecutionProvider"]}
    workflow = {
        "passes": {"p": {"type": "GraphSurgeries", "surgeries": surgeries}},
        "systems": {"s": {"accelerators": [accelerator]}},
    }
    (config := folder / "workflow.json").write_text(json.dumps(workflow))
    return apply(model, folder, "--config", config)


def error_of(want, got):
    return max(
        np.abs(got[name] - array).max() / np.abs(array).max() for name, array in want.items()
    )


def types_of(values):
    return {value.name: value.type.tensor_type.elem_type for value in values}


def weight_types(model):
    return {t.name: t.data_type for t in model.graph.initializer if np.prod(t.dims) > 1024}


def casts_of_casts(model):
    to_floats = [
        node
        for node in nodes_of(model, "Cast")
        if node.attribute[0].i in (TensorProto.FLOAT, *HALVES.values())
    ]
    results = {node.output[0] for node in to_floats}
    return [node.output[0] for node in to_floats if node.input[0] in results]


def all_in_float16(model):
    """What a converter that keeps nothing in float32 would make of it."""
    narrow = onnx.ModelProto()
    narrow.CopyFrom(model)
    for tensor in narrow.graph.initializer:
        if tensor.data_type == TensorProto.FLOAT:
            with np.errstate(over="ignore"):
                numbers = numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(numpy_helper.from_array(numbers, tensor.name))
    for value in (*narrow.graph.input, *narrow.graph.output):
        if value.type.tensor_type.elem_type == TensorProto.FLOAT:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for node in nodes_of(narrow, "Cast"):
        node.attribute[0].i = TensorProto.FLOAT16
    return narrow


def decoder_feeds(model, past=3, new=1):
    rng = np.random.default_rng(0)
    feeds = {
        "input_ids": rng.integers(256, size=(2, new)),
        "attention_mask": np.ones((2, past + new), np.int64),
        "position_ids": np.tile(np.arange(past, past + new), (2, 1)),
    }
    caches = [value.name for value in model.graph.input if value.name not in feeds]
    return feeds | {name: rng.standard_normal((2, 2, past, 16), np.float32) for name in caches}


@pytest.fixture(scope="module", params=["exported", "fused", "spelled"])
def decoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    make_decoder(path := folder / "model.onnx", "--tie")
    lowering = "DecomposeOnnxRotaryEmbedding,DecomposeAttention,RemoveDeadCode"
    flags = {"fused": ["--execution_provider", "cpu"], "spelled": ["--surgeons", lowering]}
    if request.param not in flags:
        return onnx.load(path)
    return apply(path, folder, *flags[request.param])[0]


@pytest.mark.parametrize("to", HALVES)
def test_a_decoder_is_converted_with_its_caches(decoder, to, tmp_path):
    after, _ = convert(decoder, tmp_path, f"to={to}")
    assert set(weight_types(after).values()) == {HALVES[to]}
    before = types_of([*decoder.graph.input, *decoder.graph.output])
    caches = {name: HALVES[to] for name in before if name.startswith(("past", "present"))}
    assert len(caches) == 8
    assert types_of([*after.graph.input, *after.graph.output]) == before | caches
    assert casts_of_casts(after) == []
    for feeds in (decoder_feeds(decoder), decoder_feeds(decoder, past=0, new=7)):
        assert 0 < error_of(run(decoder, feeds), run_with_rounding(after, feeds)) < MOST_ERROR[to]


@pytest.mark.parametrize("to", HALVES)
def test_the_way_back_gives_the_rounded_weights_and_no_cast(decoder, to, tmp_path):
    narrow, _ = convert(decoder, tmp_path / "narrow", f"to={to}")
    wide, report = convert(narrow, tmp_path, "to=fp32")
    assert [remark["code"] for remark in report["surgeons"][0]["remarks"]] == ["interface"]
    assert (wide.graph.input, wide.graph.output) == (decoder.graph.input, decoder.graph.output)
    assert not [n for n in nodes_of(wide, "Cast") if n.attribute[0].i in HALVES.values()]
    originals = {tensor.name: numpy_helper.to_array(tensor) for tensor in decoder.graph.initializer}
    for tensor in wide.graph.initializer:
        if tensor.name in weight_types(decoder):
            rounded = originals[tensor.name].astype(helper.tensor_dtype_to_np_dtype(HALVES[to]))
            np.testing.assert_array_equal(numpy_helper.to_array(tensor), rounded.astype("f4"))
    feeds = decoder_feeds(decoder)
    assert error_of(run(decoder, feeds), run(wide, feeds)) < MOST_ERROR[to]


def test_bfloat16_becomes_float16(decoder, tmp_path):
    brain, _ = convert(decoder, tmp_path / "bf16", "to=bf16")
    after, _ = convert(brain, tmp_path, "to=fp16")
    assert set(weight_types(after).values()) == {TensorProto.FLOAT16}
    runtime(after)  # It would not load with a bfloat16 operator left.
    feeds = decoder_feeds(decoder)
    assert error_of(run(decoder, feeds), run_with_rounding(after, feeds)) < MOST_ERROR["bf16"]


def test_names_decide_nothing(decoder, tmp_path):
    nameless = onnx.ModelProto()
    nameless.CopyFrom(decoder)
    graph, names = nameless.graph, {"": ""}
    for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
        value.name = names.setdefault(value.name, f"v{len(names)}")
    for node in graph.node:
        node.name = ""
        for side in (node.input, node.output):
            side[:] = [names.setdefault(name, f"v{len(names)}") for name in side]

    def outline(model):
        after, _ = convert(model, tmp_path, "to=fp16")
        ports = types_of([*after.graph.input, *after.graph.output])
        return [node.op_type for node in after.graph.node], list(ports.values())

    assert outline(nameless) == outline(decoder)


def test_a_provider_without_kernels_gets_the_weights_alone(decoder, tmp_path):
    after, report = convert_for("CPU", decoder, tmp_path, "bf16")
    assert set(weight_types(after).values()) == {TensorProto.BFLOAT16}
    assert after.graph.input == decoder.graph.input
    assert any("only its weights" in warning for warning in report["warnings"])
    feeds = decoder_feeds(decoder)
    assert 0 < error_of(run(decoder, feeds), run(after, feeds)) < MOST_ERROR["bf16"]


def test_cuda_gets_bfloat16_only_where_it_has_a_kernel(tmp_path):
    model = parse("g (float[B,8] x) => (float[B,8] y) { r = Relu(x) y = LogSoftmax(r) }")
    _, report = convert_for("CUDA", model, tmp_path, "bf16")
    declines = [d for surgeon in report["surgeons"] for d in surgeon["declines"]]
    assert [(d["op"], d["code"]) for d in declines] == [("LogSoftmax", "no-kernel")]


RANDOM = np.random.default_rng(0)
BREAKS = {
    "squares of a norm": (
        """g (float[2,64] x) => (float[2,64] y) <int64[1] last = {-1}, float e = {1e-6}> {
          s = Mul(x, x) m = ReduceMean(s, last) p = Add(m, e) r = Sqrt(p) y = Div(x, r) }""",
        {"x": 1000 * RANDOM.standard_normal((2, 64), np.float32)},
    ),
    "epsilon of a norm": (
        """g (float[2,2] x) => (float[2,2] y) <int64[1] last = {-1}, float e = {1e-12}> {
          n = ReduceL2(x, last) m = Max(n, e) y = Div(x, m) }""",
        {"x": np.array([[0, 0], [3, 4]], np.float32)},
    ),
    "late positions": (
        """g (int64[4] p) => (float[4] y) <float f = {0.37}> {
          c = Cast<to = 1>(p) a = Mul(c, f) y = Cos(a) }""",
        {"p": np.arange(9001, 9005)},
    ),
    "a row that sees no key": (
        """g (float[2,2] x, bool[2,2] seen) => (float[2,2] y) <float low = {-1e9}> {
          m = Where(seen, x, low) y = Softmax(m) }""",
        {"x": np.eye(2, dtype=np.float32), "seen": np.tri(2, k=-1, dtype=bool)},
    ),
    "a mean over many tokens": (
        """g (float[4096,2] x, int64[4096,1] keep) => (float[1,2] y) <int64[1] first = {0}> {
          k = Cast<to = 1>(keep) kept = Mul(x, k) s = ReduceSum(kept, first)
          n = ReduceSum(k, first) y = Div(s, n) }""",
        {"x": np.full((4096, 2), 20, np.float32), "keep": np.ones((4096, 1), np.int64)},
    ),
}


@pytest.mark.parametrize("name", BREAKS)
def test_what_float16_breaks_is_kept(name, tmp_path):
    text, feeds = BREAKS[name]
    model = parse(text)
    want = run(model, feeds)
    assert not error_of(want, run_with_rounding(all_in_float16(model), feeds)) < 0.1
    after, _ = convert(model, tmp_path, "to=fp16")
    assert error_of(want, run_with_rounding(after, feeds)) < MOST_ERROR["fp16"]


def test_what_overflows_on_the_feeds_is_kept(tmp_path):
    model = parse(
        """g (float[B,64] x) => (float[B,64] y) {
          a = MatMul(x, calm) b = MatMul(a, loud) c = MatMul(b, quiet) y = MatMul(c, last) }""",
        **{
            name: scale * RANDOM.standard_normal((64, 64))
            for name, scale in {"calm": 1, "loud": 1000, "quiet": 1e-3, "last": 0.1}.items()
        },
    )
    feeds = {"x": 4 * RANDOM.standard_normal((3, 64), np.float32)}
    np.savez(tmp_path / "feeds.npz", **feeds)
    want = run(model, feeds)
    blind, _ = apply(model, tmp_path, "--precision", "fp16")
    assert not error_of(want, run_with_rounding(blind, feeds)) < 0.1
    after, _ = apply(model, tmp_path, "--precision", "fp16", "--feeds", tmp_path / "feeds.npz")
    assert error_of(want, run_with_rounding(after, feeds)) < MOST_ERROR["fp16"]
    halves = {name for name, dtype in weight_types(after).items() if dtype == TensorProto.FLOAT16}
    assert halves == {"calm", "last"}


@pytest.mark.parametrize(("source", "dtype"), [("FLOAT", "FLOAT16"), ("BFLOAT16", "FLOAT")])
def test_only_a_model_of_the_given_types_is_converted(source, dtype, tmp_path):
    text = "g (float[B,64] x) => (float[B,64] y) { y = MatMul(x, w) }"
    model = parse(text, w=RANDOM.standard_normal((64, 64)))
    after, _ = convert(model, tmp_path, f"to=fp16,from=[{source}]")
    assert weight_types(after) == {"w": getattr(TensorProto, dtype)}


@pytest.mark.parametrize(("to", "number"), [("fp16", 7e4), ("bf16", 3.4e38)])
@pytest.mark.parametrize("place", [0, 400_000, 600 * 1024 - 1])
def test_one_number_out_of_range_keeps_its_weight(to, number, place, tmp_path):
    wild, tame = RANDOM.standard_normal((2, 600, 1024), np.float32)
    wild.flat[place], wild.flat[(place + 1) % wild.size] = number, -np.inf
    tame.flat[place] = np.inf
    text = """g (float[1,600] x) => (float[1,1024] a, float[1,1024] b) {
      a = MatMul(x, wild) b = MatMul(x, tame) }"""
    after, _ = convert(parse(text, wild=wild, tame=tame), tmp_path, f"to={to}")
    assert weight_types(after) == {"wild": TensorProto.FLOAT, "tame": HALVES[to]}


def test_a_merged_decoder_gets_one_type_for_the_caches_of_both_branches(tmp_path):
    def attention(key, value, result):
        return f"""t{result} = Transpose<perm = [0, 1, 3, 2]>({key})
          s{result} = MatMul(x, t{result}) p{result} = Softmax(s{result})
          {result} = MatMul(p{result}, {value})"""

    model = parse(
        f"""g (bool again, float[1,2,1,8] x, float[1,2,P,8] past, float[1,2,E,8] encoded)
            => (float[1,2,1,8] y, float[1,2,T,8] present) {{
          new = MatMul(x, w)
          y, present = If(again) <
            then_branch = later () => (float[1,2,1,8] sum, float[1,2,T,8] all) {{
              all = Concat<axis = 2>(past, new) {attention("all", "all", "own")}
              {attention("encoded", "encoded", "cross")} sum = Add(own, cross) }},
            else_branch = first () => (float[1,2,1,8] alone, float[1,2,T,8] only) {{
              only = Identity(new) {attention("only", "only", "alone")} }}>
        }}""",
        w=RANDOM.standard_normal((8, 8)) / 8,
    )
    after, _ = convert(model, tmp_path, "to=fp16")
    onnx.checker.check_model(after, full_check=True)
    ports = types_of([*after.graph.input, *after.graph.output])
    halves = [name for name, dtype in ports.items() if dtype == TensorProto.FLOAT16]
    assert halves == ["past", "encoded", "present"]
    assert len(nodes_of(after, "Cast")) == 2
    for again in (False, True):
        sizes = {"x": 1, "past": 3, "encoded": 5}
        feeds = {
            n: RANDOM.standard_normal((1, 2, size, 8), np.float32) for n, size in sizes.items()
        }
        feeds["again"] = np.array(again)
        assert error_of(run(model, feeds), run_with_rounding(after, feeds)) < MOST_ERROR["fp16"]


def test_what_is_left_undone_is_warned_of(tmp_path):
    model = parse(
        "g (float[1,64] x, float[64,64] w) => (float[1,64] y) { y = MatMul(x, w) }",
        w=np.eye(64),
    )
    _, report = convert(model, tmp_path, "exclude=[head*],exclude_ops=[Matmul]")
    for words in ('"head*"', '"Matmul"', "RemoveInitializerFromInputs"):
        assert any(words in warning for warning in report["warnings"]), words


def test_exact_refuses_16_bits(tmp_path):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Relu(x) }"), path := tmp_path / "m.onnx")
    flags = ("--surgeons", "ConvertPrecision", "--exact")
    assert "rounded" in graft("apply", path, "-o", tmp_path / "out.onnx", *flags, status=1).stderr


def test_verify_measures_the_whole_model(decoder, tmp_path):
    _, report = convert(decoder, tmp_path, "to=fp16", "--verify")
    assert report["checks"][0]["verdict"] in ("same", "approximate")
    assert 0 < report["checks"][0]["error"] < 0.05


def one_test_of_each_operator():
    chosen = {}
    for test in node_tests():
        if any(t.data_type == TensorProto.FLOAT for t in test.model.graph.initializer):
            node = test.model.graph.node[0]
            if len(test.model.graph.node) == 1 and not node.op_type.startswith("Random"):
                chosen.setdefault((node.op_type, len(node.input), len(node.output)), test)
    return chosen.values()


def test_every_operator_stays_valid_and_close(tmp_path):
    converted = 0
    for test in one_test_of_each_operator():
        model = onnx.ModelProto()
        model.CopyFrom(test.model)
        for value, array in zip(model.graph.output, test.expected, strict=True):
            value.type.CopyFrom(
                helper.make_tensor_type_proto(value.type.tensor_type.elem_type, array.shape)
            )
        try:
            onnx.checker.check_model(model, full_check=True)
            want = run(model, {})
        except Exception:  # ONNX Runtime lacks some operators, and its errors share no base class.
            continue
        after, _ = convert(model, tmp_path, "to=fp16,convert_io=none")
        onnx.checker.check_model(after, full_check=True)
        for name, got in run(after, {}).items():
            assert (got.dtype, got.shape) == (want[name].dtype, want[name].shape), test.name
            if got.dtype == np.float32:
                largest = np.abs(want[name][np.isfinite(want[name])]).max(initial=0)
                np.testing.assert_allclose(
                    got, want[name], 0, MOST_ERROR["fp16"] * largest, err_msg=test.name
                )
        converted += any(node.op_type == "Cast" for node in all_nodes(after))
    assert converted > 100
