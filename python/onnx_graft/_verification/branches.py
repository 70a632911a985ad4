"""Tells which inputs meet the assumption that the original picks one of its rotation tables."""

import numpy as np
import onnx

from onnx_graft._verification.feeds import Step
from onnx_graft._verification.interface import Interface
from onnx_graft._verification.model import Array
from onnx_graft._verification.playing import play
from onnx_graft._verification.runtime import Runtime

CODE = "one-rope-table"
HALF_ROUNDING = 2e-3


class Branches:
    """The assumption holds if the tables that the original picks are among the result's."""

    def __init__(self, interface: Interface, provider: str) -> None:
        self.interface, before, after = interface, interface.before, interface.after
        kept = {name for node in after.nodes if node.op_type == "If" for name in node.output}
        choices = [node for node in before.proto.graph.node if node.op_type == "If"]
        self.names = [name for node in choices for name in node.output if name not in kept]
        proto = before.copy()
        added = [name for name in self.names if name not in before.outputs]
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in added)
        self.runtime = Runtime(before, provider, proto)

    def is_kept(self, table: Array) -> bool:
        after = self.interface.after
        return any(
            np.allclose(after.array_of(tensor).astype(np.float32), table, 0, HALF_ROUNDING)
            for tensor in after.constants.values()
            if tuple(tensor.dims) == table.shape
        )

    def hold_in(self, steps: list[Step]) -> bool:
        history = play(self.interface, self.interface.before, self.runtime, steps)
        picked = [outputs[name] for outputs in history for name in self.names]
        return all(self.is_kept(x) for x in picked if x.ndim == 2 and x.dtype.kind == "f")
