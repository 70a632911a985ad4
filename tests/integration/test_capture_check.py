"""Faults are planted in an export, where the default check looks least."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest
import torch
from mobius._diffusers_configs import VAEConfig
from mobius.models.vae import AutoencoderKLModel
from onnx_graft._capturing import mobius_exporter, steps, torch_exporter
from safetensors.torch import save_file
from tiny_checkpoints import capture, write
from transformers.models.llama import modeling_llama

DEEP = {"num_hidden_layers": 8, "vocab_size": 9000}
LAYER = "model.layers.4."


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    write(folder, "llama", DEEP)
    return folder


def plant(monkeypatch, exporter, fault):
    export = exporter.export

    def faulty(*arguments):
        result = export(*arguments)
        fault(result.components["model"])
        return result

    monkeypatch.setattr(exporter, "export", faulty)


@pytest.mark.parametrize("exporter", ["mobius", "torch"])
def test_layers_that_are_alike_are_left_out(tmp_path, capfd, deep, exporter):
    assert capture("-m", deep, "-o", tmp_path, "--exporter", exporter) == 0
    assert "(2 of 8 layers, which cover every kind)" in capfd.readouterr().out


def test_verify_leaves_out_none(tmp_path, capfd, deep):
    assert capture("-m", deep, "-o", tmp_path, "--verify") == 0
    assert capfd.readouterr().out.splitlines()[0].endswith("positions up to 256")


def swapped_weights(component):
    gate, up = (f"{LAYER}mlp.{name}_proj.weight" for name in ("gate", "up"))
    component.weights[gate], component.weights[up] = component.weights[up], component.weights[gate]


def weight_of_an_earlier_layer(component):
    name = f"{LAYER}mlp.up_proj.weight"
    component.weights[name] = component.weights[name.replace("4", "1")]


def weight_of_a_later_layer(component):
    name = f"{LAYER}mlp.up_proj.weight"
    component.weights[name] = component.weights[name.replace("4", "6")]


def transposed_weight(component):
    name = f"{LAYER}self_attn.o_proj.weight"
    component.weights[name] = steps.transpose(component.weights[name], (1, 0))


def attention_in_the_middle(component):
    return [node for node in component.model.graph if node.op_type == "Attention"][4]


def other_scale(component):
    attention_in_the_middle(component).attributes["scale"] = ir.AttrFloat32("scale", 0.24)


def no_mask(component):
    attention = attention_in_the_middle(component)
    attention.replace_input_with(3, None)
    attention.attributes["is_causal"] = ir.AttrInt64("is_causal", 0)


def cache_of_another_layer(component):
    inputs = {value.name: value for value in component.model.graph.inputs}
    attention_in_the_middle(component).replace_input_with(4, inputs["past_key_values.0.key"])


def late_positions_lost(component):
    [table] = [x for name, x in component.model.graph.initializers.items() if "cos" in name]
    numbers = table.const_value.numpy().copy()
    numbers[200:] = numbers[200]
    table.const_value = ir.tensor(numbers, name=table.name)


@pytest.mark.parametrize(
    "fault",
    [
        swapped_weights,
        weight_of_an_earlier_layer,
        weight_of_a_later_layer,
        transposed_weight,
        other_scale,
        no_mask,
        cache_of_another_layer,
        late_positions_lost,
    ],
)
def test_a_fault_in_one_layer_is_found(tmp_path, monkeypatch, deep, fault):
    plant(monkeypatch, mobius_exporter, fault)
    assert capture("-m", deep, "-o", tmp_path / "out", "--exporter", "mobius") == 3
    assert not any(tmp_path.iterdir())


def test_a_setting_of_one_layer_makes_it_a_kind(tmp_path, capfd):
    kinds = ["full_attention"] * 8
    kinds[4] = "sliding_attention"
    settings = DEEP | {"use_sliding_window": True, "sliding_window": 8, "layer_types": kinds}
    write(tmp_path / "checkpoint", "qwen2", settings)
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out") == 0
    out = capfd.readouterr().out
    assert "not used: Mobius: it differs" in out
    assert "(3 of 8 layers" in out


@pytest.mark.parametrize("error", [-1, 0, 1])
def test_a_far_window_must_end_at_the_right_token(tmp_path, monkeypatch, capfd, error):
    def move_window(component):
        constants = [node for node in component.model.graph if node.op_type == "Constant"]
        tensors = {node: ir.convenience.get_const_tensor(node.outputs[0]) for node in constants}
        windows = [node for node, x in tensors.items() if x.size == 1 and x.numpy().item() == 4096]
        assert windows
        for node in windows:
            node.attributes.clear()
            node.attributes.add(ir.AttrTensor("value", ir.tensor(tensors[node].numpy() + error)))

    settings = {"sliding_window": 4096, "max_position_embeddings": 8192}
    write(tmp_path / "checkpoint", "mistral", settings)
    plant(monkeypatch, torch_exporter, move_window)
    status = capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out", "--exporter", "torch")
    assert status == (3 if error else 0)
    assert "a cache beyond 4096 tokens" in "".join(capfd.readouterr())


def test_a_trace_that_holds_for_short_prompts_only_is_refused(tmp_path, monkeypatch, capfd):
    write(tmp_path / "checkpoint", "llama", {})
    usual = modeling_llama.LlamaMLP.forward
    monkeypatch.setattr(
        modeling_llama.LlamaMLP,
        "forward",
        lambda self, x: usual(self, x) if x.shape[1] < 100 else x,
    )
    assert capture("-m", tmp_path / "checkpoint", "-o", tmp_path / "out", "--exporter=torch") == 1
    assert "holds only for some sizes" in capfd.readouterr().err


def test_what_cannot_be_compared_is_written_with_a_warning(tmp_path, capfd):
    """A diffusers pipeline is unknown to transformers."""
    source, settings = tmp_path / "pipeline", {"block_out_channels": [32], "layers_per_block": 1}
    (source / "vae").mkdir(parents=True)
    (source / "model_index.json").write_text(json.dumps({"vae": ["diffusers", "AutoencoderKL"]}))
    (source / "vae/config.json").write_text(json.dumps(settings))
    blank = AutoencoderKLModel(VAEConfig.from_diffusers(settings))
    tensors = {name: torch.randn(*x.shape) for name, x in blank.named_parameters()}
    save_file(tensors, source / "vae/diffusion_pytorch_model.safetensors")

    assert capture("-m", source, "-o", tmp_path / "out", "--verify") == 4
    assert not (tmp_path / "out").exists()
    assert capture("-m", source, "-o", tmp_path / "out") == 0
    assert "warning: the export was not compared with transformers" in capfd.readouterr().err
    decoder = onnx.load(tmp_path / "out/vae_decoder/model.onnx")
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in decoder.graph.initializer}
    np.testing.assert_array_equal(
        stored["decoder.conv_in.weight"], tensors["decoder.conv_in.weight"]
    )
