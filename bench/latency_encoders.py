"""Text encoders after the cpu profile: beside the export in float32, and beside ONNX Runtime's
quantize_dynamic in int8.

    latency_encoders.py --text FILE FOLDER/minilm FOLDER/bert.optimum

The folders come from export_checkpoints.py. The error is that of the first output on the text's
sentences, each run alone: the norm of its difference from the export's, over the export's norm.
"""

import argparse
import json
import logging
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from latency_turns import Arrays, cells, load, print_row, run, take_turns
from onnxruntime.quantization import quantize_dynamic
from tokenizers import Tokenizer

LENGTHS, BATCH = (16, 128), 8
FLAGS = {"fp32": [], "int8": ["--precision", "int8"]}


def sentences_of(text: Path, folder: Path) -> list[list[int]]:
    description = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokenizer: Any = Tokenizer.from_str(
        json.dumps(description | {"padding": None, "truncation": None})
    )
    if hasattr(tokenizer, "compile"):
        tokenizer = tokenizer.compile()
    sentences = re.split(r"(?<=\.)\s+", text.read_text("utf-8"))
    return [list(tokenizer.encode(each).ids) for each in sentences if 40 < len(each) < 400]


def feeds_of(rows: list[list[int]]) -> Arrays:
    lengths = np.array([len(row) for row in rows])
    ids = np.array([row + [0] * (lengths.max() - len(row)) for row in rows])
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def prepare(folder: Path, work: Path) -> dict[str, list[Path]]:
    """For each precision, the model to match and graft's."""
    source, results = folder / "model.onnx", work / folder.name
    for name, flags in FLAGS.items():
        command = ["graft", "apply", str(source), "-o", str(results / f"graft-{name}.onnx")]
        subprocess.run(
            [*command, "--execution_provider", "cpu", *flags], check=True, stdout=subprocess.DEVNULL
        )
    peer = results / "quantize_dynamic.onnx"
    if not peer.exists():
        quantize_dynamic(source, peer)
    return {
        "fp32": [source, results / "graft-fp32.onnx"],
        "int8": [peer, results / "graft-int8.onnx"],
    }


def outputs_of(path: Path, sentences: list[list[int]], on_one_core: bool) -> Any:
    runtime = load(path, on_one_core)
    return np.concatenate([run(runtime, feeds_of([each])).ravel() for each in sentences])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--text", type=Path, required=True, help="English prose")
    parser.add_argument("--work", type=Path, default=Path("out/latency"), help="for the results")
    parser.add_argument("--seconds", type=float, default=8, help="to spend on each figure")
    parser.add_argument("--one_core", action="store_true", help="take the CPU time of one thread")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    times = ("Export", "graft", "`quantize_dynamic`", "graft, int8")
    print_row("Model", "Work", *times, is_head=True)
    errors = []
    for folder in args.folders:
        sentences, pairs = sentences_of(args.text, folder), prepare(folder, args.work)
        tokens = [token for sentence in sentences for token in sentence]
        work = {f"{length} tokens": feeds_of([tokens[:length]]) for length in LENGTHS}
        work[f"{BATCH} padded sentences"] = feeds_of(sentences[:BATCH])
        turns = [take_turns(pair, work, args.seconds, args.one_core) for pair in pairs.values()]
        for title in work:
            print_row(folder.name, title, *(cell for each in turns for cell in cells(each[title])))
        paths = [path for pair in pairs.values() for path in pair]
        exact, *others = (outputs_of(path, sentences, args.one_core) for path in paths)
        found = (f"{np.linalg.norm(each - exact) / np.linalg.norm(exact):.3f}" for each in others)
        errors.append((folder.name, str(len(sentences)), *found))
    print()
    print_row("Model", "Sentences", *times[1:], is_head=True)
    for row in errors:
        print_row(*row)


if __name__ == "__main__":
    main()
