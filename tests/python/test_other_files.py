"""A run destroys neither its inputs nor what belongs to others."""

import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import packaging_kit
import pytest
from stored_models import contents, save, weighted, weights
from support import assert_same, graft, run

MODEL, OTHER = weighted(0), weighted(1)
PRUNE = ("--surgeons", "RemoveDeadCode")
RULES = """<domain: "pattern"> Same (x) => (y) { y = Neg(x) }
<domain: "replacement"> Same (x) => (y) { y = Abs(x) }"""


def assert_computes(path, model):
    assert_same(run(model, {}), run(path, {}))


def refused(folder, *words, status):
    before = contents(folder)
    done = graft("apply", *words, status=status, cwd=folder)
    assert contents(folder) == before
    return done.stderr


@pytest.fixture
def package(tmp_path):
    save(MODEL, tmp_path / "p/model.onnx", "model.onnx.data")
    save(OTHER, tmp_path / "p/enc/model.onnx", "model.onnx.data")
    (tmp_path / "p/config.json").write_text("{}")
    return tmp_path / "p"


@pytest.mark.parametrize("output", ["p/enc", "p/enc/", "p/new/../enc", "alias"])
def test_a_component_is_no_place_for_its_package(tmp_path, package, output):
    (tmp_path / "alias").symlink_to("p/enc")
    assert "part of the input" in refused(tmp_path, "p", "-o", output, *PRUNE, status=2)


def test_nor_is_one_that_the_package_links_to(tmp_path, package):
    (package / "enc").symlink_to((package / "enc").rename(tmp_path / "shared"))
    assert "part of the input" in refused(tmp_path, "p", "-o", "shared", *PRUNE, status=2)


def test_nor_is_its_folder_of_weights(tmp_path):
    save(MODEL, tmp_path / "p/model.onnx", "weights/w.bin")
    assert "w.bin" in refused(tmp_path, "p", "-o", "p/weights", status=2)


def test_other_files_of_the_input_are_not_overwritten_from_above(tmp_path, package):
    (package / "docs").mkdir()
    (package / "docs/config.json").write_text("[]")
    assert "would destroy" in refused(tmp_path, "p", "-o", "p/docs", status=1)


def test_an_earlier_output_is_replaced_until_it_becomes_a_component(tmp_path, package):
    graft("apply", package, "-o", package / "out")
    graft("apply", package, "-o", package / "out", *PRUNE)
    assert "w0" not in weights(package / "out/model.onnx")
    (package / "out").rename(package / "part")
    assert "part of the input" in refused(tmp_path, "p", "-o", "p/part", status=2)


@pytest.mark.parametrize("copy", [shutil.copy, os.link])
@pytest.mark.parametrize("name", ["orig.onnx", "model.onnx.bak", ".hidden.onnx", "backup"])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_copy_of_the_model_keeps_its_data(tmp_path, name, copy, whole_folder):
    model = save(MODEL, tmp_path / "model.onnx", "model.onnx.data")
    copy(model, tmp_path / name)
    target = tmp_path if whole_folder else model
    for _ in range(2):
        graft("apply", target, "-o", target, *PRUNE, *["--components", "model"] * whole_folder)
        assert weights(tmp_path / name) == weights(MODEL)
        assert_computes(model, MODEL)
    assert {*contents(tmp_path)} == {name, "model.onnx", "model.onnx.data", "model.onnx.1.data"}


@pytest.mark.parametrize("name", ["old.onnx", "old.onnxtxt"])
@pytest.mark.parametrize("whole_folder", [False, True])
def test_a_renamed_output_keeps_its_data(tmp_path, name, whole_folder):
    source = save(OTHER, tmp_path / "in/model.onnx", "model.onnx.data")
    target = save(MODEL, tmp_path / "out/model.onnx", "model.onnx.data")
    graft("apply", target, "-o", target.with_name(name), "--reuse_weights")
    target.unlink()
    paths = (source.parent, target.parent) if whole_folder else (source, target)
    graft("apply", paths[0], "-o", paths[1], *PRUNE)
    graft("apply", target.with_name(name), "-o", tmp_path / "old.onnx")
    assert weights(tmp_path / "old.onnx") == weights(MODEL)
    assert_computes(target, OTHER)


def test_a_model_whose_data_is_missing_is_given_no_other(tmp_path):
    save(MODEL, tmp_path / "old.onnx", "out.onnx.data")
    (tmp_path / "out.onnx.data").rename(tmp_path / "old.onnx.data")
    graft("apply", save(OTHER, tmp_path / "in.onnx", "w.bin"), "-o", tmp_path / "out.onnx")
    assert not (tmp_path / "out.onnx.data").exists()
    assert_computes(tmp_path / "out.onnx", OTHER)


@pytest.mark.parametrize("target", ["p/model.onnx", "p"])
def test_a_model_above_that_reuses_the_weights_keeps_them(tmp_path, package, target):
    graft("apply", package / "model.onnx", "-o", tmp_path / "fused.onnx", "--reuse_weights")
    graft("apply", target, "-o", target, *PRUNE, cwd=tmp_path)
    assert weights(tmp_path / "fused.onnx") == weights(MODEL)
    assert_computes(package / "model.onnx", MODEL)


def test_a_component_that_links_to_the_data_of_another_keeps_it(package):
    (package / "twin").mkdir()
    shutil.copy(package / "model.onnx", package / "twin")
    (package / "twin/model.onnx.data").symlink_to("../model.onnx.data")
    graft("apply", package, "-o", package, *PRUNE, "--components", "model")
    assert weights(package / "twin/model.onnx") == weights(MODEL)


def test_a_copy_of_a_package_takes_the_hidden_data_that_a_killed_run_left(tmp_path, package):
    save(OTHER, package / "enc/model.onnx", ".graft-0123-4567")
    graft("apply", package, "-o", tmp_path / "out", *PRUNE, "--components", "model")
    assert_computes(tmp_path / "out/enc/model.onnx", OTHER)


def layout(folder, **settings):
    config = {"type": "GraphSurgeries", "surgeries": [], "save_as_external_data": True, **settings}
    (folder / "c.json").write_text(json.dumps(config))
    return "--config", "c.json"


def test_data_that_cannot_take_another_name_is_refused(tmp_path, package):
    save(OTHER, tmp_path / "out/old.onnx", "model.onnx.data")
    flags = layout(tmp_path, external_data_name="model.onnx.data")
    for words in (
        ["p", "-o", "out"],
        ["p/model.onnx", "-o", "out/new.onnx", *flags],
        ["p/model.onnx", "-o", "out/model.onnx.data"],
    ):
        assert "old.onnx, which reads" in refused(tmp_path, *words, status=1)


def test_a_file_for_each_tensor_replaces_no_stranger(tmp_path, package):
    (tmp_path / "w1").write_text("mine")
    flags = layout(tmp_path, all_tensors_to_one_file=False)
    graft("apply", "p/model.onnx", "-o", "out.onnx", *flags, cwd=tmp_path)
    once = contents(tmp_path)
    graft("apply", "p/model.onnx", "-o", "out.onnx", *flags, cwd=tmp_path)
    assert contents(tmp_path) == once
    assert once["w1"] == b"mine"
    assert_computes(tmp_path / "out.onnx", MODEL)


@pytest.mark.parametrize("location", ["model.safetensors", "linked/w.bin"])
def test_old_data_with_another_use_is_not_removed(tmp_path, package, location):
    (tmp_path / "store").mkdir()
    (tmp_path / "out").mkdir()
    (tmp_path / "out/linked").symlink_to("../store")
    save(OTHER, tmp_path / "out/model.onnx", location)
    graft("apply", package, "-o", tmp_path / "out")
    assert (tmp_path / "out" / location).exists()


def access(path):
    status = path.stat()
    return status.st_mode, status.st_uid, status.st_gid


@pytest.mark.parametrize("flags", [[], ["--reuse_weights"]])
def test_a_package_keeps_its_permissions_and_owners(tmp_path, flags):
    package = packaging_kit.composite_package(tmp_path / "p")
    paths = [package, *package.rglob("*")]
    for path in paths:
        path.chmod(0o750 if path.is_dir() else 0o640)
        if os.geteuid() == 0:
            os.chown(path, 1234, 5678)
    before = [access(path) for path in paths]
    graft("apply", package, "-o", package, "--execution_provider", "cpu", *flags)
    assert [access(path) for path in paths] == before
    assert len({access(path) for path in (package / "decoder").iterdir()}) == 1


@pytest.mark.parametrize("target", ["model.onnx", "."])
def test_private_weights_stay_private_under_a_new_name(tmp_path, target):
    save(MODEL, tmp_path / "model.onnx", "w.bin")
    (tmp_path / "w.bin").chmod(0o600)
    graft("apply", target, "-o", target, *PRUNE, cwd=tmp_path)
    assert (tmp_path / "model.onnx.data").stat().st_mode & 0o777 == 0o600


def test_copied_files_stay_private_or_executable(tmp_path, package):
    modes = {"secret": 0o600, "run.sh": 0o755, "blob": 0o444}
    for name, mode in modes.items():
        (package / name).touch()
        (package / name).chmod(mode)
    graft("apply", package, "-o", tmp_path / "out", umask=0o022)
    found = {name: (tmp_path / "out" / name).stat().st_mode & 0o777 for name in modes}
    assert found == modes | {"blob": 0o644}


@pytest.mark.parametrize(
    "line",
    [
        "p/model.onnx -o o.onnx --config c.json --report c.json",
        "p/model.onnx --dry_run --config link.json --report new/../c.json",
        "p/model.onnx -o o.onnx --rules rules.json --report rules.json",
        "data.onnx -o o.onnx --report data.json",
        "p/model.onnx -o o.json --report ./o.json",
        "p/model.onnx -o r.json/o.onnx --report r.json",
        "p/model.onnx -o o.onnx --report o.onnx/r.json",
        "p/model.onnx -o o.onnx --config names.json --report w.json",
        "p -o out --report p/config.json",
        "p -o out --report out/config.json",
        "p -o p --surgeons RemoveDeadCode --report p/config.json",
        "p -o out.json --report out.json",
        "p/model.onnx -o rules.json --rules rules.json",
        "p/model.onnx -o o.onnx --config w.json",
    ],
)
def test_nothing_is_written_over_what_the_run_uses(tmp_path, package, line):
    layout(tmp_path, external_data_name="w.json")
    for name in ("names.json", "w.json")[: 1 + line.endswith("--config w.json")]:
        shutil.copy(tmp_path / "c.json", tmp_path / name)
    layout(tmp_path)
    (tmp_path / "link.json").symlink_to("c.json")
    (tmp_path / "rules.json").write_text(RULES)
    save(MODEL, tmp_path / "data.onnx", "data.json")
    assert "this run" in refused(tmp_path, *line.split(), status=2)


@pytest.mark.parametrize("report", ["p/config.json/r.json", "new/" + "n" * 300 + "/r.html"])
def test_a_report_that_cannot_be_written_stops_the_run(tmp_path, package, report):
    words = ["p/model.onnx", "-o", "out.onnx", "--report", "good.json", "--report", report]
    assert f"{report}: cannot create it" in refused(tmp_path, *words, status=1)


@pytest.fixture
def public_folder():
    """Like /tmp. No other user can reach tmp_path."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o1777)
        yield Path(name)


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes two users")
@pytest.mark.parametrize(
    "line",
    ["p/model.onnx -o new.onnx --report theirs.json", "p/model.onnx -o model.onnx", "p -o ."],
)
def test_a_file_that_only_its_owner_may_replace_stops_the_run(public_folder, line):
    save(MODEL, public_folder / "p/model.onnx", "model.onnx.data")
    for name in ("theirs.json", "model.onnx.data"):
        (public_folder / name).write_text("theirs")
    words = [shutil.copy(shutil.which("graft"), public_folder), "apply", *line.split()]
    before = contents(public_folder)
    done = subprocess.run(words, cwd=public_folder, user=1234, capture_output=True, check=False)
    assert b"cannot replace it" in done.stderr
    assert contents(public_folder) == before


@pytest.mark.parametrize("report", ["p/r.json", "p/r.html", "out/reports/r.json"])
@pytest.mark.parametrize("output", ["p", "out"])
def test_a_report_in_a_package_replaces_the_one_before(tmp_path, package, report, output):
    for flags in ([], PRUNE):
        graft("apply", "p", "-o", output, "--report", report, *flags, cwd=tmp_path)
    assert "RemoveDeadCode" in (tmp_path / report).read_text()
