"""What each fusion gains on the CPU: one layer of a real size, before and after its surgeon.

ONNX Runtime may make the same fusion when it loads the model. The speed-up is then 1.
"""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from latency_turns import cells, print_row, take_turns

CONSTANTS = """int64[1] last = {-1}, int64[3] groups = {0, 32, -1}, float eps = {0.00001},
    float root = {0.036084392}, int64[5] pairs = {0, 0, 0, 64, 2}, int64[4] heads = {0, 0, 0, 128},
    int64[3] merged = {0, 0, -1}, int64[4] apart = {0, 0, 8, -1}"""
TOKENS = "float[1,512,768] x, float[768] w"
DIVIDED = "p = Add(v, eps) r = Sqrt(p) u = Div(d, r) y = Mul(u, w)"
# The surgeon, the inputs and the nodes. Inputs whose names start with w are weights.
LAYERS = {
    "SiLU": (
        "FuseSwish(runtime_ops=true)",
        "float[1,512,3072] x",
        "s = Sigmoid(x) y = Mul(x, s)",
    ),
    "Layer norm by E[x²] - E[x]²": (
        "FuseLayerNormalization",
        TOKENS,
        "m = ReduceMean(x, last) q = Mul(x, x) e = ReduceMean(q, last) f = Mul(m, m) "
        f"v = Sub(e, f) d = Sub(x, m) {DIVIDED}",
    ),
    "RMS norm by `ReduceL2`": (
        "FuseRMSNormalization(runtime_ops=true)",
        TOKENS,
        "n = ReduceL2(x, last) r = Mul(n, root) u = Div(x, r) y = Mul(u, w)",
    ),
    "Instance norm": (
        "FuseInstanceNormalization",
        "float[1,128,8000] x, float[128,1] w",
        f"m = ReduceMean(x, last) d = Sub(x, m) q = Mul(d, d) v = ReduceMean(q, last) {DIVIDED}",
    ),
    "Group norm": (
        "FuseGroupNormalization",
        "float[1,320,64,64] x, float[32] w0, float[320,1,1] w1, float[320,1,1] w2",
        "g = Reshape(x, groups) n = InstanceNormalization(g, w0, w0) s = Shape(x) "
        "u = Reshape(n, s) v = Mul(u, w1) y = Add(v, w2)",
    ),
    "Flux's rotation": (
        "FuseRotaryEmbedding(runtime_ops=true)",
        "float[1,512,24,128] x, float[1,512,1,64,1] c, float[1,512,1,64,1] s",
        "cc = Concat<axis = -1>(c, c) cos = Reshape(cc, heads) ss = Concat<axis = -1>(s, s) "
        "sin = Reshape(ss, heads) p = Reshape(x, pairs) "
        "a, b = Split<axis = -1, num_outputs = 2>(p) n = Neg(b) j = Concat<axis = -1>(n, a) "
        "t = Reshape(j, heads) l = Mul(x, cos) r = Mul(t, sin) y = Add(l, r)",
    ),
    "DETR's masked attention": (
        "FuseAttention(runtime_ops=true)",
        "float[1,850,256] x, float[1,850,256] z, float[1,850,256] u, float[1,1,850,850] mask",
        "xs = Reshape(x, apart) q = Transpose<perm = [0, 2, 1, 3]>(xs) "
        "zs = Reshape(z, apart) k = Transpose<perm = [0, 2, 3, 1]>(zs) "
        "us = Reshape(u, apart) v = Transpose<perm = [0, 2, 1, 3]>(us) "
        "s = MatMul(q, k) m = Add(s, mask) p = Softmax<axis = -1>(m) a = MatMul(p, v) "
        "t = Transpose<perm = [0, 2, 1, 3]>(a) y = Reshape(t, merged)",
    ),
    "Residual `Add` and layer norm, fused": (
        "FuseSkipLayerNormalization",
        f"{TOKENS}, float[1,512,768] z",
        "s = Add(x, z) n = LayerNormalization(s, w) y = Add(n, s)",
    ),
    "Residual `Add` and layer norm, kept apart": (
        "ShieldResidualAdds",
        f"{TOKENS}, float[1,512,768] z",
        "s = Add(x, z) y = LayerNormalization(s, w)",
    ),
}


def write_layer(inputs: str, nodes: str, path: Path) -> dict[str, np.ndarray]:
    """Gives its feeds."""
    head = '<ir_version: 10, opset_import: ["" : 21]>'
    text = f"{head} layer ({inputs}) => (float[] y) <{CONSTANTS}> {{ {nodes} }}"
    model, rng, feeds = onnx.parser.parse_model(text), np.random.default_rng(0), {}
    for value in list(model.graph.input):
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        feeds[value.name] = rng.standard_normal(shape, np.float32)
        if value.name.startswith("w"):
            model.graph.input.remove(value)
            weight = onnx.numpy_helper.from_array(feeds[value.name], value.name)
            model.graph.initializer.append(weight)
    onnx.save(model, path)
    return feeds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("out/latency"), help="for the models")
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each row")
    parser.add_argument("--one_core", action="store_true", help="take the CPU time of one thread")
    args = parser.parse_args()
    onnxruntime.set_default_logger_severity(3)
    args.work.mkdir(parents=True, exist_ok=True)
    before, after = args.work / "layer.onnx", args.work / "fused-layer.onnx"
    print_row("Layer", "Surgeon", "Before", "Speed-up", is_head=True)
    for title, (surgeon, inputs, nodes) in LAYERS.items():
        feeds = write_layer(inputs, nodes, before)
        command = ["graft", "apply", str(before), "-o", str(after), "--surgeons", surgeon]
        subprocess.run([*command, "--strict"], check=True, capture_output=True)
        turns = take_turns([before, after], {title: feeds}, args.seconds, args.one_core)
        print_row(title, f"`{surgeon.partition('(')[0]}`", *cells(turns[title]))


if __name__ == "__main__":
    main()
