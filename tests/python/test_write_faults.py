"""A kill, a signal or a full disk at every call that changes a file."""

import os
import pty
import re
import resource
import shutil
import signal
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from stored_models import contents, save, weighted, weights
from support import call, graft

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the shim wraps Linux's calls")

SOURCE, EARLIER = weighted(0), weighted(1, (700, 9_000))
NEW = {name: data for name, data in weights(SOURCE).items() if name != "w0"}


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    library = tmp_path_factory.mktemp("shim") / "fault_shim.so"
    source = Path(__file__).with_name("fault_shim.c")
    call("cc", "-shared", "-fPIC", "-o", library, source, "-ldl")
    return library


class Scene:
    """A folder with an input and perhaps an earlier output, which each run finds afresh."""

    def __init__(self, folder, shim, kind, plain=False):
        self.root, self.log = folder / "scene", folder / "log"
        self.kind = kind
        self.input = self.root / "in" / "model.onnx"
        self.output = (
            self.input if "in place" in kind else self.root / "out" / "deep" / "model.onnx"
        )
        self.environment = {
            **os.environ,
            "LD_PRELOAD": str(shim),
            "ASAN_OPTIONS": "verify_asan_link_order=0",
            **({"FAULT_PLAIN": "1"} if plain else {}),
        }
        self.reset()
        self.before = contents(self.root)
        self.old = self.found()
        assert self.run(FAULT_LOG=str(self.log)).returncode == 0
        assert self.found() == NEW
        self.after = contents(self.root)
        self.calls = self.log.read_text().split()

    def reset(self):
        shutil.rmtree(self.root, ignore_errors=True)
        location = None if "inline" in self.kind else "model.onnx.data"
        save(SOURCE, self.input, location)
        if "over old" in self.kind:
            save(EARLIER, self.output, location)
        if "package" in self.kind:
            for path in (self.output, self.input):
                if path.exists():
                    path.with_name("side.txt").write_text(str(path))

    def run(self, stderr=subprocess.PIPE, **variables):
        source, target = (
            p.parent if "package" in self.kind else p for p in (self.input, self.output)
        )
        words = ["apply", source, "-o", target, "--surgeons", "RemoveDeadCode"]
        return graft(*words, status=None, env=self.environment | variables, stderr=stderr)

    def found(self):
        if not self.output.exists():
            return None
        found = weights(self.output)
        if "package" in self.kind:
            side = self.output.with_name("side.txt").read_text()
            assert side == str(self.input if found == NEW else self.output)
        return found

    def at_every_call(self, fault):
        for number in range(1, len(self.calls) + 1):
            self.reset()
            yield self.run(FAULT=fault, FAULT_AT=str(number))
            if self.input != self.output:
                assert weights(self.input) == weights(SOURCE)


@pytest.fixture(
    params=[
        ("new", False),
        ("over old", False),
        ("in place", False),
        ("inline over old", False),
        ("inline in place", False),
        ("package new", False),
        ("package over old", False),
        ("package in place", False),
        ("new", True),
        ("in place", True),
    ],
    ids=lambda case: case[0] + (", plain file system" if case[1] else ""),
)
def scene(request, tmp_path, shim):
    return Scene(tmp_path, shim, *request.param)


def test_a_kill_leaves_a_whole_model_and_the_next_run_tidies_up(scene):
    outcomes = []
    for done in scene.at_every_call("kill"):
        assert done.returncode == -signal.SIGKILL
        outcomes.append(scene.found())
        assert outcomes[-1] in (scene.old, NEW)
        assert scene.run().returncode == 0
        assert contents(scene.root) == scene.after
    assert outcomes[0] == scene.old
    assert outcomes[-1] == NEW or "new" in scene.kind


def test_a_full_disk_changes_nothing_or_finishes(scene):
    statuses = set()
    for done in scene.at_every_call("full"):
        statuses.add(done.returncode)
        if "The package is whole" in done.stderr:
            # Not even a rename works any more, so links stay until the next run.
            assert scene.found() == (scene.old if done.returncode else NEW)
            assert scene.run().returncode == 0
            assert contents(scene.root) == scene.after
        elif done.returncode == 0:
            assert scene.found() == NEW
            assert contents(scene.root) == scene.after or "The model is whole" in done.stderr
        else:
            assert done.returncode == 1
            assert "No space left on device" in done.stderr
            assert contents(scene.root) == scene.before
    assert 1 in statuses


def test_ctrl_c_leaves_no_temporary_files(scene):
    statuses = set()
    for done in scene.at_every_call(str(signal.SIGINT.value)):
        statuses.add(done.returncode)
        assert contents(scene.root) in (scene.before, scene.after)
    assert statuses - {0} == {-signal.SIGINT}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_other_signals_leave_none_either(tmp_path, shim, number):
    scene = Scene(tmp_path, shim, "new", plain=True)
    scene.reset()
    done = scene.run(FAULT=str(number.value), FAULT_AT=str(scene.calls.index("pwrite") + 1))
    assert done.returncode in (-number, 0)
    assert contents(scene.root) in (scene.before, scene.after)


def test_an_ignored_signal_stays_ignored(tmp_path, shim):
    scene = Scene(tmp_path, shim, "new")
    scene.reset()
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        done = scene.run(FAULT=str(signal.SIGHUP.value), FAULT_AT="4")
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert done.returncode == 0
    assert contents(scene.root) == scene.after


def test_only_a_replacement_waits_for_the_disk(scene):
    assert ("fsync" in scene.calls) == ("new" not in scene.kind)
    if "new" not in scene.kind and "package" not in scene.kind:
        assert scene.calls.index("fsync") < scene.calls.index("rename")


def test_a_limit_on_file_size_is_an_error(tmp_path):
    source = save(SOURCE, tmp_path / "model.onnx", "model.onnx.data")
    before = contents(tmp_path)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    done = graft("apply", source, "-o", source, status=1, preexec_fn=limit)
    assert "model.onnx.data: cannot write it: File too large" in done.stderr
    assert contents(tmp_path) == before


def test_hidden_data_that_the_input_needs_is_not_tidied_away(tmp_path, shim):
    scene = Scene(tmp_path, shim, "in place")
    scene.reset()
    scene.run(FAULT="kill", FAULT_AT=str(scene.calls.index("rename") + 2))
    renamed = scene.input.rename(scene.input.with_name("renamed.onnx"))
    assert b".graft-" in renamed.read_bytes()
    graft("apply", renamed, "-o", scene.input)
    assert weights(renamed) == weights(scene.input) == NEW


def test_a_slow_write_shows_its_progress_on_a_terminal_only(tmp_path, shim):
    scene = Scene(tmp_path, shim, "new")
    scene.reset()
    assert scene.run(FAULT="slow", FAULT_AT="3").stderr == ""
    scene.reset()
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 50))
    assert scene.run(terminal, FAULT="slow", FAULT_AT="3").returncode == 0
    os.close(terminal)
    *bars, last = os.read(screen, 4096).decode().removeprefix("\r").split("\r")
    os.close(screen)
    assert bars
    for bar in bars:
        assert re.fullmatch(r"writing \[#* *\] .+ of 100 kB\x1b\[K", bar)
        assert len(bar.removesuffix("\x1b[K")) < 50
    assert last == "\x1b[K"
