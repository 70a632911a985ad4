"""Running graft and ONNX Runtime from tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx_graft._verification.kernel_norms import has_norms, with_norms_outside

ROOT = Path(__file__).parent.parent

SANITIZED = os.environ.get("GRAFT_BUILD", "").endswith("sanitize")
links_the_library = pytest.mark.skipif(
    SANITIZED, reason="a sanitized library links into nothing else"
)

# (rtol, atol) by dtype. Every other dtype must match exactly.
TOLERANCE = {"float16": (1e-2, 1e-2), "float32": (1e-4, 1e-5), "float64": (1e-7, 1e-8)}


def call(*command, status=0, **options):
    """Run a program and return it finished. It must exit with `status`, unless that is None."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "errors": "replace", **options}
    done = subprocess.run(list(map(str, command)), check=False, **options)
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def graft(*words, **options):
    return call("graft", *words, **options)


def python(*words, **options):
    return call(sys.executable, *words, **options)


def make_decoder(path, *flags):
    """Write a decoder with random weights, as Mobius exports them. By default it has two layers."""
    python(ROOT / "bench" / "make_decoder.py", path, *flags)


def apply(model, folder, *flags):
    """Run `graft apply` on a ModelProto or a path. Return the result and its part of the report."""
    folder.mkdir(parents=True, exist_ok=True)
    source, target, report = folder / "in.onnx", folder / "out.onnx", folder / "report.json"
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, source)
    else:
        source = model
    graft("apply", source, "-o", target, "--report", report, *flags)
    return onnx.load(target), json.loads(report.read_text())["models"][0]


def runtime(model):
    """ONNX Runtime with its optimiser off, which could otherwise hide a difference."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if isinstance(model, onnx.ModelProto) and any(map(has_norms, all_nodes(model))):
        model = with_norms_outside(model)
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def run(model, feeds):
    loaded = runtime(model)
    wanted = [*loaded.get_inputs(), *loaded.get_overridable_initializers()]
    results = loaded.run(None, {v.name: feeds[v.name] for v in wanted if v.name in feeds})
    return dict(zip((v.name for v in loaded.get_outputs()), results, strict=True))


def unpadded(array, mask):
    """The real tokens of a [batch, tokens, ...] output or a [batch, heads, tokens, size] cache."""
    tokens_first = array.transpose(0, 2, 1, 3) if array.ndim == 4 else array
    return tokens_first[mask[:, -tokens_first.shape[1] :] != 0]


def assert_same(expected, actual, mask=None):
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), name
        if mask is not None and want.ndim >= 3:
            want, got = unpadded(want, mask), unpadded(got, mask)
        if want.dtype.name in TOLERANCE:
            np.testing.assert_allclose(got, want, *TOLERANCE[want.dtype.name], err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=name)


def all_nodes(holder):
    """Of a model, graph or function, nested graphs included."""
    if isinstance(holder, onnx.ModelProto):
        for part in (holder.graph, *holder.functions):
            yield from all_nodes(part)
        return
    for node in holder.node:
        yield node
        for attribute in node.attribute:
            for graph in (attribute.g, *attribute.graphs):
                yield from all_nodes(graph)


def nodes_of(model, op_type):
    return [node for node in all_nodes(model) if node.op_type == op_type]


def attributes_of(node):
    return {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
