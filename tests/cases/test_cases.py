import functools
import json

import onnx
import onnx.reference
import pytest
from case import CASES, Case, as_promised, check_model, passes_checker
from render import render
from support import apply, assert_same, graft, run

# The engine's own checks, which any surgeon can meet.
ENGINE_CODES = {"crosses-graphs", "cycle", "dtype", "extra-input", "extra-output", "graph-output"}
ENGINE_CODES |= {"no-kernel", "not-exact", "opset", "type-mismatch", "unknown-attribute"}
ENGINE_CODES |= {"unclear-flag"}


@functools.cache
def surgeons():
    return {s["name"]: s for s in json.loads(graft("list", "--json").stdout)["surgeons"]}


def check_report(case, report):
    declines = [(s["name"], d) for s in report["surgeons"] for d in s["declines"]]
    found = sorted(f"{d['code']} at {d['site']}" for _, d in declines)
    assert found == sorted(case.all("declines")), [d["message"] for _, d in declines]
    for name, decline in declines:
        assert decline["code"] in {*surgeons()[name]["declines"], *ENGINE_CODES}
    remarks = {r["code"] for s in report["surgeons"] for r in s["remarks"]}
    assert remarks == set(case.get("remarks").split())


def compare_numbers(case, before, after, report):
    for feeds in case.feed_sets(before, after):
        if case.get("judge") == "reference":
            judge = onnx.reference.ReferenceEvaluator(before)
            expected = dict(zip(judge.output_names, judge.run(None, feeds), strict=True))
        else:
            expected = as_promised(run(before, feeds), feeds, report)
        actual = run(after, case.feeds_of_result(after, feeds))
        expected, actual = case.at_precision(expected), case.at_precision(actual)
        if "interface" in case.get("remarks").split():
            common = [name for name in expected if name in actual]
            assert common, "no output is left to compare"
            expected, actual = (
                {name: side[name] for name in common} for side in (expected, actual)
            )
        assert_same(expected, actual, case.ignored_padding(feeds))


@pytest.mark.parametrize("path", CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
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
    compare_numbers(case, before, after, report)


@pytest.mark.parametrize("name", surgeons())
def test_surgeon_has_an_example_and_a_case_for_each_decline(name):
    cases = [Case(path) for path in CASES if path.parent.name == name]
    assert any(case.path.stem == "example" and case.result for case in cases)
    covered = {line.split()[0] for case in cases for line in case.all("declines")}
    assert set(surgeons()[name]["declines"]) <= covered
