"""The files in stored/, and what the tests of several kinds of user need of them."""

import json
import shutil
from pathlib import Path

STORED = Path(__file__).with_name("stored")
DECODER = STORED / "decoder.onnxtxt"
GQA = "com.microsoft.GroupQueryAttention"


def stored_json(name):
    return json.loads((STORED / name).read_text())


def make_package(folder):
    """With the components "decoder" and "other", which are the same model."""
    for name in ("decoder", "other"):
        (folder / name).mkdir(parents=True)
        shutil.copy(DECODER, folder / name / "model.onnxtxt")
    return folder
