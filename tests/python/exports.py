"""Exports and feeds on which to try a provider's profile."""

import os
from pathlib import Path

import numpy as np
from support import run, unpadded

FLOAT32, FLOAT16 = 1e-4, 1e-2  # Relative to an output's norm.


def corpus():
    """The folders in GRAFT_CORPUS. Each has a model.onnx, with feeds beside it as .npz."""
    folder = os.environ.get("GRAFT_CORPUS")
    return sorted(path.parent for path in Path(folder).glob("*/model.onnx")) if folder else []


def remarks_of(report):
    return {remark["code"] for surgeon in report["surgeons"] for remark in surgeon["remarks"]}


def check(expected, actual, mask=None, tolerance=FLOAT32):
    assert list(actual) == list(expected)
    for name, want in expected.items():
        got = actual[name]
        assert got.shape == want.shape, name
        if mask is not None and want.ndim >= 3:
            want, got = unpadded(want, mask), unpadded(got, mask)
        gap = np.linalg.norm(got.astype(np.float64) - want)
        assert gap <= tolerance * np.linalg.norm(want), name


def keeps_promise(feeds, report):
    """Right padding is assumed to be in a first prompt only."""
    if "right-padding" not in remarks_of(report):
        return True
    mask = feeds["attention_mask"].astype(int)
    is_first = mask.shape[1] == feeds["input_ids"].shape[1]
    return mask.all() or (is_first and (np.diff(mask) <= 0).all())


def usable_feeds(export, report):
    """Those that meet the report's assumptions, each with what the export makes of it."""
    found = []
    for path in sorted(export.glob("*.npz")):
        feeds = dict(np.load(path))
        try:
            expected = run(export / "model.onnx", feeds)
        except Exception:  # Some exports take no padded batch themselves.
            continue
        if keeps_promise(feeds, report):
            found.append((feeds, expected))
    assert found
    return found


def decoder_feeds(mask, past, dtype=np.float32):
    rng = np.random.default_rng(0)
    mask = np.array(mask)
    feeds = {"attention_mask": mask, "input_ids": rng.integers(256, size=mask[:, past:].shape)}
    feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)[:, past:]
    for layer in range(2):
        for side in ("key", "value"):
            cache = rng.standard_normal((len(mask), 2, past, 16))
            feeds[f"past_key_values.{layer}.{side}"] = cache.astype(dtype)
    return feeds


PADDED_ON_THE_RIGHT = [
    ([[1, 1, 1, 1], [1, 1, 0, 0]], 0),
    ([[1, 1, 1, 0], [1, 1, 0, 0]], 0),
    ([[1, 1, 0, 0]], 0),
    ([[1, 1, 1, 1], [1, 1, 1, 1]], 3),
    ([[1, 1, 1, 1, 1]], 2),
]
PADDED_ANYWHERE = [([[1, 1, 1, 1], [0, 0, 1, 1]], 0), ([[1, 0, 1, 1], [0, 0, 1, 1]], 3)]
