"""Tiny random checkpoints of current architectures, and a way to capture them."""

import tokenizers
import torch
import transformers
from onnx_graft import _capture_command

BASE = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
    "initializer_range": 0.1,
}
WINDOWS = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}

# The name, then transformers' model type and what differs from BASE.
ARCHITECTURES = {
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 8}),
    "gemma2": (
        "gemma2",
        dict(WINDOWS, head_dim=16, query_pre_attn_scalar=8, attn_logit_softcapping=2.0),
    ),
    "gemma3": ("gemma3_text", dict(WINDOWS, head_dim=16, query_pre_attn_scalar=8)),
    "phi3_window": ("phi3", {"sliding_window": 15, "original_max_position_embeddings": 256}),
    "hunyuan": (
        "hunyuan_v1_dense",
        {
            "head_dim": 16,
            "rope_parameters": {
                "rope_type": "dynamic",
                "rope_theta": 1e4,
                "alpha": 1000.0,
                "factor": 1.0,
            },
        },
    ),
    "qwen3_moe": ("qwen3_moe", dict(EXPERTS, head_dim=16, num_experts=4, norm_topk_prob=True)),
    "gpt_oss": (
        "gpt_oss",
        {
            "head_dim": 64,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "sliding_window": 16,
            "intermediate_size": 64,
            "max_position_embeddings": 131072,
        },
    ),
    "lfm2": ("lfm2", {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32}),
    "qwen3_5": (
        "qwen3_5_text",
        {
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 16,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "layer_types": ["linear_attention", "full_attention"],
            "head_dim": 64,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "partial_rotary_factor": 0.25,
                "mrope_section": [3, 3, 2],
                "mrope_interleaved": True,
            },
        },
    ),
    "deepseek_v3": (
        "deepseek_v3",
        dict(
            EXPERTS,
            num_key_value_heads=4,
            kv_lora_rank=16,
            q_lora_rank=32,
            qk_rope_head_dim=16,
            qk_nope_head_dim=16,
            v_head_dim=16,
            n_routed_experts=4,
            n_shared_experts=1,
            n_group=2,
            topk_group=1,
            first_k_dense_replace=1,
        ),
    ),
}


def byte_tokenizer():
    symbols = ["<pad>", "<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    inner = tokenizers.Tokenizer(tokenizers.models.BPE({s: i for i, s in enumerate(symbols)}, []))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = tokenizers.decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


def write(folder, model_type, settings):
    """Save the checkpoint, and return its model."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **{**BASE, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:  # Norms of ones and biases of zeros would hide a mix-up.
                parameter.add_(torch.randn_like(parameter) * 0.1)
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return model


def capture(*words):
    """In this process, which spares each test the import of torch."""
    return _capture_command.main([str(word) for word in words])
