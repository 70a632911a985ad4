"""The QNN profiles on HTP, whose x86 library compiles a model and then emulates it.

GRAFT_CORPUS may name a folder of further exports: NAME/model.onnx, with feeds beside it as .npz.
"""

import os
from pathlib import Path

import htp_probes
import kernel_table
import numpy as np
import onnx
import pytest
from cases.case import CASES, Case
from packaging_kit import decoder
from providers import Session, require
from support import apply, graft, nodes_of, run, unpadded

HTP = ("--execution_provider", "qnn-htp")
NPU = ("--execution_provider", "qnn", "--device", "npu")
CORPUS = os.environ.get("GRAFT_CORPUS")
EXPORTS = sorted(path.parent for path in Path(CORPUS).glob("*/model.onnx")) if CORPUS else []
# Of an output's largest number. HTP computes in float16.
FLOAT16 = 1e-2
STALE = "run ./dev run python scripts/kernel_table.py"

# What torch's exporters write: a looked-up mask, angles, a spelled-out norm and Gelu.
TORCH_LAYER = """<ir_version: 10, opset_import: ["" : 18]>
layer (float[2,3,4] x, int64[2,3] attention_mask, int64[2,3] position_ids) => (float[2,3,4] y)
<int64[2,1,3,2] places = {0, 0, 0, 1, 0, 2, 1, 0, 1, 1, 1, 2}, int64[1] last = {-1},
 float[4] frequencies = {1, 0.31, 0.1, 0.031}, float[4] gamma = {1.5, 0.5, 1, 2},
 float zero = {0}, float half = {0.5}, float one = {1}, float two = {2}, float root = {1.4142135},
 float epsilon = {1e-6}, float lowest = {-3.4028235e38}> {
  square = Pow(x, two)  mean = ReduceMean(square, last)  sum = Add(mean, epsilon)
  deviation = Sqrt(sum)  inverse = Reciprocal(deviation)  unit = Mul(x, inverse)
  normal = Mul(gamma, unit)
  column = Unsqueeze(position_ids, last)  position = Cast<to = 1>(column)
  angles = Mul(position, frequencies)  cos = Cos(angles)  q = Mul(normal, cos)
  flags = Cast<to = 9>(attention_mask)  real = GatherND(flags, places)
  bias = Where(real, zero, lowest)
  k = Transpose<perm = [0, 2, 1]>(normal)  scores = MatMul(q, k)  masked = Add(scores, bias)
  weights = Softmax(masked)  mixed = MatMul(weights, q)
  scaled = Div(mixed, root)  erf = Erf(scaled)  gate = Add(erf, one)  gated = Mul(mixed, gate)
  y = Mul(gated, half)
}"""


@pytest.fixture(autouse=True)
def _needs_the_plugin():
    require("qnn")


def fixing(model, feeds):
    sizes = {
        dim.dim_param: size
        for value in model.graph.input
        for dim, size in zip(value.type.tensor_type.shape.dim, feeds[value.name].shape, strict=True)
        if dim.dim_param
    }
    words = ",".join(f"{name}={size}" for name, size in sizes.items())
    return ("--fixed_param_dict", words) if sizes else ()


def largest_error(expected, actual, feeds):
    mask, errors = feeds.get("attention_mask"), []
    for name, want in expected.items():
        gaps = np.abs(actual[name].astype(np.float64) - want)
        gaps = unpadded(gaps, mask) if mask is not None and want.ndim >= 3 else gaps
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(actual[name], want, err_msg=name)
        errors.append(gaps.max() / max(np.abs(want).max(), 1e-30))
    return np.max(errors)


def assert_whole_and_right(result, expected, feeds, options=None):
    session = Session("qnn", result, options)
    assert (session.partitions(), session.operators_on_cpu()) == (1, {})
    assert largest_error(expected, session.run(feeds), feeds) < FLOAT16


def check_htp(model, feeds, folder, *flags):
    result, report = apply(model, folder, *HTP, *fixing(model, feeds), *flags)
    assert [line for line in report["warnings"] if "onnx.checker" not in line] == []
    assert_whole_and_right(result, run(result if flags else model, feeds), feeds)
    return result


def step(mask, tokens, room=0):
    """Feeds for `decoder`. With `room`, its caches are buffers with that many slots to spare."""
    rng, mask = np.random.default_rng(0), np.array(mask)
    rows, total = mask.shape
    feeds = {"input_ids": rng.integers(256, size=(rows, tokens)), "attention_mask": mask}
    feeds["position_ids"] = np.maximum(mask.cumsum(1) - 1, 0)[:, -tokens:]
    for name in (f"{layer}.{part}" for layer in range(2) for part in ("key", "value")):
        shape = (rows, 2, total - tokens + room, 16)
        feeds[f"past_key_values.{name}"] = rng.standard_normal(shape, np.float32)
    return feeds


def with_lengths(feeds):
    mask = feeds.get("attention_mask")
    if mask is None:
        return feeds
    last = (mask.sum(1, keepdims=True) - 1).astype(np.int32)
    return feeds | {"total_seq_len": np.array(mask.shape[1], np.int32), "past_seq_len": last}


PROMPT = step([[1, 1, 1, 1], [0, 0, 1, 1]], 4)
TOKEN = step([[1, 1, 1, 1, 1], [0, 1, 1, 1, 1]], 1)


def torch_feeds(magnitude=1, start=0):
    x = np.random.default_rng(0).standard_normal((2, 3, 4), np.float32) * magnitude
    positions = np.tile(np.arange(3) + start, (2, 1))
    return {"x": x, "attention_mask": np.array([[1, 1, 1], [1, 1, 0]]), "position_ids": positions}


def test_a_torch_export_does_not_compile_as_it_is():
    with pytest.raises(Exception, match="Failed to finalize QNN graph"):
        Session("qnn", onnx.parser.parse_model(TORCH_LAYER.replace("Erf", "Tanh")))


@pytest.mark.parametrize(("magnitude", "start"), [(1, 0), (5000, 0), (1, 4001)])
def test_large_activations_and_far_positions_survive_float16(magnitude, start, tmp_path):
    check_htp(onnx.parser.parse_model(TORCH_LAYER), torch_feeds(magnitude, start), tmp_path)


def test_far_positions_are_wrong_without_their_tables(tmp_path):
    model, feeds = onnx.parser.parse_model(TORCH_LAYER), torch_feeds(start=4001)
    surgeons = "FuseRMSNormalization(runtime_ops=true),LowerForProvider(provider=qnn-htp)"
    result, _ = apply(model, tmp_path, "--surgeons", surgeons)
    assert largest_error(run(model, feeds), Session("qnn", result).run(feeds), feeds) > FLOAT16


@pytest.mark.parametrize("feeds", [PROMPT, TOKEN], ids=["prompt", "token"])
@pytest.mark.parametrize("source", ["export", "cpu"])
def test_a_decoder_is_one_partition(source, feeds, tmp_path):
    model = decoder()
    if source == "cpu":
        model, _ = apply(model, tmp_path / "cpu", "--execution_provider", "cpu")
    check_htp(model, feeds, tmp_path)


@pytest.mark.parametrize("precision", ["int4", "int8"])
def test_quantized_weights_stay_quantized(precision, tmp_path):
    result = check_htp(decoder(), TOKEN, tmp_path, "--precision", precision)
    assert len(nodes_of(result, "MatMulNBits")) >= 14


def test_one_compiled_step_serves_rows_of_any_length(tmp_path):
    flags = ("--execution_provider", "cpu", "--padding", "right")
    fused, _ = apply(decoder(), tmp_path / "cpu", *flags)
    feeds = step([[1] * 8, [1] * 3 + [0] * 5], 1, room=1)
    result, _ = apply(fused, tmp_path, *HTP, *fixing(fused, feeds))
    session = Session("qnn", result)
    assert (session.partitions(), session.operators_on_cpu()) == (1, {})
    logits = {"logits": run(fused, feeds)["logits"]}
    assert largest_error(logits, session.run(feeds), {}) < FLOAT16


def htp_cases():
    cases = [Case(path) for path in CASES if path.parent.name == "LowerForProvider"]
    return [case for case in cases if "qnn-htp" in case.get("surgeons") and case.result]


@pytest.mark.parametrize("case", htp_cases(), ids=lambda case: case.path.stem)
def test_each_lowering_is_needed_and_enough(case, tmp_path):
    model = case.model()
    feeds = next(case.feed_sets(model))
    assert htp_probes.fate_of(case.model(), feeds) != "runs"
    result, _ = apply(model, tmp_path, *HTP)
    assert_whole_and_right(result, run(model, feeds), feeds)


def check_npu(model, feeds, folder):
    """The profile drops the epsilon of its norms, so the result on the CPU is the measure."""
    result, _ = apply(model, folder, *NPU, *fixing(model, feeds))
    fed, options = with_lengths(feeds), htp_probes.attention_on_htp(folder)
    assert_whole_and_right(result, run(result, fed), fed, options)
    return result


def test_the_fusing_profile_is_one_partition_with_the_option_that_it_names(tmp_path):
    feeds = step([[1] * 5], 1)
    result = check_npu(decoder(), feeds, tmp_path)
    assert Session("qnn", result).operators_on_cpu() == {"GroupQueryAttention": 2}
    assert "op_affinity" in graft("apply", tmp_path / "in.onnx", "--dry_run", *NPU).stderr


def test_the_fusing_profile_leaves_no_kernel_an_empty_past(tmp_path):
    """The plugin would end the process."""
    check_npu(decoder(), step([[1] * 4], 4), tmp_path)


def test_sizes_that_are_not_fixed_are_named(tmp_path):
    _, report = apply(decoder(), tmp_path, *HTP, "--fixed_param_dict", "batch=1,sequence_len=1")
    assert any("fixed sizes" in line and "past_sequence_len" in line for line in report["warnings"])


def runnable_feeds(model, folder, is_wanted):
    """A few exports cannot take padded batches themselves."""
    for path in sorted(folder.glob("*.npz")):
        feeds = dict(np.load(path))
        try:
            run(model, feeds)
        except Exception:  # ONNX Runtime's errors share no narrower base class.
            continue
        if is_wanted(feeds):
            yield feeds


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda folder: folder.name)
def test_an_export_through_qnn_htp(folder, tmp_path):
    model = onnx.load(folder / "model.onnx")
    assert [check_htp(model, feeds, tmp_path) for feeds in runnable_feeds(model, folder, bool)]


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda folder: folder.name)
def test_an_export_through_qnn(folder, tmp_path):
    def is_unpadded(feeds):
        return np.all(feeds.get("attention_mask", 1))

    model = onnx.load(folder / "model.onnx")
    assert [
        check_npu(model, feeds, tmp_path) for feeds in runnable_feeds(model, folder, is_unpadded)
    ]


def stored_row(provider, *start):
    rows = kernel_table.stored_section(provider)
    return next((line for line in rows if tuple(line.split()[: len(start)]) == start), None)


@pytest.mark.parametrize("operator", sorted(htp_probes.KERNELS))
def test_the_kernels_are_those_of_the_installed_plugin(operator):
    found = htp_probes.kernel_row(operator, htp_probes.KERNELS[operator])
    assert stored_row("qnn-htp", "kernel", operator) == found, STALE


@pytest.mark.parametrize(
    ("provider", "operator", "forms"),
    [
        *(("qnn-htp", *entry) for entry in htp_probes.FORMS),
        *(("qnn", htp_probes.GQA, forms) for forms in htp_probes.ATTENTION_FORMS),
    ],
)
def test_a_form_has_the_fate_that_graft_foretells(provider, operator, forms, tmp_path):
    options = htp_probes.attention_on_htp(tmp_path) if provider == "qnn" else None
    model, feeds = htp_probes.form_model(operator, forms)
    fate = htp_probes.fate_of(model, feeds, options)
    assert stored_row(provider, "form", operator, forms) == f"form {operator} {forms} {fate}", STALE
    onnx.save(model, tmp_path / "model.onnx")
    said = graft("inspect", tmp_path / "model.onnx", *(NPU if options else HTP)).stdout
    words = {"runs": "none is known", "on_cpu": "leave", "fails": "fail at"}
    assert words.get(fate, "miscompute 1") in said
