"""Reads a case file. The format is in README.md beside this file."""

import copy
import re
import shlex
from pathlib import Path

import numpy as np
import onnx
from support import all_nodes

CASES = sorted(Path(__file__).parent.glob("*/*.onnxtxt"))
KEYS = {"why", "surgeons", "flags", "dims", "weights", "feeds", "declines", "remarks", "fails"}
KEYS |= {"judge", "not_run", "once", "precision", "ternary"}
PADDING_MAY_DIFFER = {"padded-positions", "right-padding"}
RESULT = "# result:\n"


def padded(batch, length, side):
    """A mask whose row `b` has `b` tokens of padding, and at least one real token."""
    mask = np.arange(length) < np.maximum(length - np.arange(batch), 1)[:, None]
    return mask[:, ::-1] if side == "left" else mask


def positions(mask, count):
    """The natural positions of the last `count` tokens."""
    return np.maximum(np.cumsum(mask, 1) - 1, 0)[:, -count:]


def as_promised(outputs, feeds, report):
    """The original's outputs at the positions that the report says the result keeps."""
    for remark in (remark for surgeon in report["surgeons"] for remark in surgeon["remarks"]):
        if remark["code"] not in ("last-position", "last-real-position"):
            continue
        name, *mask = re.findall(r'"(.*?)"', remark["message"])
        real = feeds[mask[0]][:, -outputs[name].shape[1] :] if mask else [[]] * len(outputs[name])
        lasts = [max(np.flatnonzero(row), default=-1) for row in real]
        outputs[name] = outputs[name][np.arange(len(lasts)), lasts, None]
    return outputs


class Sizes(dict):
    def __missing__(self, name):
        return 3


def random_tensor(value, sizes, rng):
    tensor = value.type.tensor_type
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    shape = [
        d.dim_value if d.HasField("dim_value") else eval(d.dim_param or "3", {}, sizes)
        for d in tensor.shape.dim
    ]
    if dtype.kind in "iub":
        return np.asarray(rng.integers(256 if dtype == np.uint8 else 2, size=shape), dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def in_types_of(model, feeds):
    """The feeds, for a model whose inputs may have been given other float types."""
    types = {value.name: value.type.tensor_type.elem_type for value in model.graph.input}
    return {
        name: array.astype(np.float16 if types[name] == onnx.TensorProto.FLOAT16 else np.float32)
        if types.get(name) in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
        else array
        for name, array in feeds.items()
    }


def check_model(model, full):
    """ONNX Runtime keeps a few operators in the default domain, where the checker refuses them."""
    model = copy.deepcopy(model)
    opset = next((entry.version for entry in model.opset_import if not entry.domain), 0)
    foreign = {"SimplifiedLayerNormalization", *(["LayerNormalization"] if opset < 17 else [])}
    for node in all_nodes(model):
        if not node.domain and node.op_type in foreign:
            node.domain = "runtime"
    model.opset_import.add(domain="runtime", version=1)
    onnx.checker.check_model(model, full_check=full)


def passes_checker(model, full):
    try:
        check_model(model, full)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return False
    return True


class Case:
    def __init__(self, path):
        self.path = path
        self.source, _, result = path.read_text().partition(RESULT)
        self.result = [line[4:] for line in result.splitlines()]
        self.comments = re.findall(r"^# (\w+): *(.*?) *$", self.source, re.MULTILINE)
        assert {key for key, _ in self.comments} <= KEYS, f"{path} has an unknown comment"
        assert self.get("why"), f"{path} does not say why it exists"

    def all(self, key):
        return [value for name, value in self.comments if name == key]

    def get(self, key, default=""):
        return " ".join(self.all(key)) or default

    def with_dims(self, dims):
        sized = copy.copy(self)
        sized.comments = [*self.comments, ("dims", dims)]
        return sized

    def flags(self):
        flags = shlex.split(self.get("flags"))
        if "--execution_provider" in flags:
            return flags
        return [*flags, "--surgeons", self.get("surgeons", self.path.parent.name)]

    def feeds_of_result(self, result, feeds):
        return in_types_of(result, feeds) if self.get("precision") else feeds

    def at_precision(self, outputs):
        """Float outputs in the type that the case says the model computes in, if it says so."""
        dtype = self.get("precision")
        return {
            name: array.astype(dtype) if dtype and array.dtype.kind == "f" else array
            for name, array in outputs.items()
        }

    def model(self):
        model = onnx.parser.parse_model(self.source)
        rng = np.random.default_rng(1)
        ternary = self.get("ternary").split()
        for name in [*self.get("weights").split(), *ternary]:
            value = next(v for v in model.graph.input if v.name == name)
            data = random_tensor(value, Sizes(), rng)
            if name in ternary:
                data = (rng.integers(-1, 2, data.shape) / 8).astype(data.dtype)
            elif data.dtype.kind == "f" and data.ndim == 2:
                data = (data / np.sqrt(len(data))).astype(data.dtype)
            model.graph.initializer.append(onnx.numpy_helper.from_array(data, name))
            model.graph.input.remove(value)
        return model

    def feed_sets(self, *models, skip_absent=False):
        """For each group of sizes, feeds for the inputs of all these models."""
        inputs = {v.name: v for model in reversed(models) for v in model.graph.input}
        defaults = {t.name for t in models[0].graph.initializer}
        for group in self.get("dims").split("|"):
            rng = np.random.default_rng(0)
            sizes = Sizes((name, int(size)) for name, size in re.findall(r"(\w+)=(\d+)", group))
            feeds = {
                n: random_tensor(v, sizes, rng) for n, v in inputs.items() if n not in defaults
            }
            scope = {"np": np, "rng": rng, "padded": padded, "positions": positions, **sizes}
            for line in self.all("feeds"):
                name, expression = (part.strip() for part in line.split("=", 1))
                if name not in inputs and skip_absent:
                    continue
                dtype = onnx.helper.tensor_dtype_to_np_dtype(
                    inputs[name].type.tensor_type.elem_type
                )
                feeds[name] = np.array(eval(expression, scope | feeds), dtype, order="C")
            yield feeds

    def ignored_padding(self, feeds):
        """The mask at whose zeros the results may differ, if a remark allows that."""
        allowed = PADDING_MAY_DIFFER & set(self.get("remarks").split())
        return feeds.get("attention_mask") if allowed else None

    def store_result(self, lines):
        result = RESULT + "".join(f"#   {line}\n" for line in lines) if lines else ""
        self.path.write_text(self.source + result)
        self.result = lines
