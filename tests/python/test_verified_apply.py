"""`graft apply --verify`."""

import os
import shlex

import numpy as np
import onnx
import pytest
from planted_models import decoder, model_from
from support import apply, graft, make_decoder

NORM = """(float[B,S,8] x, float[B,S,8] s, float[8] g) => (float[B,S,8] y)
  { t = Add(x, s) [norm] y = LayerNormalization(t, g) }"""
CAUSAL = "q_num_heads = 2, kv_num_heads = 1, scale = 0.3, softcap = 0.0, is_causal = 1"
ATTENTION = (
    f"(q, k, v, m, a, b) => (y, c, d) {{{{ y, c, d = Attention<{CAUSAL}>(q, k, v, {{}}, a, b) }}}}"
)

# A model, a pattern, a wrong replacement, and how the message starts.
WRONG_RULES = {
    "default epsilon": (
        model_from(NORM),
        "(x, s, g) => (y) { t = Add(x, s) y = LayerNormalization(t, g) }",
        "(x, s, g) => (y) { y = com.microsoft.SkipLayerNormalization(x, s, g) }",
        'Wrong at "norm" computes something else: in small values, "y" is off by',
    ),
    "tanh for erf": (
        decoder(),
        "(x) => (y) { y = Gelu(x) }",
        "(x) => (y) { y = com.microsoft.FastGelu(x) }",
        'Wrong at "g0" computes something else: in one row',
    ),
    "dropped mask": (
        decoder(window=None),
        ATTENTION.format("m"),
        ATTENTION.format('""'),
        'Wrong at "a0" computes something else: in right padding',
    ),
}


def apply_rule(folder, model, pattern, replacement, status, **environment):
    rules = f'<domain: "pattern"> Wrong {pattern}\n<domain: "replacement"> Wrong {replacement}'
    (folder / "rules.onnxtxt").write_text(rules)
    onnx.save(model, folder / "in.onnx")
    (folder / "scratch").mkdir()
    done = graft(
        *("apply", folder / "in.onnx", "-o", folder / "out.onnx"),
        *("--rules", folder / "rules.onnxtxt", "--verify"),
        status=status,
        env=os.environ | {"TMPDIR": str(folder / "scratch")} | environment,
    )
    assert not (folder / "out.onnx").exists()
    return done.stderr


@pytest.mark.parametrize("mistake", WRONG_RULES)
def test_a_wrong_rule_writes_nothing_and_leaves_a_reproduction(mistake, tmp_path):
    from onnx_graft._verify import verify

    model, pattern, replacement, message = WRONG_RULES[mistake]
    printed = apply_rule(tmp_path, model, pattern, replacement, status=3)
    assert printed.startswith(f"error: {message}")
    before, after = shlex.split(printed.split("graft verify ")[1])
    assert verify(before, after).verdict == "different"
    assert len(onnx.load(before).graph.node) <= 8
    assert [path.name[:16] for path in (tmp_path / "scratch").glob("graft*")] == [
        "graft-difference"
    ]


def test_a_missing_kernel_is_no_pass(tmp_path):
    rule = ("(x) => (y) { y = Gelu(x) }", "(x) => (y) { y = acme.Gelu(x) }")
    assert 'Wrong at "g0" was not verified' in apply_rule(tmp_path, decoder(), *rule, status=4)
    assert not list((tmp_path / "scratch").glob("graft*"))


def test_a_missing_interpreter_is_no_pass(tmp_path):
    model, pattern, replacement, _ = WRONG_RULES["default epsilon"]
    absent = str(tmp_path / "no-python")
    printed = apply_rule(tmp_path, model, pattern, replacement, status=4, GRAFT_PYTHON=absent)
    assert "no-python: cannot run it" in printed


def test_equal_layers_cost_one_check(tmp_path):
    def checks_of(layers):
        model = tmp_path / f"{layers}.onnx"
        make_decoder(model, "--layers", layers)
        _, report = apply(model, tmp_path, "--execution_provider", "cpu", "--verify")
        assert {check["verdict"] for check in report["checks"]} == {"same"}
        whole, *regions = report["checks"]
        applied = sum(surgeon["applied"] for surgeon in report["surgeons"])
        assert whole["sites"] == sum(check["sites"] for check in regions) == applied
        return len(regions), applied

    (few_checks, few), (checks, many) = checks_of("3"), checks_of("12")
    assert checks == few_checks
    assert many > 3 * few


def test_an_approximation_is_measured_and_not_passed(tmp_path):
    graph = "(float[B,S,8] x) => (float[B,S,8] y) { y = RMSNormalization(x, g) }"
    onnx.save(model_from(graph, g=np.linspace(1, 2, 8, dtype=np.float32)), tmp_path / "in.onnx")
    flags = ("--surgeons", "SimplifiedLayerNormToL2Norm", "--verify", "--dry_run")
    summary = graft("apply", tmp_path / "in.onnx", *flags).stdout
    assert "verified: 0 of 1 rewrite," in summary
    assert "SimplifiedLayerNormToL2Norm: approximate, off by up to" in summary
    assert "whole model: approximate" in summary


def test_a_large_model_is_not_loaded_and_says_what_is_unchecked(tmp_path):
    graph = """(float[B,S,8] x, float[B,S,8] s, float[8] g, int64[B] i)
      => (float[B,S,8] y, float[B,1024] e)
      { t = Add(x, s)  y = LayerNormalization(t, g)  e = Gather(table, i)  dead = Neg(x) }"""
    model, rows = model_from(graph), 100_000
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, 1024])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "table").open("wb") as sparse:
        sparse.truncate(rows * 4096)
    flags = ("--verify", "--dry_run", "--surgeons")
    done = graft("apply", tmp_path / "in.onnx", *flags, "FuseSkipLayerNormalization,RemoveDeadCode")
    assert "verified: 1 of 2 rewrites, in 1 region" in done.stdout
    assert "whole model: not run, as its 410 MB of weights are not loaded" in done.stdout
    assert "warning: RemoveDeadCode was not verified" in done.stderr
    graft("apply", tmp_path / "in.onnx", *flags, "RemoveDeadCode", status=4)
