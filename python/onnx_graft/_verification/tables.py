"""Finds the rows in which two models' tables differ, without running the rest of them.

They are only suspects, as a rewrite may move a factor out of a table. The whole models decide.
"""

import numpy as np

from onnx_graft._verification.excerpts import ROWS, projected_rows, rewired
from onnx_graft._verification.model import Array, Model, attribute
from onnx_graft._verification.runtime import RefusedError

ROW_WISE = {"Cast", "DequantizeLinear", "Identity", "Mul"}
PROJECTIONS = 8


def signatures(model: Model, name: str, bound: int) -> Array | None:
    """A few projections of each row that this input looks up, after it has been converted."""
    nodes, ends = [], []
    for node, slot in model.uses(name):
        is_lookup = node.op_type in ("Gather", "GatherBlockQuantized") and slot == 1
        if not is_lookup or node.input[0] in model.live or attribute(node, "axis", 0) != 0:
            continue
        nodes.append(rewired(node, 1, ROWS))
        end = node.output[0]
        while len(readers := model.readers.get(end, [])) == 1:
            reader = readers[0][0]
            if reader.op_type not in ROW_WISE or not model.live.isdisjoint({*reader.input} - {end}):
                break
            nodes.append(reader)
            end = reader.output[0]
        ends.append(end)
    try:
        return projected_rows(model, nodes, ends, bound, PROJECTIONS)[0] if ends else None
    except (RefusedError, ValueError):
        return None


def rows_by_suspicion(before: Array, after: Array) -> list[int]:
    """Every row, from the one that differs most."""
    sizes = np.abs(before).max(axis=1) + np.abs(after).max(axis=1)
    gaps = np.abs(before - after).max(axis=1) / np.maximum(sizes, np.finfo(np.float32).tiny)
    return [int(row) for row in np.argsort(-np.nan_to_num(gaps, nan=1.0), kind="stable")]
