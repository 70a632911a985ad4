"""Measure the share of planted faults that `graft verify` catches.

A fault counts if the model still runs and an output moves by more than 1e-4 of its largest value.
That is found out on inputs which the verifier never sees: the .npz files beside the model, or else
random ones, changed so that they reach the fault. It is caught only if the verdict is "different".
"""

import argparse
import copy
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_graft
import onnxruntime as ort
from faults import KINDS, Arrays, Fault, NoSiteError, Planter

CHANGE = 1e-4
# Of every symbolic axis but the first, in turn.
SIZES = (8, 32, 1024)
TRIES_FOR_EACH_FAULT = 200


def outputs_on(model: onnx.ModelProto, all_feeds: list[Arrays]) -> list[Arrays | None]:
    """None where the runtime refuses the model or the inputs."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.enable_mem_reuse = False
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, enable_fallback=False)
    except Exception:  # The runtime's errors share no narrower base class.
        return [None] * len(all_feeds)
    names = [value.name for value in session.get_outputs()]
    results: list[Arrays | None] = []
    for feeds in all_feeds:
        try:
            results.append(dict(zip(names, session.run(None, feeds), strict=True)))
        except Exception:
            results.append(None)
    return results


def random_feeds(model: onnx.ModelProto, size: int, random: np.random.Generator) -> Arrays:
    feeds: Arrays = {}
    symbols: dict[str, int] = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [
            dim.dim_value or symbols.setdefault(dim.dim_param, size if axis else 2)
            for axis, dim in enumerate(tensor.shape.dim)
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        numbers = random.normal(size=shape) if dtype.kind == "f" else random.random(shape) < 0.8
        feeds[value.name] = np.asarray(numbers, dtype)
    return feeds


def is_moved(want: Arrays, got: Arrays) -> bool:
    return any(
        x.shape != got[name].shape
        or not np.allclose(got[name], x, 0, CHANGE * np.abs(x).max(initial=0), equal_nan=True)
        for name, x in want.items()
    )


def as_int8(path: Path) -> onnx.ModelProto:
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]
    with tempfile.TemporaryDirectory() as folder:
        result, products = Path(folder, "int8.onnx"), ["MatMul"]
        extra = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantize_dynamic(model, result, op_types_to_quantize=products, extra_options=extra)
        return onnx.load(result)


class Subject:
    def __init__(self, path: Path, quantizes: bool) -> None:
        self.path, self.model = path, as_int8(path) if quantizes else onnx.load(path)
        stored = [dict(np.load(file)) for file in sorted(path.parent.glob("*.npz"))]
        random = np.random.default_rng(0)
        offered = stored or [random_feeds(self.model, size, random) for size in SIZES[:-1]]
        if not stored and not any(outputs_on(self.model, offered)):
            offered = [random_feeds(self.model, SIZES[-1], random)]
        accepted = outputs_on(self.model, offered)
        self.feeds = [feeds for feeds, outputs in zip(offered, accepted, strict=True) if outputs]
        if not self.feeds:
            sys.exit(f"{path}: no inputs were found for it; put .npz files beside it")
        exposed, known = self.copy(), {value.name for value in self.model.graph.output}
        made = [x for node in exposed.graph.node if node.input for x in node.output if x]
        exposed.graph.output.extend(onnx.ValueInfoProto(name=x) for x in made if x not in known)
        self.values = outputs_on(exposed, self.feeds[-1:])[0] or {}

    def copy(self) -> onnx.ModelProto:
        return copy.deepcopy(self.model)

    def is_changed_by(self, mutant: onnx.ModelProto, fault: Fault) -> bool:
        all_feeds = [fault.witness(feeds) for feeds in self.feeds]
        got = outputs_on(mutant, all_feeds)
        pairs = zip(outputs_on(self.model, all_feeds) if any(got) else got, got, strict=True)
        return any(want and outputs and is_moved(want, outputs) for want, outputs in pairs)


def mutants(
    subjects: list[Subject], count: int, seed: int
) -> Iterator[tuple[str, Subject, onnx.ModelProto, Fault]]:
    """The kinds take turns, and each fault goes into a model that is picked at random."""
    for number in range(count):
        kind, random = KINDS[number % len(KINDS)], np.random.default_rng([seed, number])
        for _ in range(TRIES_FOR_EACH_FAULT):
            subject = subjects[random.integers(len(subjects))]
            mutant = subject.copy()
            try:
                fault = kind(Planter(mutant, subject.values, random))
            except NoSiteError:
                continue
            if subject.is_changed_by(mutant, fault):
                yield kind.__name__.replace("_", " "), subject, mutant, fault
                break


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="they are searched for .onnx files")
    parser.add_argument("--faults", type=int, default=900)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--int8", action="store_true", help="quantise the models first")
    parser.add_argument("--keep", type=Path, help="a folder for the pairs that were not caught")
    parser.add_argument("--least", type=float, default=0.98, help="fail below this share")
    args = parser.parse_args()
    paths = sorted(path for folder in args.folders for path in folder.rglob("*.onnx"))
    subjects = [Subject(path, args.int8) for path in paths]
    verdicts: dict[str, Counter[str]] = defaultdict(Counter)
    for number, found in enumerate(mutants(subjects, args.faults, args.seed)):
        kind, subject, mutant, fault = found
        verdict = onnx_graft.verify(subject.model, mutant).verdict
        verdicts[kind][verdict] += 1
        if verdict != "different":
            print(f"{number}: {verdict}: {subject.path}: {kind}: {fault.site}", flush=True)
            if args.keep:
                args.keep.mkdir(parents=True, exist_ok=True)
                onnx.save(subject.model, args.keep / f"{number}.before.onnx")
                onnx.save(mutant, args.keep / f"{number}.after.onnx")
    total = sum(verdicts.values(), Counter[str]())
    for kind, counts in (*verdicts.items(), (f"all, in {len(paths)} models", total)):
        others = "".join(f", {n} {name}" for name, n in counts.items() if name != "different")
        print(f"{kind:26} {counts['different']:4} of {counts.total():4} caught{others}")
    return int(not total or total["different"] < args.least * total.total())


if __name__ == "__main__":
    sys.exit(main())
