"""`apply --verify` holds a quantised region to the error that its format allows."""

import os
import sys

import numpy as np
import onnx
import pytest
from quantized import model_of, product
from support import apply, graft

RNG = np.random.default_rng(0)

# Stands in for the interpreter, and spoils the regions as a faulty surgeon would have.
SPOILER = """#!{python}
import os, pathlib, sys
import numpy as np, onnx
pairs = pathlib.Path(sys.argv[-2])
for name in set(pairs.read_text().split()) - {{"0"}}:
    path = pairs.with_name(name) / "after.onnx"
    model = onnx.load(path)
    (node,) = (node for node in model.graph.node if node.op_type in {slots})
    for tensor in model.graph.initializer:
        if tensor.name == node.input[{slots}[node.op_type][{part}]]:
            kind = "f4" if tensor.data_type == onnx.TensorProto.FLOAT else "u1"
            x = np.frombuffer(tensor.raw_data, kind)
            tensor.raw_data = ({change}).astype(kind).tobytes()
    onnx.save(model, path)
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def weight(*shape):
    return (RNG.standard_t(5, shape) / 16).astype("f4")


def experts():
    model = model_of(
        "(float[S,64] x, float[S,4] r) => (float[S,64] y)",
        'y = com.microsoft.MoE<k = 2, activation_type = "swiglu", swiglu_fusion = 1,'
        " normalize_routing_weights = 1>(x, r, a, bias, b)",
        a=weight(4, 256, 64),
        bias=weight(4, 256),
        b=weight(4, 64, 128),
    )
    model.opset_import.add(domain="com.microsoft", version=1)
    return model


def lookup():
    signature = "(int64[B,S] ids) => (float[B,S,128] y)"
    return model_of(signature, "y = Gather(w, ids)", w=weight(300, 128))


FORMS = {
    "product": (product(weight(96, 128)), ""),
    "standard": (product(weight(96, 128)), "standard=true"),
    "lookup": (lookup(), ""),
    "experts": (experts(), ""),
}
CODES, SCALES, ZERO_POINTS = range(3)
SLOTS = {
    "MatMulNBits": (1, 2, 3),
    "DequantizeLinear": (0, 1, 2),
    "GatherBlockQuantized": (0, 2, 3),
    "QMoE": (5, 6, 12),
}
FAULTS = {
    "swapped halves": (CODES, "x << 4 | x >> 4"),
    "shifted codes": (CODES, "np.roll(x, 1)"),
    "shifted scales": (SCALES, "np.roll(x, 1) * 1.5"),
    "large scales": (SCALES, "x * 1.1"),
    "no zero points": (ZERO_POINTS, "x * 0"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("precision", ["int4(", "int8(", "int4(symmetric=true,block_size=16,"])
def test_a_right_rounding_passes(tmp_path, form, precision):
    model, options = FORMS[form]
    options = f"{precision}{options or 'mixed=false'})"
    _, report = apply(model, tmp_path, "--precision", options, "--verify")
    assert [check["verdict"] for check in report["checks"]] == ["approximate"] * 2
    assert all(check["error"] > 0 for check in report["checks"])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("fault", FAULTS)
def test_wrong_packing_is_caught(tmp_path, form, fault):
    (model, options), (part, change) = FORMS[form], FAULTS[fault]
    spoiler = tmp_path / "python"
    spoiler.write_text(SPOILER.format(python=sys.executable, slots=SLOTS, part=part, change=change))
    spoiler.chmod(0o755)
    onnx.save(model, tmp_path / "in.onnx")
    done = graft(
        *("apply", tmp_path / "in.onnx", "-o", tmp_path / "out.onnx", "--verify"),
        *("--precision", f"int4({options or 'mixed=false'})"),
        status=3,
        env=os.environ | {"GRAFT_PYTHON": str(spoiler), "TMPDIR": str(tmp_path)},
    )
    assert "a weight has moved further than its format allows" in done.stderr
    assert not (tmp_path / "out.onnx").exists()
