"""Weights that are cast and scaled as they are written."""

import numpy as np
import onnx
from planted_models import model_from
from support import apply

ROWS, COLUMNS = 1100, 700


def scaled_layers(count):
    random = np.random.default_rng(0)
    weights, nodes = {}, []
    for i in range(count):
        weights[f"w{i}"] = random.normal(size=(ROWS, COLUMNS)).astype(np.float32)
        weights[f"s{i}"] = random.normal(size=ROWS).astype(np.float32)
        nodes.append(
            f"t{i} = Transpose(w{i})  m{i} = Mul(t{i}, s{i})  c{i} = Cast<to = 10>(m{i})"
            f"  y{i} = MatMul(x, c{i})"
        )
    outputs = ", ".join(f"float16[B,{ROWS}] y{i}" for i in range(count))
    graph = f"(float16[B,{COLUMNS}] x) => ({outputs}) {{ {'  '.join(nodes)} }}"
    return model_from(graph, **weights), weights


def test_the_bits_are_numpys(tmp_path):
    model, weights = scaled_layers(1)
    model.graph.node[2].attribute[0].i = onnx.TensorProto.BFLOAT16
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    result, _ = apply(model, tmp_path, "--surgeons", "FoldConstants")
    (stored,) = result.graph.initializer
    bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
    expected = (weights["w0"].T * weights["s0"]).astype(bfloat16)
    assert onnx.numpy_helper.to_array(stored).tobytes() == expected.tobytes()


def test_equal_layers_are_verified_once_and_in_a_corner(tmp_path):
    _, report = apply(scaled_layers(3)[0], tmp_path, "--surgeons", "FoldConstants", "--verify")
    _, *regions = report["checks"]
    assert [(check["verdict"], check["sites"]) for check in regions] == [("same", 3)] * 3
    assert all("in one corner" in check["message"] for check in regions)
