"""Gather the real models that simplify.py measures: export_for_simplify.py FOLDER [NAME...]

Each becomes FOLDER/<name>/*.onnx. Three are published as ONNX files, and the others are exported.
It needs optimum-onnx and timm, in an environment of their own.
"""

import argparse
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path


def download(repository: str, file: str, folder: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, file), folder / "model.onnx")


def export_with_optimum(checkpoint: str, task: str, folder: Path) -> None:
    from optimum.exporters.onnx import main_export

    main_export(checkpoint, folder, task=task, do_validation=False)


def export_unfolded(checkpoint: str, folder: Path) -> None:
    import torch
    import transformers

    model = transformers.AutoModelForImageClassification.from_pretrained(checkpoint).eval()
    torch.onnx.export(
        model,
        (torch.zeros(1, 3, 224, 224),),
        folder / "model.onnx",
        dynamo=False,
        do_constant_folding=False,
        input_names=["pixel_values"],
        output_names=["logits"],
        dynamic_axes={"pixel_values": {0: "batch"}, "logits": {0: "batch"}},
    )


MODELS: dict[str, Callable[[Path], None]] = {
    "piper": partial(
        download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ),
    "kokoro": partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "detr-resnet-50": partial(export_with_optimum, "facebook/detr-resnet-50", "object-detection"),
    "wav2vec2": partial(
        export_with_optimum, "facebook/wav2vec2-base-960h", "automatic-speech-recognition"
    ),
    "whisper-tiny": partial(
        export_with_optimum, "openai/whisper-tiny", "automatic-speech-recognition-with-past"
    ),
    "t5-small": partial(
        export_with_optimum, "google-t5/t5-small", "text2text-generation-with-past"
    ),
    "resnet50": partial(export_unfolded, "microsoft/resnet-50"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    args = parser.parse_args()
    for name in args.names or MODELS:
        if (args.folder / name).exists():
            continue
        unfinished = args.folder / f"{name}.partial"
        unfinished.mkdir(parents=True, exist_ok=True)
        MODELS[name](unfinished)
        unfinished.rename(args.folder / name)


if __name__ == "__main__":
    main()
