"""The general surgeons' cases, through graft and through the installed Olive.

docs/olive-surgeons.md explains each difference that is listed here.
"""

import json
import os
import re
import sys

import onnx
import pytest
from support import ROOT, apply, assert_same, run

os.environ["CI"] = "1"  # Keeps Olive's telemetry off.
sys.path.append(str(ROOT / "tests/cases"))

from case import Case
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.graph_surgeries import GraphSurgeries

OPTIONS = {
    "AddIntermediateTensorsToOutputs/example": {"intermediate_tensor_to_add": ["t"]},
    "ExposeOutputs": {"names": ["first"]},
    "ExposeQuantizedOutput": {"output_name": "y"},
    "RemoveInputs/example": {"names": ["low"]},
    "RemoveInputs/list_closes_up": {"names": ["c"]},
    "RenameInputDims": {"input_name": "x", "dim_idx": 0, "dim_name": "N"},
    "RenameInputs": {"old_names": ["a", "c"], "new_names": ["left", "other"]},
    "RenameOutputDims": {"output_idx": 0, "dim_idx": 0, "dim_name": "rows"},
    "RenameOutputs": {"old_names": ["y"], "new_names": ["negated"]},
    "ReorderInputs": {"permutation": [2, 0, 1]},
    "ZeroOutInput": {"node_name": "add", "input_idx": 1},
}

# Olive goes by names, so these cases are given the ones that it looks for.
RESPELLINGS = {
    "AttentionMaskToSequenceLengths": {r"(\S+) attention_mask\)": r"\1 input_ids, \g<0>"},
    "ExposeQuantizedOutput/example": {
        "float scale": "float[1] scale",
        "int8 zero": "uint8[1] zero",
    },
    "QuantizeEmbeddingInt8": {"a = Gather": "[embed_tokens] a = Gather"},
    "RemoveGidxFromMatMulNBits": {"groups": "g_idx"},
    "RemoveRopeMultiCache": {"_short": "_cache_small", "_long": "_cache_large"},
    "ShareEmbeddingLmHead": {"  h =": "  [embed_tokens] h =", "  logits =": "  [lm_head] logits ="},
    "ShareEmbeddingLmHead/example": {r"\{1, 2\}": "{0, 0}"},
}

SAME_EXAMPLES = """
    AddIntermediateTensorsToOutputs ExposeOutputs ExposeQuantizedOutput GemmToMatMulAdd InferShapes
    PackedAttentionToLoopMHA PowReduceSumPowDiv2LpNorm QuantizeEmbeddingInt8 ReciprocalMulToDiv
    RemoveAllTensorValueShapes RemoveDeqLin RemoveMemcpy RemoveQDQ RemoveRopeMultiCache RemoveShapes
    RenameInputDims RenameInputs RenameOutputDims RenameOutputs ReorderInputs
    ReplaceAttentionMaskValue ReplaceErfWithTanh RMSNormToL2Norm ShareEmbeddingLmHead
    TieWordEmbeddings ZeroOutInput
"""
SAME = [
    *(f"{surgeon}/example" for surgeon in SAME_EXAMPLES.split()),
    "RemoveInitializerFromInputs/old_ir",
    "RemoveInputs/list_closes_up",
]

# Olive crashes on these, or changes what they compute.
OLIVE_BREAKS = [
    "AddIntermediateTensorsToOutputs/all",
    "ExposeQuantizedOutput/still_read",
    "MatMulAddToGemm/rank_3_with_relu",
    "QDQToClip/example",
    "RemoveDeqLin/first_axis",
    "RemoveGidxFromMatMulNBits/example",
    "RemoveGidxFromMatMulNBits/rising_but_uneven",
    "RemoveInputs/example",
    "RemoveQDQ/requantisation",
    "RMSNormToL2Norm/first_axis",
    "RMSNormToL2Norm/shared_weight",
    "ShareEmbeddingLmHead/another_matrix",
    "ZeroOutInput/dynamic_shape",
]

OLIVE_MISSES = ["MatMulAddToGemm/example", "RemoveInitializerFromInputs/example"]


class Comparison:
    def __init__(self, name, folder):
        self.surgeon, self.folder = name.split("/")[0], folder
        self.options = OPTIONS.get(name, OPTIONS.get(self.surgeon, {}))
        source = (ROOT / "tests/cases" / f"{name}.onnxtxt").read_text()
        for old, new in (RESPELLINGS.get(self.surgeon, {}) | RESPELLINGS.get(name, {})).items():
            source = re.sub(old, new, source)
        (folder / "case.onnxtxt").write_text(source)
        self.case = Case(folder / "case.onnxtxt")
        self.before = self.case.model()
        for index, node in enumerate(self.before.graph.node):
            node.name = node.name or f"{node.op_type}_{index}"
        written = ", ".join(f"{key}={json.dumps(value)}" for key, value in self.options.items())
        self.ours, _ = apply(self.before, folder, "--surgeons", f"{self.surgeon}({written})")

    def theirs(self):
        surgeries = [{"surgeon": self.surgeon, **self.options}]
        config = {"surgeries": surgeries, "remove_duplicate_initializers": False}
        olive_pass = create_pass_from_dict(GraphSurgeries, config, disable_search=True)
        source = ONNXModelHandler(self.folder / "in.onnx")
        return onnx.load(olive_pass.run(source, str(self.folder / "olive")).model_path)

    def feed_sets(self):
        return self.case.feed_sets(self.before, self.ours)

    def assert_keeps_outputs(self, after):
        for feeds in self.feed_sets():
            expected, actual = run(self.before, feeds), run(after, feeds)
            kept = [name for name in expected if name in actual]
            assert kept
            assert_same(*({name: side[name] for name in kept} for side in (expected, actual)))


@pytest.mark.parametrize("name", SAME)
def test_same_as_olive(name, tmp_path):
    pair = Comparison(name, tmp_path)
    theirs = pair.theirs()
    assert pair.before.graph not in (pair.ours.graph, theirs.graph)
    assert [v.name for v in pair.ours.graph.input] == [v.name for v in theirs.graph.input]
    for feeds in pair.feed_sets():
        assert_same(run(theirs, feeds), run(pair.ours, feeds))


@pytest.mark.parametrize("case", ["example", "fixed_batch"])
def test_the_same_lengths_as_olive_in_another_order(case, tmp_path):
    """Olive also drops the input_ids that these cases have only for its sake."""
    pair = Comparison(f"AttentionMaskToSequenceLengths/{case}", tmp_path)
    theirs = pair.theirs()
    ours = {v.name: v.type for v in pair.ours.graph.input if v.name != "input_ids"}
    assert ours == {v.name: v.type for v in theirs.graph.input}
    assert list(ours) == ["total_seq_len", "past_seq_len", "q"]
    for feeds in pair.feed_sets():
        assert_same(run(theirs, feeds), run(pair.ours, feeds))


@pytest.mark.parametrize("name", OLIVE_BREAKS)
def test_kept_where_olive_breaks_it(name, tmp_path):
    pair = Comparison(name, tmp_path)
    pair.assert_keeps_outputs(pair.ours)
    with pytest.raises(Exception):  # noqa: B017 - Olive and ONNX Runtime share no error type.
        pair.assert_keeps_outputs(pair.theirs())


@pytest.mark.parametrize("name", OLIVE_MISSES)
def test_rewritten_where_olive_misses_it(name, tmp_path):
    pair = Comparison(name, tmp_path)
    pair.assert_keeps_outputs(pair.ours)

    def outline(model):
        return [v.name for v in model.graph.input], [node.op_type for node in model.graph.node]

    assert outline(pair.theirs()) == outline(pair.before) != outline(pair.ours)
