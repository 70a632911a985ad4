"""Every built-in surgeon goes through the engine, and so meets its guards and `--verify`."""

import re
from collections import Counter

import onnx
import pytest
from case import CASES, Case
from support import ROOT, all_nodes, apply, graft

EXAMPLES = {path.parent.name: path for path in CASES if path.stem == "example"}

# What these do is right whatever the operators mean.
RESTRUCTURING = {
    *("AddIntermediateTensorsToOutputs", "ExposeOutputs", "FixDimensions", "ReorderInputs"),
    *("RenameInputDims", "RenameInputs", "RenameOutputDims", "RenameOutputs"),
    *("RemoveAllTensorValueShapes", "RemoveShapes", "RemoveInitializerFromInputs"),
    *("DeduplicateInitializers", "DeduplicateNodes", "DeduplicateSubgraphInitializers"),
    *("Extract", "InlineModelLocalFunctions", "RemoveDeadCode"),
}


def test_no_surgeon_changes_the_graph_itself():
    direct = re.compile(r"[.>]changed\(|const_cast|writable\(")
    sources = sorted((ROOT / "src" / "surgeons").rglob("*.cc"))
    assert sources
    assert [path.name for path in sources if direct.search(path.read_text())] == []


@pytest.mark.parametrize("name", sorted(EXAMPLES.keys() - RESTRUCTURING))
def test_nothing_is_rewritten_in_an_unknown_opset(name, tmp_path):
    case = Case(EXAMPLES[name])
    before = case.model()
    del before.opset_import[:]
    before.opset_import.add(version=99)
    before.opset_import.extend(entry for entry in case.model().opset_import if entry.domain)
    onnx.save(before, source := tmp_path / "in.onnx")
    done = graft("apply", source, "-o", target := tmp_path / "out.onnx", *case.flags(), status=None)
    if done.returncode == 0:
        assert onnx.load(target) == before
    else:  # A surgeon that is pointed at one place fails where others decline.
        assert (done.returncode, target.exists()) == (1, False)
        assert "opset 99" in done.stderr


@pytest.mark.parametrize("name", sorted(RESTRUCTURING))
def test_restructuring_is_done_in_an_unknown_opset(name, tmp_path):
    case = Case(EXAMPLES[name])
    known, _ = apply(case.model(), tmp_path / "known", *case.flags())
    before = case.model()
    for holder in (before, *before.functions):
        for entry in holder.opset_import:
            entry.version = entry.version if entry.domain else 99
    after, report = apply(before, tmp_path, *case.flags())
    assert report["surgeons"][-1]["applied"] > 0
    operators = [Counter(node.op_type for node in all_nodes(model)) for model in (known, after)]
    assert operators[0] == operators[1]


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("AttentionMaskToSequenceLengths/example", "same"),
        ("DeduplicateInitializers/example", "same"),
        ("InlineModelLocalFunctions/in_and_around_branches", "same"),
        ("RemoveRopeMultiCache/large", "same"),
        ("ReplaceAttentionMaskValue/example", "approximate"),
    ],
)
def test_a_model_wide_edit_has_a_region(name, verdict, tmp_path):
    case = Case(ROOT / "tests" / "cases" / f"{name}.onnxtxt")
    _, report = apply(case.model(), tmp_path, *case.flags(), "--verify")
    regions = [c for c in report["checks"][1:] if "no region" not in c.get("message", "")]
    assert {check["verdict"] for check in regions} == {verdict}
