"""Sums up how two decoders predict a text, without keeping their logits."""

import math

import numpy as np

from onnx_graft._verification.model import Array

# The copies that the arithmetic makes are of this many positions, however long a prompt is.
POSITIONS_AT_ONCE = 16
LARGEST_EXPONENT = 700


def are_usable(logits: Array) -> bool:
    """Minus infinity rules a token out. NaN and infinity mean nothing."""
    return bool(np.isfinite(logits.max(axis=-1)).all())


def log_probabilities(logits: Array) -> Array:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.asarray(shifted)


class Perplexity:
    def __init__(self) -> None:
        self.surprise, self.tokens = 0.0, 0

    def add(self, logs: Array, following: Array) -> None:
        self.surprise -= float(logs[np.arange(len(following)), following].sum(dtype=np.float64))
        self.tokens += len(following)

    @property
    def value(self) -> float | None:
        if not self.tokens:
            return None
        mean = self.surprise / self.tokens
        return math.exp(mean) if mean < LARGEST_EXPONENT else math.inf


class Predictions:
    def __init__(self) -> None:
        self.positions = self.agreeing = self.unusable = 0
        self.divergence = 0.0
        self.reference, self.candidate = Perplexity(), Perplexity()

    def add(self, prompt: Array, want: Array, got: Array) -> None:
        """Takes the logits [positions, vocabulary] of both. The reference's are usable."""
        for start in range(0, len(prompt), POSITIONS_AT_ONCE):
            part = slice(start, start + POSITIONS_AT_ONCE)
            self.add_positions(prompt[1:][part], want[part], got[part])

    def add_positions(self, following: Array, want: Array, got: Array) -> None:
        is_usable = np.isfinite(got.max(axis=-1))
        self.positions += len(want)
        self.unusable += int((~is_usable).sum())
        self.agreeing += int((is_usable & (want.argmax(axis=-1) == got.argmax(axis=-1))).sum())
        want = log_probabilities(want)
        with np.errstate(invalid="ignore"):
            got = log_probabilities(got)
            got[~is_usable] = -np.inf
            chances = np.exp(want)
            terms = np.where(chances > 0, chances * (want - got), 0)
        self.divergence += float(terms.sum(dtype=np.float64))
        self.reference.add(want, following)
        self.candidate.add(got, following)

    @property
    def kl_divergence(self) -> float:
        # Rounding can take the sum of two equal models just below zero.
        return max(0.0, self.divergence / self.positions)

    @property
    def top1_agreement(self) -> float:
        return self.agreeing / self.positions
