import copy
import functools
import json
from pathlib import Path

import onnx
import onnx.reference
import pytest
from case import Case
from render import render
from support import all_nodes, apply, assert_same, graft, run

HERE = Path(__file__).parent
PATHS = sorted(HERE.glob("*/*.onnxtxt"))

# The engine's own checks, which any surgeon can meet.
ENGINE_CODES = {"crosses-graphs", "cycle", "dtype", "extra-input", "extra-output", "graph-output"}
ENGINE_CODES |= {"no-kernel", "not-exact", "opset", "type-mismatch", "unknown-attribute"}


@functools.cache
def surgeons():
    return {s["name"]: s for s in json.loads(graft("list", "--json").stdout)["surgeons"]}


def check_model(model, full):
    """ONNX Runtime keeps a few operators in the default domain, where the checker refuses them."""
    model = copy.deepcopy(model)
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    foreign = {"SimplifiedLayerNormalization", *(["LayerNormalization"] if opset < 17 else [])}
    for node in all_nodes(model):
        if not node.domain and node.op_type in foreign:
            node.domain = "runtime"
    model.opset_import.add(domain="runtime", version=1)
    onnx.checker.check_model(model, full_check=full)


def passes_checker(model, full):
    try:
        check_model(model, full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


def check_report(case, report):
    declines = [(s["name"], d) for s in report["surgeons"] for d in s["declines"]]
    found = sorted(f"{d['code']} at {d['site']}" for _, d in declines)
    assert found == sorted(case.all("declines")), [d["message"] for _, d in declines]
    for name, decline in declines:
        assert decline["code"] in {*surgeons()[name]["declines"], *ENGINE_CODES}
    remarks = {r["code"] for s in report["surgeons"] for r in s["remarks"]}
    assert remarks == set(case.get("remarks").split())


def compare_numbers(case, before, after):
    for feeds in case.feed_sets(before, after):
        if case.get("judge") == "reference":
            judge = onnx.reference.ReferenceEvaluator(before)
            expected = dict(zip(judge.output_names, judge.run(None, feeds), strict=True))
        else:
            expected = run(before, feeds)
        actual = run(after, feeds)
        if "interface" in case.get("remarks").split():
            common = [name for name in expected if name in actual]
            assert common, "no output is left to compare"
            expected, actual = (
                {name: side[name] for name in common} for side in (expected, actual)
            )
        assert_same(expected, actual, feeds.get("attention_mask"))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_case(path, tmp_path, request):
    case = Case(path)
    before = case.model()
    if case.get("fails"):
        onnx.save(before, tmp_path / "in.onnx")
        done = graft(
            "apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", *case.flags(), status=1
        )
        assert case.get("fails") in done.stderr
        assert not (tmp_path / "out.onnx").exists()
        return

    after, report = apply(before, tmp_path, *case.flags())
    lines = [] if after == before else render(after, before)
    if request.config.getoption("--update-cases"):
        case.store_result(lines)
    assert lines == case.result
    check_report(case, report)
    if after == before:
        return

    for full in (False, True):
        if passes_checker(before, full):
            check_model(after, full)
    if not case.get("once"):
        again, _ = apply(after, tmp_path / "again", *case.flags())
        assert again == after, "a second run changes it"
    if case.get("not_run"):
        pytest.skip(f"not run: {case.get('not_run')}")
    compare_numbers(case, before, after)


@pytest.mark.parametrize("name", surgeons())
def test_surgeon_has_an_example_and_a_case_for_each_decline(name):
    cases = [Case(path) for path in PATHS if path.parent.name == name]
    assert any(case.path.stem == "example" and case.result for case in cases)
    covered = {line.split()[0] for case in cases for line in case.all("declines")}
    assert set(surgeons()[name]["declines"]) <= covered
