"""Reading a checkpoint's files, and binding a model that has no weights to them."""

import json
import struct

import numpy as np
import onnx
import onnx_graft
import pytest
from onnx_graft import _native
from onnx_graft._source import Captured
from support import links_the_library, run

pytestmark = links_the_library
WEIGHT = np.arange(6, dtype=np.float16).reshape(2, 3)
ENTRY = {"dtype": "F16", "shape": [2, 3], "data_offsets": [0, 12]}
FLOAT, FLOAT16 = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16


def file_of(header):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + WEIGHT.tobytes()


def test_a_padded_header_with_notes_and_an_empty_tensor(tmp_path):
    empty = {"dtype": "F32", "shape": [0, 4], "data_offsets": [4, 4]}
    header = json.dumps({"__metadata__": {"format": "pt"}, "w": ENTRY, "é": empty})
    (tmp_path / "w").write_bytes(file_of(header.encode() + b"   "))
    assert _native.safetensors(tmp_path / "w") == {"w": (FLOAT16, [2, 3]), "é": (FLOAT, [0, 4])}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "too short to have a header"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "not a safetensors file"),
        (file_of({"w": ENTRY})[:20], "ends in its header"),
        (file_of({"w": ENTRY})[:-2], '"w" ends 2 bytes after the file does'),
        (file_of(b'{"w": '), "header cannot be read"),
        (file_of(b'{"w": {}, "w": {}}'), 'the key "w" twice'),
        (file_of([ENTRY]), "not a JSON object"),
        (file_of({"w": 3}), '"w" has no dtype'),
        (file_of({"w": ENTRY | {"dtype": "F17"}}), '"w" has the dtype "F17"'),
        (file_of({"w": ENTRY | {"shape": [-2, -3]}}), '"w" needs a list of counts as its shape'),
        (file_of({"w": ENTRY | {"shape": [2**62, 4, 0]}}), "which no file can hold"),
        (file_of({"w": ENTRY | {"shape": [2, 2]}}), '"w" is float16[2,2] and needs 8 bytes'),
        (file_of({"w": ENTRY | {"dtype": "F4", "shape": [3]}}), "does not fill whole bytes"),
        (file_of({"w": ENTRY | {"data_offsets": [12, 0]}}), "not a range"),
        (file_of({"v": ENTRY, "w": ENTRY}), '"v" and "w" overlap'),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, contents, message):
    (tmp_path / "w.safetensors").write_bytes(contents)
    with pytest.raises(onnx_graft.Error) as raised:
        _native.safetensors(tmp_path / "w.safetensors")
    assert raised.value.message.startswith(f"{tmp_path / 'w.safetensors'}: ")
    assert message in raised.value.message


def bind(folder, stored_shape, input_shape):
    (folder / "w").write_bytes(file_of({"w": ENTRY}))
    (folder / "package").mkdir()
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,3] x, float{input_shape} w) => (float[1,2] y) {{ y = MatMul(x, w) }}""")
    onnx.save(model, folder / "package/model.onnx")
    stored = {"op": "stored", "file": str(folder / "w"), "name": "w"}
    steps = [
        stored | {"dtype": FLOAT16, "shape": stored_shape, "of": []},
        {"op": "reorder", "order": [2, 0, 1], "dtype": FLOAT16, "shape": [2, 3], "of": [0]},
        {"op": "transpose", "order": [1, 0], "dtype": FLOAT16, "shape": [3, 2], "of": [1]},
        {"op": "cast", "dtype": FLOAT, "shape": [3, 2], "of": [2]},
    ]
    (folder / "model.onnx.json").write_text(json.dumps({"steps": steps, "weights": {"w": 3}}))
    return onnx_graft.apply(Captured(folder / "package", "some/model", folder), folder / "out")


def test_an_input_becomes_a_weight(tmp_path):
    assert bind(tmp_path, [2, 3], [3, 2]).report["input"] == "some/model"
    x = np.float32([[1, 10, 100]])
    [y] = run(tmp_path / "out/model.onnx", {"x": x}).values()
    np.testing.assert_array_equal(y, x @ WEIGHT[:, [2, 0, 1]].T)


@pytest.mark.parametrize(
    ("stored_shape", "input_shape", "message"),
    [([3, 2], [3, 2], r'"name":"w".* gives float16\[2,3\]'), ([2, 3], [2, 3], 'the weight "w" is')],
)
def test_a_tensor_of_another_shape_is_not_bound(tmp_path, stored_shape, input_shape, message):
    with pytest.raises(onnx_graft.Error, match=message):
        bind(tmp_path, stored_shape, input_shape)
    assert not (tmp_path / "out").exists()
