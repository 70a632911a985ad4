"""Driving a decoder whatever its interface, and having it write its own text."""

import decoders as d
import numpy as np
import onnx
import pytest
from onnx_graft import Error
from onnx_graft._decoding import (
    Decoder,
    NotADecoder,
    decoder_file,
    read_text,
    read_windows,
    session,
)
from onnx_graft._decoding.sampling import LONGEST_RUN, SHORTEST_TEXT, draw
from packaging_kit import composite_package, decoder, encoder, genai_config, save
from support import ROOT, run

IDS = np.random.default_rng(0).integers(d.VOCABULARY, size=(2, 7))
LENGTHS = "AttentionToGroupQueryAttention(padding=right),AttentionMaskToSequenceLengths"
RECURSIVE = ROOT / "tests/cases/InlineModelLocalFunctions/recursion.onnxtxt"
INTERFACES = {
    "exported": lambda _: decoder(),
    "float16": lambda _: decoder("f16"),
    "fused": d.fused,
    "open head size": lambda folder: d.with_open_head_size(d.fused(folder)),
    "lengths for a mask": lambda folder: d.fused(folder, "--surgeons", LENGTHS),
    "concatenated cache": lambda folder: d.fused(folder, "--surgeons", "DecomposeAttention"),
    "no positions": lambda _: d.without_positions(decoder()),
    "no cache": lambda _: d.without_cache(decoder()),
}


def load(folder, model=None, **config):
    return Decoder(d.write_package(folder, model, **config) / "model.onnx")


@pytest.mark.parametrize("kind", INTERFACES)
def test_prompts_and_steps_give_the_true_logits_without_names_or_a_config(tmp_path, kind):
    found = load(tmp_path, d.anonymous(INTERFACES[kind](tmp_path)))
    want, tolerance = d.true_logits(IDS), 3e-2 if kind == "float16" else 1e-4
    prompted = run(found.path, found.prompt_feeds(IDS))[found.interface.logits]
    np.testing.assert_allclose(prompted, want, atol=tolerance)

    generation = found.load().start(2, 9)
    steps = [generation.feed(part) for part in np.split(IDS, [4, 5, 6], axis=1)]
    np.testing.assert_allclose(np.hstack(steps), want, atol=tolerance)
    assert found.vocabulary == d.VOCABULARY


def test_a_fused_cache_is_updated_in_place(tmp_path):
    assert all(cache.can_share for cache in load(tmp_path, d.fused(tmp_path)).interface.caches)


def test_a_fixed_batch_is_filled_up_and_a_fixed_step_repeated(tmp_path):
    found = load(tmp_path, d.fixed(decoder(), batch=3, sequence_len=1))
    np.testing.assert_allclose(found.load().start(2, 7).feed(IDS), d.true_logits(IDS), atol=1e-4)
    with pytest.raises(Error, match="number of rows is fixed at 3, not 2"):
        found.prompt_feeds(IDS)


def test_feeds_need_no_weights(tmp_path):
    d.write_package(tmp_path)
    (tmp_path / "model.onnx.data").unlink()
    found = Decoder(tmp_path / "model.onnx")
    assert found.prompt_feeds(IDS)["past_key_values.1.value"].shape == (2, 2, 0, 16)
    with pytest.raises(Error, match="ONNX Runtime cannot load it"):
        found.sample(1, 4)


def test_the_config_gives_what_the_graph_does_not(tmp_path):
    model = d.with_open_head_size(decoder())
    with pytest.raises(NotADecoder, match='size "kv_cache_dim" of the cache'):
        load(tmp_path, model)
    config = genai_config()["model"]
    config["decoder"]["head_size"] = 16
    config["decoder"]["inputs"]["attention_mask"] = "a name from before a rewrite"
    found = load(tmp_path / "b", d.with_open_head_size(decoder()), **config)
    np.testing.assert_allclose(found.load().start(2, 7).feed(IDS), d.true_logits(IDS), atol=1e-4)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: d.without_embedding(decoder()), 'takes embeddings in "inputs_embeds"'),
        (encoder, "no tokens"),
        (lambda: onnx.parser.parse_model(RECURSIVE.read_text()), "functions cannot be followed"),
    ],
)
def test_other_models_are_refused(tmp_path, make, reason):
    with pytest.raises(NotADecoder, match=reason):
        load(tmp_path, make())


@pytest.mark.parametrize(
    ("ids", "reason"),
    [
        ([[1, 256]], "no embedding for the token 256"),
        ([[-1]], "no embedding for the token -1"),
        ([1, 2], "must be integers of shape"),
        ([[0] * 129], "room for 128 tokens, not for 129"),
    ],
)
def test_bad_prompts_are_refused(tmp_path, ids, reason):
    with pytest.raises(Error, match=reason):
        load(tmp_path).prompt_feeds(ids)


def test_a_text_depends_on_its_seed_and_not_on_the_batches(tmp_path, monkeypatch):
    found, progress = load(tmp_path, bos_token_id=200), []
    text = found.sample(8, 12, 0, lambda *counts: progress.append(counts))
    assert (text.shape, text.dtype, progress[-1]) == ((8, 12), np.int64, (96, 96))
    assert (text[:, 0] == 200).all() and len(set(text[:, 1])) > 4
    assert (found.sample(8, 12, 1) != text).mean() > 0.8
    monkeypatch.setattr(session, "CACHE_BYTES", 40_000)
    assert found.load().rows_at_once(12) == 3
    np.testing.assert_array_equal(found.sample(8, 12, 0), text)


def test_text_is_as_surprising_as_the_model_expects(tmp_path):
    """This holds only at temperature 1, and only if each token is drawn for its own past."""
    model = d.changed_weight(decoder(), "lm_head.weight_t", lambda weight: weight * 2)
    found = load(tmp_path, model)
    text = found.sample(64, 40)
    logits = d.true_logits(text, found.path)[:, :-1]
    logs = logits - np.log(np.exp(logits).sum(-1, keepdims=True))
    entropy = -(np.exp(logs) * logs).sum(-1).mean()
    surprise = -np.take_along_axis(logs, text[:, 1:, None], -1).mean()
    assert entropy < 4.2 and surprise == pytest.approx(entropy, abs=0.1)


def test_draws_follow_the_running_sum():
    weights = np.random.default_rng(0).integers(0, 3, (500, 700)).astype(np.float32)
    chances = np.linspace(0, 1, 500, endpoint=False)
    sums = weights.cumsum(axis=1, dtype=np.float64)
    want = (sums <= (chances * sums[:, -1])[:, None]).sum(axis=1)
    np.testing.assert_array_equal(draw(weights, chances), want)


def insisting_on(token):
    model = decoder()
    model.graph.node[-1].output[0] = "unbiased"
    model.graph.node.add(op_type="Add", input=["unbiased", "bias"], output=["logits"])
    bias = np.float32(50) * (np.arange(d.VOCABULARY) == token)
    model.graph.initializer.append(onnx.numpy_helper.from_array(bias, "bias"))
    return model


def test_text_goes_on_after_its_end(tmp_path):
    text = load(tmp_path, insisting_on(250), eos_token_id=[250, 999]).sample(2, 40)
    assert np.flatnonzero(text[0] == 250).tolist() == [SHORTEST_TEXT, 2 * SHORTEST_TEXT + 1]


def test_no_token_is_repeated_for_ever(tmp_path):
    text = load(tmp_path, insisting_on(250)).sample(1, 20)
    assert np.flatnonzero(text[0] != 250).tolist() == [0, LONGEST_RUN + 1, 2 * LONGEST_RUN + 2]


def test_texts_open_as_the_tokenizer_opens_them(tmp_path):
    found = load(tmp_path, bos_token_id=200)
    d.write_tokenizer(tmp_path)
    assert (found.sample(4, 2)[:, 0] == 200).tolist() == [False, False, False, True]
    d.write_tokenizer(tmp_path, opening=201)
    assert (found.sample(4, 2)[:, 0] == 201).all()


def test_logits_that_are_not_numbers_are_an_error(tmp_path):
    model = d.changed_weight(decoder(), "model.norm.weight", lambda weight: weight * np.nan)
    with pytest.raises(Error, match="logits are not finite"):
        load(tmp_path, model).sample(1, 4)


def test_text_is_read_by_lines_or_in_windows(tmp_path):
    d.write_tokenizer(tmp_path)
    text = d.write_text(tmp_path / "a.txt", [[1, 2, 3, 4], [], [5]])
    assert read_text(text, tmp_path, 3) == [[1, 2, 3], [5]]
    assert read_windows(text, tmp_path, 2).tolist() == [[1, 2], [3, 4]]
    assert read_windows(text, tmp_path, 9).tolist() == [[1, 2, 3, 4, 5]]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.txt", None, "a.txt: cannot read it"),
        ("a.txt", b"w1 \xff", "not UTF-8 text, at byte 3"),
        ("a.txt", b" \n", "holds no text"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", b"{}", "is not a tokenizer"),
    ],
)
def test_bad_text_is_refused(tmp_path, name, content, reason):
    d.write_tokenizer(tmp_path)
    text = d.write_text(tmp_path / "a.txt", [[1]])
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(Error, match=reason):
        read_text(text, tmp_path)


def test_the_decoder_of_a_package_is_found(tmp_path):
    composite_package(tmp_path)
    assert decoder_file(tmp_path) == tmp_path / "decoder/model.onnx"
    (tmp_path / "genai_config.json").unlink()
    assert decoder_file(tmp_path) == tmp_path / "decoder/model.onnx"
    (tmp_path / "decoder").rename(tmp_path / "other")
    assert decoder_file(tmp_path) is None
    assert save(encoder(), tmp_path / "model.onnx") == decoder_file(tmp_path)
