"""Seeded variations of every case: whatever a surgeon makes of one must be valid and agree with it.

GRAFT_EXAMPLES is how many are tried for each case, and GRAFT_SEED picks other ones.
"""

import contextlib
import faulthandler
import multiprocessing
import os
import random

import numpy as np
import onnx
import pytest
from case import CASES, Case, check_model, passes_checker
from mutations import KEEP_MEANING, mutate
from support import apply, assert_same, run

TRIES = int(os.environ.get("GRAFT_EXAMPLES", "3"))
SEED = os.environ.get("GRAFT_SEED", "")

# Conditions that a change to the model can break, whatever the feeds.
ASSUMED_OF_THE_MODEL = {"batch-of-one", "no-ties", "one-rope-table"}


def outputs_apart(model, feed_sets):
    """In a process of its own, since some kernels crash on what their checks let through."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        faulthandler.disable()
        with contextlib.suppress(Exception):
            sender.send([run(model, feeds) for feeds in feed_sets])

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(20) else None
    except EOFError:
        return None
    finally:
        child.kill()
        child.join()


def declare_outputs(model, arrays):
    for value in model.graph.output:
        array = arrays[value.name]
        if isinstance(array, np.ndarray):
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * array.ndim))


def valid_variation(case, seed):
    """A mutated model and what was done to it, or None if it is no valid model."""
    model = case.model()
    with np.errstate(all="ignore"):
        changes = mutate(model, random.Random(seed))
    if not changes:
        return None
    # The mutations make any declared shape but an input's untrue.
    model.graph.ClearField("value_info")
    for value in model.graph.output:
        value.ClearField("type")
    feed_sets = list(case.feed_sets(model, skip_absent=True))
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in model.graph.input}
    if any(ranks[name] == 0 < array.ndim for name, array in feed_sets[0].items()):
        return None  # The runtime lets anything be fed to a scalar.
    expected = outputs_apart(model, feed_sets)
    if not expected:
        return None
    declare_outputs(model, expected[0])
    arrays = [np.asarray(array) for outputs in expected for array in outputs.values()]
    finite = all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays)
    return (model, changes) if finite and passes_checker(model, full=True) else None


def at_precision_of(model, outputs):
    """Widening a result makes it no more precise than the inputs that it was computed from."""
    codes = [value.type.tensor_type.elem_type for value in model.graph.input]
    floats = [d for d in map(onnx.helper.tensor_dtype_to_np_dtype, codes) if d.kind == "f"]
    widest = max(floats, default=np.dtype("float64"))
    return {
        name: array.astype(widest) if array.dtype.kind == "f" and array.dtype > widest else array
        for name, array in outputs.items()
    }


def may_refuse(folder):
    """Whether the surgeon is one that fails the whole run where it cannot do its job."""
    return any(Case(path).get("fails") for path in folder.glob("*.onnxtxt"))


def check_variation(case, before, changes, folder):
    try:
        after, report = apply(before, folder, *case.flags())
    except AssertionError as failure:
        if str(failure).startswith("exit 1\nerror: ") and may_refuse(case.path.parent):
            return
        raise
    if after == before:
        return
    check_model(after, full=True)
    remarks = [remark for surgeon in report["surgeons"] for remark in surgeon["remarks"]]
    # The feeds are only known to meet the conditions that the case lists.
    if not {remark["code"] for remark in remarks} <= set(case.get("remarks").split()):
        return
    may_differ = any(
        remark["fidelity"] == "approximate"
        or (remark["code"] in ASSUMED_OF_THE_MODEL and not set(changes) <= KEEP_MEANING)
        for remark in remarks
    )
    for feeds in case.feed_sets(before, after, skip_absent=True):
        want, got = run(before, feeds), run(after, feeds)
        if may_differ:
            continue
        if "interface" in case.get("remarks").split():
            want = {name: array for name, array in want.items() if name in got}
            got = {name: got[name] for name in want}
        mask = feeds.get("attention_mask")
        if mask is not None:
            # Only of these outputs is it known which positions are padding.
            names = {value.name for value in case.model().graph.output}
            names = [n for n in want if n in names and want[n].shape[:1] == mask.shape[:1]]
            want, got = ({name: side[name] for name in names} for side in (want, got))
        assert [array.dtype for array in got.values()] == [array.dtype for array in want.values()]
        assert_same(*(at_precision_of(before, side) for side in (want, got)), mask)


def can_vary(case):
    return not any(map(case.get, ("fails", "not_run", "judge"))) and "Random" not in case.source


@pytest.mark.parametrize(
    "path", [p for p in CASES if can_vary(Case(p))], ids=lambda p: f"{p.parent.name}/{p.stem}"
)
def test_variations(path, tmp_path):
    case = Case(path)
    for number in range(TRIES):
        variation = valid_variation(case, f"{path.parent.name}/{path.stem}/{SEED}{number}")
        if not variation:
            continue
        before, changes = variation
        try:
            check_variation(case, before, changes, tmp_path / str(number))
        except Exception as error:
            error.add_note(f"after {', '.join(changes)}; the models are in {tmp_path}/{number}")
            raise
