"""Functions that chain far, nest deep or multiply, and bodies that only ONNX's rules permit."""

import resource

import numpy as np
import onnx
from support import SANITIZED, apply, graft, nodes_of, run

IMPORTS = 'opset_import: ["" : 18, "local" : 1]'
INLINE = ("--surgeons", "InlineModelLocalFunctions")
FEEDS = {"x": np.array([1, -2], np.float32), "c": np.array(True)}


def chain(length, body):
    """F0 calls F1 as `body` says, and so on. The last one negates."""
    bodies = [body.replace("NEXT", f"local.F{i + 1}") for i in range(length)] + ["v = Neg(u)"]
    return onnx.parser.parse_model(
        f"<ir_version: 10, {IMPORTS}>"
        "main (float[2] x, bool c) => (float[2] y) { [call] y = local.F0(x, c) }"
        + "".join(
            f'<domain: "local", {IMPORTS}> F{i} (u, c) => (v) {{ {text} }}'
            for i, text in enumerate(bodies)
        )
    )


def refusal(model, folder):
    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 28, 1 << 28))

    onnx.save(model, folder / "in.onnx")
    # A sanitizer reserves terabytes of address space.
    capped = {} if SANITIZED else {"preexec_fn": cap_memory}
    done = graft(
        "apply", folder / "in.onnx", "-o", folder / "out.onnx", *INLINE, status=1, **capped
    )
    assert not (folder / "out.onnx").exists()
    return done.stderr


def test_long_chain_of_calls(tmp_path):
    result, _ = apply(chain(9000, "t = NEXT(u, c) v = Neg(t)"), tmp_path, *INLINE)
    assert len(nodes_of(result, "Neg")) == 9001
    assert max(len(node.output[0]) for node in result.graph.node) < 20
    assert (list(result.functions), [i.domain for i in result.opset_import]) == ([], [""])


def test_doubling_calls_are_refused_before_memory_is_spent(tmp_path):
    message = refusal(chain(70, "t = NEXT(u, c) v = NEXT(t, c)"), tmp_path)
    assert "more than 2000000 nodes" in message


def test_nesting_stops_where_readers_do(tmp_path):
    body = """v = If(c) <then_branch = a () => (float[2] t) { t = NEXT(u, c) },
                        else_branch = b () => (float[2] f) { f = Abs(u) }>"""
    result, _ = apply(chain(30, body), tmp_path, *INLINE)
    np.testing.assert_array_equal(run(result, FEEDS)["y"], -FEEDS["x"])
    (tmp_path / "out.onnx").unlink()
    assert "nested more than 30 deep" in refusal(chain(31, body), tmp_path)


def test_graph_as_attribute_and_results_without_a_node_of_their_own(tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, {IMPORTS}>
        main (float[2] x, bool c) => (float[2] y, float[2] again, float[2] same) {{
          y, again, same = local.Pick<branch = g () => (float[2] t) {{ t = Neg(x) }}>(x, c)
        }}
        <domain: "local", {IMPORTS}>
        Pick <branch> (u, c) => (v, v, u) {{
          v = If(c) <then_branch: graph = @branch, else_branch: graph = @branch>
        }}""")
    result, _ = apply(model, tmp_path, *INLINE)
    onnx.checker.check_model(result, full_check=True)
    x = FEEDS["x"]
    np.testing.assert_array_equal(list(run(result, FEEDS).values()), [-x, -x, x])
