"""Has a decoder write its own text, at temperature 1."""

from collections.abc import Callable, Sequence

import numpy as np

from onnx_graft._decoding.package import Package
from onnx_graft._decoding.session import Session
from onnx_graft._errors import Error
from onnx_graft._verification.model import Array

Progress = Callable[[int, int], None]

# Left alone, a model opens every text in much the same way. So only one in this many is.
FREE_START_EVERY = 4
# Vocabularies put common tokens first, and untrained ones last.
COMMON_SHARE = 0.25
# After its end of text, a model may write nothing but that token or padding.
SHORTEST_TEXT = 16
LONGEST_RUN = 8
GROUP = 256


def draw(weights: Array, chances: Array) -> Array:
    """The index in each row at which its weights add up to that share of their sum."""
    # A running sum is slow, so it is taken over groups, and then within one group.
    starts = np.arange(0, weights.shape[1], GROUP)
    ends = np.add.reduceat(weights, starts, axis=1).cumsum(axis=1, dtype=np.float64)
    picks = []
    for row, row_ends, chance in zip(weights, ends, chances, strict=True):
        target = chance * row_ends[-1]
        group = int(np.searchsorted(row_ends, target, "right"))
        inside = row[group * GROUP : (group + 1) * GROUP].cumsum(dtype=np.float64)
        rest = min(target - (row_ends[group - 1] if group else 0), np.nextafter(inside[-1], 0))
        picks.append(group * GROUP + np.searchsorted(inside, rest, "right"))
    return np.array(picks)


class Sampler:
    def __init__(self, session: Session, package: Package) -> None:
        self.session, self.interface = session, session.interface
        self.vocabulary = self.interface.embeddings or self.interface.vocabulary or GROUP
        self.opening = self.known(package.opening())
        self.free_opening = self.opening or self.known(package.special_tokens("bos")[:1])
        self.endings = self.known(package.special_tokens("eos") + package.special_tokens("pad"))

    def known(self, tokens: list[int]) -> list[int]:
        return [token for token in tokens if token < self.vocabulary]

    def start_of(self, number: int, random: np.random.Generator) -> list[int]:
        if self.free_opening and number % FREE_START_EVERY == FREE_START_EVERY - 1:
            return self.free_opening
        return [*self.opening, int(random.integers(1 + int(self.vocabulary * COMMON_SHARE)))]

    def choose(self, logits: Array, written: Array, chances: Array) -> Array:
        logits = logits[:, : self.interface.embeddings].copy()
        if not np.isfinite(logits.max(axis=1)).all():
            raise Error(
                f"{self.interface.path}: its logits are not finite after {written.shape[1]} tokens"
            )
        unwanted = np.zeros(logits.shape, bool)
        just_ended = np.isin(written[:, -SHORTEST_TEXT:], self.endings).any(axis=1)
        endings = [token for token in self.endings if token < logits.shape[1]]
        unwanted[:, endings] = (just_ended | (written.shape[1] < SHORTEST_TEXT))[:, None]
        if written.shape[1] >= LONGEST_RUN:
            is_stuck = (written[:, -LONGEST_RUN:] == written[:, -1:]).all(axis=1)
            unwanted[is_stuck, written[is_stuck, -1]] = True
        logits[unwanted] = np.finfo(np.float32).min / 2
        logits -= logits.max(axis=1, keepdims=True)
        return draw(np.exp(logits, out=logits), chances)

    def write_batch(
        self, numbers: Sequence[int], length: int, seed: int, on_token: Callable[[int], None]
    ) -> Array:
        randoms = [np.random.default_rng([seed, number]) for number in numbers]
        starts = [self.start_of(*each) for each in zip(numbers, randoms, strict=True)]
        chances = np.array([random.random(length) for random in randoms])
        text = np.zeros((len(numbers), length), np.int64)
        generation = self.session.start(len(numbers), length)
        for at in range(length):
            if at > 0:
                logits = generation.feed(text[:, at - 1 : at])[:, -1]
                text[:, at] = self.choose(logits, text[:, :at], chances[:, at])
            for row, start in enumerate(starts):
                if at < len(start):
                    text[row, at] = start[at]
            on_token(len(numbers))
        return text

    def write(self, sequences: int, length: int, seed: int, on_progress: Progress | None) -> Array:
        done = 0

        def on_token(rows: int) -> None:
            nonlocal done
            done += rows
            if on_progress:
                on_progress(done, sequences * length)

        count = -(-sequences // self.session.rows_at_once(length))
        batches = np.array_split(np.arange(sequences), count)
        return np.vstack([self.write_batch(b.tolist(), length, seed, on_token) for b in batches])
