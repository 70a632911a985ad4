"""Small models whose weights are stored in chosen ways."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def info(name, shape=(2,), dtype=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, dtype, shape)


def model_of(nodes, inputs=(), outputs=(), opset=21, **parts):
    graph = helper.make_graph(nodes, "main", inputs, outputs, **parts)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def weighted(seed=0, sizes=(300, 20_000, 5_000)):
    """Returns each of its weights but the first, which is dead."""
    rng = np.random.default_rng(seed)
    weights = [
        numpy_helper.from_array(rng.random(size, np.float32), f"w{i}")
        for i, size in enumerate(sizes)
    ]
    live = range(1, len(sizes))
    return model_of(
        [helper.make_node("Neg", [f"w{i}"], [f"y{i}"]) for i in live],
        outputs=[info(f"y{i}", [sizes[i]]) for i in live],
        initializer=weights,
    )


def refer(tensor, **entries):
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def move_out(tensor, folder, location):
    """Appends the tensor's bytes to that file."""
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    with (folder / location).open("ab") as data:
        offset = data.tell()
        length = data.write(tensor.raw_data)
    refer(tensor, location=location, offset=offset, length=length)


def save(model, path, location=None):
    """`location` is a file for all the weights, with {} for each one's name. None is inline."""
    path.parent.mkdir(parents=True, exist_ok=True)
    stored = onnx.ModelProto()
    stored.CopyFrom(model)
    for tensor in stored.graph.initializer if location else ():
        move_out(tensor, path.parent, location.format(tensor.name))
    path.write_bytes(stored.SerializeToString())
    return path


def bare(path):
    return onnx.load(path, load_external_data=False)


def place_of(tensor):
    entries = {entry.key: entry.value for entry in tensor.external_data}
    return entries["location"], int(entries["offset"]), int(entries["length"])


def bytes_of(tensor, folder):
    if tensor.data_location != TensorProto.EXTERNAL:
        return tensor.raw_data
    location, offset, length = place_of(tensor)
    with (folder / location).open("rb") as data:
        data.seek(offset)
        return data.read(length)


def weights(source):
    """Of a ModelProto or a path. Unlike onnx.load, this follows links."""
    if isinstance(source, onnx.ModelProto):
        return {t.name: t.raw_data for t in source.graph.initializer}
    return {t.name: bytes_of(t, source.parent) for t in bare(source).graph.initializer}


def contents(folder):
    """Everything under a folder, hidden files and empty folders included."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def nested(depth):
    """Ifs within Ifs, the innermost of which reads the model's input."""
    model = model_of([], [info("c", [], TensorProto.BOOL), info("x")], [info("y0")])
    graph = model.graph
    for level in range(depth):
        other = helper.make_graph([helper.make_node("Abs", ["x"], ["e"])], "e", [], [info("e")])
        graph.node.append(helper.make_node("If", ["c"], [f"y{level}"], else_branch=other))
        graph = graph.node[0].attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.name = "t"
        graph.output.append(info(f"y{level + 1}"))
    graph.node.append(helper.make_node("Neg", ["x"], [f"y{depth}"]))
    return model
