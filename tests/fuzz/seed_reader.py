"""Write starting inputs for fuzz_reader into a folder: seed_reader.py FOLDER."""

import sys
from pathlib import Path

from onnx import TensorProto, helper

LARGE = b"W" * 4096


def seeds():
    raw = TensorProto(name="w", data_type=TensorProto.UINT8, dims=[4096], raw_data=LARGE)
    typed = TensorProto.FromString(b"\x22\x80\x20" + LARGE)
    typed.MergeFrom(TensorProto(name="t", data_type=TensorProto.FLOAT, dims=[1024]))
    external = TensorProto(name="e", data_type=1, dims=[1], data_location=TensorProto.EXTERNAL)
    external.external_data.add(key="location", value="m.onnx")
    for tensor in (raw, typed, external):
        output = helper.make_tensor_value_info(tensor.name, tensor.data_type, ["n"])
        plain = helper.make_graph([], "g", [], [output], [tensor])
        sparse = helper.make_sparse_tensor(tensor, raw, [9])
        yield helper.make_model(plain)
        for value in (tensor, [tensor], plain, [plain], sparse):
            node = helper.make_node("Op", [], ["y"], value=value)
            function = helper.make_function("f", "F", [], ["y"], [node], [])
            yield helper.make_model(helper.make_graph([node], "g", [], []), functions=[function])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, model in enumerate(seeds()):
        (folder / str(number)).write_bytes(model.SerializeToString().replace(LARGE, b"WW"))
