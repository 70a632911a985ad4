"""Tries the exporters in turn, and takes the first whose export agrees with transformers."""

import importlib
import shutil
from dataclasses import dataclass

from onnx_graft._capturing.checkpoint import Checkpoint
from onnx_graft._capturing.errors import CheckpointError, failing_as
from onnx_graft._capturing.export import Export
from onnx_graft._capturing.repacking import repack
from onnx_graft._capturing.request import Check, Outcome, Request
from onnx_graft._errors import Error, VerificationFailed, VerificationNotRun

TITLES = {"mobius": "Mobius", "torch": "torch.onnx"}


@dataclass
class _Attempt:
    exporter: str
    export: Export | None = None
    agreement: str = ""
    failure: Error | None = None

    @property
    def complaint(self) -> str:
        assert self.failure
        return f"{TITLES[self.exporter]}: {self.failure.message}"


def export_checkpoint(request: Request, checkpoint: Checkpoint) -> Outcome:
    if not checkpoint.is_pipeline:
        _ = checkpoint.weights  # They are fetched now, while progress bars are on.
    dtype = request.dtype_for(checkpoint.declared_dtype)
    names = list(TITLES) if request.exporter == "auto" else [request.exporter]
    attempts = []
    for name in names:
        attempts.append(_attempt(name, checkpoint, request.check, dtype, name == names[-1]))
        if not attempts[-1].failure:
            break
    chosen = _best_of(attempts, request)
    export = chosen.export
    assert export
    if request.check is not Check.NONE and dtype != "float32":
        export = _export(chosen.exporter, checkpoint, dtype, export.warnings)

    export.name_decoder(request.file_name)
    captured = export.save(checkpoint.scratch, checkpoint.name)
    checkpoint.copy_companions(captured.folder)
    checkpoint.complete_tokenizer(captured.folder)
    if export.files:
        shutil.copytree(export.files, captured.folder, dirs_exist_ok=True)
    lines = [f"not used: {each.complaint}" for each in attempts if each is not chosen]
    lines.append(f"exported with {TITLES[chosen.exporter]}{chosen.agreement}")
    return Outcome(captured, lines, export.warnings)


def _export(name: str, checkpoint: Checkpoint, dtype: str, warnings: list[str]) -> Export:
    """An exporter is imported only when its turn comes, as that takes seconds."""
    with failing_as(Error, "it cannot export the model"):
        exporter = importlib.import_module(f"onnx_graft._capturing.{name}_exporter")
        export: Export = exporter.export(checkpoint, dtype)
    repack(export)
    for component in export.components.values():
        component.store_transposed()
    export.warnings = list(dict.fromkeys([*warnings, *export.warnings]))
    return export


def _attempt(name: str, checkpoint: Checkpoint, how: Check, dtype: str, is_last: bool) -> _Attempt:
    """A check is made in float32: the rounding of a half type would hide a lost setting."""
    attempt = _Attempt(name)
    try:
        export = _export(name, checkpoint, dtype if how is Check.NONE else "float32", [])
        attempt.export = export
        if how is Check.NONE:
            _account_for_tensors(export, checkpoint)
            if name == "mobius":
                export.warnings.append(
                    "Mobius drops settings of some models, and this export was not checked;"
                    " --exporter torch traces transformers' own code"
                )
            return attempt
        from onnx_graft._capturing.checking import check

        agreement = check(export, checkpoint, whole=how is Check.WHOLE, is_last=is_last)
        subject = "it" if dtype == "float32" else "repeated in float32, it"
        attempt.agreement = f"; {subject} {agreement.summary}"
        export.warnings += [f"not compared with transformers: {x}" for x in agreement.not_compared]
    except CheckpointError:
        raise
    except Error as error:
        attempt.failure = error
    return attempt


def _account_for_tensors(export: Export, checkpoint: Checkpoint) -> None:
    """Only transformers knows whether a tensor that the export leaves over is a fault."""
    if checkpoint.is_pipeline:
        return
    if {name for step in checkpoint.weights.values() for name in step.sources()} - export.sources():
        from onnx_graft._capturing.loading import recorded_model

        try:
            with failing_as(Error, "transformers cannot load the model"):
                recorded_model(checkpoint)
        except CheckpointError:
            raise
        except Error as error:
            export.warnings.append(f"the export leaves tensors unused, and {error.message}")


def _best_of(attempts: list[_Attempt], request: Request) -> _Attempt:
    if not attempts[-1].failure:
        return attempts[-1]
    # torch.onnx comes last, and is the one to trust where nothing could be compared.
    unchecked = [x for x in reversed(attempts) if isinstance(x.failure, VerificationNotRun)]
    if unchecked and request.check is not Check.WHOLE:
        export, failure = unchecked[0].export, unchecked[0].failure
        assert export and failure
        export.warnings.append(f"the export was not compared with transformers: {failure.message}")
        return unchecked[0]
    complaints = "".join(f"\n  {each.complaint}" for each in attempts)
    others = "try --exporter auto" if len(attempts) == 1 else "give another export to graft apply"
    if unchecked:
        message = f"{request.model}: the export cannot be compared with transformers{complaints}"
        raise VerificationNotRun(message, "leave out --verify")
    differs = any(isinstance(each.failure, VerificationFailed) for each in attempts)
    kind = VerificationFailed if differs else Error
    raise kind(f"{request.model}: there is no right export of it{complaints}", others)
