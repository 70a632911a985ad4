"""Packages: what is rewritten, what is carried, and how the folder is replaced."""

import os
import resource

import numpy as np
import onnx
import pytest
from packaging_kit import (
    composite_package,
    contents,
    decoder,
    encoder,
    flat_package,
    logits,
    operators,
    report_of,
    save,
)
from support import graft

CPU = ("--execution_provider", "cpu")
CUDA = ("--execution_provider", "cuda")
SKIP_NORMS = ("--surgeons", "FuseSkipLayerNormalization,FuseSkipRMSNormalization")


@pytest.fixture
def source(tmp_path):
    return composite_package(tmp_path / "in")


def changed(before, after):
    return {name for name in before | after if before.get(name) != after.get(name)}


def assert_same_logits(expected, path):
    np.testing.assert_allclose(logits(path), expected, rtol=1e-4, atol=1e-5)


def test_a_profile_rewrites_the_decoder_alone(source, tmp_path):
    before = contents(source)
    report = report_of(tmp_path, source, "-o", tmp_path / "out", *CPU)
    assert [model["component"] for model in report["models"]] == ["decoder"]
    assert changed(before, contents(tmp_path / "out")) == {
        "decoder/model.onnx",
        "decoder/model.onnx.data",
        "genai_config.json",
    }
    assert contents(source) == before
    assert sorted(report["files_written"]) == sorted(str(tmp_path / "out" / n) for n in before)
    assert "GroupQueryAttention" in operators(tmp_path / "out/decoder/model.onnx")
    assert_same_logits(logits(source / "decoder/model.onnx"), tmp_path / "out/decoder/model.onnx")


def test_surgeons_go_to_every_component_and_strict_needs_each_to_act_somewhere(source, tmp_path):
    graft("apply", source, "-o", tmp_path / "out", *SKIP_NORMS, "--strict")
    assert "SkipLayerNormalization" in operators(tmp_path / "out/vision_encoder/model.onnx")
    assert "SkipSimplifiedLayerNormalization" in operators(tmp_path / "out/decoder/model.onnx")

    flags = (*SKIP_NORMS, "--strict", "--components", "decoder")
    done = graft("apply", source, "-o", tmp_path / "new", *flags, status=1)
    assert "FuseSkipLayerNormalization changed nothing" in done.stderr
    assert not (tmp_path / "new").exists()


def test_a_component_that_nothing_changes_is_copied(source, tmp_path):
    graft("apply", source, "-o", tmp_path / "out", "--surgeons", "FuseSkipLayerNormalization")
    assert changed(contents(source), contents(tmp_path / "out")) <= {
        "vision_encoder/model.onnx",
        "vision_encoder/model.onnx.data",
    }


def test_an_unknown_component_gets_the_nearest_name(source):
    done = graft("apply", source, "--dry_run", "--components", "vision_encodr", status=2)
    assert "vision_encoder" in done.stderr


def test_the_config_names_the_decoder_before_any_folder_does(source, tmp_path):
    (source / "decoder").rename(source / "text")
    (source / "vision_encoder").rename(source / "decoder")
    config = source / "genai_config.json"
    config.write_text(config.read_text().replace('"decoder/', '"./text/'))
    report = report_of(tmp_path, source, "--dry_run", *CPU)
    assert [model["component"] for model in report["models"]] == ["text"]


def test_a_package_without_a_decoder(tmp_path):
    for name in ("unet", "vae"):
        save(encoder(), tmp_path / "in" / name / "model.onnx")
    done = graft("apply", tmp_path / "in", "-o", tmp_path / "out", *CPU, status=1)
    assert "unet, vae" in done.stderr
    assert "--components" in done.stderr
    graft("apply", tmp_path / "in", "-o", tmp_path / "out", *CUDA, "--components", "vae")
    assert "SkipLayerNormalization" in operators(tmp_path / "out/vae/model.onnx")
    assert "SkipLayerNormalization" not in operators(tmp_path / "out/unet/model.onnx")


@pytest.mark.parametrize(
    ("rewritten", "left"),
    [
        (["decoder/model", "encoder/model"], []),
        (["decoder_model", "decoder_with_past_model", "encoder_model"], []),
        (["decoder_model", "decoder_with_past_model"], []),
        (["onnx/decoder_model_merged"], ["onnx/embed_tokens", "onnx/vision_encoder"]),
    ],
)
def test_a_profile_finds_the_models_that_generate(tmp_path, rewritten, left):
    for name in rewritten + left:
        save(encoder(), tmp_path / "in" / f"{name}.onnx")
    for name in ("config.json", "generation_config.json"):
        (tmp_path / "in" / name).write_text("{}")
    done = graft("apply", tmp_path / "in", "-o", tmp_path / "out", *CUDA)
    for name in rewritten + left:
        is_fused = "SkipLayerNormalization" in operators(tmp_path / "out" / f"{name}.onnx")
        assert is_fused == (name in rewritten), name
    assert "no genai_config.json is written" in done.stderr


@pytest.mark.parametrize(
    ("precision", "kind"),
    [("fp16", onnx.TensorProto.FLOAT16), ("fp16(convert_io=none)", onnx.TensorProto.FLOAT)],
)
def test_decoders_that_pass_caches_agree_on_their_type(tmp_path, precision, kind):
    first = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21]>
        first (float[B,2,S,16] x)
          => (float[B,2,S,16] "present.0.key", float[B,2,S,16] "present.0.value") {
          "present.0.key" = Relu(x)
          "present.0.value" = Tanh(x)
        }"""
    )
    save(first, tmp_path / "in/decoder_model.onnx")
    save(decoder(), tmp_path / "in/decoder_with_past_model.onnx")
    graft("apply", tmp_path / "in", "-o", tmp_path / "out", "--precision", precision)
    given = onnx.load(tmp_path / "out/decoder_model.onnx").graph.output
    taken = onnx.load(tmp_path / "out/decoder_with_past_model.onnx").graph.input[3:]
    assert {value.type.tensor_type.elem_type for value in [*given, *taken]} == {kind}


def test_sizes_are_fixed_where_they_occur(source, tmp_path):
    flags = ("--fixed_param_dict", "batch=1, images=3", *CPU)
    graft("apply", source, "-o", tmp_path / "out", *flags)
    for name, size in [("decoder", 1), ("vision_encoder", 3)]:
        first = onnx.load(tmp_path / "out" / name / "model.onnx").graph.input[0]
        assert first.type.tensor_type.shape.dim[0].dim_value == size
    graft("apply", tmp_path / "out", "--dry_run", *flags)
    done = graft("apply", source, "--dry_run", "--fixed_param_dict", "frames=3", status=1)
    assert 'no component has a dimension "frames"' in done.stderr


def as_cache_snapshot(package, root):
    """As the Hugging Face cache holds it: relative links to read-only blobs."""
    (root / "blobs").mkdir(parents=True)
    for index, (name, data) in enumerate(contents(package).items()):
        blob, link = root / "blobs" / f"{index:040}", root / "snapshots" / "main" / name
        blob.write_bytes(data)
        blob.chmod(0o444)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(os.path.relpath(blob, link.parent))
    return root / "snapshots" / "main"


def test_a_cache_snapshot_becomes_plain_files_and_its_blobs_stay(source, tmp_path):
    snapshot = as_cache_snapshot(source, tmp_path / "hub")
    blobs = contents(tmp_path / "hub/blobs")
    graft("apply", source, "-o", tmp_path / "plain", *CPU)
    graft("apply", snapshot, "-o", tmp_path / "out", *CPU)
    assert contents(tmp_path / "out") == contents(tmp_path / "plain")
    assert not any(path.is_symlink() for path in (tmp_path / "out").rglob("*"))

    graft("apply", snapshot, "-o", snapshot, *CPU)
    assert contents(snapshot) == contents(tmp_path / "plain")
    assert contents(tmp_path / "hub/blobs") == blobs


def test_in_place_from_inside_the_folder(source, tmp_path):
    graft("apply", source, "-o", tmp_path / "out", *CPU)
    untouched = [source, source / "vision_encoder/model.onnx.data"]
    identities = [path.stat().st_ino for path in untouched]
    for _ in range(2):
        graft("apply", ".", "-o", "./", *CPU, cwd=source)
        assert contents(source) == contents(tmp_path / "out")
    assert [path.stat().st_ino for path in untouched] == identities
    assert {path.stat().st_nlink for path in source.rglob("*") if path.is_file()} == {1}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_in_place_with_reused_weights(source):
    expected, before = logits(source / "decoder/model.onnx"), contents(source)
    graft("apply", source, "-o", source, *CPU, "--reuse_weights")
    assert contents(source)["decoder/model.onnx.data"] == before["decoder/model.onnx.data"]
    assert not any(path.is_symlink() for path in source.rglob("*"))
    assert "GroupQueryAttention" in operators(source / "decoder/model.onnx")
    assert_same_logits(expected, source / "decoder/model.onnx")


def test_over_an_old_package_only_its_own_files_go(source, tmp_path):
    out = tmp_path / "out"
    save(decoder("f16"), out / "decoder/model.onnx", "old_weights.bin")
    (out / "decoder/notes.txt").write_text("mine")
    (out / "results").mkdir()
    (out / "latest").symlink_to("results")
    graft("apply", source, "-o", tmp_path / "fresh", *CPU)
    graft("apply", source, "-o", out, *CPU)
    assert contents(out) == contents(tmp_path / "fresh") | {"decoder/notes.txt": b"mine"}
    assert (out / "latest").is_symlink()
    assert (out / "results").is_dir()


@pytest.mark.parametrize("in_place", [False, True])
def test_data_that_another_model_shares_is_kept(tmp_path, in_place):
    source = flat_package(tmp_path / "in")
    (source / "prefill.onnx").write_bytes((source / "model.onnx").read_bytes())
    expected, before = logits(source / "model.onnx"), contents(source)
    out = source if in_place else tmp_path / "out"
    graft("apply", source, "-o", out, *CPU)
    assert changed(before, contents(out)) == {
        "model.onnx",
        "model.onnx.1.data",
        "genai_config.json",
    }
    assert_same_logits(expected, out / "model.onnx")


def test_an_output_inside_the_input_is_not_part_of_it(source):
    before = contents(source)
    for _ in range(2):
        graft("apply", source, "-o", source / "cpu", *CPU)
        assert contents(source / "cpu").keys() == before.keys()


def test_an_input_of_links_into_the_output_is_protected(source, tmp_path):
    view = tmp_path / "view"
    view.mkdir()
    for path in source.iterdir():
        (view / path.name).symlink_to(path)
    before = contents(source)
    assert "would destroy" in graft("apply", view, "-o", source, *CPU, status=1).stderr
    assert contents(source) == before


@pytest.mark.parametrize("output", ["new/deep/out", "old", "in"])
def test_a_failed_write_leaves_everything_as_it_was(source, tmp_path, output):
    composite_package(tmp_path / "old", "f16")
    before = contents(tmp_path), sorted(tmp_path.rglob("*"))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = graft(
        "apply", source, "-o", tmp_path / output, *CPU, status=1, preexec_fn=limit_file_size
    )
    assert f"{tmp_path / output}/decoder/model.onnx.data" in done.stderr
    assert (contents(tmp_path), sorted(tmp_path.rglob("*"))) == before


def test_a_folder_in_the_way_is_found_before_anything_moves(source, tmp_path):
    (tmp_path / "out/vision_encoder/model.onnx.data").mkdir(parents=True)
    assert "it is a folder" in graft("apply", source, "-o", tmp_path / "out", status=1).stderr
    assert contents(tmp_path / "out") == {}


@pytest.mark.parametrize(
    ("target", "message"), [("nowhere", "a link to nothing"), ("..", "a folder that holds it")]
)
def test_bad_links_are_named(source, target, message):
    (source / "docs/link").symlink_to(target)
    done = graft("apply", source, "--dry_run", status=1)
    assert "docs/link" in done.stderr
    assert message in done.stderr


def test_wrong_kinds_of_path(source, tmp_path):
    assert "must be a folder" in graft("apply", source, "-o", tmp_path / "a.onnx", status=2).stderr
    done = graft("apply", source, "-o", tmp_path / "out", "--reuse_weights", status=2)
    assert "in place" in done.stderr
    (source / "docs/config.json").write_text("{}")
    assert "graft capture" in graft("apply", source / "docs", "--dry_run", status=1).stderr
