"""One tiny decoder behind the different interfaces that exporters give it."""

import json

import numpy as np
import onnx
from packaging_kit import decoder, save
from support import apply, run

VOCABULARY = 256
CACHES = [f"{layer}.{part}" for layer in range(2) for part in ("key", "value")]


def true_logits(ids, model=None):
    """Of the decoder as it is exported, fed by hand."""
    rows, length = ids.shape
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.tile(np.arange(length), (rows, 1)),
        **{f"past_key_values.{name}": np.zeros((rows, 2, 0, 16), "f4") for name in CACHES},
    }
    return run(model or decoder(), feeds)["logits"]


def anonymous(model):
    """With names that say nothing, and with inputs and outputs in another order."""
    graph = model.graph
    for values, order in ((graph.input, -1), (graph.output, 1)):
        reordered = list(values)[::order]
        del values[:]
        values.extend(reordered)
    names = {value.name: f"x{n}" for n, value in enumerate([*graph.input, *graph.output])}
    for value in (*graph.input, *graph.output, *graph.value_info):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    return model


def with_open_head_size(model):
    """As GenAI's model builder declares its caches."""
    for value in (*model.graph.input, *model.graph.output):
        if len(dims := value.type.tensor_type.shape.dim) == 4:
            dims[3].dim_param = "kv_cache_dim"
    return model


def remove(values, unwanted):
    for value in [value for value in values if unwanted(value.name)]:
        values.remove(value)


def prepend(model, text):
    nodes = [onnx.parser.parse_node(line) for line in text.strip().splitlines()]
    nodes += model.graph.node
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def without_cache(model, is_causal=True):
    remove(model.graph.input, lambda name: name.startswith("past"))
    remove(model.graph.output, lambda name: name.startswith("present"))
    for node in model.graph.node:
        if node.op_type == "Attention":
            del node.input[4:], node.output[1:]
            next(held for held in node.attribute if held.name == "is_causal").i = int(is_causal)
    return model


def without_positions(model):
    remove(model.graph.input, lambda name: name == "position_ids")
    return prepend(
        model,
        """one = Constant<value_int = 1>()
        counted = CumSum(attention_mask, one)
        all_positions = Sub(counted, one)
        new = Shape<start = 1>(input_ids)
        from_end = Neg(new)
        total = Shape<start = 1>(attention_mask)
        position_ids = Slice(all_positions, from_end, total, axis_1)""",
    )


def without_embedding(model):
    lookup = model.graph.node[0]
    lookup.op_type, lookup.input[:] = "Identity", ["inputs_embeds"]
    for node in model.graph.node:
        node.input[:] = ["inputs_embeds" if name == "input_ids" else name for name in node.input]
    dims = ["batch", "sequence_len", 64]
    model.graph.input[0].CopyFrom(onnx.helper.make_tensor_value_info("inputs_embeds", 1, dims))
    return model


def last_position_only(model):
    model.graph.node[-1].output[0] = "all_logits"
    for line in (
        "last = Constant<value_ints = [-1]>()",
        "logits = Gather<axis = 1>(all_logits, last)",
    ):
        model.graph.node.append(onnx.parser.parse_node(line))
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 1
    return model


def fixed(model, **sizes):
    del model.graph.value_info[:]
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]
    return model


def changed_weight(model, name, change):
    weight = next(tensor for tensor in model.graph.initializer if tensor.name == name)
    weight.CopyFrom(onnx.numpy_helper.from_array(change(onnx.numpy_helper.to_array(weight)), name))
    return model


def fused(folder, *flags):
    return apply(decoder(), folder / "fused", *flags or ("--execution_provider", "cpu"))[0]


def write_package(folder, model=None, **config):
    save(model or decoder(), folder / "model.onnx")
    if config:
        (folder / "genai_config.json").write_text(json.dumps({"model": config}))
    return folder


def write_tokenizer(folder, opening=None):
    """The words are w0, w1 and so on, and stand for those numbers."""
    words = {f"w{n}": n for n in range(300)}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    template = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "start", "type_id": 0}}, text],
        "pair": [text, {"Sequence": {"id": "B", "type_id": 0}}],
        "special_tokens": {"start": {"id": "start", "ids": [opening], "tokens": ["start"]}},
    }
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "truncation": {"max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": template if opening else None,
        "model": {"type": "WordLevel", "vocab": words, "unk_token": "w0"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def write_text(path, lines):
    path.write_text("\n".join(" ".join(f"w{token}" for token in line) for line in lines))
    return path
