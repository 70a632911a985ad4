"""The table of kernels against the providers that run here, and what graft says from it."""

import re

import form_probes
import kernel_probes
import kernel_table
import onnx
import pytest
from providers import require
from support import apply, graft, nodes_of

STALE = "run ./dev run python scripts/kernel_table.py"
SAYS = {"leave": "on_cpu", "fail": "fails", "miscompute": "miscomputes"}


def entries(provider, kind):
    return [line for line in kernel_table.stored_section(provider) if line.startswith(kind)]


def inspected(model, folder, provider):
    onnx.save(model, folder / "model.onnx")
    return graft("inspect", folder / "model.onnx", "--execution_provider", provider).stdout


@pytest.mark.parametrize("provider", kernel_table.PROBED)
def test_the_kernels_are_those_of_the_installed_runtime(provider):
    require(provider)
    assert kernel_table.stored_section(provider)[0] == kernel_table.heading(provider), STALE
    assert entries(provider, "kernel") == list(kernel_probes.probed_rows(provider)), STALE


@pytest.mark.parametrize(("operator", "forms"), form_probes.ALL_FORMS)
@pytest.mark.parametrize("provider", kernel_table.PROBED)
def test_a_form_has_the_fate_that_graft_foretells(provider, operator, forms, tmp_path):
    require(provider)
    fate = form_probes.fate_of(provider, operator, forms)
    assert f"form {operator} {forms} {fate}" in entries(provider, "form"), STALE
    said = inspected(form_probes.calls_of(operator, forms)[0].model(), tmp_path, provider)
    found = re.match(rf"{provider} would (\w+)", said)
    assert (SAYS[found[1]] if found else "runs") == fate, said


@pytest.mark.parametrize("provider", kernel_table.PROBED)
def test_every_form_that_was_run_has_its_probe(provider):
    assert [tuple(line.split()[1:3]) for line in entries(provider, "form")] == form_probes.ALL_FORMS


@pytest.mark.parametrize("path", sorted(kernel_table.TABLES.glob("*.inc")), ids=lambda p: p.stem)
def test_every_entry_says_how_it_was_found(path):
    lines = [line for line in path.read_text().splitlines() if re.match(r"kernel |form |\[", line)]
    assert not lines or re.fullmatch(r"\[(run|read): .+\]", lines[0])


def parsed(signature, body, opset=23):
    imports = f'["" : {opset}, "com.microsoft" : 1, "local" : 1]'
    return onnx.parser.parse_model(
        f"<ir_version: 11, opset_import: {imports}> g {signature} {body}"
    )


def test_inspect_names_each_node_and_its_reason(tmp_path):
    model = parsed(
        "(float[2] x, bool c, int64[2] i) => (float[2] y, int64[2] j, float[2] z)",
        """{
          [sum] j = Add(i, i)
          y = If(c) <then_branch = t () => (float[2] a) { [inner] a = Sin(x) },
                     else_branch = e () => (float[2] b) { [fine] b = Neg(x) }>
          [call] z = local.F(x)
        }
        <domain: "local", opset_import: ["" : 23]> F (u) => (v) { [called] v = Round(u) }
        <domain: "local", opset_import: ["" : 23]> G (u) => (v) { [idle] v = Sign(u) }""",
    )
    said = inspected(model, tmp_path, "webgpu")
    assert re.search(
        r"leave 1 node to the CPU: it has no Sin at opset 23 \[run: .*\n  inner ", said
    )
    assert re.search(r"leave 1 small node to the CPU: it has no Add for int64 .*\n  sum ", said)
    assert sorted(re.findall(r"^  (\S+)", said, re.MULTILINE)) == ["called", "inner", "sum"]
    assert "none is known" in inspected(model, tmp_path, "cpu")


def test_inspect_says_when_the_cpu_cannot_take_over(tmp_path):
    model = parsed("(bfloat16[2,2] x) => (bfloat16[2,2] y)", "{ y = MatMul(x, x) }")
    assert "would fail at 1 node" in inspected(model, tmp_path, "dml")
    assert "none is known" in inspected(model, tmp_path, "cuda")


def test_inspect_admits_to_knowing_nothing_of_a_provider(tmp_path):
    model = parsed("(float[2] x) => (float[2] y)", "{ y = Neg(x) }")
    assert "does not know" in inspected(model, tmp_path, "vitisai")
    both = (tmp_path / "model.onnx",) * 2
    assert "one model" in graft("inspect", *both, "--execution_provider", "cpu", status=2).stderr


def test_apply_warns_of_what_it_leaves_but_not_of_sizes(tmp_path):
    body = "{ [rounding] y = Round(x)  j = Add(i, i) }"
    model = parsed("(float[2] x, int64[2] i) => (float[2] y, int64[2] j)", body)
    _, report = apply(model, tmp_path, "--execution_provider", "webgpu")
    assert report["warnings"] == [
        'webgpu would leave 1 node to the CPU: it has no Round (the first is "rounding")'
    ]


def test_an_edit_that_would_move_work_to_the_cpu_is_refused(tmp_path):
    """TensorRT-RTX has no RotaryEmbedding of the runtime's own, which opset 21 would need."""
    body = """<int64[1] zero = {0}, int64[1] half = {4}, int64[1] end = {8}, int64[1] last = {3}> {
      c = Concat<axis = 3>(cos, cos)  s = Concat<axis = 3>(sin, sin)
      a = Slice(x, zero, half, last)  b = Slice(x, half, end, last)
      n = Neg(b)  turned = Concat<axis = 3>(n, a)
      p = Mul(x, c)  q = Mul(turned, s)  y = Add(p, q) }"""
    inputs = "float[1,2,S,8] x, float[1,1,S,4] cos, float[1,1,S,4] sin"
    model = parsed(f"({inputs}) => (float[1,2,S,8] y)", body, opset=21)
    assert nodes_of(apply(model, tmp_path, "--execution_provider", "cuda")[0], "RotaryEmbedding")
    result, report = apply(model, tmp_path, "--execution_provider", "trt-rtx")
    assert not nodes_of(result, "RotaryEmbedding")
    assert "no-kernel" in {d["code"] for surgeon in report["surgeons"] for d in surgeon["declines"]}
