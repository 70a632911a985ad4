"""A decoder-only language model in an ONNX file."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from onnx_graft._decoding.interface import find_interface
from onnx_graft._decoding.package import Package
from onnx_graft._decoding.sampling import Progress, Sampler
from onnx_graft._decoding.session import Session
from onnx_graft._errors import UsageError
from onnx_graft._source import StrPath
from onnx_graft._verification.model import Array, Arrays


class Decoder:
    """Reads only the graph and the configs. The weights are not touched until it runs.

    Raises:
        NotADecoder: The model is of another kind, or one of its inputs is not understood.
    """

    def __init__(self, model_file: StrPath, package_folder: StrPath | None = None) -> None:
        self.path = Path(model_file)
        self.package = Package(self.path.parent if package_folder is None else Path(package_folder))
        self.interface = find_interface(self.path, self.package)
        self.vocabulary = self.interface.vocabulary
        self.longest = self.interface.longest

    def prompt_feeds(self, ids: ArrayLike) -> Arrays:
        """Every input, for unpadded prompts [rows, length] and an empty cache."""
        tokens = np.asarray(ids)
        return self.interface.step_feeds(tokens, 0) | {
            cache.past: np.zeros(cache.shape(len(tokens), 0), cache.dtype)
            for cache in self.interface.caches
        }

    def load(self) -> Session:
        return Session(self.interface)

    def sample(
        self, sequences: int, length: int, seed: int = 0, on_progress: Progress | None = None
    ) -> Array:
        """Text that the model writes itself, as tokens [sequences, length].

        The random numbers of a sequence depend only on the seed and on its place.
        `on_progress` is given the number of tokens that are written, and that of all.
        """
        if sequences < 1 or length < 1:
            raise UsageError(f"cannot sample {sequences} sequences of {length} tokens")
        self.interface.check_length(length)
        return Sampler(self.load(), self.package).write(sequences, length, seed, on_progress)
