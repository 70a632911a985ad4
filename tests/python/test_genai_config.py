"""genai_config.json follows the surgery."""

import json

import onnx
import pytest
from packaging_kit import composite_package, decoder, flat_package, genai_config
from support import graft, nodes_of

GQA = "AttentionToGroupQueryAttention"


def follow(tmp_path, *flags, model=None, config=None):
    flat_package(tmp_path / "in", model, config)
    graft("apply", tmp_path / "in", "-o", tmp_path / "out", *flags)
    return read(tmp_path / "out")


def read(package):
    return json.loads((package / "genai_config.json").read_text())


def providers(config, section="decoder"):
    return config["model"][section]["session_options"]["provider_options"]


def with_providers(entries, shares=False):
    config = genai_config()
    providers(config).extend(entries)
    config["search"]["past_present_share_buffer"] = shares
    return config


def shares(config):
    return config["search"]["past_present_share_buffer"]


def test_fusion_changes_the_sharing_and_nothing_else(tmp_path):
    assert follow(tmp_path, "--execution_provider", "cpu") == with_providers([], shares=True)


HTP = {
    "backend_path": "QnnHtp.dll",
    "htp_performance_mode": "burst",
    "htp_graph_finalization_optimization_mode": "3",
    "enable_htp_shared_memory_allocator": "1",
}
QNN_GPU = {"backend_type": "gpu", "enable_dx12_shared_memory_allocator": "1"}
CUDA = {"enable_skip_layer_norm_strict_mode": "1", "enable_cuda_graph": "0"}


@pytest.mark.parametrize(
    ("provider", "device", "dtype", "options", "shared"),
    [
        ("cuda", "gpu", "f16", {"cuda": CUDA}, True),
        ("trt-rtx", "gpu", "f16", {"NvTensorRtRtx": {"enable_cuda_graph": "1"}}, True),
        ("trt-rtx", "gpu", "f32", {"NvTensorRtRtx": {"enable_cuda_graph": "0"}}, False),
        ("dml", "gpu", "f16", {"dml": {}}, True),
        ("dml", "gpu", "f32", {"dml": {"enable_graph_capture": "0"}}, False),
        ("openvino", "gpu", "f32", {"OpenVINO": {"device_type": "GPU"}}, False),
        ("qnn", "gpu", "f16", {"QNN": QNN_GPU}, True),
        ("qnn", "npu", "f16", {"QNN": HTP}, True),
        ("qnn-htp", "npu", "f32", {"QNN": HTP}, False),
        ("vitisai", "npu", "f32", {"VitisAI": {}}, False),
    ],
)
def test_provider_options(tmp_path, provider, device, dtype, options, shared):
    flags = ("--execution_provider", provider, "--device", device)
    config = follow(tmp_path, *flags, model=decoder(dtype))
    assert providers(config) == [options]
    assert shares(config) is shared
    assert config["search"]["max_length"] == 8192


@pytest.mark.parametrize(
    ("padding", "capture", "validation"), [("right", "1", "disabled"), ("any", "0", "basic")]
)
def test_webgpu_captures_only_without_a_bias(tmp_path, padding, capture, validation):
    config = follow(tmp_path, "--execution_provider", "webgpu", "--padding", padding)
    options = {"enableGraphCapture": capture, "validationMode": validation}
    assert providers(config) == [{"webgpu": options}]
    assert config["search"]["max_length"] == (4096 if shares(config) else 8192)


def test_the_users_options_stay_unless_they_select_another_device(tmp_path):
    config = with_providers([{"cuda": {}}, {"qnn": HTP | {"profiling_level": "basic"}}])
    result = follow(tmp_path, "--execution_provider", "qnn", "--device", "gpu", config=config)
    assert providers(result) == [{"QNN": QNN_GPU | {"profiling_level": "basic"}}]


def test_other_components_get_the_provider_without_capture(tmp_path):
    source = composite_package(tmp_path / "in", "f16")
    graft("apply", source, "-o", source, "--execution_provider", "trt-rtx")
    assert providers(read(source)) == [{"NvTensorRtRtx": {"enable_cuda_graph": "1"}}]
    assert providers(read(source), "vision") == [{"NvTensorRtRtx": {"enable_cuda_graph": "0"}}]


def with_one_layer_unfusable():
    model = decoder()
    node = next(node for node in model.graph.node if node.op_type == "Attention")
    next(a for a in node.attribute if a.name == "is_causal").i = 0
    return model


def with_a_reader_of(name):
    model = decoder()
    model.graph.node.append(onnx.helper.make_node("ReduceMax", [name], ["peak"], keepdims=0))
    model.graph.output.append(onnx.helper.make_tensor_value_info("peak", 1, []))
    return model


@pytest.mark.parametrize(
    "make",
    [
        with_one_layer_unfusable,
        lambda: with_a_reader_of("past_key_values.1.value"),
        lambda: with_a_reader_of("present.1.key"),
    ],
)
def test_one_cache_that_is_not_shareable_stops_sharing_and_capture(tmp_path, make):
    config = with_providers([{"cuda": {"enable_cuda_graph": "1"}}], shares=True)
    result = follow(tmp_path, "--surgeons", GQA, model=make(), config=config)
    assert result == with_providers([{"cuda": {"enable_cuda_graph": "0"}}])


@pytest.mark.parametrize("continues_it", [False, True])
def test_a_layer_may_borrow_a_shared_cache(tmp_path, continues_it):
    follow(tmp_path / "fused", "--surgeons", GQA)
    model = onnx.load(tmp_path / "fused/out/model.onnx")
    lender = nodes_of(model, "GroupQueryAttention")[-1]
    borrower = model.graph.node.add()
    borrower.CopyFrom(lender)
    borrower.name, borrower.input[3:5] = "borrower", lender.output[1:3]
    borrower.output[:] = ["borrowed", "longer_key", "longer_value"][: 1 + 2 * continues_it]
    for name in borrower.output:
        model.graph.output.append(onnx.helper.make_tensor_value_info(name, 1, None))
    assert shares(follow(tmp_path, "--execution_provider", "cpu", model=model)) != continues_it


def test_lowering_stops_sharing(tmp_path):
    assert shares(follow(tmp_path, "--surgeons", GQA))
    graft("apply", tmp_path / "out", "-o", tmp_path / "standard", "--onnx_standard")
    assert not shares(read(tmp_path / "standard"))


@pytest.mark.parametrize(
    ("window", "role"),
    [
        (None, "current_sequence_length"),
        ({"window_size": 64}, "total_sequence_length"),
        ({"window_size": 64, "slide_inputs": False}, "current_sequence_length"),
    ],
)
def test_lengths_take_the_place_of_the_mask(tmp_path, window, role):
    config = genai_config()
    if window:
        config["model"]["decoder"]["sliding_window"] = window
    result = follow(tmp_path, "--execution_provider", "qnn", "--device", "gpu", config=config)
    expected = config["model"]["decoder"]["inputs"]
    del expected["attention_mask"]
    expected |= {"past_sequence_length": "past_seq_len", role: "total_seq_len"}
    assert result["model"]["decoder"]["inputs"] == expected


@pytest.mark.parametrize(("ends", "warns"), [(2, True), ([1, 2], True), ([1], False)])
def test_a_pad_token_that_cuts_the_length_short_draws_a_warning(tmp_path, ends, warns):
    config = genai_config()
    config["model"] |= {"pad_token_id": 2, "eos_token_id": ends}
    source = flat_package(tmp_path, config=config)
    done = graft("apply", source, "--dry_run", "--execution_provider", "qnn", "--device", "gpu")
    assert ("pad_token_id" in done.stderr) == warns


def test_an_unused_input_keeps_its_entry_until_it_is_removed(tmp_path):
    inputs = follow(tmp_path, "--surgeons", f"{GQA}(padding=right)")["model"]["decoder"]["inputs"]
    assert "position_ids" in inputs
    out = tmp_path / "out"
    graft("apply", out, "-o", out, "--surgeons", "RemoveDeadCode(remove_inputs=true)")
    assert "position_ids" not in read(out)["model"]["decoder"]["inputs"]


def test_renames_are_followed_through_fusion(tmp_path):
    config = genai_config()
    del config["model"]["decoder"]["inputs"]["input_ids"]  # GenAI then assumes that name.
    surgeons = (
        "RenameInputs(old_names=[input_ids,past_key_values.0.key,past_key_values.1.key],"
        f"new_names=[tokens,k0_0,k0_1]),{GQA},"
        "RenameOutputs(old_names=[logits,present.0.value,present.1.value],new_names=[y,v0,v1])"
    )
    result = follow(tmp_path, "--surgeons", surgeons, config=config)
    config["model"]["decoder"]["inputs"] |= {"input_ids": "tokens", "past_key_names": "k0_%d"}
    config["model"]["decoder"]["outputs"] |= {"logits": "y", "present_value_names": "v%d"}
    assert result["model"] == config["model"]
    assert shares(result)


def test_cache_names_that_fit_no_pattern_are_refused(tmp_path):
    source = flat_package(tmp_path / "in")
    rename = "RenameInputs(old_names=[past_key_values.0.key],new_names=[k0])"
    done = graft("apply", source, "-o", tmp_path / "out", "--surgeons", rename, status=1)
    assert "past_key_names" in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_config_saved_on_windows(tmp_path):
    source = composite_package(tmp_path / "in")
    text = json.dumps(read(source), indent=2).replace("decoder/", "decoder\\\\")
    (source / "genai_config.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    graft("apply", source, "-o", source, "--execution_provider", "cpu")
    assert shares(read(source))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n  "model": {,}\n}', "line 2, column 13"),
        ('{"search": {"max_length": "8192"}}', "search.max_length must be"),
        ('{"model": {"decoder": {"filename": 3}}}', "model.decoder.filename must be"),
        ('{"model": {"decoder": {"filename": "gone.onnx"}}}', '"gone.onnx", which is not there'),
    ],
)
def test_a_damaged_config_is_named(tmp_path, text, message):
    source = flat_package(tmp_path / "in")
    (source / "genai_config.json").write_text(text)
    done = graft("apply", source, "--dry_run", "--execution_provider", "cpu", status=1)
    assert "genai_config.json" in done.stderr
    assert message in done.stderr
