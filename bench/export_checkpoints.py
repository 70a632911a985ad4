"""Export published checkpoints as the common exporters spell them.

    export_checkpoints.py FOLDER smollm2.dynamo gpt2.optimum ...

Each becomes FOLDER/<name>/*.onnx. The exporters are dynamo, torchscript, optimum, mobius and
mobius16 (float16). Optimum pins an older transformers, so it wants an environment of its own.
The name minilm downloads a published export.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKPOINTS = {
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation-with-past"),
    "gpt2": ("openai-community/gpt2", "text-generation-with-past"),
    "bert": ("google-bert/bert-base-uncased", "feature-extraction"),
    "vit": ("google/vit-base-patch16-224", "image-classification"),
    "whisper": ("openai/whisper-tiny", "automatic-speech-recognition-with-past"),
}
MINILM = "Xenova/all-MiniLM-L6-v2"

Axes = dict[str, dict[int, str]]


def decoder_interface(checkpoint: str) -> tuple[Any, dict[str, Any], Axes]:
    """A function over flat tensors, example inputs, and the dynamic axes of inputs and outputs."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)

    def step(ids: Any, mask: Any, positions: Any, *past: Any) -> tuple[Any, ...]:
        cache = transformers.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(t for layer in cache.layers for t in (layer.keys, layer.values))

    config = model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    size = config.hidden_size // config.num_attention_heads
    caches = [f"{i}.{part}" for i in range(config.num_hidden_layers) for part in ("key", "value")]
    mask = torch.ones(2, 12, dtype=torch.long)
    mask[1, 0] = 0
    example = {"input_ids": torch.ones(2, 5, dtype=torch.long), "attention_mask": mask}
    example["position_ids"] = torch.arange(7, 12).repeat(2, 1)
    example |= {f"past_key_values.{name}": torch.zeros(2, heads, 7, size) for name in caches}
    axes = {name: {0: "batch", 2: "past"} for name in example}
    axes |= {name: {0: "batch", 1: "new"} for name in ("input_ids", "position_ids", "logits")}
    axes["attention_mask"] = {0: "batch", 1: "total"}
    axes |= {f"present.{name}": {0: "batch", 2: "total"} for name in caches}
    return as_module(model, step), example, axes


def encoder_interface(checkpoint: str) -> tuple[Any, dict[str, Any], Axes]:
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(checkpoint, dtype=torch.float32)
    if model.main_input_name == "input_ids":
        mask = torch.ones(2, 9, dtype=torch.long)
        mask[1, -1] = 0
        example = {"input_ids": torch.ones_like(mask), "attention_mask": mask}
        dynamic = {0: "batch", 1: "tokens"}
    else:
        example = {"pixel_values": torch.zeros(2, 3, *[model.config.image_size] * 2)}
        dynamic = {0: "batch"}

    def encode(*tensors: Any) -> Any:
        return model(**dict(zip(example, tensors, strict=True))).last_hidden_state

    return as_module(model, encode), example, dict.fromkeys([*example, "hidden"], dynamic)


def as_module(model: Any, function: Any) -> Any:
    import torch

    module = type("Flat", (torch.nn.Module,), {"forward": lambda _, *inputs: function(*inputs)})()
    module.model = model
    return module.eval()


def export_with_torch(checkpoint: str, task: str, dynamo: bool, path: Path) -> None:
    import torch

    interface = decoder_interface if task.startswith("text-generation") else encoder_interface
    module, example, axes = interface(checkpoint)
    shapes: dict[str, Any] = {"dynamic_axes": axes}
    if dynamo:
        shapes = {"dynamic_shapes": (tuple(axes[name] for name in example),)}
    torch.onnx.export(
        module,
        tuple(example.values()),
        str(path),
        input_names=list(example),
        output_names=[name for name in axes if name not in example],
        opset_version=18 if dynamo else 17,
        dynamo=dynamo,
        verbose=False,
        **shapes,
    )


def export(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if name == "minilm":
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), folder / "model.onnx")
        shutil.copyfile(hf_hub_download(MINILM, "tokenizer.json"), folder / "tokenizer.json")
        return
    model, exporter = name.split(".")
    checkpoint, task = CHECKPOINTS[model]
    if exporter in ("dynamo", "torchscript"):
        export_with_torch(checkpoint, task, exporter == "dynamo", folder / "model.onnx")
    elif exporter == "optimum":
        from optimum.exporters.onnx import main_export

        main_export(checkpoint, folder, task=task, dtype="fp32", do_validation=False)
    elif exporter in ("mobius", "mobius16"):
        dtype = "f32" if exporter == "mobius" else "f16"
        command = [str(Path(sys.executable).with_name("mobius")), "build", "--model", checkpoint]
        subprocess.run([*command, folder, "--ep", "onnx-standard", "--dtype", dtype], check=True)
    else:
        raise SystemExit(f"{name}: there is no exporter {exporter}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="+")
    args = parser.parse_args()
    for each in args.names:
        export(each, args.folder / each)
