"""Settings of a checkpoint that Mobius is known to drop, looked for in the graphs that it built."""

import math
from collections.abc import Iterable
from typing import Any

COMPARISONS = {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


def window_of(config: Any) -> int | None:
    """The size of the sliding window, if some layer has one that a prompt can exceed."""
    window = getattr(config, "sliding_window", None)
    if not isinstance(window, int) or window <= 0:
        return None
    kinds = getattr(config, "layer_types", None)
    if kinds and "sliding_attention" not in kinds:
        return None
    if getattr(config, "use_sliding_window", True) is False:
        return None
    return window if window < (getattr(config, "max_position_embeddings", 0) or math.inf) else None


def _query_scalar_of(config: Any) -> float | None:
    scalar = getattr(config, "query_pre_attn_scalar", None)
    return float(scalar) if scalar and scalar != getattr(config, "head_dim", None) else None


def has_fragile_settings(config: Any) -> bool:
    return window_of(config) is not None or _query_scalar_of(config) is not None


def _scalar(value: Any) -> Any:
    """The number that a value holds, through casts and new axes; None if it is no constant."""
    while (node := value.producer()) and node.op_type in ("Cast", "CastLike", "Unsqueeze"):
        value = node.inputs[0]
    if node and node.op_type == "Constant":
        tensor = next(iter(node.attributes.values())).value
    else:
        tensor = value.const_value
    if hasattr(tensor, "numpy"):
        return tensor.numpy().item() if tensor.size == 1 else None
    return tensor[0] if isinstance(tensor, list | tuple) and len(tensor) == 1 else tensor


def _has_window(node: Any, window: int) -> bool:
    if node.op_type in COMPARISONS:
        return any(_scalar(value) in (window, window - 1) for value in node.inputs)
    return any("window" in name and a.value == window for name, a in node.attributes.items())


def _is_windowed(attention: Any, window: int) -> bool:
    """Whether the window is in the node or in what computes its mask."""
    pending = [value.producer() for value in attention.inputs[3:4] if value is not None]
    seen = {attention, None}
    found = _has_window(attention, window)
    while pending and not found:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            found = _has_window(node, window)
            if node.op_type != "Shape":
                pending += [value.producer() for value in node.inputs if value is not None]
    return found


def _misplaces_window(graph: Any, config: Any, window: int) -> bool:
    kinds = getattr(config, "layer_types", None) or []
    layers = [node for node in graph if node.op_type == "Attention"]
    if len(layers) != len(kinds):
        return False
    windowed = [_is_windowed(node, window) for node in layers]
    return any(windowed) and windowed != [kind == "sliding_attention" for kind in kinds]


def _setting(node: Any, name: str, default: float) -> float:
    return float(node.attributes[name].value) if name in node.attributes else default


def _ignores_padding(graph: Any) -> bool:
    """Whether it is a text encoder in which every token attends to the padding."""
    inputs = {value.name: value for value in graph.inputs}
    mask = inputs.get("attention_mask")
    attention = [node for node in graph if node.op_type == "Attention"]
    return (
        "input_ids" in inputs
        and (mask is None or not mask.uses())
        and bool(attention)
        and not any(_setting(node, "is_causal", 0) or any(node.inputs[3:]) for node in attention)
    )


def known_losses(config: Any, graphs: Iterable[Any]) -> list[str]:
    """Describe each setting of a transformers config that these onnx_ir graphs do not have."""
    graphs = list(graphs)
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    losses = []
    window = window_of(config)
    if window and not any(_has_window(node, window) for node in nodes):
        losses.append(
            f"it loses the sliding window (sliding_window={window}), and would attend to every"
            " earlier token"
        )
    elif window and any(_misplaces_window(graph, config, window) for graph in graphs):
        losses.append("it puts the sliding window on other layers than layer_types does")
    scalar = _query_scalar_of(config)
    scales = (_setting(node, "scale", 0) for node in nodes if node.op_type == "Attention")
    if scalar and not any(math.isclose(scale, scalar**-0.5, rel_tol=1e-5) for scale in scales):
        losses.append(
            f"it ignores query_pre_attn_scalar={scalar:g}, and would scale by the head size"
        )
    if any(map(_ignores_padding, graphs)):
        losses.append("it ignores attention_mask, and would attend to padding")
    return losses
