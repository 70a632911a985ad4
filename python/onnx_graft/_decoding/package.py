"""What the files beside a decoder say about it. Each of them is optional."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx_graft._errors import Error


def read_json(path: Path) -> dict[str, Any]:
    if not path.is_file():
        return {}
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise Error(f"{path}: cannot read it as JSON: {error}") from error
    if not isinstance(content, dict):
        raise Error(f"{path}: it must hold a JSON object")
    return content


def section(holder: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder if isinstance(holder, dict) else {}


def models_in(folder: Path) -> list[Path]:
    found = (path for path in folder.rglob("*") if path.suffix in (".onnx", ".onnxtxt"))
    return sorted(path for path in found if path.is_file())


def decoder_file(folder: Path) -> Path | None:
    """The model that the config names, the only one, or the one called decoder or model."""
    config = folder / "genai_config.json"
    if isinstance(named := section(read_json(config), "model", "decoder").get("filename"), str):
        if not (folder / named).is_file():
            raise Error(f"{config}: its decoder {named} does not exist")
        return folder / named
    models = models_in(folder)
    if len(models) == 1:
        return models[0]
    for name in ("decoder", "model"):
        inside = [path for path in models if path.parent == folder / name]
        for path in models:
            is_main = path in inside and (path.stem == "model" or len(inside) == 1)
            if is_main or path.with_suffix("") == folder / name:
                return path
    return None


class Package:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.model = section(read_json(folder / "genai_config.json"), "model")
        self.inputs = self.names("inputs")
        self.outputs = self.names("outputs")

    def names(self, side: str) -> dict[str, str]:
        entries = section(self.model, "decoder", side)
        return {key: name for key, name in entries.items() if isinstance(name, str)}

    def size(self, key: str) -> int | None:
        size = section(self.model, "decoder").get(key, self.model.get(key))
        return size if isinstance(size, int) and size > 0 else None

    @cached_property
    def token_configs(self) -> list[dict[str, Any]]:
        others = ("generation_config.json", "config.json")
        return [self.model, *(read_json(self.folder / name) for name in others)]

    def special_tokens(self, kind: str) -> list[int]:
        """`kind` is bos, eos or pad."""
        for config in self.token_configs:
            stated = config.get(f"{kind}_token_id")
            listed = stated if isinstance(stated, list) else [stated]
            if tokens := [token for token in listed if isinstance(token, int) and token >= 0]:
                return tokens
        return []

    def opening(self) -> list[int]:
        """The tokens that stand before every text. Some models write nonsense without them."""
        tokenizer = read_json(self.folder / "tokenizer.json")
        if not tokenizer:
            return self.special_tokens("bos")[:1]
        processor = section(tokenizer, "post_processor")
        for step in processor.get("processors", [processor]):
            template = step.get("single") or [{}]
            if first := section(template[0], "SpecialToken").get("id"):
                return list(section(step, "special_tokens", first).get("ids", []))
        return []
