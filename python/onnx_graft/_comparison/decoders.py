"""Compares language models by what they predict, and by how fast they generate."""

import statistics
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from onnx_graft._comparison.predictions import Predictions, are_usable
from onnx_graft._comparison.request import Request, count_of
from onnx_graft._comparison.result import Comparison
from onnx_graft._comparison.subject import Subject
from onnx_graft._comparison.timing import Timing, time_in_turns
from onnx_graft._decoding import Decoder, NotADecoder, read_text
from onnx_graft._decoding.roles import Role
from onnx_graft._decoding.sampling import Sampler
from onnx_graft._decoding.session import Session
from onnx_graft._errors import Error, UsageError
from onnx_graft._verification.model import Array, Arrays

# Calibration samples from seed 0.
SEED = 1
TIMED_AFTER, TURNS, TOKENS_IN_A_TURN = 128, 8, 8
# A model that rounds its activations by their range lets a later token leak back a little.
LARGEST_LEAK = 0.05
PROBE_LENGTH = 8


class Predictor:
    """A loaded decoder."""

    def __init__(self, decoder: Decoder) -> None:
        self.path, self.session = decoder.path, decoder.load()
        self.gives_last_only = False

    def logits(self, prompt: Array) -> Array:
        """[positions, vocabulary]"""
        if not self.gives_last_only:
            logits: Array = self.session.start(1, len(prompt)).feed(prompt[None])[0]
            if len(logits) == len(prompt):
                return logits
            self.gives_last_only = True
        generation = self.session.start(1, len(prompt))
        return np.vstack([generation.feed(token)[0] for token in prompt[:, None, None]])


def require_generation(decoder: Decoder) -> None:
    """A model that fills in masked words has a decoder's inputs and outputs, too."""
    interface = decoder.interface
    if interface.step and (interface.step > 1 or not interface.caches):
        raise NotADecoder(f"{decoder.path}: it takes exactly {count_of(interface.step, 'token')}")
    if interface.caches:
        return
    predictor, length = Predictor(decoder), min(PROBE_LENGTH, decoder.longest or PROBE_LENGTH)
    first, second = np.random.default_rng(SEED).integers(decoder.vocabulary or 2, size=(2, length))
    second[: length // 2] = first[: length // 2]
    one, other = (predictor.logits(prompt)[: length // 2] for prompt in (first, second))
    if np.linalg.norm(one - other) > LARGEST_LEAK * np.linalg.norm(one - one.mean()):
        raise NotADecoder(f"{decoder.path}: what it gives for a token depends on later tokens")


def prompts_in(label: str, feeds: Arrays, decoder: Decoder) -> list[Array]:
    """The rows of the tokens, without their padding."""
    interface = decoder.interface
    if (tokens := feeds.get(interface.tokens)) is None:
        raise UsageError(f'{label}: it lacks the tokens "{interface.tokens}"')
    if tokens.ndim != 2 or tokens.dtype.kind not in "iu":
        raise UsageError(f'{label}: "{interface.tokens}" must be integers of shape [rows, length]')
    masks = [each.name for each in interface.inputs if each.role is Role.MASK]
    mask = next((feeds[name] for name in masks if name in feeds), np.ones_like(tokens))
    pasts = (feeds.get(cache.past, np.zeros(0)) for cache in interface.caches)
    if mask.shape != tokens.shape or any(past.any() for past in pasts):
        raise UsageError(
            f"{label}: its mask or its cache covers other tokens than its own",
            "give whole prompts, with an empty cache or none",
        )
    if not mask.any():
        raise UsageError(f"{label}: it holds no tokens")
    return [row[real != 0] for row, real in zip(tokens, mask, strict=True) if real.any()]


def choose_prompts(
    request: Request, decoder: Decoder, session: Session, length: int
) -> tuple[list[Array], str]:
    """The prompts, and a phrase that says where they are from."""
    if request.feeds:
        found = (prompts_in(label, feeds, decoder) for label, feeds in request.feeds.items())
        prompts = [prompt[:length] for each in found for prompt in each]
        return prompts, f"{count_of(len(prompts), 'prompt')} of {', '.join(request.feeds)}"
    if request.text:
        prompts = [np.array(ids) for ids in read_text(request.text, decoder.package.folder, length)]
        return prompts, f"{count_of(len(prompts), 'line')} of {request.text}"
    on_progress = partial(request.progress, "writing text")
    text = Sampler(session, decoder.package).write(request.samples, length, SEED, on_progress)
    return list(text), f"{count_of(len(text), 'text')} that the reference wrote"


def predict(
    reference: Predictor,
    candidate: Predictor,
    prompts: Sequence[Array],
    on_progress: Callable[[int, int], None],
) -> Predictions:
    predictions, total = Predictions(), sum(map(len, prompts))
    for number, prompt in enumerate(prompts, 1):
        want, got = reference.logits(prompt), candidate.logits(prompt)
        if want.shape != got.shape:
            raise Error(
                f"{candidate.path}: it has logits for {got.shape[-1]} tokens, and the reference "
                f"for {want.shape[-1]}",
                "only models with the same vocabulary can be compared",
            )
        if not are_usable(want):
            raise Error(f"{reference.path}: its logits are not finite for prompt {number}")
        predictions.add(prompt, want, got)
        del want, got  # They would otherwise be held beside the next prompt's.
        on_progress(predictions.positions, total)
    return predictions


def time_generation(sessions: Sequence[Session], text: Array, room: int | None) -> Timing | None:
    """Both go through the same tokens, one at a time. None if they have too little room."""
    generated = TURNS * TOKENS_IN_A_TURN
    total = min(TIMED_AFTER + generated, room or TIMED_AFTER + generated)
    turns = min(TURNS, total // 2 // TOKENS_IN_A_TURN)
    if not turns:
        return None
    tokens, past = np.resize(text, (1, total)), total - turns * TOKENS_IN_A_TURN

    def stepper(session: Session) -> Callable[[], object]:
        generation, following = session.start(1, total), iter(range(past, total))
        generation.feed(tokens[:, :past])
        return lambda: generation.feed(tokens[:, [next(following)]])

    reference, candidate = map(stepper, sessions)
    return time_in_turns(reference, candidate, turns, TOKENS_IN_A_TURN)


def compare_decoders(
    decoder: Decoder, reference: Subject, candidates: Sequence[Subject], request: Request
) -> Comparison:
    """The reference and one candidate are loaded at a time."""
    others = [Decoder(each.file, each.package) for each in candidates]
    room = min((each.longest for each in (decoder, *others) if each.longest), default=None)
    length = min(request.length, room or request.length)
    original = Predictor(decoder)
    prompts, source = choose_prompts(request, decoder, original.session, length)
    inputs = f"{count_of(sum(map(len, prompts)), 'token')}, in {source}"
    result = Comparison("decoder", inputs, reference.figures, [each.figures for each in candidates])
    if (request.text or request.feeds) and any(len(prompt) == length for prompt in prompts):
        result.notes.append(f"only the first {length} tokens of each prompt were used")

    reference_times = []
    for other, figures in zip(others, result.candidates, strict=True):
        predictor = Predictor(other)
        found = predict(original, predictor, prompts, partial(request.progress, figures.path))
        figures.kl_divergence, figures.top1_agreement = found.kl_divergence, found.top1_agreement
        figures.perplexity = found.candidate.value
        result.reference.perplexity = found.reference.value
        if found.unusable:
            positions = count_of(found.unusable, "position")
            result.notes.append(f"{figures.path}: its logits are not finite at {positions}")
        if timing := time_generation((original.session, predictor.session), prompts[0], room):
            figures.tokens_per_second, figures.speed_up = 1 / timing.candidate, timing.speed_up
            reference_times.append(timing.reference)
        del predictor
    if reference_times:
        result.reference.tokens_per_second = 1 / statistics.median(reference_times)
    return result
