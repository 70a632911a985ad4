"""The first stage of capture: Mobius's canonical export of a checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mobius
import onnx_ir as ir
import transformers
from mobius.integrations.ort_genai import write_ort_genai_config

from onnx_graft._capture_losses import has_fragile_settings, known_losses
from onnx_graft._errors import Error

# Under any real provider's name Mobius would fuse or lower, and that is for graft to decide.
CANONICAL = "onnx-standard"


@contextmanager
def failing_as(kind: type[Error], what: str) -> Iterator[None]:
    """Mobius, transformers and ONNX Runtime each raise kinds of their own."""
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise kind(f"{what}: {type(error).__name__}: {error}") from error


def _widen_raw_masks(graph: Any) -> None:
    """Mend the encoders in which Mobius hands the [batch, tokens] mask itself to Attention.

    That operator would add its ones and zeros to the scores, and take its rows for queries.
    """
    mask = next((value for value in graph.inputs if value.name == "attention_mask"), None)
    if mask is None or not mask.dtype.is_integer() or len(mask.shape) != 2:
        return
    readers = [node for node, slot in mask.uses() if (node.op_type, slot) == ("Attention", 3)]
    if not readers:
        return
    nodes = []

    def add(name: str, op: str, *inputs: Any, **attributes: Any) -> Any:
        nodes.append(ir.node(op, inputs, attributes))
        nodes[-1].outputs[0].name = f"{mask.name}/{name}"
        return nodes[-1].outputs[0]

    is_real = add("is_real", "Cast", mask, to=int(ir.DataType.BOOL))
    by_key = add("by_key", "Unsqueeze", is_real, add("axes", "Constant", value_ints=[1, 2]))
    length = add("length", "Shape", mask, start=1)
    widened = add("by_pair", "Expand", by_key, add("pairs", "Concat", length, length, axis=0))
    graph.insert_before(graph[0], nodes)
    for node in readers:
        node.replace_input_with(3, widened)


class Checkpoint:
    """A Hugging Face model, by its id or its folder."""

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        self.name = name
        self.trust_remote_code = trust_remote_code
        self.config = self._read_config()

    def _read_config(self) -> Any:
        """None for what transformers does not know, such as a diffusers pipeline."""
        with failing_as(Error, f"{self.name}: it is neither a model's folder nor a model id"):
            try:
                return transformers.AutoConfig.from_pretrained(
                    self.name, trust_remote_code=self.trust_remote_code
                )
            except ValueError:
                return None

    @property
    def text_config(self) -> Any:
        return None if self.config is None else self.config.get_text_config()

    def _build(self, dtype: str | None, *, load_weights: bool) -> Any:
        package = mobius.build(
            self.name,
            dtype=dtype,
            load_weights=load_weights,
            trust_remote_code=self.trust_remote_code,
            execution_provider=CANONICAL,
        )
        graphs = [model.graph for model in package.values()]
        for graph in graphs:
            _widen_raw_masks(graph)
        if losses := known_losses(self.text_config, graphs):
            raise Error(
                f"{self.name}: Mobius's export would compute something else: {'; '.join(losses)}",
                "export the model another way, and give the result to graft apply",
            )
        return package

    def export(self, folder: Path, dtype: str | None) -> None:
        """Write the package. Without `dtype` it has the checkpoint's precision."""
        with failing_as(Error, f"{self.name}: Mobius cannot export it"):
            if has_fragile_settings(self.text_config):
                self._build(dtype, load_weights=False)  # Refuses before the weights are fetched.
            package = self._build(dtype, load_weights=True)
            package.save(str(folder), progress_bar=False)
            if getattr(package, "config", None) is not None:
                source = "local_config_dir" if Path(self.name).is_dir() else "hf_model_id"
                write_ort_genai_config(package, str(folder), **{source: self.name})
