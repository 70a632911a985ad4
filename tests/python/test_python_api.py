"""The package `onnx_graft`."""

import json
import os
import pickle
import signal
import threading

import numpy as np
import onnx
import onnx_graft
import pytest
from support import ROOT, graft, links_the_library, python

pytestmark = links_the_library

SKIP_NORM = ROOT / "tests/cases/FuseSkipLayerNormalization/example.onnxtxt"
FUSE = "FuseSkipLayerNormalization"
SCALED = ROOT / "examples/scaled_matmul"


@pytest.fixture
def proto():
    return onnx.parser.parse_model(SKIP_NORM.read_text())


def test_every_route_gives_what_the_command_gives(proto, tmp_path):
    out, report = tmp_path / "out.onnx", tmp_path / "report.json"
    done = graft("apply", SKIP_NORM, "-o", out, "--surgeons", FUSE, "--report", report)
    expected, untouched = onnx.load(out), proto.SerializeToString()
    assert expected != proto

    result = onnx_graft.apply(SKIP_NORM, out, surgeons=FUSE)
    assert result.report["models"] == json.loads(report.read_text())["models"]
    assert str(result).splitlines()[0] in done.stdout
    assert (result.path, result.model) == (out, expected)
    assert onnx_graft.apply(str(SKIP_NORM), surgeons=[FUSE]).model == expected
    assert onnx_graft.apply(proto, surgeons=[{"surgeon": FUSE}]).model == expected
    written = onnx_graft.apply(proto, tmp_path / "other.onnx", surgeons=FUSE)
    assert written.report["files_written"] == [str(tmp_path / "other.onnx")]
    assert written.model == expected
    assert proto.SerializeToString() == untouched


def test_options_reach_the_surgeon():
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        "g (float[2] x, float[2] idle) => (float[2] y) { y = Neg(x) }"
    )
    for surgeon, inputs in [
        ("RemoveDeadCode", 2),
        ("RemoveDeadCode(remove_inputs=true)", 1),
        ({"surgeon": "RemoveDeadCode", "remove_inputs": True}, 1),
    ]:
        assert len(onnx_graft.apply(model, surgeons=[surgeon]).model.graph.input) == inputs


def test_a_dry_run_keeps_nothing(tmp_path):
    result = onnx_graft.apply(SKIP_NORM, tmp_path / "out.onnx", surgeons=FUSE, dry_run=True)
    assert result.report["models"][0]["surgeons"][0]["applied"] == 1
    assert (result.path, list(tmp_path.iterdir())) == (None, [])
    with pytest.raises(onnx_graft.UsageError, match="dry run"):
        _ = result.model


def test_errors_are_exceptions_with_hints(proto, tmp_path):
    with pytest.raises(onnx_graft.UsageError, match="no surgeon") as caught:
        onnx_graft.apply(proto, surgeons="RemoveDeadCod")
    assert "did you mean RemoveDeadCode" in caught.value.hint
    assert pickle.loads(pickle.dumps(caught.value)).hint == caught.value.hint
    with pytest.raises(onnx_graft.UsageError, match="names no surgeon"):
        onnx_graft.apply(proto, surgeons=[{"name": FUSE}])
    with pytest.raises(onnx_graft.Error, match="missing") as caught:
        onnx_graft.apply(tmp_path / os.fsdecode(b"missing\xff.onnx"), surgeons=FUSE)
    assert type(caught.value) is onnx_graft.Error
    with pytest.raises(onnx_graft.Error, match="changed nothing"):
        onnx_graft.apply(proto, surgeons="RemoveDeadCode", strict=True)
    with pytest.raises(onnx_graft.Error, match="holds no graph"):
        onnx_graft.apply(onnx.ModelProto(), surgeons=FUSE)
    with pytest.raises(TypeError, match="not GraphProto"):
        onnx_graft.apply(proto.graph, surgeons=FUSE)


def test_inspect_and_surgeons(proto):
    assert onnx_graft.inspect(SKIP_NORM)["operators"]["LayerNormalization"] == "1"
    assert onnx_graft.inspect(SKIP_NORM, proto) == {}
    fused = onnx_graft.apply(proto, surgeons=FUSE).model
    assert onnx_graft.inspect(proto, fused)["operators"]["LayerNormalization"] == "1 -> 0"
    assert onnx_graft.surgeons() == json.loads(graft("list", "--json").stdout)["surgeons"]


def scale(where):
    rules = onnx_graft.Rules.read(SCALED / "rules.onnxtxt", where=where)
    result = onnx_graft.apply(SCALED / "model.onnxtxt", rules=rules)
    return result.report["models"][0]["surgeons"][0]


def test_a_condition_is_given_what_is_proved_and_may_keep_it():
    seen = []
    assert scale(lambda match: seen.append(match) is None)["applied"] == 1
    (match,) = seen
    assert (match.surgeon, match.attributes) == ("FuseScaledMatMul", {"factor": 0.125})
    product = match["product"]
    assert (product.name, product.dtype, product.shape) == ("qk", "float", ("B", "S", "T"))
    assert (match["a"].is_constant, match["k"].elements()) == (False, [0.125])


def test_a_condition_declines_or_fails():
    assert [d["code"] for d in scale(lambda match: np.False_)["declines"]] == ["condition"]
    (decline,) = scale(lambda match: match["b"].elements())["declines"]
    assert decline["message"] == "'k' must be a constant"
    with pytest.raises(ZeroDivisionError):
        scale(lambda match: 1 / 0)
    with pytest.raises(TypeError, match="True or False"):
        scale(lambda match: "too small")


def test_a_mistake_in_rules_shows_at_once(tmp_path):
    with pytest.raises(onnx_graft.UsageError, match="<rules>:2: "):
        onnx_graft.Rules('<domain: "pattern">\nMine (x) => (y) { y = }')
    with pytest.raises(onnx_graft.Error, match="cannot read"):
        onnx_graft.Rules.read(tmp_path / "missing.onnxtxt")


@pytest.fixture(scope="module")
def long_surgery():
    """Sixteen sums have 65536 operand orders, and a condition that holds for none."""
    sums = " ".join(f"t{i + 1} = Add(t{i}, x{i})" for i in range(16))
    names = ", ".join(f"x{i}" for i in range(16))
    rules = onnx_graft.Rules(
        f"""<domain: "pattern"> Slow (int8[] t0, {names}) => (t16) {{ {sums} }}
        <domain: "replacement"> Slow (t0, {names}) => (t0) {{ }}"""
    )
    chain = " ".join(f"t{i + 1} = Add(t{i}, t{max(i - 1, 0)})" for i in range(20000))
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["" : 21]>'
        f"g (float[2] t0) => (float[2] t20000) {{ {chain} }}"
    )
    return model, rules


def test_another_thread_runs_and_interrupts_the_surgery(long_surgery, tmp_path):
    # The surgery would take hours, and the timer's thread needs the GIL to send the signal.
    model, rules = long_surgery
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            onnx_graft.apply(model, tmp_path / "out.onnx", rules=rules)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)
    assert list(tmp_path.iterdir()) == []


def test_a_cancelled_write_leaves_the_earlier_output(proto, tmp_path):
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(1 << 20, "f4"), "w"))
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True, location="in.data")
    out = tmp_path / "out.onnx"
    out.write_bytes(b"earlier")

    def interrupt(done, total):
        assert done < total
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        onnx_graft.apply(tmp_path / "in.onnx", out, surgeons=FUSE, progress=interrupt)
    assert out.read_bytes() == b"earlier"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.data", "in.onnx", "out.onnx"]


def test_python_dash_m_runs_the_native_commands(tmp_path):
    assert python("-m", "onnx_graft", "list").stdout == graft("list").stdout
    assert "did you mean apply" in python("-m", "onnx_graft", "aply", status=2).stderr
    assert "a command is needed" in python("-m", "onnx_graft", status=2).stderr


def test_a_missing_extra_is_named():
    done = python("-S", "-m", "onnx_graft", "verify", SKIP_NORM, SKIP_NORM, status=4)
    assert "onnx-graft[verify]" in done.stderr


def test_files_are_rewritten_without_any_other_package(tmp_path):
    code = (
        "import sys, onnx_graft;"
        f"onnx_graft.apply(sys.argv[1], sys.argv[2], surgeons='{FUSE}');"
        "print({'numpy', 'onnx', 'onnxruntime'} & set(sys.modules))"
    )
    assert python("-c", code, SKIP_NORM, tmp_path / "out.onnx").stdout == "set()\n"


@pytest.mark.parametrize("order", [1, -1])
def test_it_loads_beside_onnx_and_the_runtime(order):
    imports = ", ".join(["onnx_graft._native", "onnx", "onnxruntime"][::order])
    python(ROOT / "tests/python/beside.py", imports)


def test_a_config_as_data_says_how_weights_are_stored(proto, tmp_path):
    config = {
        "type": "GraphSurgeries",
        "surgeries": [{"surgeon": FUSE}],
        "save_as_external_data": True,
        "size_threshold": 0,
    }
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f4"), "w"))
    proto.graph.output.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [4]))
    result = onnx_graft.apply(proto, tmp_path / "fused", config=config)
    assert result.path == tmp_path / "fused" / "model.onnx"
    assert result.path.with_name("model.onnx.data").exists()
    assert "SkipLayerNormalization" in [node.op_type for node in result.model.graph.node]


def test_a_package(proto, tmp_path):
    for name in ("decoder", "encoder"):
        (tmp_path / "in" / name).mkdir(parents=True)
        onnx.save(proto, tmp_path / "in" / name / "model.onnx")
    result = onnx_graft.apply(
        tmp_path / "in", tmp_path / "out", surgeons=FUSE, components="encoder"
    )
    changed = onnx_graft.inspect(tmp_path / "in", result.path)
    assert "encoder/operators" in changed
    assert "decoder/operators" not in changed
    with pytest.raises(onnx_graft.UsageError, match="is a package"):
        _ = result.model
    with pytest.raises(onnx_graft.UsageError, match="output folder"):
        onnx_graft.apply(tmp_path / "in", surgeons=FUSE)


def test_verification_judges_a_rule(tmp_path):
    model, right = SCALED / "model.onnxtxt", (SCALED / "rules.onnxtxt").read_text()
    wrong = onnx_graft.Rules(right.replace("alpha = @factor", "alpha = 0.5"))
    with pytest.raises(onnx_graft.VerificationFailed, match="FuseScaledMatMul"):
        onnx_graft.apply(model, tmp_path / "out.onnx", rules=wrong, verify=True)
    assert list(tmp_path.iterdir()) == []
    result = onnx_graft.apply(
        model, tmp_path / "out.onnx", rules=onnx_graft.Rules(right), verify=True
    )
    assert onnx_graft.verify(model, result.path).passed


def test_every_public_name_exists():
    assert all(callable(getattr(onnx_graft, name)) for name in onnx_graft.__all__)
    assert not hasattr(onnx_graft, "aply")
