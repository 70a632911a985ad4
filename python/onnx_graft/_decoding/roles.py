"""Works out what each input of a decoder holds, other than its caches."""

from collections.abc import Sequence
from enum import Enum

from onnx import NodeProto

from onnx_graft._decoding.caches import dtype_of
from onnx_graft._decoding.dataflow import GQA, Dataflow
from onnx_graft._decoding.errors import NotADecoder
from onnx_graft._decoding.package import Package
from onnx_graft._verification.model import attribute, dims_of


class Role(Enum):
    TOKENS = "the tokens"
    MASK = "the padding mask"
    POSITIONS = "the positions"
    TOKEN_TYPES = "the kind of each token"
    LAST_KEY = "the number of tokens minus one"
    TOTAL_LENGTH = "the number of tokens"
    PAST_LENGTH = "the number of cached tokens"
    HAS_PAST = "whether there is a cache"


ROLE_OF_KEY = {
    "input_ids": Role.TOKENS,
    "attention_mask": Role.MASK,
    "position_ids": Role.POSITIONS,
}
ROLE_OF_SLOT = {
    (GQA, 5): Role.LAST_KEY,
    (GQA, 6): Role.TOTAL_LENGTH,
    ("Attention", 6): Role.TOTAL_LENGTH,
    ("MultiHeadAttention", 8): Role.PAST_LENGTH,
    ("TensorScatter", 2): Role.PAST_LENGTH,
}
MOVES = frozenset(
    {"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Tile"}
    | {"Transpose", "Unsqueeze"}
)
# An index may be shifted or clamped before it is looked up.
KEEPS_INDEX = MOVES | {"Add", "Clip", "Max", "Min", "Sub", "Where"}
MAKES_ANGLE = KEEPS_INDEX | {"Concat", "Div", "Einsum", "Gather", "MatMul", "Mul", "Split"}
# A smaller table is one of token types.
FEWEST_POSITIONS = 8


def lookups(flow: Dataflow, name: str) -> list[NodeProto]:
    return [node for node, slot in flow.uses(name, KEEPS_INDEX) if flow.is_lookup(node, slot)]


def table_rows(flow: Dataflow, name: str) -> list[int]:
    """The sizes of the tables that the input picks from, as far as they are known."""
    tables = [
        (node.input[0], attribute(node, "axis", attribute(node, "gather_axis", 0)))
        for node in lookups(flow, name)
    ]
    for node, slot in flow.uses(name, MOVES):
        if node.op_type == "RotaryEmbedding" and slot == (1 if node.domain else 3):
            tables.append((node.input[2], 0))
    return [rows for table, axis in tables if (rows := flow.size_of(table, axis))]


def rotates(flow: Dataflow, name: str) -> bool:
    def is_rotation(node: NodeProto, slot: int) -> bool:
        is_rotary = node.op_type == "RotaryEmbedding" and slot > 0
        return is_rotary or node.op_type in ("Cos", "Sin") or (node.op_type, slot) == (GQA, 9)

    looked_up = [node.output[0] for node in lookups(flow, name)]
    uses = [*flow.uses(name, MAKES_ANGLE), *(u for v in looked_up for u in flow.uses(v, MOVES))]
    return any(is_rotation(node, slot) for node, slot in uses)


def plain_role(flow: Dataflow, name: str) -> Role | None:
    """The role that the input's use shows without a look at the other inputs."""
    value = flow.model.inputs[name]
    kind, rank = dtype_of(value).kind, len(dims_of(value) or ())
    uses = [(node.op_type, slot) for node, slot in flow.uses(name, MOVES)]
    if kind == "b" and ("If", 0) in uses:
        return Role.HAS_PAST
    if kind not in "iu":
        return Role.MASK if rank == 2 else None
    if role := next((ROLE_OF_SLOT[use] for use in uses if use in ROLE_OF_SLOT), None):
        return role
    if ("CumSum", 0) in uses or ("ReduceSum", 0) in uses:
        return Role.MASK
    return Role.POSITIONS if rotates(flow, name) else None


def pick_tokens(flow: Dataflow, indices: Sequence[str], vocabulary: int | None) -> str:
    """Of the inputs that pick from tables, the one whose table is the vocabulary."""

    def fit(name: str) -> tuple[bool, bool, int, bool]:
        rows = table_rows(flow, name)
        tables = [node.input[0] for node in lookups(flow, name)]
        is_tied = any(len(flow.readers(table)) > 1 for table in tables)
        # Between tables that are alike the graph cannot decide, and GenAI's default name does.
        return vocabulary in rows or not rows, is_tied, max(rows, default=0), name == "input_ids"

    best, *others = sorted(indices, key=fit, reverse=True)
    if others and fit(best) == fit(others[0]):
        raise NotADecoder(
            f'{flow.model.path}: either of "{best}" and "{others[0]}" could be the tokens',
            "name the inputs in genai_config.json",
        )
    return best


def without_tokens(flow: Dataflow, inputs: Sequence[str]) -> NotADecoder:
    for name in inputs:
        value = flow.model.inputs[name]
        if "float" in dtype_of(value).name and len(dims_of(value) or ()) == 3:
            return NotADecoder(
                f'{flow.model.path}: it takes embeddings in "{name}", and no tokens',
                "export the model with its embedding table, or supply inputs in an .npz file",
            )
    return NotADecoder(f"{flow.model.path}: no input picks tokens from an embedding table")


def find_roles(
    flow: Dataflow, package: Package, inputs: Sequence[str], vocabulary: int | None
) -> dict[str, Role]:
    model = flow.model
    stated = {package.inputs.get(key): role for key, role in ROLE_OF_KEY.items()}
    roles = {name: role for name in inputs if (role := stated.get(name) or plain_role(flow, name))}
    integers = [n for n in inputs if n not in roles and dtype_of(model.inputs[n]).kind in "iu"]
    indices = [name for name in integers if lookups(flow, name)]
    if Role.TOKENS not in roles.values():
        if not indices:
            raise without_tokens(flow, inputs)
        roles[pick_tokens(flow, indices, vocabulary)] = Role.TOKENS
    tokens = next(name for name, role in roles.items() if role is Role.TOKENS)
    length = (dims_of(model.inputs[tokens]) or (None,))[-1]

    # What is read comes first, so that an idle input does not take the mask's place.
    for name in sorted(set(integers) - roles.keys(), key=lambda n: (not flow.readers(n), n)):
        dims = dims_of(model.inputs[name]) or ()
        is_idle = not flow.readers(name)
        if name in indices:
            rows = min(table_rows(flow, name), default=FEWEST_POSITIONS)
            if rows < FEWEST_POSITIONS:
                roles[name] = Role.TOKEN_TYPES
            elif Role.POSITIONS not in roles.values():
                roles[name] = Role.POSITIONS
        elif is_idle and dims and length and dims[-1] == length:
            roles[name] = Role.POSITIONS
        elif len(dims) == 2 and (is_idle or Role.MASK not in roles.values()):
            roles[name] = Role.MASK
    if unknown := [name for name in inputs if name not in roles]:
        raise NotADecoder(
            f'{model.path}: the input "{unknown[0]}" is not tokens, a padding mask, positions, '
            "a length or a cache"
        )
    return roles
