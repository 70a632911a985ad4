"""What Simplify promises of any model. GRAFT_GRAPHS is how many random ones are tried."""

import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from random_graphs import random_model
from support import ROOT, all_nodes, apply, run

SIMPLIFY = ("--surgeons", "Simplify")


def count_nodes(model):
    return len(list(all_nodes(model)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAFT_GRAPHS", "100"))))
def test_a_random_graph_stays_valid_and_the_same_and_does_not_grow(seed, tmp_path):
    before, feeds = random_model(seed)
    after, _ = apply(before, tmp_path, *SIMPLIFY)

    onnx.checker.check_model(after, full_check=True)
    assert after.opset_import == before.opset_import
    assert count_nodes(after) <= count_nodes(before)
    expected, actual = run(before, feeds), run(after, feeds)
    assert list(actual) == list(expected)
    for name, want in expected.items():
        # Sums of large terms cancel, so an error is judged by the size of the whole result.
        scale = max(np.abs(want).max(), 1)
        np.testing.assert_allclose(actual[name], want, rtol=0, atol=1e-4 * scale, strict=True)
    again, _ = apply(after, tmp_path / "again", *SIMPLIFY)
    assert again == after


def test_a_weight_that_two_nodes_scale_alike_is_stored_once(tmp_path):
    case = ROOT / "tests" / "cases" / "FoldIntoConvolutions" / "shared_alike.onnxtxt"
    before = onnx.parser.parse_model(case.read_text())
    del before.graph.input[2]
    weight = np.random.default_rng(0).standard_normal((2, 8, 8), np.float32)
    before.graph.initializer.append(numpy_helper.from_array(weight, "w"))

    after, _ = apply(before, tmp_path, "--surgeons", "FoldIntoConvolutions")

    assert [node.op_type for node in after.graph.node] == ["Conv", "Conv"]
    assert [list(tensor.dims) for tensor in after.graph.initializer].count([2, 8, 8]) == 1


def test_initializers_that_callers_may_override_are_kept_and_named(tmp_path):
    weight = numpy_helper.from_array(np.ones((2, 3), np.float32), "w")
    graph = helper.make_graph(
        [helper.make_node("Transpose", ["w"], ["y"])],
        "main",
        [helper.make_tensor_value_info("w", TensorProto.FLOAT, [2, 3])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [3, 2])],
        [weight],
    )
    before = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])

    after, report = apply(before, tmp_path, *SIMPLIFY)

    assert after == before
    advice = report["warnings"][0].split()[-1]
    assert count_nodes(apply(before, tmp_path / "advised", "--surgeons", advice)[0]) == 0
