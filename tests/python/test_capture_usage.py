"""What `graft capture` does before it needs the exporter."""

import importlib.util

import onnx_graft
import pytest
from support import graft, links_the_library


@pytest.mark.parametrize("command", ["capture", "capture-onnx-graph"])
def test_help(command):
    assert "--model_name_or_path" in graft(command, "--help").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "--model_name_or_path"),
        ("-m x --precision int3", "fp32, fp16, bf16, int4, int8"),
        ("-m x --precision int4(block_size=7)", "16, 32, 64, 128 or 256"),
        ("-m x --use-model-builder", "does not run the model builder"),
        ("-m x --exporter optimum", "auto, mobius, torch"),
        ("-m x --verify --no-verify", "not both"),
        ("-m x --reuse_weights", "cannot reuse weights"),
        ("-m x --use_mobius_builder --execution-provider cuda --device npu", "cuda/gpu"),
        ("-m x --surgeons Nothing", 'no surgeon "Nothing"'),
        ("-m x --exakt", "--exact"),
        ("-m x -o taken", "must be a folder"),
    ],
)
def test_mistakes_are_found_before_the_export(tmp_path, line, message):
    (tmp_path / "taken").write_text("")
    assert message in graft("capture", *line.split(), status=2, cwd=tmp_path).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["taken"]


def test_a_missing_config_is_found_before_the_export(tmp_path):
    done = graft("capture", "-m", "x", "--config", "gone.json", status=1, cwd=tmp_path)
    assert "gone.json" in done.stderr


def test_a_report_replaces_no_file_of_the_checkpoint(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    done = graft("capture", "-m", tmp_path, "--report", "config.json", status=2, cwd=tmp_path)
    assert "a file of the checkpoint" in done.stderr
    assert (tmp_path / "config.json").read_text() == "{}"


@links_the_library
def test_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(onnx_graft.Error, match=r"pip install 'onnx-graft\[capture\]'"):
        onnx_graft.capture("x", tmp_path / "out", execution_provider="cpu")
    with pytest.raises(onnx_graft.UsageError, match="cuda/gpu"):
        onnx_graft.capture("x", tmp_path / "out", execution_provider="cuda", device="npu")
    assert not any(tmp_path.iterdir())
