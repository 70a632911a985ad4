"""A real vision-language model, from its checkpoint to a description."""

import torch
import transformers
from PIL import Image, ImageDraw
from support import ROOT, python
from tiny_checkpoints import capture

SMOL_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


def said_by_transformers(picture):
    processor = transformers.AutoProcessor.from_pretrained(SMOL_VLM)
    model = transformers.AutoModelForImageTextToText.from_pretrained(SMOL_VLM, dtype=torch.float32)
    question = [{"type": "image"}, {"type": "text", "text": "Describe this picture."}]
    chat = [{"role": "user", "content": question}]
    prompt = processor.apply_chat_template(chat, add_generation_prompt=True)
    feeds = processor(text=prompt, images=[picture], return_tensors="pt")
    tokens = model.generate(**feeds, do_sample=False, max_new_tokens=40)[0]
    return processor.decode(tokens[feeds.input_ids.shape[1] :], skip_special_tokens=True).strip()


def test_the_package_describes_a_picture_as_transformers_does(tmp_path, capfd):
    assert capture("-m", SMOL_VLM, "-o", tmp_path / "out", "--execution_provider", "cpu") == 0
    assert "the vision encoder, the embedding, a prompt with a picture" in capfd.readouterr().out
    picture = Image.new("RGB", (512, 128), "white")  # The processor cuts it into five tiles.
    ImageDraw.Draw(picture).ellipse((200, 8, 312, 120), "red")
    picture.save(tmp_path / "circle.png")
    example = ROOT / "examples/describe_picture.py"
    said = python(example, tmp_path / "out", tmp_path / "circle.png").stdout.strip()
    assert "red" in said
    assert said == said_by_transformers(picture)
