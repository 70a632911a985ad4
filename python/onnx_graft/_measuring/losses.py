"""How much a small change in an output matters."""

from collections.abc import Callable

import numpy as np

from onnx_graft._verification.model import Array

Loss = Callable[[Array], float]
# For an output that is no longer finite. JSON has no infinity.
RUINED = 1e30


def bounded(loss: float) -> float:
    return min(max(loss, 0.0), RUINED) if np.isfinite(loss) else RUINED


def change_in(expected: Array, found: Array) -> Array:
    """An element that is the same infinity in both has not changed."""
    return np.subtract(found, expected, out=np.zeros_like(expected), where=found != expected)


def divergence_from(logits: Array) -> Loss:
    """The mean KL divergence to second order, which is half the variance of the change."""
    logits = logits.reshape(-1, logits.shape[-1])
    chances = np.exp(logits - logits.max(axis=1, keepdims=True))
    chances /= chances.sum(axis=1, keepdims=True)

    def loss(found: Array) -> float:
        change = change_in(logits, found.reshape(logits.shape))
        change -= np.einsum("tv,tv->t", chances, change)[:, None]
        return bounded(float(np.einsum("tv,tv,tv->t", chances, change, change).mean()) / 2)

    return loss


def squared_error_from(expected: Array) -> Loss:
    size = float(np.square(expected[np.isfinite(expected)], dtype=np.float64).sum()) or 1.0

    def loss(found: Array) -> float:
        if found.shape != expected.shape:
            return 1.0
        return bounded(float(np.square(change_in(expected, found), dtype=np.float64).sum()) / size)

    return loss
