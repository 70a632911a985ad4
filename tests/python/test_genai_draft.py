"""The genai_config.json that graft writes for a package that has none."""

import json

import onnx
import pytest
from packaging_kit import contents, decoder, encoder, genai_config, save
from support import graft

CPU = ("--execution_provider", "cpu")
CONFIG = {"model_type": "unheard_of", "max_position_embeddings": 100, "eos_token_id": 2}
CACHE = "float[B,2,P,16]"


def package(folder, model=None, **files):
    save(model or decoder(), folder / "in/model.onnx")
    for name, content in {"config": CONFIG, **files}.items():
        text = content if isinstance(content, str) else json.dumps(content)
        (folder / "in" / f"{name}.json").write_text(text)
    return folder


def drafted(folder, *flags):
    """The config, or None, and the warnings."""
    warnings = graft("apply", folder / "in", "-o", folder / "out", *flags).stderr
    path = folder / "out/genai_config.json"
    return json.loads(path.read_text()) if path.exists() else None, warnings


def interface(caches, inputs="int64[B,S] input_ids"):
    """A model that has the ports of a decoder. `caches` gives a type for names such as "0.key"."""
    pasts = [f'{kind} "past_key_values.{name}"' for name, kind in caches.items()]
    presents = [f'{kind} "present.{name}"' for name, kind in caches.items()]
    copies = " ".join(f'"present.{name}" = Identity("past_key_values.{name}")' for name in caches)
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 21]>
        g ({", ".join([inputs, *pasts])}) => ({", ".join(["float[B,S,50] logits", *presents])}) {{
          logits = Constant<value_float = 0.0>()
          {copies}
        }}"""
    )


def attention(layer, keys=CACHE, values=CACHE):
    return {f"{layer}.key": keys, f"{layer}.value": values}


@pytest.mark.parametrize("flags", [(), CPU])
def test_sizes_come_from_the_graph(tmp_path, flags):
    wrong = {"num_hidden_layers": 9, "num_key_value_heads": 9, "head_dim": 9, "vocab_size": 9}
    config, _ = drafted(package(tmp_path, config={**CONFIG, **wrong}), *flags)
    model, section = config["model"], config["model"]["decoder"]
    assert (model["type"], model["context_length"]) == ("decoder", 100)
    assert model["vocab_size"] == decoder().graph.output[0].type.tensor_type.shape.dim[2].dim_value
    sizes = [section[key] for key in ("num_hidden_layers", "num_key_value_heads", "head_size")]
    assert sizes == [2, 2, 16]
    for side in ("inputs", "outputs"):
        assert section[side] == genai_config()["model"]["decoder"][side]
    assert config["search"]["past_present_share_buffer"] is bool(flags)


def test_the_config_gives_the_sizes_that_the_graph_leaves_open(tmp_path):
    model = interface(attention(0, "float[B,N,P,D]", "float[B,N,P,D]"))
    config, warnings = drafted(package(tmp_path, model))
    assert config is None
    assert "neither the graph nor config.json gives num_key_value_heads" in warnings
    nested = {"text_config": {"n_embd": 96, "n_head": 4, "n_positions": 77}}
    config, _ = drafted(package(tmp_path, model, config=nested))
    section = config["model"]["decoder"]
    assert (section["num_key_value_heads"], section["head_size"]) == (4, 24)
    assert config["search"]["max_length"] == 77


def test_the_target_and_the_new_names_are_in_it(tmp_path):
    config, _ = drafted(package(tmp_path), "--execution_provider", "qnn", "--device", "gpu")
    section = config["model"]["decoder"]
    assert section["session_options"]["provider_options"][0]["QNN"]["backend_type"] == "gpu"
    assert section["inputs"]["current_sequence_length"] == "total_seq_len"
    assert "attention_mask" not in section["inputs"]
    config, _ = drafted(tmp_path, "--surgeons", "RenameInputs(old_names=[input_ids],new_names=[t])")
    assert config["model"]["decoder"]["inputs"]["input_ids"] == "t"


def test_it_is_written_when_another_component_is_rewritten(tmp_path):
    save(encoder(), package(tmp_path) / "in/other.onnx")
    config, _ = drafted(tmp_path, *CPU, "--components", "other")
    assert config["model"]["decoder"]["filename"] == "model.onnx"
    assert config["search"]["past_present_share_buffer"] is False


def test_a_config_that_is_there_is_not_replaced(tmp_path):
    assert drafted(package(tmp_path, genai_config=genai_config()))[0] == genai_config()


def test_every_end_of_text_token_and_a_pad_that_is_none_of_them(tmp_path):
    added = [{"id": 7, "content": '<]end">'}, {"id": 0, "content": "<unk>"}]
    package(
        tmp_path,
        generation_config={"eos_token_id": [5, 2, 10**6], "pad_token_id": 7, "bos_token_id": 1},
        tokenizer_config={"eos_token": {"content": '<]end">'}, "unk_token": "<unk>"},
        tokenizer={"added_tokens": added, "model": {"merges": []}},
    )
    model = drafted(tmp_path)[0]["model"]
    assert [model[f"{role}_token_id"] for role in ("bos", "eos", "pad")] == [1, [5, 2, 7], 0]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, {"do_sample": False, "temperature": 1.0, "top_p": 1.0}),
        ({"do_sample": True, "temperature": 0.6, "top_k": 20}, {"do_sample": True, "top_k": 20}),
        ({"top_k": 0, "top_p": 0.9, "temperature": None}, {"top_k": 50, "top_p": 0.9}),
        ({"top_k": 999, "repetition_penalty": 1.1}, {"top_k": 50, "repetition_penalty": 1.1}),
    ],
)
def test_sampling_defaults(tmp_path, given, expected):
    config, _ = drafted(package(tmp_path, interface(attention(0)), generation_config=given))
    assert expected.items() <= config["search"].items()


def test_convolution_layers(tmp_path):
    model = interface({"0.conv_state": "float[B,8,3]", **attention(1)})
    config, warnings = drafted(package(tmp_path, model))
    section = config["model"]["decoder"]
    assert (config["model"]["type"], warnings) == ("lfm2", "")
    assert (section["layer_types"], section["conv_cache_size"]) == (["conv", "full_attention"], 3)
    assert section["outputs"]["present_conv_names"] == "present.%d.conv_state"


@pytest.mark.parametrize(("recurrent", "shares"), [(False, True), (True, False)])
def test_a_recurrent_state_that_is_not_updated_in_place_stops_sharing(tmp_path, recurrent, shares):
    """GenAI would make one buffer of its past and present. A convolution's alone keeps two."""
    states = {"2.conv_state": "float[B,8,3]"}
    if recurrent:
        states["2.recurrent_state"] = "float[B,2,4,4]"
    model, extra = decoder(), interface(states).graph
    model.graph.input.extend(extra.input[1:])
    model.graph.output.extend(extra.output[1:])
    model.graph.node.extend(extra.node[1:])
    config, _ = drafted(package(tmp_path, model), *CPU)
    assert config["search"]["past_present_share_buffer"] is shares
    assert ("past_recurrent_names" in config["model"]["decoder"]["inputs"]) is recurrent


def test_the_types_that_change_how_genai_calls_a_model(tmp_path):
    planes = interface(attention(0), "int64[B,S] input_ids, int64[3,B,S] position_ids")
    assert drafted(package(tmp_path, planes))[0]["model"]["type"] == "qwen3_5_text"
    long = {"rope_scaling": {"long_factor": [2]}, "original_max_position_embeddings": 4096}
    assert drafted(package(tmp_path, config=long))[0]["model"]["type"] == "phi3"


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (interface(attention(0, values="float[B,2,P,8]")), '.0.value" is float[B,2,P,8]'),
        (interface(attention(0, "float[B,2,16]", "float[B,2,16]")), "[batch, heads, tokens"),
        (interface(attention(0, values="float16[B,2,P,16]")), "gives all caches one type"),
        (interface({"0.key": CACHE}), "a cache of values for each one of keys"),
        (interface({"0.recurrent_state": CACHE}), "only together with a convolution's"),
        (interface({"0.conv_state": "float[B,8,3]", **attention(0)}), "layer 0 has both"),
        (
            interface({"0.conv_state": "float[B,8,3]", "1.conv_state": "float[B,8,4]"}),
            "the states of all layers one shape",
        ),
        (interface(attention(0), "int64[B,1] input_ids"), "a whole prompt"),
        (interface(attention(0), "int64[B,S] input_ids, bool[1] branch"), 'the input "branch"'),
    ],
)
def test_what_genai_cannot_hold_draws_a_warning(tmp_path, model, reason):
    config, warnings = drafted(package(tmp_path, model))
    assert config is not None
    assert "GenAI cannot run this decoder" in warnings
    assert reason in warnings


@pytest.mark.parametrize(
    ("model", "files", "reason"),
    [
        (interface({}), {"generation_config": {}}, "the decoder has no cache"),
        (interface(attention(0), "float[B,S,8] inputs_embeds"), {}, "takes embeddings"),
        (interface(attention(0)), {"config": '{\n"a": }'}, "config.json: "),
        (interface(attention(0)), {"generation_config": []}, "config.json: it must be an object"),
    ],
)
def test_the_reason_for_writing_none(tmp_path, model, files, reason):
    config, warnings = drafted(package(tmp_path, model, **files))
    assert config is None
    assert "no genai_config.json is written" in warnings
    assert reason in warnings


def test_a_model_that_generates_nothing_gets_no_config_and_no_warning(tmp_path):
    assert drafted(package(tmp_path, encoder())) == (None, "")


def test_pythons_infinity_in_a_config(tmp_path):
    config = {"limit": [float("-inf"), float("inf")], "name": "NaN", **CONFIG}
    assert drafted(package(tmp_path, config=config))[0]["model"]["context_length"] == 100


@pytest.mark.parametrize(
    ("name", "model", "is_kept"),
    [
        ("LlamaTokenizerFast", {"merges": []}, True),
        ("TokenizersBackend", {"merges": []}, True),
        ("TokenizersBackend", {"type": "Unigram"}, False),
        ("CohereTokenizer", {"merges": []}, False),
    ],
)
def test_a_tokenizer_class_that_genai_refuses_is_left_out(tmp_path, name, model, is_kept):
    settings = {"tokenizer_class": name, "chat_template": "é"}
    drafted(package(tmp_path, tokenizer={"model": model}, tokenizer_config=settings))
    written = json.loads(contents(tmp_path / "out")["tokenizer_config.json"])
    assert written == (settings if is_kept else {"chat_template": "é"})


def test_a_tokenizer_that_lacks_a_file(tmp_path):
    drafted(package(tmp_path / "a", tokenizer={}))
    assert json.loads((tmp_path / "a/out/tokenizer_config.json").read_text()) == {}
    assert "needs tokenizer.json" in drafted(package(tmp_path / "b", tokenizer_config={}))[1]
