"""What graft's C++ side can ask for. Each public method is one request.

Stages are given in order. `handed_on` names the outputs that later stages read, and `finished`
the values that none reads any more.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnx_graft._errors import Error
from onnx_graft._measuring import losses, samples
from onnx_graft._measuring.batches import Input, batches_in, read_arrays
from onnx_graft._measuring.store import Store
from onnx_graft._verification.model import Arrays
from onnx_graft._verification.runtime import CPU, FATAL_ONLY, RefusedError

UNCHANGED = "unchanged"


class Stage:
    def __init__(self, path: str) -> None:
        self.runtime = None
        # All that is wanted of the first stage may be the model's own inputs.
        if not onnx.load(path, load_external_data=False).graph.output:
            return
        options = ort.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        # NumPy's threads work in between, and need the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self.runtime = ort.InferenceSession(path, options, [CPU], enable_fallback=False)
        except Exception as error:  # The runtime's errors share no narrower base class.
            raise Error(f"ONNX Runtime cannot load the model: {RefusedError(error)}") from error

    def run(self, values: Arrays) -> Arrays:
        """The given values, and the outputs."""
        if self.runtime is None:
            return values
        inputs = self.runtime.get_inputs() + self.runtime.get_overridable_initializers()
        try:
            found = self.runtime.run(
                None, {x.name: values[x.name] for x in inputs if x.name in values}
            )
        except Exception as error:
            raise Error(f"ONNX Runtime cannot run the model: {RefusedError(error)}") from error
        return values | {x.name: y for x, y in zip(self.runtime.get_outputs(), found, strict=True)}


class Requests:
    def __init__(self, folder: Path, progress: Callable[[float], None]) -> None:
        self.store, self.progress = Store(folder), progress
        self.samples = samples.Samples([], {})

    def take_feeds(self, files: list[str], inputs: list[dict[str, Any]]) -> None:
        described = [Input(**each) for each in inputs]
        batches = [
            batch
            for file in map(Path, files)
            for batch in batches_in(file, read_arrays(file), described)
        ]
        self.samples = samples.Samples(batches, {})

    def take_samples(
        self, model: str, original: str, data: str, tokens: int, inputs: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """`model` is a small stand-in for the `original`. Without `data`, it writes the text."""
        self.samples = samples.gather(
            Path(model),
            Path(original) if original else None,
            Path(data) if data else None,
            tokens,
            [Input(**each) for each in inputs],
            self.progress,
        )
        return {"logits": self.samples.logits}

    def _runs(self, model: str, handed_on: list[str], finished: list[str]) -> Iterator[Arrays]:
        stage, batches = Stage(model), self.samples.batches
        for number, feeds in enumerate(batches):
            values = stage.run(feeds | self.store.get(number))
            self.store.put(number, values, handed_on)
            yield values
            self.progress((number + 1) / len(batches))
        self.store.drop(finished)

    def magnitudes(
        self, model: str, wanted: list[str], handed_on: list[str], finished: list[str]
    ) -> list[float]:
        largest = dict.fromkeys(wanted, 0.0)
        for values in self._runs(model, handed_on, finished):
            for name in largest.keys() & values.keys():
                sizes = np.abs(values[name])
                found = float(np.max(sizes, initial=0, where=np.isfinite(sizes)))
                largest[name] = max(largest[name], found)
        return [largest[name] for name in wanted]

    def covariances(
        self,
        model: str,
        wanted: list[str],
        files: list[str],
        handed_on: list[str],
        finished: list[str],
    ) -> list[int]:
        """Writes the sum of each row's product with itself, in float32, and counts the rows."""
        sums: Arrays = {}
        rows = dict.fromkeys(wanted, 0)
        for values in self._runs(model, handed_on, finished):
            for name in rows.keys() & values.keys():
                matrix = values[name].reshape(-1, values[name].shape[-1]).astype("f4", copy=False)
                rows[name] += len(matrix)
                if name in sums:
                    sums[name] += matrix.T @ matrix
                else:
                    sums[name] = matrix.T @ matrix
        for name, file in zip(wanted, files, strict=True):
            if name not in sums:
                continue
            if not np.isfinite(sums[name].diagonal()).all():
                raise Error(f'the value "{name}" is not finite on these inputs')
            sums[name].tofile(file)
        return [rows[name] for name in wanted]

    def probe(
        self,
        model: str,
        changes: list[list[dict[str, Any]] | None],
        scored: list[str],
        handed_on: list[str],
        finished: list[str],
    ) -> list[float]:
        """Runs the stage once for each probe, and gives its loss in the `scored` outputs.

        A probe is a run in which one weight is changed. `changes` lists for each the inputs of this
        stage that it replaces by a float32 file, or is None if it has not yet changed anything.
        """
        stage = Stage(model)
        given = self.samples.probe | self.store.get(UNCHANGED)
        unchanged = stage.run(given)
        self.store.put(UNCHANGED, unchanged, handed_on)
        judges = {
            name: losses.divergence_from(unchanged[name])
            if name == self.samples.logits
            else losses.squared_error_from(unchanged[name])
            for name in scored
        }
        found = [0.0] * len(changes)
        begun = [(number, each) for number, each in enumerate(changes) if each is not None]
        for done, (number, replaced) in enumerate(begun):
            weights: Arrays = {
                each["name"]: np.memmap(each["file"], "f4", "r", shape=tuple(each["shape"]))
                for each in replaced
            }
            values = stage.run(given | self.store.get(number) | weights)
            self.store.put(number, values, handed_on)
            found[number] = sum(judge(values[name]) for name, judge in judges.items())
            self.progress((done + 1) / len(begun))
        self.store.drop(finished)
        return found
