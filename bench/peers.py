"""Run one other tool on a model, from file to file: peers.py TOOL INPUT OUTPUT."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def data_name(source: Path, target: Path) -> str | None:
    """Weights stay inline or external, as graft leaves them."""
    return f"{target.name}.data" if Path(f"{source}.data").exists() else None


def save_proto(model: Any, source: Path, target: Path) -> None:
    import onnx

    name = data_name(source, target)
    onnx.save(model, target, save_as_external_data=name is not None, location=name)


def olive(source: Path, target: Path) -> None:
    """The pass with no surgeries, which is what any list of them costs at the least."""
    os.environ["CI"] = "1"  # Keeps its telemetry off.
    from olive.model import ONNXModelHandler
    from olive.passes.olive_pass import create_pass_from_dict
    from olive.passes.onnx.graph_surgeries import GraphSurgeries

    config = {"surgeries": [], "save_as_external_data": data_name(source, target) is not None}
    surgeries = create_pass_from_dict(GraphSurgeries, config, disable_search=True)
    surgeries.run(ONNXModelHandler(str(source)), str(target))


def onnx_ir_with_mobius(source: Path, target: Path) -> None:
    import onnx_ir
    from mobius import rewrite_rules
    from onnxscript.rewriter import rewrite

    model = onnx_ir.load(source)
    for rules in (
        rewrite_rules.group_query_attention_rules,
        rewrite_rules.pack_qkv_for_gqa_rules,
        rewrite_rules.skip_norm_rules,
    ):
        rewrite(model, pattern_rewrite_rules=list(rules()))
    onnx_ir.save(model, target, external_data=data_name(source, target))


def onnxscript(source: Path, target: Path) -> None:
    import onnx_ir
    from onnxscript.optimizer import optimize

    onnx_ir.save(optimize(onnx_ir.load(source)), target, external_data=data_name(source, target))


def onnxslim(source: Path, target: Path) -> None:
    from onnxslim import slim

    slim(str(source), str(target), save_as_external_data=data_name(source, target) is not None)


def onnxsim(source: Path, target: Path) -> None:
    from onnxsim import simplify

    save_proto(simplify(str(source))[0], source, target)


def onnxruntime(source: Path, target: Path) -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(target)
    options.add_session_config_entry("session.disable_prepacking", "1")
    if name := data_name(source, target):
        key = "session.optimized_model_external_initializers_file_name"
        options.add_session_config_entry(key, name)
    ort.InferenceSession(str(source), options, ["CPUExecutionProvider"])


def matmul_nbits(source: Path, target: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(str(source), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target), use_external_data_format=True)


PEERS: dict[str, Callable[[Path, Path], None]] = {
    "olive": olive,
    "onnx-ir": onnx_ir_with_mobius,
    "onnxscript": onnxscript,
    "onnxslim": onnxslim,
    "onnxsim": onnxsim,
    "onnxruntime": onnxruntime,
}

if __name__ == "__main__":
    (PEERS | {"matmul_nbits": matmul_nbits})[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]))
