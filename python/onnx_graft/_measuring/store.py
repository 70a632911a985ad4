"""The values that pass from one stage to the next, kept on disk."""

import itertools
from collections.abc import Hashable, Iterable
from pathlib import Path

import numpy as np

from onnx_graft._verification.model import Array, Arrays


class Store:
    """A run is one passage through all the stages, such as that of one batch."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.numbers = itertools.count()
        self.files: dict[Hashable, dict[str, Path]] = {}

    def put(self, run: Hashable, values: Arrays, names: Iterable[str]) -> None:
        for name in names:
            path = self.folder / f"value {next(self.numbers)}.npy"
            np.save(path, values[name], allow_pickle=False)
            self.files.setdefault(run, {})[name] = path

    def get(self, run: Hashable) -> dict[str, Array]:
        return {name: np.load(path) for name, path in self.files.get(run, {}).items()}

    def drop(self, names: list[str]) -> None:
        for files in self.files.values():
            for name in files.keys() & names:
                files.pop(name).unlink()
