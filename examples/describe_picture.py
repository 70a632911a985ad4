"""Describe a picture with a captured vision-language model: describe_picture.py PACKAGE PICTURE."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import transformers
from PIL import Image


def run(model: onnxruntime.InferenceSession, known: dict[str, Any]) -> dict[str, Any]:
    feeds = {value.name: known[value.name] for value in model.get_inputs()}
    return dict(
        zip((value.name for value in model.get_outputs()), model.run(None, feeds), strict=True)
    )


def describe(package: Path, picture: Image.Image, most_tokens: int = 40) -> str:
    vision, embedding, decoder = (
        onnxruntime.InferenceSession(package / name / "model.onnx")
        for name in ("vision_encoder", "embedding", "decoder")
    )
    processor = transformers.AutoProcessor.from_pretrained(package)
    question = [{"type": "image"}, {"type": "text", "text": "Describe this picture."}]
    chat = [{"role": "user", "content": question}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    known = dict(processor(text=prompt, images=[picture], return_tensors="np"))
    known |= run(vision, known)
    for cache in decoder.get_inputs():
        if cache.name.startswith("past_key_values"):
            known[cache.name] = np.zeros((1, cache.shape[1], 0, cache.shape[3]), np.float32)

    answer: list[int] = []
    length = 0
    while len(answer) < most_tokens and processor.tokenizer.eos_token_id not in answer:
        start, length = length, length + known["input_ids"].shape[1]
        known["attention_mask"] = np.ones((1, length), np.int64)
        known["position_ids"] = np.arange(start, length)[None]
        results = run(decoder, known | run(embedding, known))
        known |= {name.replace("present", "past_key_values"): x for name, x in results.items()}
        answer.append(int(results["logits"][0, -1].argmax()))
        known["input_ids"] = np.array([answer[-1:]])
    return str(processor.decode(answer, skip_special_tokens=True)).strip()


if __name__ == "__main__":
    print(describe(Path(sys.argv[1]), Image.open(sys.argv[2]).convert("RGB")))
