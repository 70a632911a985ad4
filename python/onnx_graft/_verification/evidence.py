"""Finds the outputs whose agreement proves little, and looks behind them for more.

A label that is the same for every made-up image would agree after almost any mistake. It counts
only if both models compute it by the same nodes, from values that vary and agree.
"""

import numpy as np
from onnx import NodeProto

from onnx_graft._verification.measure import Measure, errors_between
from onnx_graft._verification.model import Array, Arrays, Model, subgraphs
from onnx_graft._verification.playing import Case, feeds_for
from onnx_graft._verification.runtime import RefusedError, Runtime
from onnx_graft._verification.stages import exposing
from onnx_graft._verification.usage import WEIGHTED

# This many labels or flags that all agree are taken to show that the scores behind them do.
ENOUGH_DECISIONS = 1000
RECURRENT = {"GRU", "LSTM", "Loop", "RNN", "Scan"}
DECIDING = {
    *("ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("NonMaxSuppression", "NonZero", "TopK"),
}


def varies(arrays: list[Array]) -> bool:
    firsts = [x.flat[0] for x in arrays if x.size]
    return any((x != firsts[0]).any() for x in arrays if x.size)


def same_node(first: NodeProto, second: NodeProto) -> bool:
    def form(node: NodeProto) -> object:
        attributes = sorted(node.attribute, key=lambda held: held.name)
        return node.op_type, node.domain, len(node.input), attributes

    return form(first) == form(second) and not any(subgraphs([first]))


class Evidence:
    def __init__(self, measure: Measure, provider: str, cases: list[Case]) -> None:
        self.measure, self.provider, self.cases = measure, provider, cases
        self.interface = measure.interface
        self.before, self.after = self.interface.before, self.interface.after
        self.decided = self.before.computed_from(
            name
            for node in self.before.proto.graph.node
            if node.op_type in DECIDING and self.is_score(node.input[0])
            for name in node.output
        )
        self.weighted = self.before.computed_from(
            node.output[0]
            for node in self.before.proto.graph.node
            if node.op_type in WEIGHTED or node.op_type in RECURRENT or node.domain
        )

    def is_score(self, name: str) -> bool:
        return name in self.before.live and bool(self.measure.tolerances.get(name))

    def doubt_about(self, name: str) -> str | None:
        seen = [outputs[name] for case in self.cases for outputs in case.expected]
        if name not in self.before.live:
            return None
        # Without weights in the way, the inputs were moved across each constant that they meet.
        if not varies(seen) and (name in self.decided or name in self.weighted):
            doubt = f'no input that was tried moves "{name}"'
        elif name in self.decided and seen[0].dtype.kind in "biuO":
            if (count := sum(x.size for x in seen)) >= ENOUGH_DECISIONS:
                return None
            doubt = f'"{name}" agrees in only {count} decisions'
        else:
            return None
        pairs = self.partings(name, self.interface.output_names[name])
        if not pairs or self.agree(pairs):
            return None
        return f"{doubt}, and the models come to it differently (--feeds takes better inputs)"

    def partings(self, old: str, new: str) -> list[tuple[str, str]]:
        """Going back from two values, those at which the graphs stop being the same."""
        pending, seen, found = [(old, new)], {("", "")}, []
        while pending:
            if (pair := pending.pop()) in seen:
                continue
            seen.add(pair)
            if self.is_same_leaf(*pair):
                continue
            first, second = self.before.makers.get(pair[0]), self.after.makers.get(pair[1])
            if (
                first
                and second
                and same_node(first, second)
                and list(first.output).index(pair[0]) == list(second.output).index(pair[1])
                and self.reads_same_constants(first, second)
            ):
                pending += zip(first.input, second.input, strict=True)
            else:
                found.append(pair)
        return found

    def reads_same_constants(self, first: NodeProto, second: NodeProto) -> bool:
        return all(
            self.is_same_leaf(old, new)
            for old, new in zip(first.input, second.input, strict=True)
            if old in self.before.constants and new in self.after.constants
        )

    def is_same_leaf(self, old: str, new: str) -> bool:
        before, after = self.before, self.after
        if old in before.constants and new in after.constants:
            want, got = before.array_of(before.constants[old]), after.array_of(after.constants[new])
            return want.dtype == got.dtype and np.array_equal(want, got, want.dtype.kind == "f")
        return self.interface.input_names.get(old) == new

    def values_in(self, model: Model, names: list[str]) -> list[Arrays]:
        runtime = Runtime(model, self.provider, exposing(model, list(dict.fromkeys(names))))
        return [
            runtime.run(feeds_for(self.interface, model, case.steps[0], {}))
            for case in self.ordinary_cases
        ]

    @property
    def ordinary_cases(self) -> list[Case]:
        return [c for c in self.cases if not c.scenario.is_probe and c.steps[0].real.all()]

    def agree(self, pairs: list[tuple[str, str]]) -> bool:
        if not all(map(all, pairs)):
            return False
        try:
            wants = self.values_in(self.before, [old for old, _ in pairs])
            gots = self.values_in(self.after, [new for _, new in pairs])
        except RefusedError:
            return False
        for case, want, got in zip(self.ordinary_cases, wants, gots, strict=True):
            for old, new in pairs:
                tolerance = self.measure.tolerance(old, want[old], case.scenario, case.steps[0])
                if (want[old].shape, want[old].dtype) != (got[new].shape, got[new].dtype):
                    return False
                if errors_between(want[old], got[new]).max(initial=0) > tolerance:
                    return False
        live = [old for old, _ in pairs if old in self.before.live]
        return bool(wants) and all(varies([want[old] for want in wants]) for old in live)
