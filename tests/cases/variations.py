"""Draws variations of a case until enough of them are valid models."""

import contextlib
import faulthandler
import functools
import multiprocessing
import random

import numpy as np
import onnx
from case import passes_checker
from mutations import mutate
from support import nodes_of, run

# Nearly half of all draws are valid, and for the most fragile cases about one in ten.
DRAWS_PER_VARIATION = 30
SECONDS_PER_DRAW = 20


class Invalid(Exception):
    """Why a model cannot be given to graft as a test."""


def attempts_apart(attempts):
    """Yield what each attempt returns, or an `Invalid`.

    They run in a child process, since some kernels crash or hang on what their checks let through.
    Forking costs more than an attempt, so a child is replaced only when that happens.
    """
    context = multiprocessing.get_context("fork")
    pending = list(attempts)

    def serve(pipe):
        faulthandler.disable()
        for attempt in pending:
            pipe.recv()
            try:
                pipe.send(attempt())
            except Exception as error:
                pipe.send(error)

    while pending:
        pipe, childs_pipe = context.Pipe()
        child = context.Process(target=serve, args=[childs_pipe])
        child.start()
        childs_pipe.close()
        try:
            while pending:
                pending.pop(0)
                pipe.send("next")
                if not pipe.poll(SECONDS_PER_DRAW):
                    raise EOFError
                result = pipe.recv()
                if isinstance(result, Exception) and not isinstance(result, Invalid):
                    raise result
                yield result
        except EOFError:
            yield Invalid("ONNX Runtime crashes or hangs")
        finally:
            child.kill()
            child.join()


def declare_outputs(model, arrays):
    for value in model.graph.output:
        array = arrays[value.name]
        if isinstance(array, np.ndarray):
            code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(code, [None] * array.ndim))


def runnable(case, model):
    """The model with the output types that it has at run time. Raises `Invalid`."""
    # The mutations make any declared shape but an input's untrue.
    model.graph.ClearField("value_info")
    for value in model.graph.output:
        value.ClearField("type")
    feed_sets = list(case.feed_sets(model, skip_absent=True))
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in model.graph.input}
    if any(ranks[name] == 0 < array.ndim for name, array in feed_sets[0].items()):
        raise Invalid("a scalar is fed a tensor, which the runtime lets through")
    for node in nodes_of(model, "MultiHeadAttention"):
        if any(node.input[6:8]) and not any(node.output[1:]):
            raise Invalid("ONNX Runtime miscomputes attention over a past that has no present")
    try:
        expected = [run(model, feeds) for feeds in feed_sets]
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        if "is not a registered" in str(error) or "NOT_IMPLEMENTED" in str(error):
            raise Invalid("ONNX Runtime lacks one of its operators") from None
        raise Invalid("ONNX Runtime refuses it, or the feeds that the case gives") from None
    declare_outputs(model, expected[0])
    if not passes_checker(model, full=True):
        raise Invalid("the ONNX checker refuses it")
    arrays = [np.asarray(array) for outputs in expected for array in outputs.values()]
    if not all(array.dtype.kind != "f" or np.isfinite(array).all() for array in arrays):
        raise Invalid("an output is not finite")
    return model


def sized_to_run(case):
    """The case, or else a copy of it with other sizes, that runs unchanged. Raises `Invalid`.

    A case that is only declined need not give sizes. They are then all equal, which a past, new
    tokens and their total cannot be. So each symbol is also tried as 0.
    """
    shapes = (value.type.tensor_type.shape for value in case.model().graph.input)
    symbols = {size.dim_param for shape in shapes for size in shape.dim}
    symbols = [] if case.get("dims") else sorted(filter(str.isidentifier, symbols))

    def attempt(sized):
        model = runnable(sized, sized.model())
        if run(model, next(sized.feed_sets(model)))[model.graph.output[0].name].size == 0:
            raise Invalid("its first output is empty")
        return sized

    candidates = [case, *(case.with_dims(f"{symbol}=0") for symbol in symbols)]
    results = list(attempts_apart(functools.partial(attempt, sized) for sized in candidates))
    for result in results:
        if not isinstance(result, Invalid):
            return result
    raise results[0]


def no_less_valid(case, model):
    """The model, if it passes each check of ONNX that the case passes. Raises `Invalid`."""
    original = case.model()
    for full in (False, True):
        if passes_checker(original, full) and not passes_checker(model, full):
            raise Invalid("the ONNX checker refuses it")
    return model


def draw_variations(case, wanted, seed, valid=runnable):
    """Up to `wanted` different valid models, each with the names of the changes that made it."""
    original = case.model()

    def draw(number):
        model = onnx.ModelProto()
        model.CopyFrom(original)
        source = random.Random(f"{case.path.parent.name}/{case.path.stem}/{seed}{number}")
        with np.errstate(all="ignore"):
            changes = mutate(model, source)
        if model == original:
            raise Invalid("nothing changed")
        return valid(case, model), changes

    draws = (functools.partial(draw, number) for number in range(wanted * DRAWS_PER_VARIATION))
    found = []
    with contextlib.closing(attempts_apart(draws)) as results:
        for result in results:
            if not isinstance(result, Invalid) and all(result[0] != model for model, _ in found):
                found.append(result)
            if len(found) == wanted:
                break
    return found
