"""Write a Llama decoder of any depth, with tiny float16 weights, as torch.onnx spells it.

Exporting thousands of layers would take hours, so two are exported and then repeated.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

PAIR, HEADS, HEAD_SIZE = 2, 2, 16
CACHE = [f"{layer}.{part}" for layer in range(PAIR) for part in ("key", "value")]
PAST = [f"past_key_values.{name}" for name in CACHE]


def export_pair(path: Path) -> None:
    import torch
    import transformers

    config = transformers.LlamaConfig(
        num_hidden_layers=PAIR,
        hidden_size=HEADS * HEAD_SIZE,
        num_attention_heads=HEADS,
        num_key_value_heads=1,
        intermediate_size=16,
        vocab_size=64,
    )
    torch.manual_seed(0)
    llama = transformers.LlamaForCausalLM(config).half().eval().requires_grad_(False)
    for weight in llama.parameters():
        weight.add_(torch.randn_like(weight), alpha=0.1)  # The exporter merges equal ones.

    def forward(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(PAIR):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = llama(ids, mask, positions, cache, use_cache=True).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    flat = torch.nn.ModuleList([llama]).eval()
    flat.forward = forward
    tokens = [torch.ones(2, length, dtype=torch.long) for length in (3, 8, 3)]
    past = [torch.zeros(2, 1, 5, HEAD_SIZE).half() for _ in PAST]
    torch.onnx.export(
        flat,
        (*tokens, *past),
        path,
        input_names=["input_ids", "attention_mask", "position_ids", *PAST],
        output_names=["logits", *(f"present.{name}" for name in CACHE)],
        dynamic_shapes=(
            *({0: "batch", 1: length} for length in ("sequence", "total", "sequence")),
            tuple({0: "batch", 2: "past"} for _ in PAST),
        ),
        opset_version=18,
        external_data=False,
        verbose=False,
    )


def repeat_layers(model: onnx.ModelProto, times: int) -> None:
    """The layers are what the hidden state or the cache flows through, other than as a shape."""
    graph = model.graph
    embedded = next(n for n in graph.node if n.op_type == "Gather" and "input_ids" in n.input)
    head = next(node for node in graph.node if "logits" in node.output)
    first, last = embedded.output[0], head.input[0]
    weights = [w for w in graph.initializer if w.data_type == w.FLOAT16 and w.dims]
    weights = [w for w in weights if w.name not in (*embedded.input, *head.input)]
    own, nodes = {*PAST, *(w.name for w in weights)}, []
    for node in graph.node:
        if node != head and node.op_type != "Shape" and (own | {first}) & set(node.input):
            nodes.append(node)
            own.update(node.output)
    parts = [
        (field, [item for item in field if item.name in own])
        for field in (graph.input, graph.output, graph.value_info, graph.initializer)
    ]

    rng, state = np.random.default_rng(0), last
    for copy in range(1, times):
        renamed = {name: f"{name}/{copy}" for name in own} | {first: state}
        state = renamed[last]
        for field, items in parts:
            for item in items:
                field.append(item)
                field[-1].name = renamed[item.name]
        for weight in graph.initializer[-len(weights) :]:
            values = numpy_helper.to_array(weight)
            weight.raw_data = (values + rng.normal(0, 0.1, values.shape)).astype("<f2").tobytes()
        for node in nodes:
            graph.node.append(node)
            graph.node[-1].name = f"{node.name}/{copy}"
            graph.node[-1].input[:] = [renamed.get(name, name) for name in node.input]
            graph.node[-1].output[:] = [renamed[name] for name in node.output]
    head.input[0] = state
    graph.node.append(head)
    graph.node.remove(head)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("--layers", type=int, default=PAIR, help="an even number")
    parser.add_argument("--pair", type=Path, required=True, help="where the export is kept")
    args = parser.parse_args()
    if not args.pair.exists():
        export_pair(args.pair)
    model = onnx.load(args.pair)
    repeat_layers(model, args.layers // PAIR)
    onnx.save(model, args.output)


if __name__ == "__main__":
    main()
