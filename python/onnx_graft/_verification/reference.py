"""A second opinion, for operators that some releases of ONNX Runtime compute wrongly."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import op_attention

from onnx_graft._verification.model import Array, Arrays, Model, attribute, input_at
from onnx_graft._verification.runtime import CPU, RefusedError, Runtime

MOST_WEIGHTS = 1 << 27  # The evaluator holds them all, and is slow.


def fault_of(node: NodeProto) -> str | None:
    if node.op_type in ("LayerNormalization", "SkipLayerNormalization"):
        return f"{node.op_type} of values with a large mean"
    if node.op_type != "Attention" or node.domain not in ("", "ai.onnx"):
        return None
    if attribute(node, "softcap", 0.0) > 0:
        return "Attention with a softcap"
    if attribute(node, "is_causal", 0) and not input_at(node, 4):
        return "causal Attention without a past"
    return None


def known_faults(*models: Model) -> list[str]:
    """What the runtime may get wrong in these models, if the evaluator can take them."""
    if any(sum(math.prod(t.dims) for t in m.constants.values()) > MOST_WEIGHTS for m in models):
        return []
    return sorted({fault for model in models for node in model.nodes if (fault := fault_of(node))})


def skip_layer_norm(node: NodeProto, *inputs: Array | None) -> tuple[Array | None, ...]:
    data, skip, gamma, beta, bias = (0 if x is None else x for x in (*inputs, None, None)[:5])
    total = np.asarray(data + skip + bias)
    centred = total - total.mean(axis=-1, keepdims=True, dtype=np.float64)
    variance = (centred**2).mean(axis=-1, keepdims=True) + attribute(node, "epsilon", 1e-12)
    result = (centred / np.sqrt(variance) * gamma + beta).astype(total.dtype)
    return (result, None, None, total)[: len(node.output)]


class Attention(op_attention.Attention):
    """ONNX's, given its mask spelled out.

    Release 1.22 makes NaN of a boolean mask under `is_causal` and of a row with no key, and aligns
    the triangle wrongly under `nonpad_kv_seqlen`.
    """

    op_domain = ""

    def _run(self, *inputs: Any, **attributes: Any) -> Any:
        query, key, value, *optional = inputs
        mask, past_key, past_value, lengths = (*optional, *[None] * 4)[:4]
        hidden = np.array(np.finfo(np.float16).min / 2, query.dtype)
        if mask is not None and mask.dtype == bool:
            mask = np.where(mask, np.zeros_like(hidden), hidden)
        if lengths is not None and attributes.get("is_causal"):
            new = query.shape[-2]
            last = lengths.reshape(-1, 1, 1, 1) - new + np.arange(new)[:, None]
            keys = np.arange(key.shape[-2] if mask is None else mask.shape[-1])
            mask = np.where(keys <= last, np.zeros_like(hidden) if mask is None else mask, hidden)
            attributes["is_causal"] = 0
        return super()._run(query, key, value, mask, past_key, past_value, lengths, **attributes)


class RuntimeOnly(OpRun):
    """An operator that ONNX does not define, which the runtime computes for the evaluator."""

    def _run(self, *inputs: Any, **_: Any) -> tuple[Array | None, ...]:
        node = self.onnx_node
        if node.op_type == "SkipLayerNormalization":
            return skip_layer_norm(node, *inputs)
        feeds = {name: np.asarray(x) for name, x in zip(node.input, inputs, strict=True) if name}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opsets = [helper.make_opsetid(*entry) for entry in self.run_params["opsets"].items()]
        graph = helper.make_graph([node], "alone", declared, outputs)
        alone = Model(helper.make_model(graph, opset_imports=opsets, ir_version=10))
        results = Runtime(alone, CPU).run(feeds)
        return tuple(results.get(name) for name in node.output)

    def run(self, *inputs: Any, **_: Any) -> tuple[Array | None, ...]:
        """The base class has no place for an omitted output."""
        return self._run(*inputs)


class Reference:
    def __init__(self, model: Model) -> None:
        proto = model.copy()
        undefined = {
            (node.domain, node.op_type)
            for node in model.nodes
            if node.domain == "com.microsoft" or node.op_type == "SimplifiedLayerNormalization"
        }
        operators = [type(op, (RuntimeOnly,), {"op_domain": domain}) for domain, op in undefined]
        try:
            onnx.load_external_data_for_model(proto, str(model.folder))
            self.evaluator = ReferenceEvaluator(proto, new_ops=[Attention, *operators])
        except Exception as error:  # Its operators raise whatever numpy does.
            raise RefusedError(error) from error

    def run(self, feeds: Arrays) -> Arrays:
        try:
            with np.errstate(all="ignore"):
                results = self.evaluator.run(None, feeds)
        except Exception as error:
            raise RefusedError(error) from error
        return dict(zip(self.evaluator.output_names, map(np.asarray, results), strict=True))
