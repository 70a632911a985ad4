"""The error that tells a model of another kind from a broken one."""

from onnx_graft._errors import Error


class NotADecoder(Error):
    """The model does not turn tokens into logits, or has an input whose meaning is unknown."""
