"""Bad input gets a message that names the cause, and changes nothing."""

import gzip
import os
import random
import struct

import onnx
import pytest
from onnx import TensorProto, helper
from stored_models import bare, contents, info, model_of, nested, refer, save, weighted
from support import graft

LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 123\n"


def refused(source, *flags, status=1):
    """The message. The input and an earlier output must stay as they were."""
    output = source.parent / "earlier.onnx"
    if not output.exists():
        save(weighted(1), output, "earlier.onnx.data")
    before = contents(source.parent)
    done = graft("apply", source, "-o", output, *flags, status=status, timeout=60)
    assert contents(source.parent) == before
    assert done.stderr.startswith("error: ")
    assert status == 2 or source.name in done.stderr
    return done.stderr


@pytest.mark.parametrize("name", ["m.onnx", "m.onnxtxt"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (LFS, "Git LFS pointer"),
        (b"\n<!DOCTYPE html>\n<html><body>404</body></html>", "HTML page"),
        (struct.pack("<Q", 8) + b'{"a":{}}' + bytes(99), "safetensors"),
        (b"GGUF\3\0\0\0" + bytes(99), "GGUF"),
        (b"\x14\0\0\0ORTM" + bytes(99), ".ort format"),
        (b"PK\3\4" + bytes(99), "zip archive"),
        (gzip.compress(b"model", mtime=0), "gzip"),
        (b'{"error": "not found"}', "JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in refused(tmp_path / name)


def test_a_huge_file_of_another_kind(tmp_path):
    with (tmp_path / "m.onnx").open("wb") as file:
        file.write(b"GGUF")
        file.truncate(2**33)
    assert "GGUF" in graft("inspect", tmp_path / "m.onnx", status=1).stderr


def test_the_wrong_extension(tmp_path):
    (tmp_path / "text.onnx").write_text(onnx.printer.to_text(nested(1)))
    assert "extension .onnxtxt" in refused(tmp_path / "text.onnx")
    assert "extension .onnx\n" in refused(save(nested(1), tmp_path / "binary.onnxtxt"))


def test_a_syntax_error_names_its_line(tmp_path):
    (tmp_path / "m.onnxtxt").write_text("<ir_version: 10>\ng (float x) => (float y) {\n y = (x)")
    assert "line: 3" in refused(tmp_path / "m.onnxtxt")


def test_no_regular_file(tmp_path):
    assert "No such file" in refused(tmp_path / "m.onnx")
    os.mkfifo(tmp_path / "m.onnx")
    assert "not a regular file" in refused(tmp_path / "m.onnx")


def test_cut_short_anywhere(tmp_path):
    whole = weighted().SerializeToString()
    for length in (5, 30, 1_000, 50_000, *range(len(whole) - 8, len(whole))):
        (tmp_path / "m.onnx").write_bytes(whole[:length])
        assert "cut short" in refused(tmp_path / "m.onnx"), length


def test_damage_never_crashes(tmp_path):
    whole, rng = nested(3).SerializeToString(), random.Random(0)
    for _ in range(60):
        damaged = bytearray(whole)
        damaged[rng.randrange(len(whole))] = rng.randrange(256)
        (tmp_path / "m.onnx").write_bytes(damaged)
        done = graft("apply", "m.onnx", "-o", "out.onnx", cwd=tmp_path, status=None)
        assert done.returncode == 0 or done.stderr.startswith("error: m.onnx: ")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda path: path.unlink(), "w.bin: cannot open it: No such file"),
        (lambda path: path.write_bytes(b""), "w.bin has only 0 bytes"),
        (lambda path: os.truncate(path, 50_000), 'weight "w1" ends at byte 81200, but'),
        (lambda path: path.write_bytes(LFS), "w.bin, which is a Git LFS pointer"),
    ],
)
def test_a_bad_data_file(tmp_path, damage, cause):
    source = save(weighted(), tmp_path / "m.onnx", "w.bin")
    damage(tmp_path / "w.bin")
    assert cause in refused(source)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ({"location": "w.bin", "length": 4}, "needs 1200 bytes for its shape"),
        ({"location": "w.bin", "offset": -1}, "not a count of bytes"),
        ({"location": "w.bin", "offset": 2**64 - 1}, "not a count of bytes"),
        ({"location": "{folder}/w.bin"}, "an absolute path"),
        ({"location": "../in/w.bin"}, "outside the model's folder"),
        ({"location": "a/../../in/w.bin"}, "outside the model's folder"),
        ({"location": "."}, "a folder"),
        ({"location": ""}, "location is empty"),
        ({"offset": 0}, "has no location"),
    ],
)
def test_a_bad_reference(tmp_path, entries, cause):
    folder = tmp_path / "in"
    model = bare(save(weighted(), folder / "m.onnx", "w.bin"))
    refer(
        model.graph.initializer[0], **{k: str(v).format(folder=folder) for k, v in entries.items()}
    )
    message = refused(save(model, folder / "m.onnx"))
    assert cause in message
    assert '"w0"' in message


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [3], "raw_data": bytes(8)}, "needs 12 bytes, but has 8"),
        ({"dims": [3], "raw_data": bytes(8_000)}, "needs 12 bytes, but has 8000"),
        ({"dims": [3], "float_data": [1]}, "needs 12 bytes, but has 4"),
        ({"dims": [-1]}, "impossible shape"),
        ({"dims": [2**40, 2**40]}, "impossible shape"),
    ],
)
def test_data_that_does_not_fit_its_shape(tmp_path, fields, cause):
    model = model_of([], initializer=[TensorProto(name="w", data_type=1, **fields)])
    assert cause in refused(save(model, tmp_path / "m.onnx"))


HEADER = '<ir_version: 10, opset_import: ["" : 21, "f" : 1]> g (bool c, float x) => (float y)'
FUNCTION = '<domain: "f", opset_import: ["" : 21, "f" : 1]>'
BRANCHES = "<then_branch = t () => (float r) {{ r = {} }}, else_branch = e () => (float x) {{}}>"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{ y = Neg(z)  z = Abs(y) }", 'cycle: Neg "y" reads Abs "z" reads Neg "y"'),
        ("{ y = Neg(y) }", "cycle"),
        (f"{{ y = If(c) {BRANCHES.format('Neg(y)')} }}", "cycle"),
        ("{ y = Neg(x)  y = Neg(x) }", '"y" is defined twice'),
        ("{ x = Neg(c)  y = Neg(x) }", '"x" is defined twice'),
        ("<float w = {1}, float w = {1}> { y = Neg(w) }", '"w" is defined twice'),
        ("{ y = Neg(z) }", 'reads "z", which nothing defines'),
        ("{ z = Neg(x) }", 'output "y" is not produced'),
        (f"{{ z = If(c) {BRANCHES.format('Neg(x)')}  y = Neg(r) }}", 'reads "r"'),
        (f"{{ y = f.A(x) }} {FUNCTION} A (a) => (b) {{ b = f.A(a) }}", "f.A calls itself"),
        (
            f"{{ y = Neg(x) }} {FUNCTION} A (a) => (b) {{ b = f.B(a) }}"
            f"{FUNCTION} B (x) => (b) {{ b = If(x) {BRANCHES.format('f.A(x)')} }}",
            "f.A calls itself through f.B",
        ),
        ("{ y = f.A(x) }" + f"{FUNCTION} A (a) => (b) {{ b = Neg(a) }}" * 2, "defined twice"),
        (f"{{ y = f.A(x) }} {FUNCTION} A (a) => (b) {{ b = Neg(x) }}", 'in function "A"'),
    ],
)
def test_not_a_graph(tmp_path, body, cause):
    assert cause in refused(save(onnx.parser.parse_model(HEADER + body), tmp_path / "m.onnx"))


def test_a_tensor_that_its_attribute_disowns(tmp_path):
    node = helper.make_node("Constant", [], ["y"], value=weighted().graph.initializer[1])
    node.attribute[0].type = onnx.AttributeProto.INT
    assert "holds a tensor" in refused(save(model_of([node], [], [info("y")]), tmp_path / "m.onnx"))


@pytest.mark.parametrize("depth", [31, 40, 300])
def test_graphs_nested_too_deeply(tmp_path, depth):
    assert "nested more than 30 deep" in refused(save(nested(depth), tmp_path / "m.onnx"))


@pytest.mark.parametrize("depth", [31, 100_000])
def test_text_nested_too_deeply(tmp_path, depth):
    opening = "{ y = If(c) <then_branch = t () => (float y) " * depth
    (tmp_path / "m.onnxtxt").write_text(HEADER + opening + "{ y = Neg(x) }" + "> }" * depth)
    assert "nested more than 30 deep" in refused(tmp_path / "m.onnxtxt")


@pytest.mark.parametrize(
    ("surgeons", "cause"),
    [("RemoveDeadCod", "RemoveDeadCode"), ("RemoveDeadCode(colour=red)", "colour")],
)
def test_an_unknown_surgeon_or_option(tmp_path, surgeons, cause):
    source = save(weighted(), tmp_path / "m.onnx")
    assert cause in refused(source, "--surgeons", surgeons, status=2)


@pytest.mark.parametrize(
    ("output", "status", "cause"),
    [
        (".", 2, "not a folder"),
        ("m.onnx/out.onnx", 1, "cannot create the folder"),
        ("pipe", 1, "not a regular file"),
        ("new/" + "n" * 254, 1, "too long"),
    ],
)
def test_an_impossible_output(tmp_path, output, status, cause):
    source = save(weighted(), tmp_path / "m.onnx", "w.bin")
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    assert cause in graft("apply", source, "-o", tmp_path / output, status=status).stderr
    assert contents(tmp_path) == before


def test_large_data_in_the_field_of_another_type(tmp_path):
    weight = TensorProto(name="w", data_type=TensorProto.INT32, dims=[2048], float_data=[1] * 2048)
    output = helper.make_tensor_value_info("w", TensorProto.INT32, [2048])
    onnx.save(
        helper.make_model(helper.make_graph([], "g", [], [output], [weight])), tmp_path / "m.onnx"
    )
    assert "needs 8192 bytes, but has 0" in graft("inspect", tmp_path / "m.onnx", status=1).stderr


def test_a_tag_that_protobuf_would_refuse(tmp_path):
    (tmp_path / "m.onnx").write_bytes(b"\x08\x0a\xfa\xff\xff\xff\xff\xff\x7f\x00")
    assert "byte 2 does not start" in graft("inspect", tmp_path / "m.onnx", status=1).stderr
