"""A decoder's inputs and outputs, and the feeds for one step."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx.inliner

from onnx_graft._decoding.caches import Cache, describe_cache, dtype_of, find_pairs
from onnx_graft._decoding.dataflow import GQA, Dataflow
from onnx_graft._decoding.errors import NotADecoder
from onnx_graft._decoding.package import Package
from onnx_graft._decoding.roles import Role, find_roles, table_rows
from onnx_graft._errors import Error
from onnx_graft._verification.model import Array, Arrays, Dim, Model, dims_of, input_at


@dataclass(frozen=True)
class Input:
    name: str
    role: Role
    dtype: np.dtype[Any]
    dims: tuple[Dim, ...]

    def fill(self, ids: Array, past: int) -> Array:
        rows, new = ids.shape
        total = past + new
        match self.role:
            case Role.TOKENS:
                return ids
            case Role.TOKEN_TYPES:
                return np.zeros_like(ids)
            case Role.MASK:
                width = self.dims[-1] if self.dims and isinstance(self.dims[-1], int) else total
                return np.tile(np.arange(width) < total, (rows, 1))
            case Role.POSITIONS:
                # Models that also see images have several positions for each token.
                planes = [dim if isinstance(dim, int) else 1 for dim in self.dims[:-2]]
                batch = [] if len(self.dims) == 1 else [1 if self.dims[-2:-1] == (1,) else rows]
                return np.tile(np.arange(past, total), (*planes, *batch, 1))
        number = {
            Role.LAST_KEY: total - 1,
            Role.TOTAL_LENGTH: total,
            Role.PAST_LENGTH: past,
            Role.HAS_PAST: past > 0,
        }[self.role]
        return np.full([dim if isinstance(dim, int) else rows for dim in self.dims], number)


@dataclass(frozen=True)
class Interface:
    path: Path
    inputs: list[Input]
    caches: list[Cache]
    tokens: str
    logits: str
    vocabulary: int | None
    """The width of the logits."""
    embeddings: int | None
    """The rows of the table that tokens pick from."""
    longest: int | None
    batch: int | None
    """The number of rows, if the model fixes it."""
    step: int | None
    """The number of new tokens, if the model fixes it."""

    def check(self, ids: Array, past: int) -> None:
        if ids.ndim != 2 or ids.dtype.kind not in "iu" or ids.size == 0:
            raise Error(f"tokens must be integers of shape [rows, length], not {ids.shape}")
        fixed_sizes = {"rows": self.batch, "new tokens": self.step}
        for (what, fixed), size in zip(fixed_sizes.items(), ids.shape, strict=True):
            if fixed not in (None, size):
                raise Error(f"{self.path}: its number of {what} is fixed at {fixed}, not {size}")
        self.check_length(past + ids.shape[1])
        outside = ids[(ids < 0) | (ids >= (self.embeddings or np.inf))]
        if outside.size:
            raise Error(
                f"{self.path}: it has no embedding for the token {outside[0]}",
                "the tokenizer may belong to another model",
            )

    def check_length(self, length: int) -> None:
        if self.longest and length > self.longest:
            raise Error(f"{self.path}: it has room for {self.longest} tokens, not for {length}")

    def step_feeds(self, ids: Array, past: int) -> Arrays:
        """Every input but the caches, for unpadded tokens that follow `past` others."""
        self.check(ids, past)
        return {each.name: each.fill(ids, past).astype(each.dtype) for each in self.inputs}


@dataclass(frozen=True)
class TextInputs:
    """Of a model that reads tokens and has no cache, such as an encoder. See `Interface`."""

    inputs: list[Input]
    embeddings: int | None
    longest: int | None
    batch: int | None
    step: int | None

    def feeds(self, ids: Array) -> Arrays:
        """For one text. It is padded to a fixed length, and repeated to fill a fixed batch."""
        rows = np.tile(ids, (self.batch or 1, 1))
        padded = np.pad(rows, [(0, 0), (0, (self.step or len(ids)) - len(ids))])
        feeds = {each.name: each.fill(padded, 0).astype(each.dtype) for each in self.inputs}
        for mask in (each.name for each in self.inputs if each.role is Role.MASK):
            feeds[mask][:, len(ids) :] = 0
        return feeds


def read_graph(path: Path) -> Model:
    model = Model(path)
    if model.proto.functions:
        try:
            model = Model(onnx.inliner.inline_local_functions(model.proto))
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise NotADecoder(f"{path}: its functions cannot be followed: {error}") from error
        model.path = path
    return model


def find_logits(flow: Dataflow, package: Package, presents: set[str]) -> str:
    """The widest real output that is no cache. A model may give its hidden states too."""
    model = flow.model
    if (stated := package.outputs.get("logits")) in model.outputs:
        return str(stated)
    candidates = [
        name
        for name, value in model.outputs.items()
        if name not in presents
        and value.type.tensor_type.elem_type
        and "float" in dtype_of(value).name
        and len(dims_of(value) or "BSV") in (2, 3)
    ]
    if not candidates:
        raise NotADecoder(f"{model.path}: no output has the shape of logits")
    return str(max(candidates, key=lambda name: flow.size_of(name, -1) or np.inf))


def required_inputs(model: Model) -> list[str]:
    names = [name for name in model.inputs if name not in model.defaults]
    for name in names:
        if not model.inputs[name].type.tensor_type.elem_type:
            raise NotADecoder(f'{model.path}: the input "{name}" is not a tensor')
    return names


def described(model: Model, roles: dict[str, Role]) -> list[Input]:
    return [
        Input(name, role, dtype_of(model.inputs[name]), dims_of(model.inputs[name]) or ())
        for name, role in roles.items()
    ]


def tokens_among(model: Model, roles: dict[str, Role]) -> tuple[str, Dim, Dim]:
    """The name of the input that holds the tokens, and its sizes."""
    tokens = next(name for name, role in roles.items() if role is Role.TOKENS)
    dims = dims_of(model.inputs[tokens]) or (None, None)
    if len(dims) != 2:
        raise NotADecoder(f'{model.path}: the tokens "{tokens}" are not of shape [batch, length]')
    return tokens, dims[0], dims[1]


def fixed(dim: Dim) -> int | None:
    return dim if isinstance(dim, int) else None


def position_limits(flow: Dataflow, roles: dict[str, Role]) -> list[int]:
    positions = (name for name, role in roles.items() if role is Role.POSITIONS)
    return [rows for name in positions for rows in table_rows(flow, name)]


def find_text_inputs(path: Path, package: Package) -> TextInputs:
    model = read_graph(path)
    flow = Dataflow(model)
    roles = find_roles(flow, package, required_inputs(model), None)
    tokens, batch, step = tokens_among(model, roles)
    return TextInputs(
        described(model, roles),
        max(table_rows(flow, tokens), default=None),
        min(position_limits(flow, roles), default=None),
        fixed(batch),
        fixed(step),
    )


def find_interface(path: Path, package: Package) -> Interface:
    model = read_graph(path)
    flow, names = Dataflow(model), required_inputs(model)
    ranks = {name: len(dims_of(model.inputs[name]) or ()) for name in names}
    states = [n for n in names if ranks[n] > 2 and dtype_of(model.inputs[n]).name != "int64"]
    pairs = find_pairs(flow, package, states)
    # Embeddings have the rank of a state, and would otherwise be paired with the logits.
    if len(pairs) == len(model.outputs):
        pairs = {past: present for past, present in pairs.items() if ranks[past] > 3}
    logits = find_logits(flow, package, set(pairs.values()))
    vocabulary = flow.size_of(logits, -1)
    roles = find_roles(flow, package, [name for name in names if name not in pairs], vocabulary)

    tokens, batch, step = tokens_among(model, roles)
    embeddings = max(table_rows(flow, tokens), default=None)
    # Either may be padded to a round size. Hidden states are far narrower than the vocabulary.
    if vocabulary and embeddings and vocabulary < 0.9 * embeddings:
        raise NotADecoder(
            f'{path}: its output "{logits}" is {vocabulary} wide, and so is not the logits of its '
            f"{embeddings} tokens"
        )
    caches = [describe_cache(flow, package, n, pairs[n], batch) for n in names if n in pairs]

    limits = [package.size("context_length"), *(cache.capacity for cache in caches)]
    limits += position_limits(flow, roles)
    limits += [flow.size_of(input_at(node, 7), 0) for node in model.nodes if node.op_type == GQA]
    return Interface(
        path,
        described(model, roles),
        caches,
        tokens,
        logits,
        vocabulary or embeddings,
        embeddings,
        min((limit for limit in limits if limit), default=None),
        fixed(batch),
        fixed(step),
    )
