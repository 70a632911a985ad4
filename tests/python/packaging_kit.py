"""Small packages for the tests of targets, configs and packages."""

import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
from support import graft, make_decoder, run

PROMPT = {
    "input_ids": np.array([[5, 9, 2, 77, 31]]),
    "attention_mask": np.ones((1, 5), np.int64),
    "position_ids": np.arange(5)[None],
    "total_seq_len": np.array(5, np.int32),
    "past_seq_len": np.array([[4]], np.int32),
    **{
        f"past_key_values.{layer}.{part}": np.zeros((1, 2, 0, 16), np.float32)
        for layer in range(2)
        for part in ("key", "value")
    },
}


@functools.cache
def _decoder_bytes(dtype):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        make_decoder(path, "--dtype", dtype)
        return path.read_bytes()


def decoder(dtype="f32"):
    """Two layers, as Mobius exports them."""
    return onnx.load_from_string(_decoder_bytes(dtype))


def encoder():
    """An Add and a norm, which FuseSkipLayerNormalization fuses."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["" : 21]>
        encoder (float[images,4,512] a, float[images,4,512] b) => (float[images,4,512] y) {
          s = Add(a, b)
          y = LayerNormalization(s, gamma)
        }"""
    )
    gamma = np.linspace(0.5, 1.5, 512, dtype=np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(gamma, "gamma"))
    return model


def save(model, path, data=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location=data or f"{path.name}.data")
    return path


def genai_config(filename="model.onnx"):
    return {
        "model": {
            "type": "llama",
            "context_length": 8192,
            "decoder": {
                "session_options": {"log_id": "onnxruntime-genai", "provider_options": []},
                "filename": filename,
                "inputs": {
                    "input_ids": "input_ids",
                    "attention_mask": "attention_mask",
                    "position_ids": "position_ids",
                    "past_key_names": "past_key_values.%d.key",
                    "past_value_names": "past_key_values.%d.value",
                },
                "outputs": {
                    "logits": "logits",
                    "present_key_names": "present.%d.key",
                    "present_value_names": "present.%d.value",
                },
            },
        },
        "search": {"max_length": 8192, "past_present_share_buffer": False, "top_p": 1.0},
    }


def flat_package(folder, model=None, config=None):
    save(model or decoder(), folder / "model.onnx")
    (folder / "genai_config.json").write_text(json.dumps(config or genai_config()))
    (folder / "tokenizer.json").write_bytes(b'{"vocab": "\xc3\xa9"}\r\n')
    return folder


def composite_package(folder, dtype="f32"):
    save(decoder(dtype), folder / "decoder" / "model.onnx")
    save(encoder(), folder / "vision_encoder" / "model.onnx")
    config = genai_config("decoder/model.onnx")
    config["model"]["vision"] = {
        "filename": "vision_encoder/model.onnx",
        "inputs": {"pixel_values": "a"},
        "session_options": {"provider_options": []},
    }
    (folder / "genai_config.json").write_text(json.dumps(config))
    (folder / "docs").mkdir()
    (folder / "docs" / "lisez moi é.txt").write_text("side file")
    return folder


def contents(folder):
    """Every file under the folder, hidden ones too."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def operators(path):
    return {node.op_type for node in onnx.load(path, load_external_data=False).graph.node}


def logits(path):
    return run(path, PROMPT)["logits"]


def report_of(folder, *words, **options):
    """Run `graft apply`, and return its report."""
    path = folder / "report.json"
    graft("apply", *words, "--report", path, **options)
    return json.loads(path.read_text())
