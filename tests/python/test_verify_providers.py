"""Verification on the providers that are plugins, and the CPU standing in for them."""

import functools
import os
import re

import onnx
import pytest
from support import graft, make_decoder, python

HEAD = '<ir_version: 11, opset_import: ["" : 23, "com.microsoft" : 1]>'
PORTS = """(float[1,S,128] q, float[1,S,64] k, float[1,S,64] v,
    float[1,2,P,32] pk, float[1,2,P,32] pv)
   => (float[1,S,128] y, float[1,2,T,32] k2, float[1,2,T,32] v2)"""
FUSE = ("--surgeons", "AttentionToGroupQueryAttention")
WEBGPU = ("--execution_provider", "webgpu")


@functools.cache
def absence_of(provider):
    code = "from onnx_graft._verification.providers import *"
    code += f"; print('absence:', find(provider_named({provider!r})).absence)"
    return re.search("absence:(.*)", python("-c", code).stdout)[1].strip()  # Plugins print too.


def require(provider):
    if absence := absence_of(provider):
        pytest.skip(f"not run: {provider}: {absence}")


def saved(path, text):
    onnx.save(onnx.parser.parse_model(f"{HEAD} g {text}"), path)
    return path


def fused_pair(folder, softcap, ports=PORTS):
    """With no provider named, nothing keeps graft from a kernel that WebGPU gets wrong."""
    heads = f"q_num_heads = 4, kv_num_heads = 2, is_causal = 1, softcap = {softcap}"
    body = f'{{ y, k2, v2 = Attention<{heads}>(q, k, v, "", pk, pv) }}'
    before = saved(folder / "before.onnx", ports + body)
    graft("apply", before, "-o", folder / "after.onnx", *FUSE, "--strict")
    return before, folder / "after.onnx"


def test_a_kernel_that_ignores_a_softcap_is_caught(tmp_path):
    require("webgpu")
    pair = fused_pair(tmp_path, 1.0)
    graft("verify", *pair)
    printed = graft("verify", *pair, *WEBGPU, status=3).stdout
    assert "different: on WebGpuExecutionProvider" in printed
    assert "On the CPU the two agree" in printed


def test_a_kernel_that_is_wrong_in_both_models_is_a_warning(tmp_path):
    require("webgpu")
    _, fused = fused_pair(tmp_path, 1.0)
    assert "even the original is not what it is" in graft("verify", fused, fused, *WEBGPU).stdout


def test_a_right_fusion_passes_and_the_summary_says_where_it_ran(tmp_path):
    require("webgpu")
    make_decoder(source := tmp_path / "model.onnx")
    done = graft("apply", source, "--dry_run", *WEBGPU, "--verify")
    assert "run on WebGpuExecutionProvider" in done.stdout
    assert "the CPU stood in for WebGpu" not in done.stderr


def test_a_long_prompt_is_not_blamed_on_the_rewrite(tmp_path):
    require("webgpu")
    pair = fused_pair(tmp_path, 0.0, PORTS.replace("S", "40"))
    printed = graft("verify", *pair, *WEBGPU).stdout
    assert "emulated" not in printed or "from 32 new tokens on" in printed


def test_a_mistake_that_shows_only_on_the_cpu_is_still_caught(tmp_path):
    require("qnn")
    ports = "(float[2,64] x) => (float[2,64] y)"
    pair = [
        saved(tmp_path / f"{factor}.onnx", f"{ports} <float k = {{{factor}}}> {{ y = Mul(x, k) }}")
        for factor in (1.5, 1.501)
    ]
    same = graft("verify", pair[0], pair[0], "--execution_provider", "qnn-htp").stdout
    assert "run on QNNExecutionProvider" in same
    graft("verify", *pair, "--execution_provider", "qnn-htp", status=3)


def test_operators_that_fall_to_the_cpu_are_named(tmp_path):
    require("webgpu")
    ports = "(float[B,8] x) => (float[B,8] y)"
    partly = saved(tmp_path / "partly.onnx", ports + "{ t = Relu(x) y = Softsign(t) }")
    assert "the CPU stood in for Softsign" in graft("verify", partly, partly, *WEBGPU).stdout
    wholly = saved(tmp_path / "wholly.onnx", ports + "{ y = Softsign(x) }")
    printed = graft("verify", wholly, wholly, *WEBGPU).stdout
    assert "the CPU stood in for WebGpuExecutionProvider: it takes none of the nodes" in printed


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        (("--execution_provider", "dml"), "DmlExecutionProvider"),
        (("--execution_provider", "qnn", "--device", "gpu"), "QNNExecutionProvider"),
        (WEBGPU, "WebGpuExecutionProvider"),
    ],
)
def test_the_cpu_stands_in_for_a_provider_without_its_hardware(flags, name, tmp_path):
    text = "(float[B,8] x) => (float[B,8] y) { t = Identity(x) y = Relu(t) }"
    without_adapter = os.environ | {"VK_DRIVER_FILES": str(tmp_path / "none.json")}
    words = ("apply", saved(tmp_path / "in.onnx", text), "--dry_run", "--verify", *flags)
    done = graft(*words, env=without_adapter)
    if "run on" in done.stdout:
        pytest.skip("not run: the hardware is there")
    assert f"warning: the CPU stood in for {name}: " in done.stderr
    assert "whole model: same" in done.stdout
