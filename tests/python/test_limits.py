"""A small file that asks for an enormous model is dealt with in little memory."""

import resource

import onnx
import pytest
from stored_models import bare, save
from support import SANITIZED, graft

pytestmark = pytest.mark.skipif(SANITIZED, reason="sanitizers reserve terabytes")

OPSETS = 'opset_import: ["" : 21, "f" : 1]'


def apply_capped(folder, source, *flags, status=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (256 << 20, 256 << 20))

    path = save(onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> {source}"), folder / "m.onnx")
    return graft("apply", path, "-o", path, *flags, status=status, preexec_fn=cap)


def test_functions_that_double_at_every_level(tmp_path):
    source = "g (float x) => (float y) { y = f.F0(x) }"
    for level in range(81):
        callee = f"f.F{level + 1}" if level < 80 else "Neg"
        body = f"{{ b = {callee}(a)  c = {callee}(b) }}"
        source += f'<domain: "f", {OPSETS}> F{level} (a) => (c) {body}'
    done = apply_capped(tmp_path, source, "--surgeons", "InlineModelLocalFunctions", status=1)
    assert "more than 2000000 nodes" in done.stderr


@pytest.mark.parametrize(
    "huge",
    [
        "ConstantOfShape<value = float[1] {1}>(size)",
        "Expand(one, size)",
        "Tile(one, size)",
        "Range(first, last, step)",
    ],
)
def test_a_constant_too_large_to_fold(tmp_path, huge):
    source = f"""g () => (float[N] y)
        <int64[1] size = {{1099511627776}}, float[1] one = {{1}},
         float first = {{0}}, float last = {{1e12}}, float step = {{1}}>
        {{ all = {huge}  y = Neg(all) }}"""
    apply_capped(tmp_path, source, "--execution_provider", "cpu")
    assert len(bare(tmp_path / "m.onnx").graph.node) == 2


def test_running_out_of_memory_is_an_error(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))

    # Serialized messages merge, so this is a graph of three million nodes.
    node = onnx.ModelProto(graph=onnx.GraphProto(node=[onnx.NodeProto(op_type="Nothing")]))
    model = onnx.parser.parse_model(f"<ir_version: 10, {OPSETS}> g (float x) => (float x) {{}}")
    source = tmp_path / "m.onnx"
    source.write_bytes(model.SerializeToString() + node.SerializeToString() * 3_000_000)
    done = graft("apply", source, "-o", tmp_path / "out.onnx", status=1, preexec_fn=cap)
    assert "out of memory" in done.stderr
    assert list(tmp_path.iterdir()) == [source]


def test_a_constant_that_doubles_at_every_node(tmp_path):
    nodes = " ".join(f"c{i + 1} = Concat<axis = 0>(c{i}, c{i})" for i in range(80))
    source = f"g () => (float[N] y) <float[1] c0 = {{1}}> {{ {nodes} y = Neg(c80) }}"
    apply_capped(tmp_path, source, "--execution_provider", "cpu")
    assert (tmp_path / "m.onnx").stat().st_size < 10_000
