"""The ways in which ordinary models lie on a disk."""

import json
import os
import resource
import struct

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from stored_models import (
    bare,
    contents,
    info,
    model_of,
    nested,
    place_of,
    refer,
    save,
    weighted,
    weights,
)
from support import apply, assert_same, call, graft, run

MODEL = weighted()
WEIGHTS = weights(MODEL)


def cached(folder):
    """As the Hugging Face cache has it: a snapshot of links into a folder of blobs."""
    source = save(MODEL, folder / "snapshots" / "abc" / "model.onnx", "model.onnx.data")
    (folder / "blobs").mkdir()
    for number, path in enumerate(sorted(source.parent.iterdir())):
        path.rename(folder / "blobs" / str(number))
        path.symlink_to(f"../../blobs/{number}")
    return source


@pytest.mark.parametrize("location", [None, "w.bin", "{}", "sub/deeper/{}.bin", "./a/../w.bin"])
def test_inline_one_file_or_many(tmp_path, location):
    source = save(MODEL, tmp_path / "in" / "m.onnx", location)
    target = tmp_path / "out" / "new.onnx"
    graft("apply", source, "-o", target)
    assert set(contents(target.parent)) == {"new.onnx", *(["new.onnx.data"] if location else [])}
    assert_same(run(MODEL, {}), run(target, {}))
    onnx.checker.check_model(target)


def test_more_data_files_than_descriptors(tmp_path):
    model = weighted(sizes=[300] * 400)
    source = save(model, tmp_path / "in" / "m.onnx", "{}")

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    graft("apply", source, "-o", tmp_path / "m.onnx", preexec_fn=limit)
    assert weights(tmp_path / "m.onnx") == weights(model)


def test_tensors_are_aligned_for_mapping(tmp_path):
    model = weighted(sizes=(257, 300_001, 20_001, 259, 262_144))
    graft("apply", save(model, tmp_path / "in.onnx", "w.bin"), "-o", tmp_path / "out.onnx")
    offsets = [place_of(t)[1] for t in bare(tmp_path / "out.onnx").graph.initializer]
    assert [o % a for o, a in zip(offsets, (256, 65536, 4096, 256, 65536), strict=True)] == [0] * 5
    assert weights(tmp_path / "out.onnx") == weights(model)


def test_tied_weights_stay_tied(tmp_path):
    model = bare(save(weighted(sizes=(500, 500)), tmp_path / "in.onnx", "w.bin"))
    refer(model.graph.initializer[1], location="w.bin")
    graft("apply", save(model, tmp_path / "in.onnx"), "-o", tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx.data").stat().st_size == 2_000


def test_weights_in_a_safetensors_file(tmp_path):
    model, index, end = weighted(), {}, 0
    for name, data in WEIGHTS.items():
        span = [end, end := end + len(data)]
        index[name] = {"dtype": "F32", "shape": [len(data) // 4], "data_offsets": span}
    header = json.dumps(index).encode()
    header = struct.pack("<Q", len(header)) + header
    (tmp_path / "w.safetensors").write_bytes(header + b"".join(WEIGHTS.values()))
    for tensor in model.graph.initializer:
        start, stop = index[tensor.name]["data_offsets"]
        refer(tensor, location="w.safetensors", offset=len(header) + start, length=stop - start)
    graft("apply", save(model, tmp_path / "in.onnx"), "-o", tmp_path / "out.onnx")
    assert weights(tmp_path / "out.onnx") == WEIGHTS


def test_over_two_gigabytes_in_little_memory(tmp_path):
    size = 2**31 + 4096
    big = TensorProto(name="big", data_type=TensorProto.UINT8, dims=[size])
    refer(big, location="w.bin", offset=8)
    last = TensorProto(name="last", data_type=TensorProto.UINT8, dims=[4])
    refer(last, location="w.bin", offset=2**32 + 1)
    with (tmp_path / "w.bin").open("wb") as data:
        for offset, mark in ((8, b"head"), (size + 4, b"tail"), (2**32 + 1, b"last")):
            data.seek(offset)
            data.write(mark)
    source = save(model_of([], initializer=[big, last]), tmp_path / "in.onnx")
    # A child's peak starts at its parent's size, so a small shell comes between.
    script = 'graft apply "$0" -o "$1" >/dev/null & while kill -0 $! 2>/dev/null; do '
    script += "grep VmHWM /proc/$!/status; sleep 0.05; done; wait $!"
    done = call("bash", "-c", script, source, tmp_path / "out.onnx")
    assert all(int(line.split()[1]) < 256 << 10 for line in done.stdout.splitlines())
    places = [place_of(t) for t in bare(tmp_path / "out.onnx").graph.initializer]
    assert places == [("out.onnx.data", 0, size), ("out.onnx.data", size, 4)]
    with (tmp_path / "out.onnx.data").open("rb") as data:
        assert data.read(4) == b"head"
        data.seek(size - 4)
        assert data.read() == b"taillast"
    (tmp_path / "out.onnx.data").unlink()


def test_the_hugging_face_cache(tmp_path):
    source = cached(tmp_path)
    blobs = contents(tmp_path / "blobs")
    for target in (tmp_path / "out" / "model.onnx", source):
        graft("apply", source, "-o", target)
        assert weights(target) == WEIGHTS
    assert contents(tmp_path / "blobs") == blobs


@pytest.mark.parametrize("link", [os.link, os.symlink])
@pytest.mark.parametrize("output", ["out/m.onnx", "in/twin.onnx"])
def test_an_output_that_is_a_link_to_the_input(tmp_path, link, output):
    source, target = save(MODEL, tmp_path / "in" / "m.onnx", "m.onnx.data"), tmp_path / output
    target.parent.mkdir(exist_ok=True)
    link(source, target)
    link(f"{source}.data", f"{target}.data")
    graft("apply", source, "-o", target, "--surgeons", "RemoveDeadCode")
    assert weights(source) == WEIGHTS
    assert list(weights(target)) == ["w1", "w2"]


def test_in_place_through_a_link_to_the_folder_or_the_file(tmp_path):
    source = save(MODEL, tmp_path / "in" / "m.onnx", "m.onnx.data")
    (tmp_path / "alias").symlink_to("in")
    (tmp_path / "in" / "latest.onnx").symlink_to("m.onnx")
    graft("apply", source, "-o", tmp_path / "alias" / "m.onnx")
    graft("apply", tmp_path / "in" / "latest.onnx", "-o", source)
    assert weights(source) == weights(tmp_path / "in" / "latest.onnx") == WEIGHTS


@pytest.mark.parametrize(
    ("name", "location", "output"),
    [
        ("renamed.onnx", "m.onnx.data", "m.onnx"),
        ("m.onnx", "w.bin", "w.bin"),
        ("m.onnx", "sub/o.onnx.data", "sub/o.onnx"),
        ("o.onnx.data", "w.bin", "o.onnx"),
    ],
)
def test_a_file_that_the_input_needs_is_never_replaced(tmp_path, name, location, output):
    source = save(MODEL, tmp_path / name, location)
    before = contents(tmp_path)
    assert "the input needs" in graft("apply", source, "-o", tmp_path / output, status=1).stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("blob", ["0", "1"])
def test_nor_is_one_that_it_reaches_through_a_link(tmp_path, blob):
    done = graft("apply", cached(tmp_path), "-o", tmp_path / "blobs" / blob, status=1)
    assert "the input needs" in done.stderr


def test_a_read_only_input(tmp_path):
    source = save(MODEL, tmp_path / "in" / "m.onnx", "w.bin")
    paths = [*source.parent.iterdir(), source.parent]
    for path in paths:
        path.chmod(0o555)
    # Root may write anyway, so look for traces too.
    before = [path.stat().st_mtime_ns for path in paths]
    graft("apply", source, "-o", tmp_path / "m.onnx")
    assert [path.stat().st_mtime_ns for path in paths] == before
    assert weights(tmp_path / "m.onnx") == WEIGHTS
    source.parent.chmod(0o755)


def test_a_replaced_file_keeps_its_permissions(tmp_path):
    source = save(MODEL, tmp_path / "m.onnx", "m.onnx.data")
    for path in tmp_path.iterdir():
        path.chmod(0o640)
    graft("apply", source, "-o", source)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o640] * 2


@pytest.mark.parametrize("name", ["a b/m\N{SNOWMAN} 1.onnx", "m.onnx", "{0}%s.onnx", "n" * 250])
def test_relative_and_unusual_names(tmp_path, name):
    save(MODEL, tmp_path / "in \N{SNOWMAN}.onnx", "w \N{SNOWMAN}.bin")
    for source in ("in \N{SNOWMAN}.onnx", name):
        graft("apply", source, "-o", name, cwd=tmp_path)
        assert weights(tmp_path / name) == WEIGHTS


@pytest.mark.parametrize("flags", [[], ["--reuse_weights"]])
@pytest.mark.parametrize("output", ["m.onnx", "other.onnx"])
def test_running_twice_grows_nothing(tmp_path, output, flags):
    source = save(transposing(), tmp_path / "m.onnx", "m.onnx.data")
    words = ["apply", source, "-o", tmp_path / output, "--surgeons", "FoldConstants", *flags]
    graft(*words)
    once = contents(tmp_path)
    graft(*words)
    assert contents(tmp_path) == once


def transposing():
    model = weighted()
    matrix = np.arange(1_200, dtype=np.float32).reshape(30, 40)
    model.graph.initializer.append(numpy_helper.from_array(matrix, "matrix"))
    model.graph.input.append(info("x", [1, 40]))
    model.graph.node.append(helper.make_node("Transpose", ["matrix"], ["turned"]))
    model.graph.node.append(helper.make_node("MatMul", ["x", "turned"], ["product"]))
    model.graph.output.append(info("product", [1, 30]))
    del model.graph.node[:2], model.graph.output[:2]
    model.graph.node.append(helper.make_node("Gather", ["w1", "at"], ["picked"]))
    model.graph.input.append(info("at", [2], TensorProto.INT64))
    model.graph.output.append(info("picked"))
    return model


@pytest.mark.parametrize(
    ("output", "old_data", "new_data"),
    [
        ("in/new.onnx", "m.onnx.data", "new.onnx.data"),
        ("in/m.onnx", "m.onnx.data", "m.onnx.1.data"),
        ("new.onnx", "in/m.onnx.data", "new.onnx.data"),
    ],
)
def test_reuse_weights_writes_only_what_changed(tmp_path, output, old_data, new_data):
    source, target = save(transposing(), tmp_path / "in/m.onnx", "m.onnx.data"), tmp_path / output
    data = (tmp_path / "in/m.onnx.data").read_bytes()
    graft("apply", source, "-o", target, "--surgeons", "FoldConstants", "--reuse_weights")
    assert (tmp_path / "in/m.onnx.data").read_bytes() == data
    locations = {t.name: place_of(t)[0] for t in bare(target).graph.initializer}
    assert (locations["w1"], locations["turned"]) == (old_data, new_data)
    assert (target.parent / new_data).stat().st_size == 4_800
    feeds = {"x": np.ones((1, 40), np.float32), "at": np.array([0, 19_999])}
    assert_same(run(transposing(), feeds), run(target, feeds))


@pytest.mark.parametrize("output", ["new.onnx", "model.onnx", "../new.onnx", "."])
def test_reuse_weights_copies_what_a_link_takes_out_of_the_folder(tmp_path, output):
    source = cached(tmp_path)
    blobs, target = contents(tmp_path / "blobs"), source.parent / output
    words = [source.parent if target.is_dir() else source, "-o", target, "--reuse_weights"]
    done = graft("apply", *words, "--surgeons", "RemoveDeadCode")
    assert "copied in spite of reuse_weights" in done.stderr
    result = source if target.is_dir() else target
    assert_same(run(MODEL, {}), run(result, {}))
    onnx.checker.check_model(result)
    assert contents(tmp_path / "blobs") == blobs


@pytest.mark.parametrize(("link", "real"), [("sub/w.bin", "real.bin"), ("sub", "real")])
def test_reuse_weights_names_the_file_behind_a_link(tmp_path, link, real):
    source = save(MODEL, tmp_path / "m.onnx", "sub/w.bin")
    (tmp_path / link).symlink_to((tmp_path / link).rename(tmp_path / real))
    target = tmp_path / "new.onnx"
    assert graft("apply", source, "-o", target, "--reuse_weights").stderr == ""
    assert not (tmp_path / "new.onnx.data").exists()
    assert_same(run(MODEL, {}), run(target, {}))
    onnx.checker.check_model(target)


def test_reuse_weights_needs_the_data_under_the_output_folder(tmp_path):
    source = save(MODEL, tmp_path / "in" / "m.onnx", "w.bin")
    done = graft("apply", source, "-o", tmp_path / "out" / "m.onnx", "--reuse_weights", status=2)
    assert "beside the input" in done.stderr
    assert not (tmp_path / "out").exists()


def skip_norm(opset):
    """With no value_info, and its weights in a typed field and a Constant node."""
    beta = numpy_helper.from_array(np.ones(2_000, np.float32))
    nodes = [
        helper.make_node("Constant", [], ["beta"], value=beta),
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("LayerNormalization", ["sum", "gamma", "beta"], ["y"]),
    ]
    gamma = helper.make_tensor("gamma", TensorProto.FLOAT, [2_000], np.linspace(1, 2, 2_000))
    a, b, y = (info(name, [1, 2, 2_000]) for name in "aby")
    return model_of(nodes, [a, b], [y], opset, initializer=[gamma])


def test_weights_in_typed_fields_and_constants_without_value_info(tmp_path):
    result, _ = apply(skip_norm(17), tmp_path, "--surgeons", "FuseSkipLayerNormalization")
    assert result.graph.node[-1].op_type == "SkipLayerNormalization"
    feeds = dict(zip("ab", np.random.default_rng(0).random((2, 1, 2, 2_000), "f"), strict=True))
    assert_same(run(skip_norm(17), feeds), run(result, feeds))


def test_an_opset_from_the_future_is_carried_and_not_rewritten(tmp_path):
    result, _ = apply(skip_norm(999), tmp_path, "--execution_provider", "cpu")
    assert [n.op_type for n in result.graph.node][-2:] == ["Add", "LayerNormalization"]
    assert result.opset_import == skip_norm(999).opset_import


@pytest.mark.parametrize("opset", [7, 9, 11, 13, 18, 23])
def test_old_opsets(tmp_path, opset):
    nodes = [
        helper.make_node("Add", ["x", "w"], ["sum"]),
        helper.make_node("Softmax", ["sum"], ["y"]),
    ]
    w = numpy_helper.from_array(np.arange(2, dtype=np.float32), "w")
    model = model_of(nodes, [info("x", [3, 2]), info("w")], [info("y", [3, 2])], opset)
    model.graph.initializer.append(w)
    model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    result, _ = apply(model, tmp_path, "--execution_provider", "cpu")
    onnx.checker.check_model(result, full_check=True)
    feeds = {"x": np.ones((3, 2), np.float32)}
    assert_same(run(model, feeds), run(result, feeds))


@pytest.mark.parametrize("name", ["out.onnx", "out.onnxtxt"])
def test_graphs_nested_to_the_limit(tmp_path, name):
    graft("apply", save(nested(30), tmp_path / "m.onnx"), "-o", tmp_path / name)
    graft("apply", tmp_path / name, "-o", tmp_path / "m.onnx", "--execution_provider", "cpu")
    feeds = {"c": np.array(True), "x": np.ones(2, np.float32)}
    assert run(tmp_path / "m.onnx", feeds)["y0"].tolist() == [-1, -1]


@pytest.mark.parametrize("flags", ["--surgeons RemoveDeadCode", "--execution_provider cpu"])
def test_a_long_chain_on_a_small_stack(tmp_path, flags):
    """With 10 bytes of stack for each node, any recursion over the graph would overflow."""
    length = 50_000
    model = model_of([], [info("0")], [info(str(length))])
    for i in reversed(range(length)):
        model.graph.node.add(op_type="Relu", input=[str(i)], output=[str(i + 1)])

    def limit():
        resource.setrlimit(resource.RLIMIT_STACK, (512 << 10, 512 << 10))

    source = save(model, tmp_path / "m.onnx")
    graft("apply", source, "-o", source, *flags.split(), preexec_fn=limit)
    assert [n.input[0] for n in bare(source).graph.node] == [str(i) for i in range(length)]
