"""Draws the values that ordinary random numbers seldom reach."""

import math
from typing import Any

import numpy as np

from onnx_graft._verification.model import Array
from onnx_graft._verification.roles import Input, Role

# Beside a float threshold: further than rounding goes, and near enough to find one that has moved.
NEAR = 2**-7


def whole_range(dtype: np.dtype[Any], shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Integers of every magnitude that the type holds, with its two ends and 0 among them."""
    limits = np.iinfo(dtype)
    numbers = np.asarray(random.integers(limits.min, limits.max, shape, dtype, endpoint=True))
    if dtype.itemsize > 1:
        numbers = np.asarray(numbers >> random.integers(0, limits.bits, shape).astype(dtype))
    ends = random.choice(np.array([limits.min, limits.max, 0], dtype), shape)
    return np.where(random.random(shape) < 0.1, ends, numbers)


def around(
    found: Input, edge: float, side: int, ordinary: Array, random: np.random.Generator
) -> Array:
    """Values that all lie below the edge or all above it, or with side 0 some that lie on it.

    They keep to one side because a graph may compare their largest or their smallest.
    """
    is_near = np.asarray(random.random(ordinary.shape) < 0.5)
    is_near.flat[0] = True
    if found.is_real:
        gap = (abs(edge) or 1) * NEAR
        is_exact = float(np.array(edge).astype(found.dtype)) == edge
        point = edge + side * gap if side or is_exact else edge + 2 * gap
    else:
        point = math.floor(edge) + 1 if side > 0 else math.ceil(edge) + side
    others = ordinary
    if side:
        reach = 0 if found.role is Role.INDICES else abs(edge) + 2
        far = point + side * reach * random.random(ordinary.shape)
        is_on_side = (ordinary.astype(np.float64) - point) * side >= 0
        others = np.where(is_on_side, ordinary, far)
    numbers = np.where(is_near, point, others)
    if found.is_real:
        return numbers
    limits = np.iinfo(found.dtype)
    # Gather counts a negative index from the end, which is no use that a table is made for.
    lowest = 0 if found.role is Role.INDICES and edge >= 0 else limits.min
    return np.asarray(np.clip(np.round(numbers.astype(np.float64)), lowest, limits.max))
