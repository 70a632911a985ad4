"""Compares an export, and the binding of its weights, with the transformers model."""

import gc
import math
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from onnx_graft._apply import apply
from onnx_graft._capturing import loading
from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.errors import CheckpointError, failing_as
from onnx_graft._capturing.excerpt import Omissions, excerpt_of
from onnx_graft._capturing.export import Export
from onnx_graft._capturing.layers import stacks_of
from onnx_graft._capturing.reference import load_reference
from onnx_graft._capturing.replay import Player
from onnx_graft._capturing.trials import Examiner, Trial
from onnx_graft._errors import Error, VerificationFailed, VerificationNotRun

# An export of up to so many bytes is compared whole if its excerpt gives no agreement.
SMALL = 1536 << 20
# Unfused, each token would get its own copy of the experts that it chooses.
FUSING_EXPERTS = (
    *("SequenceToSplit", "RemoveNoOps", "FoldConstants", "SimplifyShapes") * 2,
    *("EliminateCommonSubexpressions", "FuseExperts", "RemoveDeadCode"),
)


@dataclass
class Agreement:
    summary: str
    not_compared: list[str]


def check(export: Export, checkpoint: Checkpoint, *, whole: bool, is_last: bool) -> Agreement:
    """Raises `VerificationFailed` or `VerificationNotRun`. `export` is in float32.

    If it `is_last`, a failure ends the run, and so has to be more than a fault of the excerpt.
    """
    if checkpoint.is_pipeline:
        raise VerificationNotRun("it is a diffusers pipeline")
    try:
        with failing_as(Error, "transformers cannot load it"):
            stacks = stacks_of(loading.recorded_model(checkpoint)[0])
    except CheckpointError:
        raise
    except Error as error:
        raise VerificationNotRun(error.message) from error
    if not whole:
        vocabulary = getattr(checkpoint.config.get_text_config(), "vocab_size", 0)
        excerpt, omissions = excerpt_of(export, stacks, vocabulary)
        layers = sum(len(stack.kinds) for stack in stacks)
        kept = layers - sum(map(len, omissions.layers.values()))
        scope = f" ({kept} of {layers} layers, which cover every kind)" if kept < layers else ""
        try:
            return _compare(excerpt, checkpoint, omissions, scope)
        except (VerificationFailed, VerificationNotRun) as error:
            is_final = is_last or isinstance(error, VerificationNotRun)
            is_cut = kept < layers or omissions.vocabulary
            if not (is_final and is_cut and _float_bytes(checkpoint, Omissions()) <= SMALL):
                raise
    agreement = _compare(export, checkpoint, Omissions(), "")
    if whole and agreement.not_compared:
        raise VerificationNotRun(f"it leaves out {'; '.join(agreement.not_compared)}")
    return agreement


def _compare(export: Export, checkpoint: Checkpoint, omissions: Omissions, scope: str) -> Agreement:
    """One side runs after the other, so that only one is in memory."""
    needed = _float_bytes(checkpoint, omissions)
    if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 2 // 3:
        raise VerificationNotRun(f"its {needed / 2**30:.0f} GiB of weights do not fit in memory")
    with failing_as(VerificationNotRun, "transformers cannot run it"):
        trials, not_compared = _examine(export, checkpoint, omissions)
    gc.collect()
    with tempfile.TemporaryDirectory(dir=checkpoint.scratch) as scratch:
        package = Path(scratch, "bound")
        surgeons = FUSING_EXPERTS if _has_stacked_experts(export) else ()
        apply(export.save(Path(scratch), checkpoint.name), package, surgeons=surgeons)
        errors: dict[Trial, float] = {}
        for name in dict.fromkeys(trial.component for trial in trials):
            player = Player(package / export.file_of(name))
            try:
                errors |= {x: player.error_on(x) for x in trials if x.component == name}
            except VerificationNotRun as error:
                if not errors:
                    raise
                not_compared.append(f"the component {name}, as {error.message}")
    subjects = ", ".join(dict.fromkeys(trial.what for trial in trials if trial in errors))
    summary = f"agrees with transformers to {max(errors.values()):.1g} on {subjects}{scope}"
    return Agreement(summary, not_compared)


def _has_stacked_experts(export: Export) -> bool:
    return any(
        len(value.shape) == 3 and node.op_type != "Conv" and 1 not in list(value.shape)
        for part in export.components.values()
        for value in part.values_of_weights()
        for node in value.consumers()
    )


def _float_bytes(checkpoint: Checkpoint, omissions: Omissions) -> int:
    kept = [x for x in checkpoint.weights.values() if omissions.tensors.isdisjoint(x.sources())]
    return sum(4 * math.prod(x.shape) for x in kept if omissions.vocabulary not in x.shape)


def _examine(
    export: Export, checkpoint: Checkpoint, omissions: Omissions
) -> tuple[list[Trial], list[str]]:
    graphs = {name: part.model.graph for name, part in export.components.items()}
    interface = {
        name: ([x.name for x in graph.inputs], [x.name for x in graph.outputs])
        for name, graph in graphs.items()
    }
    examiner = Examiner(load_reference(checkpoint, omissions), checkpoint, interface)
    with torch.no_grad(), loading.quietly():
        return list(examiner.trials()), examiner.not_compared
