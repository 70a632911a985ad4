"""Runs that overlap with each other, or with other programs."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import onnx_graft
import pytest
from stored_models import bare, contents, save, weighted, weights
from support import graft

MODELS = [weighted(seed, (300, 2_000 + 500 * seed, 5_000)) for seed in range(4)]


def together(lines):
    with ThreadPoolExecutor(len(lines)) as pool:
        list(pool.map(lambda words: graft("apply", *words), lines))


@pytest.mark.parametrize("kind", ["file", "package", "both"])
def test_runs_onto_one_output_leave_one_whole_model(tmp_path, kind):
    sources = [save(m, tmp_path / str(i) / "m.onnx", "m.onnx.data") for i, m in enumerate(MODELS)]
    out = tmp_path / "out"
    lines = [
        [source, "-o", out / "m.onnx"]
        if kind == "file" or (kind == "both" and number % 2)
        else [source.parent, "-o", out]
        for number, source in enumerate(sources)
    ]
    for attempt in range(20):
        if attempt % 2 == 0:
            shutil.rmtree(out, ignore_errors=True)
        together(lines)
        assert weights(out / "m.onnx") in map(weights, MODELS)
        assert set(contents(out)) == {"m.onnx", "m.onnx.data"}
    assert not list(tmp_path.glob(".graft-*"))


def test_runs_can_share_a_report(tmp_path):
    source, report = save(MODELS[0], tmp_path / "m.onnx"), tmp_path / "r.json"
    for _ in range(10):
        together([[source, "-o", tmp_path / f"{i}.onnx", "--report", report] for i in range(4)])
        assert json.loads(report.read_text())["input"] == str(source)
    assert not list(tmp_path.glob(".graft-*"))


@pytest.mark.parametrize("name", ["m.onnx", "."])
def test_runs_in_place_build_on_each_other(tmp_path, name):
    model = weighted(sizes=[300] * 7)
    source, target = save(model, tmp_path / "m.onnx", "m.onnx.data"), tmp_path / name
    renames = [f"RenameOutputs(old_names=[y{i}],new_names=[z{i}])" for i in range(1, 7)]
    together([[target, "-o", target, "--surgeons", rename] for rename in renames])
    assert [output.name for output in bare(source).graph.output] == [f"z{i}" for i in range(1, 7)]
    assert weights(source) == weights(model)


def test_a_model_is_read_with_its_own_data_while_it_is_replaced(tmp_path):
    sources = [save(m, tmp_path / str(i) / "m.onnx", "m.onnx.data") for i, m in enumerate(MODELS)]
    busy = save(MODELS[0], tmp_path / "busy.onnx", "busy.onnx.data")
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [onnx_graft.apply(source, busy) for source in sources * 15])
        while not writing.done():
            assert weights(onnx_graft.apply(busy).model) in map(weights, MODELS)
        writing.result()


def test_files_that_others_create_meanwhile_stay(tmp_path):
    source = save(MODELS[0], tmp_path / "in/m.onnx", "m.onnx.data")
    out = save(MODELS[1], tmp_path / "out/m.onnx", "m.onnx.data").parent
    identity, created, stop = out.stat().st_ino, [], threading.Event()

    def create():
        while not stop.wait(0.001):
            created.append(out / f"{len(created)}.log")
            created[-1].write_text("mine")
            assert out.stat().st_ino == identity

    with ThreadPoolExecutor(1) as pool:
        creating = pool.submit(create)
        try:
            for _ in range(10):
                graft("apply", source.parent, "-o", out)
        finally:
            stop.set()
        creating.result()
    assert [path for path in created if not path.exists()] == []


def during_the_write(action):
    return lambda done, total: action() if done == total else None


def test_a_folder_that_appears_meanwhile_keeps_its_files(tmp_path):
    source, out = save(MODELS[0], tmp_path / "in/m.onnx", "m.onnx.data"), tmp_path / "out"
    appear = during_the_write(lambda: save(MODELS[1], out / "theirs.onnx"))
    onnx_graft.apply(source.parent, out, surgeons="RemoveDeadCode", progress=appear)
    assert set(contents(out)) == {"m.onnx", "m.onnx.data", "theirs.onnx"}
    assert {path.name for path in tmp_path.iterdir()} == {"in", "out"}


@pytest.mark.parametrize("name", ["m.onnx", "."])
def test_a_copy_that_is_made_meanwhile_keeps_its_data(tmp_path, name):
    source, target = save(MODELS[0], tmp_path / "m.onnx", "m.onnx.data"), tmp_path / name
    copy = during_the_write(lambda: shutil.copy(source, tmp_path / "orig.onnx"))
    with pytest.raises(onnx_graft.Error, match=r"would break .*orig\.onnx"):
        onnx_graft.apply(target, target, surgeons="RemoveDeadCode", progress=copy)
    assert weights(source) == weights(tmp_path / "orig.onnx") == weights(MODELS[0])


def test_weights_that_are_replaced_meanwhile_are_not_reused(tmp_path):
    source = save(MODELS[0], tmp_path / "m.onnx", "m.onnx.data")
    prune = during_the_write(
        lambda: graft("apply", source, "-o", source, "--surgeons", "RemoveDeadCode")
    )
    with pytest.raises(onnx_graft.Error, match="replaced during the run"):
        onnx_graft.apply(source, tmp_path / "new.onnx", reuse_weights=True, progress=prune)
    assert not (tmp_path / "new.onnx").exists()


def test_a_run_that_has_to_wait_says_so(tmp_path):
    source, target = save(MODELS[0], tmp_path / "m.onnx"), tmp_path / "out.onnx"
    waiting = []

    def start_another():
        words = ["graft", "apply", source, "-o", target, "--surgeons", "RemoveDeadCode"]
        waiting.append(subprocess.Popen(words, stderr=subprocess.PIPE, text=True))
        assert "waiting for another run" in waiting[0].stderr.readline()

    onnx_graft.apply(source, target, progress=during_the_write(start_another))
    with waiting[0] as second:
        assert second.wait() == 0
    assert list(weights(target)) == ["w1", "w2"]


def test_a_run_does_not_wait_for_itself(tmp_path):
    source = save(MODELS[0], tmp_path / "m.onnx")
    target = save(MODELS[1], tmp_path / "out.onnx")
    again = during_the_write(lambda: onnx_graft.apply(source, target, surgeons="RemoveDeadCode"))
    onnx_graft.apply(source, target, progress=again)
    assert weights(target) == weights(MODELS[0])


@pytest.mark.parametrize(("ours", "theirs"), [("p", "p/m/m.onnx"), ("p/m/m.onnx", "p"), ("p", "")])
def test_a_change_to_what_is_rewritten_in_place_is_not_lost(tmp_path, ours, theirs):
    source = save(MODELS[0], tmp_path / "p/m/m.onnx", "m.onnx.data")

    def rename():
        edited = bare(source)
        edited.graph.node[0].output[0] = edited.graph.output[0].name = "z"
        source.write_bytes(edited.SerializeToString())

    def rename_with_graft():
        surgeon = "RenameOutputs(old_names=[y1],new_names=[z])"
        graft("apply", theirs, "-o", theirs, "--surgeons", surgeon, cwd=tmp_path)

    change = during_the_write(rename_with_graft if theirs else rename)
    with pytest.raises(onnx_graft.Error, match=r"m\.onnx.*: another program changed it"):
        onnx_graft.apply(
            tmp_path / ours, tmp_path / ours, surgeons="RemoveDeadCode", progress=change
        )
    assert bare(source).graph.output[0].name == "z"
    assert weights(source) == weights(MODELS[0])


def test_a_package_that_changes_while_it_is_copied_is_refused(tmp_path):
    package, out = tmp_path / "p", tmp_path / "out"
    save(MODELS[0], package / "a.onnx", "a.onnx.data")
    carried = save(MODELS[1], package / "b.onnx", "b.onnx.data")
    other = save(MODELS[2], tmp_path / "other.onnx", "other.data")
    replace = during_the_write(lambda: graft("apply", other, "-o", carried))
    with pytest.raises(onnx_graft.Error, match=r"b\.onnx: another program changed it"):
        onnx_graft.apply(
            package, out, surgeons="RemoveDeadCode", components=["a"], progress=replace
        )
    assert not out.exists()


def test_a_log_that_grows_in_the_package_stops_nothing(tmp_path):
    package = save(MODELS[0], tmp_path / "p/m.onnx", "m.onnx.data").parent
    log = package / "log"
    log.write_text("")
    grow = during_the_write(lambda: log.write_text(log.read_text() + "."))
    for out in (tmp_path / "out", package):
        onnx_graft.apply(package, out, surgeons="RemoveDeadCode", progress=grow)
        assert list(weights(out / "m.onnx")) == ["w1", "w2"]
    assert log.read_text() == ".."
