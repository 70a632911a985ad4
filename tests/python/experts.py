"""Builds dense mixtures of experts, spelled as Mobius spells them."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class DenseModel:
    """`project(self, x, depth, rows)` adds one projection and returns its output."""

    def __init__(self, project, dtype=np.float32, seed=0):
        self.project, self.dtype, self.rng = project, np.dtype(dtype), np.random.default_rng(seed)
        self.nodes, self.weights = [], []

    def constant(self, array):
        self.weights.append(numpy_helper.from_array(np.asarray(array), f"w{len(self.weights)}"))
        return self.weights[-1].name

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = [f"v{len(self.nodes)}_{slot}" for slot in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, **attributes))
        return names[0] if outputs == 1 else names

    def layer(self, h, hidden, inner, experts, k):
        router = self.constant(self.rng.standard_normal((hidden, experts)).astype(self.dtype))
        logits = self.op("MatMul", h, router)
        largest, chosen = self.op("TopK", logits, self.constant([k]), outputs=2)
        weights = self.op("Softmax", largest)
        total = None
        for expert in range(experts):
            gate = self.project(self, h, hidden, inner)
            silu = self.op("Mul", gate, self.op("Sigmoid", gate))
            product = self.op("Mul", silu, self.project(self, h, hidden, inner))
            flags = self.op("CastLike", self.op("Equal", chosen, self.constant(expert)), weights)
            share = self.op("ReduceSum", self.op("Mul", weights, flags), self.constant([-1]))
            term = self.op("Mul", self.project(self, product, inner, hidden), share)
            total = self.op("Add", total, term) if total else term
        return self.op("Add", h, total)

    def build(self, hidden, inner, experts=4, k=2, layers=1):
        h = "x"
        for _ in range(layers):
            h = self.layer(h, hidden, inner, experts, k)
        element = helper.np_dtype_to_tensor_dtype(self.dtype)
        x, y = (helper.make_tensor_value_info(n, element, ["B", "S", hidden]) for n in ("x", h))
        versions = {node.domain: 1 for node in self.nodes} | {"": 21}
        return helper.make_model(
            helper.make_graph(self.nodes, "dense", [x], [y], self.weights),
            opset_imports=[helper.make_opsetid(*entry) for entry in versions.items()],
            ir_version=10,
        )

    def random_bytes(self, *shape):
        return self.constant(self.rng.integers(256, size=shape, dtype=np.uint8))


def nbits(block_size, zero_points):
    def project(model, x, depth, rows):
        blocks = -(-depth // block_size)
        scales = model.rng.uniform(0.5, 1.5, (rows, blocks)) / (6 * np.sqrt(depth))
        inputs = [x, model.random_bytes(rows, blocks, block_size // 2)]
        inputs.append(model.constant(scales.astype(model.dtype)))
        if zero_points:
            inputs.append(model.random_bytes(rows, (blocks + 1) // 2))
        sizes = {"K": depth, "N": rows, "bits": 4, "block_size": block_size}
        return model.op("MatMulNBits", *inputs, domain="com.microsoft", **sizes)

    return project


def gguf(formats):
    """Projections take the formats in turn: gate, up, down."""
    made = []

    def project(model, x, depth, rows):
        name = formats[len(made) % 3]
        made.append(name)
        blocks = model.random_bytes(rows, depth // 32, {"mxfp4": 17, "iq4_nl": 18}[name])
        is_float = model.dtype == np.float32
        x = x if is_float else model.op("Cast", x, to=TensorProto.FLOAT)
        sizes = {"K": depth, "N": rows, "format": name, "block_layout_version": 1}
        y = model.op("BlockQuantizedMatMul", x, blocks, domain="pkg.nxrt", **sizes)
        element = onnx.helper.np_dtype_to_tensor_dtype(model.dtype)
        return y if is_float else model.op("Cast", y, to=element)

    return project
