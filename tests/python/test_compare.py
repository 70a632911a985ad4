"""`graft compare`, against figures that are worked out here in another way."""

import json
import tracemalloc

import decoders as d
import numpy as np
import onnx
import onnx_graft
import pytest
from onnx_graft._comparison import timing
from onnx_graft._decoding import Decoder
from packaging_kit import composite_package, decoder, encoder, save
from support import graft, run

LINES = [
    np.random.default_rng(n).integers(1, d.VOCABULARY, size) for n, size in enumerate((37, 5, 1))
]


def noisy(model=None):
    random = np.random.default_rng(0)
    return d.changed_weight(
        model or decoder(),
        "lm_head.weight_t",
        lambda weight: weight * random.uniform(0.5, 1.5, weight.shape).astype(weight.dtype),
    )


def true_figures(candidate):
    def chances(model):
        logits = [d.true_logits(line[None], model)[0].astype(np.float64) for line in LINES]
        return [np.exp(x) / np.exp(x).sum(-1, keepdims=True) for x in logits]

    want, got = chances(decoder()), chances(candidate)
    p, q = np.vstack(want), np.vstack(got)
    guessed = [
        x[at, token]
        for x, line in zip(got, LINES, strict=True)
        for at, token in enumerate(line[1:])
    ]
    return {
        "kl_divergence": (p * np.log(p / q)).sum(-1).mean(),
        "top1_agreement": (p.argmax(-1) == q.argmax(-1)).mean(),
        "perplexity": np.prod(np.array(guessed) ** (-1 / len(guessed))),
    }


def assert_figures(found, candidate):
    for name, want in true_figures(candidate).items():
        assert getattr(found, name) == pytest.approx(want, rel=1e-3, abs=1e-6), name


@pytest.fixture
def reference(tmp_path):
    folder = d.write_package(tmp_path / "reference")
    d.write_tokenizer(folder)
    return folder


@pytest.fixture
def text(tmp_path):
    return d.write_text(tmp_path / "text.txt", [LINES[0], [], *LINES[1:]])


def parsed(body, tmp_path, name):
    path = tmp_path / f"{name}.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {body}'), path)
    return path


CANDIDATES = {
    "exported": lambda _: noisy(),
    "fused and renamed": lambda folder: d.anonymous(noisy(d.fused(folder))),
    "no cache": lambda _: d.without_cache(noisy()),
    "last position only": lambda _: d.last_position_only(noisy()),
    "last position and no cache": lambda _: d.last_position_only(d.without_cache(noisy())),
    "one token at a time": lambda _: d.fixed(noisy(), batch=2, sequence_len=1),
}


@pytest.mark.parametrize("kind", CANDIDATES)
def test_the_figures_of_a_decoder_do_not_depend_on_its_interface(tmp_path, reference, text, kind):
    candidate = d.write_package(tmp_path / "candidate", CANDIDATES[kind](tmp_path))
    result = onnx_graft.compare(reference, candidate, text=text)
    assert (result.kind, result.inputs) == ("decoder", f"43 tokens, in 3 lines of {text}")
    (found,) = result.candidates
    assert_figures(found, noisy())
    assert found.kl_divergence > 0.01 and found.top1_agreement < 0.9
    assert found.size == sum(path.stat().st_size for path in candidate.iterdir())
    assert result.reference.perplexity == pytest.approx(true_figures(decoder())["perplexity"], 1e-3)
    assert found.speed_up == pytest.approx(
        found.tokens_per_second / result.reference.tokens_per_second
    )


@pytest.mark.parametrize("change", [d.last_position_only, d.without_cache])
def test_the_reference_may_have_another_interface(tmp_path, reference, text, change):
    onnx.save(change(decoder()), other := reference / "other.onnx")
    result = onnx_graft.compare(other, d.write_package(tmp_path / "b", noisy()), text=text)
    assert_figures(result.candidates[0], noisy())


def test_feeds_give_a_decoder_its_prompts_without_their_padding(tmp_path, reference):
    ids = np.array([np.pad(line, (40 - len(line), 0)) for line in LINES])
    feeds = {"input_ids": ids, "attention_mask": ids != 0}
    candidate = d.write_package(tmp_path / "b", noisy())
    assert_figures(onnx_graft.compare(reference, candidate, feeds=feeds).candidates[0], noisy())
    with pytest.raises(onnx_graft.UsageError, match="covers other tokens than its own"):
        onnx_graft.compare(reference, candidate, feeds=feeds | {"input_ids": ids[:, -1:]})


def test_own_text_is_not_that_of_calibration(tmp_path, reference):
    candidate = d.write_package(tmp_path / "b", noisy())

    def divergence(**options):
        return onnx_graft.compare(reference, candidate, **options).candidates[0].kl_divergence

    sample = Decoder(reference / "model.onnx").sample
    own = divergence(samples=3, length=20)
    assert own == divergence(feeds={"input_ids": sample(3, 20, seed=1)})
    assert own != divergence(feeds={"input_ids": sample(3, 20, seed=0)})


def test_the_command_prints_a_table_or_json(tmp_path, reference, text):
    d.write_package(tmp_path / "noisy", noisy())
    words = ["compare", "reference", "noisy", "--text", text.name, "reference/model.onnx"]
    want = true_figures(noisy())
    heading, titles, first, second, third = graft(*words, cwd=tmp_path).stdout.splitlines()
    assert heading == "on 43 tokens, in 3 lines of text.txt"
    assert titles.split() == ["model", "MB", "KL", "top-1", "perplexity", "tokens/s", "speed-up"]
    assert (len(first.split()), third.split()[2:4]) == (4, ["0.000", "100.0%"])
    assert second.split()[2:4] == [f"{want['kl_divergence']:.3f}", f"{want['top1_agreement']:.1%}"]

    found = json.loads(graft(*words, "--json", "--length", "9", cwd=tmp_path).stdout)
    assert [each["path"] for each in found["candidates"]] == ["noisy", "reference/model.onnx"]
    assert found["reference"].keys() == {"path", "size", "perplexity", "tokens_per_second"}
    assert found["inputs"].startswith("15 tokens")
    assert found["notes"] == ["only the first 9 tokens of each prompt were used"]


def test_logits_that_are_not_finite(tmp_path, reference, text):
    model = d.changed_weight(decoder(), "model.norm.weight", lambda weight: weight * np.nan)
    broken = d.write_package(tmp_path / "broken", model)
    result = onnx_graft.compare(reference, broken, text=text)
    assert result.notes == [f"{broken}: its logits are not finite at 43 positions"]
    (found,) = json.loads(result.to_json())["candidates"]
    assert (found["kl_divergence"], found["top1_agreement"], found["perplexity"]) == (None, 0, None)
    with pytest.raises(onnx_graft.Error, match="not finite for prompt 1"):
        onnx_graft.compare(broken, reference, feeds={"input_ids": [[1, 2]]})


def test_memory_does_not_grow_with_the_text(tmp_path, reference):
    def peak(lines):
        text = d.write_text(tmp_path / "long.txt", [np.arange(100)] * lines)
        tracemalloc.start()
        onnx_graft.compare(reference, reference, text=text)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    logits_of_one_model = 100 * 100 * d.VOCABULARY * 4
    assert peak(110) - peak(10) < logits_of_one_model / 10


def test_a_model_that_sees_later_tokens_is_not_a_decoder(tmp_path, reference, text):
    def both_ways(model):
        return d.without_cache(model, is_causal=False)

    onnx.save(both_ways(decoder()), first := reference / "first.onnx")
    onnx.save(both_ways(noisy()), second := reference / "second.onnx")
    result = onnx_graft.compare(first, second, text=text)
    want, got = (
        np.vstack([d.true_logits(line[None], path)[0] for line in LINES])
        for path in (first, second)
    )
    assert result.kind == "outputs"
    error = np.linalg.norm(want - got) / np.linalg.norm(want)
    assert result.candidates[0].error == pytest.approx(error, rel=1e-3)
    assert onnx_graft.compare(first, second).inputs == "128 random tokens"


def test_text_is_padded_to_a_fixed_length(tmp_path, reference, text):
    model = d.fixed(d.without_cache(decoder(), is_causal=False), batch=2, sequence_len=6)
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_value = 6
    onnx.save(model, first := reference / "first.onnx")
    onnx.save(noisy(model), second := reference / "second.onnx")
    result = onnx_graft.compare(first, second, text=d.write_text(text, [[7, 8]]))
    feeds = {"input_ids": [[7, 8, 0, 0, 0, 0]] * 2, "position_ids": [range(6)] * 2}
    feeds = {n: np.array(x) for n, x in feeds.items()} | {
        "attention_mask": np.sign(feeds["input_ids"])
    }
    want, got = (run(path, feeds)["logits"] for path in (first, second))
    assert result.candidates[0].outputs["logits"].largest == pytest.approx(
        abs(want - got).max(), 1e-3
    )


def test_errors_of_floats_and_of_integers(tmp_path):
    first = parsed(
        "(float[N] x) => (float[N] y, bool[N] b) { y = Identity(x)  b = Less(x, y) }", tmp_path, "a"
    )
    second = parsed(
        """(float16[N] x) => (bool[N] b, float16[N] y) { y = Abs(x)  b = Less(x, y) }""",
        tmp_path,
        "b",
    )
    np.savez(tmp_path / "one.npz", x=np.array([-3.0, 4, np.inf]))
    result = onnx_graft.compare(first, [second, first], feeds=[tmp_path / "one.npz", {"x": [12]}])
    found, same = result.candidates
    assert found.outputs["y"].relative == pytest.approx(6 / 13) == found.error
    assert (found.outputs["y"].largest, found.outputs["b"].relative, same.error) == (6, 0.25, 0)
    assert str(result).splitlines()[1].split() == ["model", "MB", "error", "latency", "speed-up"]


@pytest.mark.parametrize("body", ["y = Sqrt(x)", "y = Concat<axis = 1>(x, x)"])
def test_nan_or_another_shape_is_an_infinite_error(tmp_path, body):
    head = "(float[B,C,H,W] x) => (float[B,?,H,W] y)"
    first = parsed(f"{head} {{ y = Neg(x) }}", tmp_path, "a")
    result = onnx_graft.compare(first, parsed(f"{head} {{ {body} }}", tmp_path, "b"))
    assert result.inputs == "random numbers: x[1, 3, 224, 224]"
    assert result.candidates[0].error == np.inf and '"y" differs' in result.notes[0]


def test_turns_give_each_side_its_own_median(monkeypatch):
    clock, order = [0.0], []

    def work(name, *seconds):
        durations = iter(seconds)
        return lambda: (order.append(name), clock.append(clock[-1] + next(durations)))

    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[-1])
    found = timing.time_in_turns(work("a", 9, 2, 2, 2, 2, 2), work("b", 1, 1, 1, 7, 1, 1), 50, 2)
    assert ("".join(order), found.reference, found.speed_up) == ("aabb" * 3, 2, 2)


@pytest.mark.parametrize(
    ("line", "status", "reason"),
    [
        ("reference absent", 1, "absent: cannot read it"),
        ("reference text.txt", 1, "text.txt: it is not an ONNX model"),
        ("reference empty", 1, "empty: the folder holds no .onnx file"),
        ("reference several", 2, "several: it holds several models"),
        ("reference cut", 1, "cannot read its weights in cut/model.onnx.data"),
        ("reference encoder.onnx", 1, "encoder.onnx: it takes embeddings"),
        ("reference wider --length 4", 1, "logits for 512 tokens, and the reference for 256"),
        ("reference reference --length 0", 2, "must be at least 1"),
        ("reference reference --text text.txt --feeds x.npz", 2, "not both"),
        ("reference reference --feeds x.npz", 2, 'x.npz: it lacks the tokens "input_ids"'),
        ("wider wider --text text.txt", 1, "wider: it has no tokenizer.json"),
        ("encoder.onnx encoder.onnx --text text.txt", 2, "so it cannot be run on text"),
        ("encoder.onnx encoder.onnx --feeds x.npz", 2, 'x.npz: there is no input "x"'),
        ("encoder.onnx integers.onnx", 2, 'integers.onnx: its input "x" is missing'),
        ("integers.onnx integers.onnx", 2, 'the input "x" cannot be made up'),
        ("integers.onnx integers.onnx --feeds x.npz", 1, "it cannot be run on x.npz"),
    ],
)
def test_mistakes_are_named(tmp_path, reference, text, line, status, reason):
    (tmp_path / "empty").mkdir()
    composite_package(tmp_path / "several")
    (tmp_path / "several/genai_config.json").unlink()
    (tmp_path / "several/decoder").rename(tmp_path / "several/other")
    (d.write_package(tmp_path / "cut") / "model.onnx.data").unlink()
    wider = d.changed_weight(decoder(), "lm_head.weight_t", lambda weight: np.tile(weight, 2))
    wider.graph.output[0].type.tensor_type.shape.dim[2].dim_value = 2 * d.VOCABULARY
    d.write_package(tmp_path / "wider", wider)
    save(encoder(), tmp_path / "encoder.onnx")
    parsed("(int64[2] x) => (int64[2] y) { y = Neg(x) }", tmp_path, "integers")
    np.savez(tmp_path / "x.npz", x=np.arange(3))
    done = graft("compare", *line.split(), cwd=tmp_path, status=status)
    assert done.stderr.startswith("error: ") and reason in done.stderr and not done.stdout
