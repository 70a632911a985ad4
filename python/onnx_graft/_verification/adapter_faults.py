"""Tells in which cases a provider is wrong whatever the model, so that none is blamed for it."""

from onnx_graft._verification.interface import Interface
from onnx_graft._verification.playing import Case, play
from onnx_graft._verification.providers import find
from onnx_graft._verification.runtime import RefusedError, Runtime
from onnx_graft._verification.stages import exposing

ATTENTIONS = {"Attention", "GroupQueryAttention", "MultiHeadAttention"}


class KnownFaults:
    def __init__(self, interface: Interface, provider: str) -> None:
        self.interface, self.named, self.provider = interface, provider, find(provider)
        self.runtime: Runtime | None = None

    def in_case(self, case: Case) -> str:
        """Empty if there is none."""
        if self.provider.computes_in_half and case.scenario.values in ("large", "small"):
            return f"{self.provider.name} computes in float16"
        limit = self.provider.faulty_prompt
        attends = not ATTENTIONS.isdisjoint(self.interface.after.operators)
        if limit and attends and self.most_queries(case) >= limit:
            return f"the software adapter gets attention wrong from {limit} new tokens on"
        return ""

    def most_queries(self, case: Case) -> int:
        """The tokens of an image or a sound show only inside the model."""
        model, new = self.interface.after, max(step.new for step in case.steps)
        names = [node.output[0] for node in model.proto.graph.node if node.op_type in ATTENTIONS]
        if not names:
            return new
        try:
            self.runtime = self.runtime or Runtime(model, self.named, exposing(model, names))
            steps = play(self.interface, model, self.runtime, case.steps)
        except RefusedError:  # The comparison will meet that too.
            return new
        known_as = {new: old for old, new in self.interface.output_names.items()}
        return max(int(step[known_as.get(x, x)].shape[-2]) for step in steps for x in names)
