"""Python programs that were written against the release."""

import importlib.util

import numpy as np
import onnx
import onnx_graft
import pytest
from stored_files import DECODER, GQA, STORED, make_package, stored_json
from support import graft, links_the_library, nodes_of, python

pytestmark = links_the_library


def parsed(path):
    return onnx.parser.parse_model(path.read_text())


def applied(result):
    return {s["name"]: s["applied"] for s in result.report["models"][0]["surgeons"]}


def test_apply_with_every_argument(tmp_path):
    totals = []
    result = onnx_graft.apply(
        model=DECODER,
        output=tmp_path / "out.onnx",
        surgeons=(),
        config=None,
        execution_provider="cpu",
        device="cpu",
        rules=(),
        components=(),
        onnx_standard=False,
        fixed_dims={"batch": 2},
        padding="any",
        exact=True,
        strict=True,
        verify=True,
        explain=True,
        dry_run=False,
        reuse_weights=False,
        progress=lambda done, total: totals.append(total),
    )
    assert isinstance(result, onnx_graft.Result)
    assert result.path == tmp_path / "out.onnx"
    assert len(nodes_of(result.model, "GroupQueryAttention")) == 1
    assert result.model.graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
    assert result.report["models"][0]["checks"][0]["verdict"] == "same"
    assert "AttentionToGroupQueryAttention" in str(result)
    assert totals[-1] > 0

    lowered = onnx_graft.apply(result.model, onnx_standard=True)
    assert lowered.path is None
    assert {node.domain for node in lowered.model.graph.node} == {""}


@pytest.mark.parametrize(
    "request_",
    [
        {"surgeons": "AttentionToGroupQueryAttention(padding=right),FuseSkipRMSNormalization"},
        {
            "surgeons": [
                {"surgeon": "AttentionToGroupQueryAttention", "padding": "right"},
                "FuseSkipRMSNormalization",
            ]
        },
        {"config": STORED / "surgeries.json"},
        {"config": stored_json("surgeries.json")},
        {"config": {"type": "GraphSurgeries", "surgeries": stored_json("surgeries.json")}},
    ],
)
def test_each_way_to_ask_for_surgeons(request_):
    result = onnx_graft.apply(str(DECODER), dry_run=True, **request_)
    assert applied(result)["AttentionToGroupQueryAttention"] == 1
    assert applied(result)["FuseSkipRMSNormalization"] == 1


def test_a_package(tmp_path):
    source, target = make_package(tmp_path / "in"), tmp_path / "out"
    onnx_graft.apply(source, target, execution_provider="cpu", components=["other"])
    sections = onnx_graft.inspect(model=target, other=None)
    assert GQA in sections["other/operators"]
    assert GQA not in sections["decoder/operators"]


def test_rules_with_a_condition():
    matches = []

    def condition(match):
        matches.append(match)
        if match.surgeon == "Linear":
            raise onnx_graft.Decline("too rough")
        return True

    path, model = STORED / "rules.onnxtxt", STORED / "for_rules.onnxtxt"
    for rules in (
        onnx_graft.Rules.read(path=path, where=condition),
        [onnx_graft.Rules(source=path.read_text(), where=condition, origin="mine")],
    ):
        result = onnx_graft.apply(model, rules=rules)
        assert applied(result) == {"Scaled": 1, "Positive": 1, "Linear": 0}
        assert result.report["models"][0]["surgeons"][2]["declines"][0]["message"] == "too rough"
    assert applied(onnx_graft.apply(model, rules=path))["Linear"] == 1

    scaled, positive = (next(m for m in matches if m.surgeon == s) for s in ("Scaled", "Positive"))
    assert isinstance(scaled, onnx_graft.Match)
    assert (scaled.attributes["factor"], scaled.sizes["K"]) == (0.125, 8)
    a = scaled.values["a"]
    assert isinstance(a, onnx_graft.Value)
    assert (a.name, a.dtype, a.shape, a.is_constant) == ("q", "float", ("B", 8), False)
    assert positive["top"].is_constant
    assert positive["top"].elements() == [6]


def test_verify(tmp_path):
    same = onnx_graft.verify(
        before=DECODER, after=STORED / "fused.onnxtxt", feeds=None, execution_provider="cpu"
    )
    assert isinstance(same, onnx_graft.Verification)
    assert same
    assert (same.verdict, same.passed, same.exit_status) == ("same", True, 0)
    assert (same.problem, same.divergence, same.components) == ("", None, {})
    assert "batch = 2" in same.notes[0]
    assert same.worst in same.comparisons
    assert same.worst.agrees
    assert same.worst.error <= same.worst.tolerance
    omitted = {omission.scenario: omission for omission in same.left_out}["left padding"]
    assert (omitted.reason, omitted.by_assumption) == ("assumes right-padding", True)

    before = parsed(STORED / "for_rules.onnxtxt")
    after = parsed(STORED / "for_rules.onnxtxt")
    after.graph.node[-1].op_type = "Cos"
    feeds = {"q": np.ones((1, 8), np.float32)}
    np.savez(tmp_path / "feeds.npz", **feeds)
    for given in (feeds, [tmp_path / "feeds.npz"]):
        different = onnx_graft.verify(before, after, feeds=given)
        assert not different
        assert (different.verdict, different.exit_status) == ("different", 3)
        assert (different.worst.output, different.divergence) == ("y", "y")
        assert different.worst.scenario in different.problem
        assert different.problem in str(different)


def test_inspect_and_surgeons():
    assert onnx_graft.inspect(parsed(DECODER))["inputs"]["input_ids"] == "int64[batch,new]"
    assert GQA in onnx_graft.inspect(DECODER, STORED / "fused.onnxtxt")["operators"]
    listed = {surgeon["name"]: surgeon for surgeon in onnx_graft.surgeons()}
    assert listed["FuseGelu"].keys() >= {"name", "aliases", "summary", "options", "declines"}


def test_exceptions(tmp_path):
    with pytest.raises(onnx_graft.UsageError) as usage:
        onnx_graft.apply(DECODER, surgeons="FuseGel")
    assert isinstance(usage.value, ValueError)
    assert "FuseGel" in usage.value.message
    assert "FuseGelu" in usage.value.hint
    with pytest.raises(onnx_graft.Error, match="missing"):
        onnx_graft.inspect(tmp_path / "missing.onnx")
    wrong = onnx_graft.Rules(
        '<domain: "pattern"> Wrong (x) => (y) { y = Sin(x) }'
        '<domain: "replacement"> Wrong (x) => (y) { y = Cos(x) }'
    )
    with pytest.raises(onnx_graft.VerificationFailed):
        onnx_graft.apply(STORED / "for_rules.onnxtxt", rules=wrong, verify=True)
    for name in ("UsageError", "VerificationFailed", "VerificationNotRun"):
        assert issubclass(getattr(onnx_graft, name), onnx_graft.Error)
    assert onnx_graft.Error(message="what", hint="how").hint == "how"


def test_capture_accepts_its_arguments(tmp_path, monkeypatch):
    """With no exporter to find, it checks them all and then stops."""
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(onnx_graft.Error, match=r"onnx-graft\[capture\]"):
        onnx_graft.capture(
            model=tmp_path / "checkpoint",
            output=tmp_path / "out",
            precision="fp32",
            trust_remote_code=False,
            verify=True,
            execution_provider="cpu",
        )


def test_the_package_runs_as_the_command():
    assert python("-m", "onnx_graft", "inspect", DECODER).stdout == graft("inspect", DECODER).stdout
