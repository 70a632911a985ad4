"""Drives a decoder-only language model on plain ONNX Runtime."""

from onnx_graft._decoding.decoder import Decoder
from onnx_graft._decoding.errors import NotADecoder
from onnx_graft._decoding.package import decoder_file
from onnx_graft._decoding.text import read_text, read_windows

__all__ = ["Decoder", "NotADecoder", "decoder_file", "read_text", "read_windows"]
