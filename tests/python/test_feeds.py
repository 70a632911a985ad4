"""`--feeds` on the commands that rewrite."""

import shlex

import numpy as np
import onnx
import onnx_graft
import pytest
from support import graft

MODEL = """<ir_version: 10, opset_import: ["" : 21]>
g (float[n] {0}) => (float[n] y) {{ y = Abs({0}) }}"""
# The square overflows, but only far beyond the inputs that are made up.
RULES = """<domain: "pattern"> Root (x) => (y) { y = Abs(x) }
<domain: "replacement"> Root (x) => (y) { s = Mul(x, x)  y = Sqrt(s) }"""
TAME, HUGE = np.float32([1, -2]), np.float32([1, -1e30])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "p").mkdir()
    for name in ("x", "file"):
        onnx.save(onnx.parser.parse_model(MODEL.format(name)), tmp_path / f"p/{name}.onnx")
    (tmp_path / "rules.onnxtxt").write_text(RULES)
    np.savez(tmp_path / "tame.npz", x=TAME)
    np.savez(tmp_path / "huge.npz", x=HUGE)
    np.savez(tmp_path / "misnamed.npz", z=TAME)
    np.savez(tmp_path / "matrix.npz", x=TAME[None])
    (tmp_path / "damaged.npz").write_text("no archive")
    return tmp_path


def apply(folder, model, *feeds, status=0):
    flags = [word for name in feeds for word in ("--feeds", f"{name}.npz")]
    words = [model, "-o", "out", "--rules", "rules.onnxtxt", *flags]
    done = graft("apply", *words, status=status, cwd=folder)
    assert (folder / "out").exists() == (done.returncode == 0)
    return done


@pytest.mark.parametrize("model", ["p/x.onnx", "p"])
def test_the_whole_model_is_run_on_the_feeds(folder, model):
    done = apply(folder, model, "tame", "huge", status=3)
    assert "the model as a whole" in done.stderr
    assert "huge.npz" in done.stderr
    graft(*shlex.split(done.stderr.partition("again: graft ")[2]), status=3, cwd=folder)
    assert apply(folder, model, "tame").stdout.count("run on tame.npz") == 1


@pytest.mark.parametrize(
    ("feeds", "statuses"),
    [("missing", {1}), ("damaged", {1}), ("misnamed", {2}), ("matrix", {2, 4})],
)
def test_feeds_that_cannot_be_used_are_not_passed_over(folder, feeds, statuses):
    done = apply(folder, "p/x.onnx", feeds, status=None)
    assert done.returncode in statuses
    assert f"{feeds}.npz" in done.stderr


def test_from_python(folder):
    rules = folder / "rules.onnxtxt"
    result = onnx_graft.apply(folder / "p/x.onnx", rules=rules, feeds=folder / "tame.npz")
    assert "tame.npz" in str(result)
    with pytest.raises(onnx_graft.VerificationFailed, match="feeds 2"):
        onnx_graft.apply(
            folder / "p/file.onnx", rules=rules, feeds=[{"file": TAME}, {"file": HUGE}]
        )
    with pytest.raises(onnx_graft.UsageError, match="this run reads"):
        onnx_graft.apply(folder / "p/x.onnx", rules, rules=rules)


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--feeds missing.npz", "missing.npz"), ("--report tame.npz/r.json", "r.json")],
)
def test_capture_finds_mistakes_before_it_exports(folder, flags, message):
    done = graft("capture", "-m", "checkpoint", *flags.split(), status=1, cwd=folder)
    assert message in done.stderr
