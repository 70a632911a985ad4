"""ONNX's own node tests, through a plain copy, every profile and --onnx_standard."""

import functools
import json
import warnings

import numpy as np
import onnx
import onnx.reference
import onnx_graft
import pytest
from cases.case import check_model
from onnx.backend.test.case.node import collect_testcases
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from support import TOLERANCE, all_nodes, graft, run

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Some cases overflow on purpose.
    CASES = collect_testcases()

# bfloat16 has three bits fewer than float16.
TOLERANCES = TOLERANCE | {"bfloat16": (8e-2, 8e-2)}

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
        if want.dtype.name in TOLERANCES:
            rtol, atol = TOLERANCES[want.dtype.name]
            got, want = got.astype(float), want.astype(float)
            np.testing.assert_allclose(got, want, max(rtol, case.rtol), max(atol, case.atol))
        else:
            np.testing.assert_array_equal(got, want)


def on_runtime(model, feeds):
    return list(run(model, feeds).values())


def on_reference(model, feeds):
    return onnx.reference.ReferenceEvaluator(model).run(None, feeds)


def assert_expected_outputs(evaluate, model, case):
    names = [value.name for value in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        feeds = [np.asarray(x) if np.isscalar(x) else as_array(x) for x in inputs]
        assert_close(evaluate(model, dict(zip(names, feeds, strict=True))), [*outputs], case)


def gets_it_right(evaluate, case):
    try:
        assert_expected_outputs(evaluate, case.model, case)
    except Exception:  # A runtime's errors have no common base, and a wrong answer is no better.
        return False
    return True


def rewritten(model, request):
    """The result, in its exact form if it would change numbers by design, and the remarks."""
    try:
        result = onnx_graft.apply(model, **request)
    except onnx_graft.Error as error:
        # A lone causal Attention is fused, and then has no mask to take its lengths from.
        if request.get("execution_provider") == "qnn" and "attention_mask" in str(error):
            return model, []
        raise
    remarks = [r for s in result.report["models"][0]["surgeons"] for r in s["remarks"]]
    if any(remark["fidelity"] == "approximate" for remark in remarks):
        result = onnx_graft.apply(model, **request, exact=True)
    return result.model, remarks


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_model(case):
    assert onnx_graft.apply(case.model).model == case.model

    changed = {}
    for request in requests():
        result, remarks = rewritten(case.model, request)
        if result != case.model:
            # DirectML has an RMS norm only under the runtime's own name, which the checker refuses.
            if request.get("execution_provider") == "dml":
                check_model(result, full=False)
            else:
                onnx.checker.check_model(result)
            changed.setdefault(result.SerializeToString(), (request, result, remarks))
    if not changed:
        return
    judge = next((j for j in (on_runtime, on_reference) if gets_it_right(j, case)), None)
    if not judge:
        pytest.skip("not run: neither ONNX Runtime nor the reference gets the original right")
    for request, result, remarks in changed.values():
        print(request)
        # The reference has none of ONNX Runtime's own operators.
        if judge is on_reference and any(node.domain for node in all_nodes(result)):
            continue
        try:
            assert_expected_outputs(judge, result, case)
        except InvalidArgument as refusal:
            # The kernel may refuse these inputs only if the report warned of it.
            if "batch_size must be 1" not in str(refusal) or not any(
                remark["code"] == "continued-prompt-batch" for remark in remarks
            ):
                raise
