"""The rows of the benchmark: a model, what graft does to it, and the target."""

from dataclasses import dataclass

CUDA = "--execution_provider cuda --device gpu"
DECODER = "make_decoder.py --dtype f16"
LLAMA_1B = (
    f"{DECODER} --external --layers 16 --hidden 2048 --heads 32 --kv-heads 8 --ffn 8192"
    " --vocab 128256 --positions 131072"
)
THIN = f"{DECODER} --hidden 32 --heads 2 --kv-heads 1 --ffn 16"
TORCH = "make_torch_decoder.py --pair torch_pair.onnx"

# Each is written to <folder of models>/<name>/model.onnx.
MODELS = {
    "tiny": DECODER,
    "llama1b": f"{LLAMA_1B} --tie",
    "inline1g": f"{DECODER} --layers 32 --hidden 1024 --heads 16 --kv-heads 4 --ffn 3584"
    " --vocab 32000 --positions 8192",
    "transposed": f"{LLAMA_1B} --transposes",
    "casts": f"{LLAMA_1B} --tie --casts",
    "float32": f"{LLAMA_1B} --tie --dtype f32 --layers 6",
    "experts": "make_experts.py",
    "llama8b": f"{DECODER} --external --layers 32 --hidden 4096 --heads 32 --kv-heads 8"
    " --ffn 14336 --vocab 128256 --positions 8192",
    "mobius400": f"{THIN} --layers 400",
    "mobius4000": f"{THIN} --layers 4000",
    "torch100": f"{TORCH} --layers 100",
    "torch1000": f"{TORCH} --layers 1000",
}


@dataclass(frozen=True)
class Row:
    title: str
    model: str
    flags: str = CUDA
    most_seconds: float | None = None
    most_times_cp: float | None = None
    most_mib: int | None = None
    # The row with a tenth of the layers.
    tenth: str | None = None


FOLD = "--surgeons FoldConstants"
INT4 = f"{CUDA} --precision int4"
MOST_GROWTH = 12

ROWS = {
    "tiny": Row("Tiny decoder", "tiny", most_seconds=0.05),
    "external": Row("Llama-3.2-1B geometry, external", "llama1b", most_times_cp=1.3, most_mib=128),
    "inline": Row("1 GB, inline", "inline1g", most_times_cp=1.5, most_mib=128),
    "reuse": Row(
        "1B geometry, --reuse_weights", "llama1b", f"{CUDA} --reuse_weights", most_times_cp=0.25
    ),
    "transposed": Row("Every weight transposed", "transposed", FOLD, most_times_cp=2, most_mib=256),
    "experts": Row(
        "Experts transposed and stacked", "experts", FOLD, most_times_cp=2, most_mib=256
    ),
    "casts": Row("Every weight cast and scaled", "casts", FOLD, most_times_cp=1.5, most_mib=256),
    "8b": Row("Llama-3-8B geometry, external", "llama8b", most_times_cp=1.2, most_mib=128),
    "int4": Row("1B geometry to int4", "llama1b", INT4, most_times_cp=1.2, most_mib=256),
    "int4_8b": Row("8B geometry to int4", "llama8b", INT4, most_times_cp=1.2, most_mib=256),
    "fp16": Row("float32 to float16", "float32", "--precision fp16", most_times_cp=1.5),
    "bf16": Row("float16 to bfloat16", "llama1b", "--precision bf16", most_times_cp=1.5),
    "mobius400": Row("400 layers, Mobius's spelling", "mobius400"),
    "mobius4000": Row("4,000 layers, Mobius's spelling", "mobius4000", tenth="mobius400"),
    "torch100": Row("100 layers, torch's spelling", "torch100"),
    "torch1000": Row("1,000 layers, torch's spelling", "torch1000", tenth="torch100"),
}
