"""The cuda profile and the CUDA layouts on a GPU, against their sources on the CPU.

GRAFT_CORPUS may name a folder of further exports: NAME/model.onnx, with feeds beside it as .npz.
"""

from itertools import pairwise, product

import cuda_kit
import numpy as np
import onnx
import pytest
from cases.case import Case
from cuda_kit import OnCuda, token_feeds
from experts import DenseModel, nbits
from exports import corpus
from support import ROOT, apply, make_decoder, nodes_of, run, unpadded
from test_experts import float_layer, quantized_layer

pytestmark = pytest.mark.skipif(not cuda_kit.is_available(), reason="not run: there is no CUDA")

CUDA = ("--execution_provider", "cuda")
EXPORTS = corpus()
# Relative to an output's norm. bfloat16 has three bits fewer than float16, and FP8 has four in all.
FLOAT16, BFLOAT16, FP8 = 1e-2, 8e-2, 1 / 16
# ONNX Runtime keeps the arithmetic on sizes on the CPU by choice. It is made of these.
BOOKKEEPING = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Equal", "Where", "Cast", "Range"}
BOOKKEEPING |= {"Concat", "Slice", "Squeeze", "Unsqueeze", "Reshape", "Expand", "Shape", "Gather"}
TOKEN_COUNTS = (1, 3, 40)  # The kernels have paths of their own for a few tokens.
SMOLLM2 = "--layers 30 --hidden 576 --heads 9 --kv-heads 3 --ffn 1536 --vocab 49152 --tie"


@pytest.fixture
def check(record_property):
    def compare(want, got, tolerance, label="output"):
        assert want.shape == got.shape, label
        want, got = want.astype(np.float64), got.astype(np.float64)
        error = np.linalg.norm(got - want) / np.linalg.norm(want)
        record_property("error", error)
        assert error <= tolerance, label

    return compare


@pytest.fixture
def load(record_property):
    def on_cuda(folder, on_cpu=frozenset()):
        model = OnCuda(folder / "out.onnx")
        record_property("on_cpu", dict(model.operators_on_cpu()))
        assert set(model.operators_on_cpu()) <= BOOKKEEPING | on_cpu
        return model

    return on_cuda


def is_right_padded(mask):
    return (np.diff(mask.astype(int)) <= 0).all()


def check_real_tokens(expected, actual, mask, check):
    for name, want in expected.items():
        pair = (want, actual[name])
        if mask is not None and want.ndim >= 3 and not name.endswith("_state"):
            pair = [unpadded(array, mask) for array in pair]
        check(*pair, FLOAT16, name)


def in_float32(folder):
    """The result in `folder`, with the weights that it has, as standard operators for the CPU."""
    apply(folder / "out.onnx", folder / "standard", "--onnx_standard")
    apply(folder / "standard/out.onnx", folder / "wide", "--precision", "fp32(convert_io=all)")
    return folder / "wide/out.onnx"


@pytest.mark.parametrize("precision", ["fp16", "int4"])
@pytest.mark.parametrize("export", EXPORTS, ids=lambda path: path.name)
def test_an_export_agrees_with_the_cpu(export, precision, tmp_path, check, load):
    _, report = apply(export / "model.onnx", tmp_path, *CUDA, "--precision", precision)
    remarks = {remark["code"] for surgeon in report["surgeons"] for remark in surgeon["remarks"]}
    reference = export / "model.onnx" if precision == "fp16" else in_float32(tmp_path)
    model, compared = load(tmp_path), 0
    for path in sorted(export.glob("*.npz")):
        feeds = dict(np.load(path))
        mask = feeds.get("attention_mask")
        if "right-padding" in remarks and not is_right_padded(mask):
            continue
        try:
            run(export / "model.onnx", feeds)
        except Exception:  # Some exports take no padded batch themselves.
            continue
        check_real_tokens(run(reference, feeds), model.run(feeds), mask, check)
        compared += 1
    assert compared


def logits_on_cpu(path, tokens):
    feeds = token_feeds(tokens)
    for value in onnx.load(path, load_external_data=False).graph.input:
        if value.name.startswith("past"):
            dims = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            feeds[value.name] = np.zeros([len(tokens), *dims[1:]], np.float32)
    return run(path, feeds)["logits"]


def some_tokens(batch):
    return np.random.default_rng(0).integers(256, size=(batch, 48))


def has_only_caches(export):
    """Of keys and values, as opposed to none, or to a recurrent layer's states."""
    inputs = onnx.load(export / "model.onnx", load_external_data=False).graph.input
    kinds = {value.name.rpartition(".")[2] for value in inputs if value.name.startswith("past")}
    return kinds == {"key", "value"}


@pytest.mark.parametrize(
    "export", list(filter(has_only_caches, EXPORTS)), ids=lambda path: path.name
)
def test_an_export_decodes_as_in_genai(export, tmp_path, check, load):
    result, _ = apply(export / "model.onnx", tmp_path, *CUDA, "--precision", "fp16")
    tokens = some_tokens(1)[:, :30] % 64
    readers = {
        node.op_type
        for node in result.graph.node
        if any("past_key_values" in name for name in node.input)
    }
    got = load(tmp_path).decode(tokens, 24, shares_buffer=readers == {"GroupQueryAttention"})
    want = logits_on_cpu(export / "model.onnx", tokens)
    for part in (np.s_[:, :24], np.s_[:, 24:]):
        check(want[part], got[part], FLOAT16)


@pytest.mark.parametrize(
    "name",
    [
        "sinks_right_padded",
        "borrowed_cache_right_padded",
        "norms_behind_transposes",
        "tables_built",
    ],
)
def test_forms_of_attention(name, tmp_path, check, load):
    case = Case(ROOT / "tests/cases/AttentionToGroupQueryAttention" / f"{name}.onnxtxt")
    before = case.model()
    after, _ = apply(before, tmp_path, *CUDA, "--precision", "fp16")
    assert nodes_of(after, "GroupQueryAttention")
    model = load(tmp_path)
    trials = [feeds for feeds in case.feed_sets(before) if is_right_padded(feeds["attention_mask"])]
    assert trials
    for feeds in trials:
        check_real_tokens(run(before, feeds), model.run(feeds), feeds["attention_mask"], check)


@pytest.mark.parametrize("shares_buffer", [False, True])
@pytest.mark.parametrize("head_size", [16, 64, 128])
@pytest.mark.parametrize(
    ("storage", "tolerance"), [("fp16", FLOAT16), ("bf16", BFLOAT16), ("fp8", FP8)]
)
def test_decoding(storage, tolerance, head_size, shares_buffer, tmp_path, check, load):
    source = tmp_path / "source.onnx"
    make_decoder(source, "--hidden", 4 * head_size)
    result, _ = apply(source, tmp_path, *CUDA, "--precision", storage.replace("fp8", "fp16"))
    if storage == "fp8":
        scales = '{"0": [0.02, 0.03], "1": [0.04, 0.05]}'
        surgeon = f"ConvertGroupQueryAttentionKVCacheToFp8(scales={scales})"
        result, _ = apply(result, tmp_path, "--surgeons", surgeon)
    assert len(nodes_of(result, "GroupQueryAttention")) == 2
    tokens = some_tokens(2)
    got = load(tmp_path).decode(tokens, 40, shares_buffer)
    for part in (np.s_[:, :40], np.s_[:, 40:]):
        check(logits_on_cpu(source, tokens)[part], got[part], tolerance)


@pytest.mark.parametrize("precision", ["int4", "int8"])
def test_a_quantised_decoder_of_smollm2s_sizes(precision, tmp_path, check, load):
    make_decoder(tmp_path / "source.onnx", *SMOLLM2.split())
    result, _ = apply(tmp_path / "source.onnx", tmp_path, *CUDA, "--precision", precision)
    assert len(nodes_of(result, "GroupQueryAttention")) == 30
    tokens = some_tokens(1)
    want = logits_on_cpu(in_float32(tmp_path), tokens)
    got = load(tmp_path).decode(tokens, 40, shares_buffer=True)
    for part in (np.s_[:, :40], np.s_[:, 40:]):
        check(want[part], got[part], FLOAT16)


def case_model(name, half):
    text = (ROOT / "tests/cases" / f"{name}.onnxtxt").read_text()
    return onnx.parser.parse_model(text.replace("float[", "float16[") if half else text)


# The list of the tokens' places is made with these.
PACKING = {"Unique", "NonZero", "ReduceMax", "Less", "Not"}
BOUNDARIES = [[0, 2, 3], [0, 5], [0, 3, 3, 4, 9], [0, 70, 200, 333]]


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize("name", ["example", "head_axis", "boolean_mask"])
def test_block_diagonal_attention(name, precision, tmp_path, check, load):
    before = case_model(f"BlockDiagonalAttentionToPackedMHA/{name}", half=False)
    flags = ("--surgeons", "BlockDiagonalAttentionToPackedMHA", "--precision", precision)
    after, _ = apply(before, tmp_path, *flags)
    assert nodes_of(after, "PackedMultiHeadAttention")
    model = load(tmp_path, PACKING)
    for boundaries, tokens in [*((ends, ends[-1]) for ends in BOUNDARIES), ([5, 0, 2, 2], 7)]:
        shape = (2, tokens, 8) if name == "head_axis" else (tokens, 16)
        q, k, v = np.random.default_rng(0).standard_normal((3, *shape), np.float32)
        feeds = {"q": q, "k": k, "v": v, "boundaries": np.array(boundaries)}
        check(run(before, feeds)["y"], model.run(feeds)["y"], FLOAT16, boundaries)


@pytest.mark.parametrize("half", [False, True])
def test_the_packed_attention_placeholder(half, tmp_path, check, load):
    before = case_model("PackedAttentionToPackedMHA/example", half)
    apply(before, tmp_path, "--surgeons", "PackedAttentionToPackedMHA")
    model = load(tmp_path, PACKING)
    for boundaries in BOUNDARIES:
        q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, boundaries[-1], 8))
        pieces = [np.s_[:, :, start:end] for start, end in pairwise(boundaries) if start < end]
        odds = [np.exp(q[at] @ k[at].swapaxes(2, 3) * 0.5) for at in pieces]
        heads = [p / p.sum(-1, keepdims=True) @ v[at] for p, at in zip(odds, pieces, strict=True)]
        got = model.run({"q": q, "k": k, "v": v, "boundaries": np.array(boundaries)})["y"]
        check(np.concatenate(heads, 2).transpose(0, 2, 1, 3), got, FLOAT16, boundaries)


@pytest.mark.parametrize(
    ("block_size", "zero_points", "sizes"),
    [
        (block_size, zero_points, sizes)
        for block_size, zero_points in [(16, False), *product((32, 64, 128), (False, True))]
        for sizes in ((64, 192), (256, 128), (512, 1024))
        if sizes[0] >= block_size
    ],
    ids=str,
)
def test_dense_experts(block_size, zero_points, sizes, tmp_path, check, load):
    before = DenseModel(nbits(block_size, zero_points), np.float16).build(*sizes)
    after, _ = apply(before, tmp_path, "--surgeons", "FuseDenseMoEToQMoE(layout=cuda)")
    assert nodes_of(after, "QMoE")
    model = load(tmp_path)
    for tokens in TOKEN_COUNTS:
        x = np.random.default_rng(0).standard_normal((1, tokens, sizes[0])).astype(np.float16)
        (want,), (got,) = run(before, {"x": x}).values(), model.run({"x": x}).values()
        check(want - x, got - x, FLOAT16, tokens)  # Without the residual, which would hide errors.


def clamped_layer():
    """With biases, limits, a slope and an offset, as gpt-oss has them."""
    case = (ROOT / "tests/cases/FuseExperts/clamped_and_interleaved.onnxtxt").read_text()
    sizes = {",4]": ",64]", ",4,": ",64,", " 4}": " 64}", ",12]": ",256]", ",6,": ",128,"}
    for small, large in {**sizes, "{99}": "{999}"}.items():
        case = case.replace(small, large)
    model, rng = onnx.parser.parse_model(case), np.random.default_rng(0)
    for value in model.graph.input[2:]:
        shape = [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        weights = rng.standard_normal(shape, np.float32) / 8
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, value.name))
    del model.graph.input[2:]
    return model


def check_experts(model, reference, check, tolerance=FLOAT16):
    for tokens in TOKEN_COUNTS:
        rng = np.random.default_rng(tokens)
        # Logits that are far apart choose the same experts in any precision.
        logits = rng.permuted(np.tile(np.float32([-1, 0, 0.5]), (tokens, 1)), axis=1)
        feeds = {"x": rng.standard_normal((tokens, 64), np.float32), "logits": logits}
        check(run(reference, feeds)["y"], model.run(feeds)["y"], tolerance, tokens)


@pytest.mark.parametrize("routing", ["kernel", "graph"])
@pytest.mark.parametrize(
    "precision", ["fp32", "fp16", "bf16", "int4", "int4(symmetric=true)", "int8"]
)
@pytest.mark.parametrize("layer", [float_layer, clamped_layer])
def test_gathered_experts(layer, precision, routing, tmp_path, check, load):
    source = layer()
    if routing == "graph":
        nodes_of(source, "Softmax")[0].op_type = "Sigmoid"
    after, _ = apply(source, tmp_path, *CUDA, "--precision", precision)
    is_quantised = precision.startswith("int")
    assert nodes_of(after, "QMoE" if is_quantised else "MoE")
    reference = in_float32(tmp_path) if is_quantised else source
    check_experts(load(tmp_path), reference, check, BFLOAT16 if precision == "bf16" else FLOAT16)


@pytest.mark.parametrize(
    ("kind", "block", "zeros"),
    [
        ("uint4", 32, "any"),
        ("uint4", 128, "any"),
        ("int4", 16, None),
        ("int4", 32, None),
        ("uint8", 32, "any"),
        ("int8", 64, None),
        ("e2m1", 32, None),
    ],
)
def test_experts_that_arrive_quantised(kind, block, zeros, tmp_path, check, load):
    source, floats = quantized_layer(kind, block, zeros)
    after, _ = apply(source, tmp_path, *CUDA, "--precision", "int4")
    assert nodes_of(after, "QMoE")
    check_experts(load(tmp_path), floats, check)
