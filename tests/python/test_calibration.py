"""`--calibrate`, `--calibration_data` and `--max_size`."""

import json
import os
import re

import numpy as np
import onnx
import onnx_graft
import pytest
from decoders import true_logits, without_cache, write_package, write_text, write_tokenizer
from packaging_kit import decoder
from quantized import (
    codes_in,
    constants,
    model_of,
    product,
    relative_error,
    rounded_weights,
    weight_of,
)
from support import apply, graft, make_decoder, nodes_of, run

RNG = np.random.default_rng(0)
MIXING = RNG.standard_normal((128, 128)) * np.geomspace(1, 0.01, 128)[:, None]
FEW_TOKENS = "int4(calibration_tokens=1024,accuracy_level=0)"


def correlated(*shape):
    return (RNG.standard_normal((*shape, 128)) @ MIXING).astype("f4")


def feeds_file(folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return folder / "data.npz"


def compensated(weight, x, model):
    """The GPTQ paper's loop, with an inverse, on the 4-bit grid of the model's first node."""
    node = model.graph.node[0]
    _, steps = weight_of(model, node)
    lowest = -codes_in(constants(model)[node.input[3]], 4).repeat(32, 1)
    covariance = x.T.astype("f8") @ x
    diagonal = np.diag(covariance)
    typical = np.sort(diagonal)[len(diagonal) // 2]
    covariance += np.diag(typical * (0.01 + 0.5 * x.shape[1] / len(x)) + 1e-4 * diagonal)
    inverse, aims, result = np.linalg.inv(covariance), weight.astype("f8"), np.zeros(weight.shape)
    for j in np.argsort(-diagonal):
        codes = np.rint(aims[:, j] / steps[:, j]).clip(lowest[:, j], lowest[:, j] + 15)
        result[:, j] = codes * steps[:, j]
        aims -= np.outer((aims[:, j] - result[:, j]) / inverse[j, j], inverse[j])
        inverse -= np.outer(inverse[j], inverse[j]) / inverse[j, j]
    return result


def test_errors_are_compensated_as_in_gptq(tmp_path):
    weight, x = RNG.standard_normal((300, 128), np.float32), correlated(4000)
    flags = ["--precision", "int4(block_size=32)"]
    plain, _ = apply(product(weight), tmp_path, *flags)
    data = ["--calibration_data", feeds_file(tmp_path, x=x)]
    result, report = apply(product(weight), tmp_path, *flags, *data)

    nearest, _ = weight_of(plain, plain.graph.node[0])
    numbers, _ = weight_of(result, result.graph.node[0])
    # A tie that falls the other way changes the rest of its row.
    same_rows = np.isclose(numbers, compensated(weight, x, result), atol=1e-5).all(1)
    assert same_rows.mean() > 0.95
    unseen = correlated(500)
    errors = [relative_error(unseen @ weight.T, unseen @ w.T) for w in (nearest, numbers)]
    assert errors[1] < 0.6 * errors[0]
    told = rounded_weights(report)["w"]
    assert told["error"] == pytest.approx(relative_error(weight, numbers), 1e-3)
    assert told["output_error"] == pytest.approx(errors[1], 0.1)


def test_the_grid_suits_the_columns_that_cost_most(tmp_path):
    weight = RNG.standard_normal((300, 128), np.float32)
    x = RNG.standard_normal((4000, 128), np.float32)
    x[:, ::32] *= 30
    flags = ["--precision", "int4(block_size=32)"]
    plain, _ = apply(product(weight), tmp_path, *flags)
    data = ["--calibration_data", feeds_file(tmp_path, x=x)]
    result, _ = apply(product(weight), tmp_path, *flags, *data)
    forms = weight_of(result, result.graph.node[0])[0], compensated(weight, x, plain)
    searched, usual = (relative_error(x @ weight.T, x @ form.T) for form in forms)
    assert searched < 0.6 * usual


@pytest.mark.parametrize("precision", ["int4", "int8"])
def test_no_row_strays_from_what_its_format_allows(tmp_path, precision):
    # Small inputs that foretell a huge one are asked for huge corrections.
    weight = RNG.standard_normal((300, 128), np.float32)
    x = RNG.standard_normal((4000, 128), np.float32)
    x[:, 0] = 30 * x[:, 1:].sum(1)
    data = ["--calibration_data", feeds_file(tmp_path, x=x), "--verify"]
    result, _ = apply(product(weight), tmp_path, "--precision", precision, *data)
    numbers, steps = weight_of(result, result.graph.node[0])
    moved = np.linalg.norm(numbers - weight, axis=1) / np.linalg.norm(steps, axis=1)
    assert 0.5 < moved.max() <= 0.65


@pytest.mark.parametrize("x", [np.zeros((9, 128)), correlated(1), correlated(50) * 1e15])
def test_poor_data_does_little_harm(tmp_path, x):
    weight = RNG.standard_normal((16, 128), np.float32)
    data = ["--calibration_data", feeds_file(tmp_path, x=x)]
    result, _ = apply(product(weight), tmp_path, "--precision", "int4", *data)
    assert relative_error(weight, weight_of(result, result.graph.node[0])[0]) < 0.11


def chain(count, width, dtype="f4"):
    """Large enough for several stages, with a skip connection that crosses them."""
    weights = {
        f"w{n}": (RNG.standard_normal((width, width), np.float32) / width**0.5).astype(dtype)
        for n in range(count)
    }
    kind = "float" if dtype == "f4" else "float16"
    body = " ".join(f"p{n} = MatMul(h{n}, w{n}) h{n + 1} = Tanh(p{n})" for n in range(count))
    signature = f"({kind}[B,{width}] h0) => ({kind}[B,{width}] y)"
    return model_of(signature, f"{body} y = Add(h{count}, h1)", **weights)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_model_is_run_in_stages(tmp_path, dtype):
    model = chain(10, 1024, dtype)
    x = (RNG.standard_normal((600, 8)) @ RNG.standard_normal((8, 1024)) / 9).astype(dtype)
    flags = ["--precision", "int4(accuracy_level=0)"]
    plain, _ = apply(model, tmp_path, *flags)
    data = ["--calibration_data", feeds_file(tmp_path, h0=x[:500])]
    result, report = apply(model, tmp_path, *flags, *data)
    assert all(weight["output_error"] < 0.04 for weight in rounded_weights(report).values())
    expected, nearest, found = (run(m, {"h0": x[500:]})["y"] for m in (model, plain, result))
    assert relative_error(expected, found) < 0.5 * relative_error(expected, nearest)


def test_a_decoder_writes_its_own_text(tmp_path):
    results = [
        apply(decoder(), tmp_path / name, "--precision", FEW_TOKENS, "--calibrate") for name in "ab"
    ]
    assert results[0][0] == results[1][0]
    told = rounded_weights(results[0][1])
    assert [name for name, w in told.items() if w["output_error"] is None] == [
        "model.embed_tokens.weight"
    ]
    plain, _ = apply(decoder(), tmp_path, "--precision", FEW_TOKENS)
    ids = RNG.integers(256, size=(16, 60))
    errors = [relative_error(true_logits(ids), true_logits(ids, m)) for m in (plain, results[0][0])]
    assert errors[1] < errors[0]


@pytest.mark.parametrize("kind", ["text", "tokens", "encoder"])
def test_the_users_text_decides_what_is_kept_exact(tmp_path, kind):
    model = decoder()
    if kind == "encoder":
        model = without_cache(model, is_causal=False)
        model.graph.node[-1].op_type = "Identity"
        del model.graph.node[-1].input[1]
        model.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 64
    package = write_package(tmp_path / "in", model)
    write_tokenizer(package)
    ids = RNG.integers(5, 9, (8, 64))
    data = (
        feeds_file(tmp_path, input_ids=ids) if kind == "tokens" else write_text(tmp_path / "t", ids)
    )
    flags = ["--precision", "int4", "--calibration_data", data, "--report", tmp_path / "r.json"]
    graft("apply", package, "-o", tmp_path / "out", *flags)
    told = rounded_weights(json.loads((tmp_path / "r.json").read_text())["models"][0])
    # The first layer sees only four different inputs, and can be all but exact on them.
    assert told["model.layers.0.self_attn.q_proj.weight_t"]["output_error"] < 0.03


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.onnx*"))


def test_bytes_go_to_the_weight_that_matters(tmp_path):
    weights = {name: RNG.standard_normal((128, 256), np.float32) for name in "abc"}
    body = """p = MatMul(x, a) q = MatMul(x, b) r = MatMul(x, c)
        loud = Mul(q, gain) s = Add(p, loud) y = Add(s, r)"""
    model = model_of("(float[S,128] x) => (float[S,256] y)", body, gain=np.float32(30), **weights)
    flags = ["--calibration_data", feeds_file(tmp_path, x=correlated(300)), "--max_size", "75kB"]
    _, report = apply(model, tmp_path, "--precision", "int4", *flags)
    assert {name: w["bits"] for name, w in rounded_weights(report).items()} == {
        "a": 4,
        "b": 8,
        "c": 4,
    }
    assert (tmp_path / "out.onnx").stat().st_size <= 75_000


def test_the_smallest_size_is_named_and_can_be_met(tmp_path):
    (source := tmp_path / "in").mkdir()
    make_decoder(source / "model.onnx", "--tie", "--external", "--hidden", 128, "--ffn", 512)
    command = ["apply", source, "-o", tmp_path / "out", "--execution_provider", "cpu"]
    command += ["--precision", FEW_TOKENS, "--max_size"]
    refusal = graft(*command, "100kB", status=1).stderr
    smallest = float(re.search(r"the smallest possible size is ([\d.]+) kB", refusal)[1]) * 1000
    assert not (tmp_path / "out").exists()

    ids, errors = RNG.integers(256, size=(2, 50)), []
    feeds = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "position_ids": np.indices(ids.shape)[1],
    }
    feeds |= {
        f"past_key_values.{n}.{p}": np.zeros((2, 2, 0, 32), "f4")
        for n in "01"
        for p in ("key", "value")
    }
    for limit in (smallest, 1.4 * smallest):
        graft(*command, int(limit))
        assert 0.93 * limit < size_of(tmp_path / "out") <= limit
        expected, found = (run(tmp_path / side / "model.onnx", feeds) for side in ("in", "out"))
        errors.append(relative_error(expected["logits"], found["logits"]))
    assert errors[1] < 0.7 * errors[0]


@pytest.mark.parametrize(
    ("arrays", "status", "message"),
    [
        ({"z": correlated(3)}, 2, 'data.npz: the model has no input "z"'),
        ({}, 2, 'data.npz: it has no array for the input "x"'),
        ({"x": np.ones((3, 5))}, 2, '"x" has the shape [3, 5], and the model takes [S, 128]'),
        ({"x": np.full((3, 128), "a")}, 2, "must hold float32"),
        ({"x": np.ones((0, 128))}, 2, "it holds no samples"),
        ({"x": np.full((3, 128), np.nan)}, 1, 'the value "x" is not finite'),
        (None, 2, "the model cannot write its own text"),
    ],
)
def test_bad_data_is_named_and_leaves_nothing(tmp_path, arrays, status, message):
    onnx.save(product(np.ones((8, 128), "f4")), tmp_path / "in.onnx")
    data = (
        ["--calibrate"]
        if arrays is None
        else ["--calibration_data", feeds_file(tmp_path, **arrays)]
    )
    (scratch := tmp_path / "scratch").mkdir()
    command = ["apply", tmp_path / "in.onnx", "-o", scratch / "out.onnx", "--precision", "int4"]
    done = graft(*command, *data, status=status, env=os.environ | {"TMPDIR": str(scratch)})
    assert message in done.stderr
    assert not [*scratch.glob("*graft*"), *scratch.glob("*out*")]


@pytest.mark.parametrize("python", ["no-such-python", "false"])
def test_a_missing_python_is_explained(tmp_path, python):
    onnx.save(decoder(), tmp_path / "in.onnx")
    command = ["apply", tmp_path / "in.onnx", "--dry_run", "--precision", "int4", "--calibrate"]
    done = graft(*command, status=1, env=os.environ | {"GRAFT_PYTHON": python})
    assert "calibration needs Python with onnx-graft[verify]" in done.stderr


def test_weights_in_branches_are_rounded_with_a_warning(tmp_path):
    body = """y = If(c) <then_branch = a () => (float[S,8] p) { p = MatMul(x, w) },
        else_branch = b () => (float[S,8] q) { n = Neg(x) q = MatMul(n, w) }>"""
    model = model_of("(bool c, float[S,128] x) => (float[S,8] y)", body, w=np.ones((128, 8), "f4"))
    result, report = apply(model, tmp_path, "--precision", "int4", "--calibrate")
    assert len(nodes_of(result, "MatMulNBits")) == 2
    assert "1 of 1 weights are not calibrated" in report["warnings"][0]


def test_python_shows_progress_and_can_cancel():
    model, data, shares = product(np.ones((8, 128), "f4")), {"x": correlated(4, 9)}, []
    onnx_graft.apply(
        model,
        precision="int4",
        calibration_data=data,
        task_progress=lambda task, share: shares.append(share) if task == "calibrating" else None,
    )
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)

    def cancel(task, share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        onnx_graft.apply(model, precision="int4", calibration_data=data, task_progress=cancel)
