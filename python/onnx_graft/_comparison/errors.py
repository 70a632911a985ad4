"""Sums up how far one output is from the reference's, over several runs."""

import math

import numpy as np

from onnx_graft._comparison.result import OutputError
from onnx_graft._verification.model import Array

# The copies that the arithmetic makes are of this many elements, however large an output is.
ELEMENTS_AT_ONCE = 1 << 18


class ErrorSum:
    def __init__(self) -> None:
        self.squared_error = self.squared_size = 0.0
        self.largest: float | None = None
        self.differing = self.elements = 0

    def add(self, want: Array, got: Array) -> None:
        if want.shape != got.shape:
            self.squared_error = self.largest = math.inf
            return
        want, got = want.ravel(), got.ravel()
        for start in range(0, want.size, ELEMENTS_AT_ONCE):
            part = slice(start, start + ELEMENTS_AT_ONCE)
            if "float" in want.dtype.name:
                self.add_floats(want[part].astype(np.float64), got[part].astype(np.float64))
            else:
                self.differing += int((want[part] != got[part]).sum())
                self.elements += len(want[part])

    def add_floats(self, want: Array, got: Array) -> None:
        is_same = (want == got) | (np.isnan(want) & np.isnan(got))
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.where(is_same, 0, np.abs(want - got))
            gaps[np.isnan(gaps)] = np.inf
            self.squared_error += float(np.square(gaps).sum())
            self.squared_size += float(np.square(want[np.isfinite(want)]).sum())
        self.largest = max(self.largest or 0.0, float(gaps.max()))

    @property
    def total(self) -> OutputError:
        if not self.squared_error:
            return OutputError(self.differing / max(1, self.elements), self.largest)
        ratio = self.squared_error / self.squared_size if self.squared_size else math.inf
        return OutputError(math.sqrt(ratio), self.largest)
