"""A kill, a signal or a full disk at every call that writes a package."""

import os
import shutil
import signal
import sys

import pytest
from packaging_kit import contents, encoder, save
from support import graft, runtime
from test_write_faults import shim  # noqa: F401

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the shim wraps Linux's calls")


class PackageScene:
    """An input and perhaps an earlier output, which each run finds afresh."""

    def __init__(self, folder, library, kind):
        self.root, self.original = folder / "scene", folder / "original"
        self.output = self.root / ("in" if kind == "in place" else "out")
        self.environment = os.environ | {
            "LD_PRELOAD": str(library),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        save(encoder(), self.original / "in/decoder/model.onnx", "weights.bin")
        (self.original / "in/genai_config.json").write_text('{"model": {"decoder": {}}}')
        if kind == "over old":
            save(encoder(), self.original / "out/decoder/model.onnx", "earlier.bin")
            (self.original / "out/notes.txt").write_text("the user's own")
        self.reset()
        self.before, self.old = contents(self.root), contents(self.output)
        assert self.run(FAULT_LOG=str(folder / "log")).returncode == 0
        self.after, self.new = contents(self.root), contents(self.output)
        self.calls = len((folder / "log").read_text().split())

    def reset(self):
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(self.original, self.root)

    def run(self, **variables):
        words = ["apply", self.root / "in", "-o", self.output, "--execution_provider", "cuda"]
        return graft(*words, status=None, env=self.environment | variables)

    def at_every_call(self, fault, **variables):
        for number in range(1, self.calls + 1):
            self.reset()
            yield self.run(FAULT=fault, FAULT_AT=str(number), **variables)

    def found(self):
        """An unfinished run may have left its hidden folder or a lock there."""
        return {k: v for k, v in contents(self.output).items() if ".graft-" not in k}

    def has_leftovers(self):
        return any(self.root.rglob(".graft-*"))


@pytest.fixture(params=["new", "over old", "in place"])
def scene(request, tmp_path, shim):  # noqa: F811
    return PackageScene(tmp_path, shim, request.param)


def test_a_kill_leaves_a_whole_package_and_the_next_run_tidies_up(scene):
    is_new = []
    for done in scene.at_every_call("kill"):
        assert done.returncode == -signal.SIGKILL
        assert scene.found() in (scene.old, scene.new)
        if scene.found():
            runtime(scene.output / "decoder/model.onnx")
            graft("inspect", scene.output)
        is_new.append(scene.found() == scene.new)
        assert scene.run().returncode == 0
        assert contents(scene.root) == scene.after
        assert not scene.has_leftovers()
    assert is_new == sorted(is_new)
    assert set(is_new) == {False, True}


def test_a_full_disk_changes_nothing_or_finishes(scene):
    statuses = set()
    for done in scene.at_every_call("full"):
        statuses.add(done.returncode)
        assert scene.found() == (scene.old if done.returncode else scene.new)
        if "The package is whole" in done.stderr:
            # Not even a rename works any more, so links stay until the next run.
            assert scene.run().returncode == 0
            assert contents(scene.root) == scene.after
        else:
            assert contents(scene.root) == (scene.before if done.returncode else scene.after)
            assert ("No space left on device" in done.stderr) == (done.returncode == 1)
        assert not scene.has_leftovers()
    assert statuses == {0, 1}


def test_ctrl_c_leaves_no_temporary_files(scene):
    statuses = set()
    for done in scene.at_every_call(str(signal.SIGINT.value)):
        statuses.add(done.returncode)
        assert contents(scene.root) in (scene.before, scene.after)
        assert not scene.has_leftovers()
    assert statuses - {0} == {-signal.SIGINT}


def test_without_hard_links_a_kill_loses_nothing_and_mixes_no_model(scene):
    model = "decoder/model.onnx"
    for _ in scene.at_every_call("kill", FAULT_PLAIN="1"):
        found = scene.found()
        if found == scene.old:
            continue
        assert set(scene.new.values()) <= set(contents(scene.root).values())
        assert model not in found or scene.new.items() <= found.items()
    scene.reset()
    assert scene.run(FAULT_PLAIN="1").returncode == 0
    assert contents(scene.root) == scene.after
