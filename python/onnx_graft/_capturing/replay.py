"""Plays trials on an export, on the runtime and by the measure that `graft verify` uses."""

import os
from pathlib import Path
from unittest import mock

import numpy as np

from onnx_graft._capturing.trials import Trial
from onnx_graft._errors import VerificationFailed, VerificationNotRun
from onnx_graft._verification.measure import errors_between
from onnx_graft._verification.model import Array, Arrays, Model, dims_of
from onnx_graft._verification.roles import dtype_of
from onnx_graft._verification.runtime import CPU, RefusedError, Runtime

# torch and ONNX Runtime sum in different orders. A right export stays 10 to 500 times closer.
TOLERANCE = 1e-3
# Or the kernel for 8-bit experts rounds its inputs too.
UNROUNDED = {"ORT_QMOE_CPU_QNBIT_GEMM": "0"}
PAST, PRESENT = "past_key_values", "present"


class Player:
    """One component."""

    def __init__(self, path: Path) -> None:
        self._model = Model(path)
        self._runtime: Runtime | None = None
        self._outputs: Arrays = {}

    def error_on(self, trial: Trial) -> float:
        """Raises `VerificationFailed` if it is too large."""
        try:
            with mock.patch.dict(os.environ, UNROUNDED):
                self._runtime = self._runtime or Runtime(self._model, CPU, is_frugal=True)
                self._outputs = self._runtime.run(self._feeds(trial))
        except RefusedError as refusal:
            is_ours = refusal.lacks_kernel or refusal.lacks_memory
            kind = VerificationNotRun if is_ours else VerificationFailed
            raise kind(f"ONNX Runtime cannot run it on {trial.what}: {refusal}") from refusal
        want, got = trial.expected, self._outputs[trial.output or self._runtime.names[0]]
        differs = f"it differs from transformers on {trial.what}"
        if got.size != want.size or got.shape[-1] != want.shape[-1]:
            raise VerificationFailed(f"{differs}: its shape is {got.shape}, not {want.shape}")
        if not np.isfinite(want).all():
            raise VerificationNotRun(f"transformers gives no finite result on {trial.what}")
        got = got.reshape(want.shape)
        if trial.counted is not None:
            want, got = want[trial.counted], got[trial.counted]
        error = float(errors_between(want, got).max())
        if not error <= (allowed := max(TOLERANCE, _angle_error(trial))):
            raise VerificationFailed(f"{differs}, by {error:.2g} where {allowed:.2g} is allowed")
        return error

    def _feeds(self, trial: Trial) -> Arrays:
        feeds = {}
        for name, declared in self._model.inputs.items():
            sizes = dims_of(declared) or ()
            if name.startswith(PAST):
                feeds[name] = self._cache(name, sizes, trial)
            elif name not in trial.feeds:
                raise VerificationNotRun(f"graft does not know what to feed to {name}")
            else:
                feeds[name] = _with_rank(name, trial.feeds[name], sizes).astype(dtype_of(declared))
        return feeds

    def _cache(self, name: str, sizes: tuple[int | str | None, ...], trial: Trial) -> Array:
        """A layer that was left out has no output, but the graph may ask for its cache's length."""
        rows, tokens = trial.feeds["input_ids"].shape
        earlier = self._outputs.get(name.replace(PAST, PRESENT)) if trial.continues else None
        if earlier is not None:
            grows = not all(isinstance(size, int) for size in sizes[1:])
            return trial.stretch.of(earlier) if trial.stretch and grows else earlier
        is_read = trial.continues and self._model.reads(name)
        past = trial.feeds["attention_mask"].shape[1] - tokens if is_read else 0
        shape = [rows, *(size if isinstance(size, int) else past for size in sizes[1:])]
        return np.zeros(shape, dtype_of(self._model.inputs[name]))


def _with_rank(name: str, array: Array, sizes: tuple[int | str | None, ...]) -> Array:
    if name == "position_ids" and len(sizes) == 3 and isinstance(sizes[0], int):
        return np.broadcast_to(array, (sizes[0], *array.shape[-2:]))  # Time, height and width.
    if array.ndim == len(sizes) + 1:
        return array.reshape(-1, *array.shape[2:])  # The pictures of all rows, in one list.
    return array


def _angle_error(trial: Trial) -> float:
    """An angle is a multiple of a position, and is rounded to float32 before its sine."""
    last = trial.feeds["position_ids"].max() if "position_ids" in trial.feeds else 0
    return 2 * int(last) * float(np.finfo(np.float32).eps)
