"""The evaluator of src/ops, through FoldConstants, against ONNX's node tests and ONNX Runtime."""

import os
import re

import numpy as np
import onnx
import pytest
from node_tests import as_array, fold_each, node_tests
from onnx import helper, numpy_helper
from support import ROOT, TOLERANCE, run

TABLE = (ROOT / "src/ops/operator_table.cc").read_text()
ROWS = dict(re.findall(r'^ +\{"(\w+)", (\w+)', TABLE, re.MULTILINE))
# The analysis knows these three without a row.
EVALUATED = {name for name, trait in ROWS.items() if trait != "random"}
EVALUATED |= {"Constant", "Shape", "Size"}

# The node tests of those operators that are not folded, and why.
LEFT = {
    r"cast.*_to_FLOAT8E.M.FNUZ": "opsets differ on what an infinity becomes",
    r"cast.*FLOAT(16)?_to_U?INT[24]": "runtimes round in different ways",
    r"cast_e8m0_FLOAT(16)?_to": "0 is out of the type's range",
    r"equal_string": "strings are not read",
    r"mod_float_edge_cases_fmod_0": "a NaN is an operand",
    r"pad_negative_pads|negative_pad_": "runtimes differ on whether they crop or pad first",
    r"reduce_max_empty_set_bool": "only floats have an agreed maximum of nothing",
    r"resize_downsample_scales_.*_align_corners": "runtimes differ on a fractional size",
    r"resize_tf_crop_and_resize|resize_.*_not_(larger|smaller)": "not implemented",
    r"scatter.*_mean": "not implemented",
    r"test_tile$": "the model would grow",
}
# These expect more precision than their own Log of a sum has.
BEYOND_THEIR_GRAPH = r"logsoftmax_small_log_probability.*_expanded"

NEWEST_RUNTIME_OPSET = 24

# bfloat16 has three bits fewer than float16.
TOLERANCES = TOLERANCE | {"bfloat16": (8e-2, 8e-2)}


def operator_of(model):
    nodes = model.graph.node
    return nodes[0].op_type if len(nodes) == 1 and not nodes[0].domain else None


def assert_outputs(actual, expected, name, tolerance_of):
    for got, want in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if want.dtype.name in TOLERANCES:
            rtol, atol = tolerance_of(want.dtype.name)
            np.testing.assert_allclose(
                got.astype(float), want.astype(float), rtol, atol, err_msg=name
            )
        elif "float" in want.dtype.name:
            np.testing.assert_array_equal(got.astype(float), want.astype(float), name)
        else:
            np.testing.assert_array_equal(got, want, name)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    tests = node_tests()
    folded = fold_each([test.model for test in tests], tmp_path_factory.mktemp("node_tests"))
    return list(zip(tests, folded, strict=True))


def test_whatever_is_folded_has_the_expected_outputs(outcomes):
    for test, outputs in outcomes:
        if outputs is None or re.search(BEYOND_THEIR_GRAPH, test.name):
            continue

        # The expected outputs of 16-bit floats were rounded at every step, and graft rounds once.
        def tolerance_of(dtype, test=test):
            return TOLERANCES[dtype] if "16" in dtype else (test.rtol, test.atol)

        assert_outputs(outputs, test.expected, test.name, tolerance_of)


def test_every_operator_of_the_table_is_folded_in_its_node_tests(outcomes):
    own = [(test, outputs) for test, outputs in outcomes if operator_of(test.model) in EVALUATED]
    folded = {operator_of(test.model) for test, outputs in own if outputs is not None}
    assert folded == EVALUATED
    assert len(folded) >= 128

    left = [test.name for test, outputs in own if outputs is None]
    assert [name for name in left if not any(re.search(p, name) for p in LEFT)] == []
    assert [p for p in LEFT if not any(re.search(p, name) for name in left)] == []


def varied_tensor(array, rng):
    """Other elements, or another shape."""
    if array.ndim and rng.random() < 0.3:
        axis = rng.integers(array.ndim)
        return array.take(range(rng.integers(min(array.shape[axis], 3) + 1)), axis)
    if rng.random() < 0.1:
        return array[None]
    array = array.copy()
    if array.dtype.kind == "f":
        choices = [0, -0.0, 0.5, -1.5, 2.5, 1, -1, 3, np.inf, -np.inf, np.nan]
    elif array.dtype.kind in "iu":
        limits = np.iinfo(array.dtype)
        choices = [n for n in (*range(-4, 6), limits.min, limits.max) if n >= limits.min]
    else:
        return array
    for place in rng.integers(array.size, size=rng.integers(1, 3)) if array.size else ():
        array.flat[place] = choices[rng.integers(len(choices))]
    return array


def varied(original, rng):
    """The model with one or two of its constants, attributes and opset changed, valid or not."""
    model = onnx.ModelProto()
    model.CopyFrom(original)
    node, opset = model.graph.node[0], model.opset_import[0]
    opset.version = min(opset.version, NEWEST_RUNTIME_OPSET)
    model.ir_version = min(model.ir_version, 11)
    for kind in rng.integers(4, size=rng.integers(1, 3)):
        schema = onnx.defs.get_schema(node.op_type)
        numbers = [name for name, a in sorted(schema.attributes.items()) if a.type.name == "INT"]
        if kind == 0:
            opset.version = int(rng.choice([7, 9, 10, 11, 12, 13, 17, 18]))
        elif kind == 1 and numbers:
            name = str(rng.choice(numbers))
            is_count = name in ("axis", "k", "p", "blocksize", "batch_dims", "start", "end")
            if name in ("to", "dtype", "stash_type", "num_outputs"):
                continue
            kept = [attribute for attribute in node.attribute if attribute.name != name]
            kept.append(
                helper.make_attribute(name, int(rng.integers(*((-3, 4) if is_count else (0, 2)))))
            )
            del node.attribute[:]
            node.attribute.extend(kept)
        elif model.graph.initializer:
            tensor = model.graph.initializer[rng.integers(len(model.graph.initializer))]
            tensor.CopyFrom(
                numpy_helper.from_array(varied_tensor(as_array(tensor), rng), tensor.name)
            )
    return model


def count_agreements(models, folder):
    """Require the runtime's outputs of each model that is folded and that the runtime can run."""
    compared = 0
    for model, outputs in zip(models, fold_each(models, folder), strict=True):
        if outputs is None:
            continue
        try:
            expected = list(run(model, {}).values())
        except Exception:  # The runtime's errors have no common base.
            continue
        assert_outputs(outputs, expected, onnx.printer.to_text(model), TOLERANCES.get)
        compared += 1
    return compared


def has_numpy_types(test):
    arrays = [*map(as_array, test.model.graph.initializer), *test.expected]
    return all(array.dtype.isbuiltin == 1 and array.dtype.kind in "fiub" for array in arrays)


@pytest.fixture
def rng():
    return np.random.default_rng(int(os.environ.get("GRAFT_SEED", "0")))


def test_varied_node_tests_agree_with_the_runtime(rng, tmp_path):
    tests = [t for t in node_tests() if operator_of(t.model) in EVALUATED and has_numpy_types(t)]
    models = [varied(test.model, rng) for test in tests for _ in range(4)]
    assert count_agreements(models, tmp_path) > len(models) / 3


def drawn_resize(rng):
    opset = int(rng.choice([10, 11, 13, 19]))
    attributes = {"mode": str(rng.choice(["nearest", "linear", "cubic"]))}
    if opset > 10:
        places = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
        places += ["half_pixel_symmetric"] if opset == 19 else []
        roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
        attributes["coordinate_transformation_mode"] = str(rng.choice(places))
        attributes["nearest_mode"] = str(rng.choice(roundings))
        attributes["exclude_outside"] = int(attributes["mode"] == "cubic" and rng.integers(2))
    if opset == 19:
        attributes["antialias"] = int(attributes["mode"] != "nearest" and rng.integers(2))
    constants = {
        "x": rng.random((1, 2, *rng.integers(1, 9, 2)), np.float32),
        "empty": np.zeros(0, np.float32),
        "scales": np.float32([1, 1, *rng.choice([0.3, 0.5, 0.75, 1, 1.5, 1.7, 2, 3], 2)]),
        "sizes": np.int64([1, 2, *rng.integers(1, 12, 2)]),
    }
    inputs = ["x", "scales"]
    if opset > 10:
        unused = "empty" if opset == 11 else ""
        inputs = ["x", unused, *(["scales"] if rng.integers(2) else [unused, "sizes"])]
    graph = helper.make_graph(
        [helper.make_node("Resize", inputs, ["y"], **attributes)],
        "resize",
        [],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(a, name) for name, a in constants.items() if name in inputs],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def test_drawn_resizes_agree_with_the_runtime(rng, tmp_path):
    models = [drawn_resize(rng) for _ in range(600)]
    assert count_agreements(models, tmp_path) > len(models) / 2


OPERANDS = """
    float[2,3] m = {1, 2, 3, 4, 5, 6}, float[0] none = {}, float[1,1,1,5] image = {1, 2, 3, 4, 5},
    int64 zero = {0}, int64 two = {2}, int64 back = {-1}, int64 least = {-9223372036854775808},
    int64 most = {9223372036854775807}, int64[1] first = {0}, int64[1] far = {3},
    int64[2] vast = {4294967296, 4294967296}, int64[1,2] cell = {2, 0}, uint8 nine = {9},
    int64[4] wide = {0, 3, 0, 0}, int64[4] endless = {0, 9223372036854775807, 0, 1},
    uint64 high = {18446744073709551615}, uint64 low = {1}, float tenth = {0.1}, float ten = {10},
    float[4] same_size = {1, 1, 1, 1.1}, float[2] off_on = {0, 1}
"""


@pytest.mark.parametrize(
    "node",
    [
        "y = Gather(m, far)",
        "y = Gather(none, first)",
        "y = Gather<axis = 2>(m, first)",
        "y = GatherND(m, cell)",
        "y = GatherND<batch_dims = -1>(m, cell)",
        "y = GatherElements(m, first)",
        "y = ScatterND(m, cell, m)",
        "y = Tile(m, vast)",
        "y = Tile(m, first)",
        "y = Expand(m, vast)",
        "y = ConstantOfShape(vast)",
        "y = Reshape(none, vast)",
        'y = Pad<mode = "reflect">(m, wide)',
        "y = Pad(m, endless)",
        "y = Pad(m, first)",
        "y = OneHot(first, most, off_on)",
        "y = OneHot(first, zero, off_on)",
        "y = Range(least, most, two)",
        "y = Range(zero, two, zero)",
        "y = Range(tenth, ten, tenth)",
        "y = Div(least, back)",
        "y = Mod(two, zero)",
        "y = Mod(ten, tenth)",
        "y = Pow(two, back)",
        "y = Pow(most, two)",
        'y = BitShift<direction = "LEFT">(nine, nine)',
        "y = Less(high, low)",
        "y = Add(m, off_on)",
        "y = Add(ten, two)",
        "y = Add(m)",
        "y = Clip(m, m)",
        "y = MatMul(m, m)",
        "y = MatMul(ten, ten)",
        "y = Gemm(m, m)",
        'y = Einsum<equation = "ii">(m)',
        'y = Einsum<equation = "ij,jk->ik">(m)',
        'y = Einsum<equation = "ij->jj">(m)',
        "y = CumSum(m, two)",
        "y = ReduceMean(none)",
        "y = ReduceProd(vast)",
        "y = ArgMax(none)",
        "y = Softmax(ten)",
        "y, z = TopK<axis = 0>(m, far)",
        "y = DepthToSpace<blocksize = 0>(image)",
        "y = Trilu(off_on)",
        'y = Resize(image, "", same_size)',
        'y = Resize(image, "", off_on)',
    ],
)
def test_what_is_undefined_disputed_or_an_error_is_left(node, tmp_path):
    header = '<ir_version: 10, opset_import: ["" : 18]>'
    models = [
        onnx.parser.parse_model(f"{header} main () => (y) <{OPERANDS}> {{ {body} }}")
        for body in (node, "y = Gather(m, first)")
    ]
    declined, sound = fold_each(models, tmp_path)
    assert declined is None
    assert sound[0].tolist() == [[1, 2, 3]]
