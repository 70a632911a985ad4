"""Runs a decoder step by step, on the CPU provider with the settings that a user gets."""

import math
from pathlib import Path

import numpy as np
import onnxruntime as ort

from onnx_graft._decoding.interface import Interface
from onnx_graft._errors import Error
from onnx_graft._verification.model import Array, read
from onnx_graft._verification.runtime import CPU, FATAL_ONLY, RefusedError, from_runtime, to_runtime

CACHE_BYTES = 512 << 20
# More rows than this no longer make a matrix product faster for each of them.
MOST_ROWS = 64


def open_session(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    # Two models may be loaded at once, and the idle one must not spin on the cores.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    source = read(path).SerializeToString() if path.suffix == ".onnxtxt" else str(path)
    try:
        return ort.InferenceSession(source, options, [CPU], enable_fallback=False)
    except Exception as error:  # The runtime's errors share no narrower base class.
        raise Error(f"{path}: ONNX Runtime cannot load it: {RefusedError(error)}") from error


class Session:
    def __init__(self, interface: Interface) -> None:
        self.interface = interface
        self.runtime = open_session(interface.path)

    def rows_at_once(self, length: int) -> int:
        """How many sequences of this length can be generated together in bounded memory."""
        interface = self.interface
        held = sum(
            math.prod(cache.shape(1, length)) * cache.dtype.itemsize * (1 if cache.can_share else 2)
            for cache in interface.caches
        )
        # Without a cache, each step gives the logits of every position again.
        held = held or length * (interface.vocabulary or 1 << 18) * 4
        return interface.batch or max(1, min(MOST_ROWS, CACHE_BYTES // held))

    def start(self, rows: int, capacity: int) -> "Generation":
        return Generation(self, rows, capacity)


class Generation:
    """Unpadded sequences of at most `capacity` tokens, which grow together."""

    def __init__(self, session: Session, rows: int, capacity: int) -> None:
        self.runtime, self.interface = session.runtime, session.interface
        self.interface.check_length(capacity)
        self.rows, self.capacity = rows, capacity
        self.tokens = np.zeros((self.interface.batch or rows, 0), np.int64)
        self.caches = {
            cache.past: to_runtime(
                np.zeros(cache.shape(len(self.tokens), capacity * cache.can_share), cache.dtype)
            )
            for cache in self.interface.caches
        }

    def feed(self, ids: Array) -> Array:
        """Logits [rows, positions, vocabulary] for the new tokens, or only for the last of them."""
        past, new = self.tokens.shape[1], ids.shape[1]
        if past + new > self.capacity:
            raise ValueError(f"{past + new} tokens do not fit a capacity of {self.capacity}")
        if self.interface.step == 1 and new > 1 and self.caches:
            return np.hstack([self.feed(ids[:, at : at + 1]) for at in range(new)])
        ids = np.resize(ids, (len(self.tokens), new))  # A fixed batch is filled up with repeats.
        self.tokens = np.hstack([self.tokens, ids])
        logits = self.run(ids, past) if self.caches else self.run(self.tokens, 0)
        logits = logits[:, None] if logits.ndim == 2 else logits
        return np.asarray(logits[: self.rows, -new:], np.float32)

    def run(self, ids: Array, past: int) -> Array:
        interface, binding = self.interface, self.runtime.io_binding()
        feeds = {name: to_runtime(x) for name, x in interface.step_feeds(ids, past).items()}
        try:
            for name, value in (feeds | self.caches).items():
                binding.bind_ortvalue_input(name, value)
            binding.bind_output(interface.logits)
            for cache in interface.caches:
                if cache.can_share:
                    binding.bind_ortvalue_output(cache.present, self.caches[cache.past])
                else:
                    binding.bind_output(cache.present)
            self.runtime.run_with_iobinding(binding)
        except Exception as error:
            raise Error(
                f"{interface.path}: ONNX Runtime cannot run it on {ids.shape[1]} new tokens after "
                f"{past}: {RefusedError(error)}"
            ) from error
        logits, *presents = binding.get_outputs()
        for cache, present in zip(interface.caches, presents, strict=True):
            if not cache.can_share:
                self.caches[cache.past] = present
        # A result keeps its binding alive, and would keep the old caches with it.
        binding.clear_binding_inputs()
        return from_runtime(logits)
