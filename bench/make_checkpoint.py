"""Write a random Llama checkpoint of a real geometry: make_checkpoint.py 1b|8b FOLDER."""

import json
import sys
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers
from safetensors.torch import save_file

GEOMETRIES: dict[str, dict[str, Any]] = {
    "1b": {"hidden_size": 2048, "num_hidden_layers": 16, "intermediate_size": 8192},
    "8b": {"hidden_size": 4096, "num_hidden_layers": 32, "intermediate_size": 14336},
}


def main(geometry: str, folder: Path) -> None:
    config = transformers.LlamaConfig(
        vocab_size=128256,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=8192,
        tie_word_embeddings=geometry == "1b",
        architectures=["LlamaForCausalLM"],
        dtype="bfloat16",
        **GEOMETRIES[geometry],
    )
    config.save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.BPE({"<s>": 0, "</s>": 1}, []))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="</s>")
    tokenizer.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config)
    torch.manual_seed(0)
    files = {}
    for index, (name, parameter) in enumerate(model.named_parameters()):
        numbers = torch.empty(parameter.shape, dtype=torch.bfloat16)
        files[name] = f"model-{index:05}.safetensors"
        tensors = {name: numbers.normal_(parameter.ndim == 1, 0.02)}
        save_file(tensors, folder / files[name], {"format": "pt"})
    index_file = folder / "model.safetensors.index.json"
    index_file.write_text(json.dumps({"metadata": {}, "weight_map": files}))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
