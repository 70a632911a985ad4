"""ONNX's own node tests, through a plain copy, every profile and --onnx_standard."""

import functools
import json
import warnings

import numpy as np
import onnx
import onnx_graft
import pytest
from onnx.backend.test.case.node import collect_testcases
from support import TOLERANCE, graft, run

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    CASES = collect_testcases()

LOWERINGS = "DecomposeAttention,DecomposeOnnxRotaryEmbedding,TensorScatterToScatterND"
LOWERINGS += ",Rank4RMSNormToRank3,ClipToMinMax"


@functools.cache
def requests():
    """One for each list of surgeons that a target has."""
    profiles = {}
    for target in json.loads(graft("list", "--json").stdout)["targets"]:
        if target["surgeons"]:
            where = {key: target[key] for key in ("execution_provider", "device")}
            profiles.setdefault(json.dumps(target["surgeons"]), where)
    return [*profiles.values(), {"onnx_standard": True}, {"surgeons": LOWERINGS}]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_close(got, want, case):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            assert_close(*pair, case)
    elif want is None:
        assert got is None
    else:
        want = np.asarray(as_array(want))
        assert got.shape == want.shape
        if want.dtype.name in TOLERANCE:
            rtol, atol = TOLERANCE[want.dtype.name]
            np.testing.assert_allclose(got, want, max(rtol, case.rtol), max(atol, case.atol))
        else:
            np.testing.assert_array_equal(got, want)


def assert_expected_outputs(model, case):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feeds = [np.asarray(x) if np.isscalar(x) else as_array(x) for x in inputs]
        assert_close(
            list(run(model, dict(zip(names, feeds, strict=True))).values()), [*outputs], case
        )


def runtime_gets_it_right(case):
    try:
        assert_expected_outputs(case.model, case)
    except Exception:  # Its errors have no common base, and a wrong answer is no better.
        return False
    return True


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_model(case):
    assert onnx_graft.apply(case.model).model == case.model

    changed = {}
    for request in requests():
        result = onnx_graft.apply(case.model, **request).model
        if result != case.model:
            onnx.checker.check_model(result)
            changed.setdefault(result.SerializeToString(), (request, result))
    if changed and not runtime_gets_it_right(case):
        pytest.skip("not run: ONNX Runtime does not give the expected outputs for the original")
    for request, result in changed.values():
        print(request)
        assert_expected_outputs(result, case)
