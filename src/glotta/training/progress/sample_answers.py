"""A few short prompts from a run's own data, and what the model in training says to them."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import torch

from glotta.data import NO_LOSS, Examples
from glotta.fastpath import Scorer
from glotta.model import context_length, unwrapped
from glotta.reporting import Answer
from glotta.tokenizer import RunTokenizer, quiet_transformers

LONGEST_PROMPT = 256
_PROMPTS = 3
_CANDIDATES = 48  # examples that are searched for prompts
_SHORT_ENOUGH = 96  # tokens; prompts up to this length are preferred
_OPENING_OF_A_TEXT = 24  # tokens of a document that make its prompt
_NEW_TOKENS = 32


@dataclass(frozen=True)
class SamplePrompt:
    ids: list[int]  # the very tokens that training sees
    text: str  # without the template's markup, if that is the usual one
    expected: Answer  # how the data goes on


def choose_prompts(sources: Sequence[Examples], tokenizer: RunTokenizer, *, learns_prompts: bool) -> list[SamplePrompt]:
    """The first short prompts, from each source in turn. `learns_prompts` says that prompts have labels too."""
    before, after = tokenizer.chat.around_question() if tokenizer.chat else ("", "")
    places = [(source, index) for index in range(_CANDIDATES) for source in sources if index < len(source)]
    prompts: dict[str, SamplePrompt] = {}
    for source, index in places[:_CANDIDATES]:
        segments, is_text = source[index].segments, source.store.manifest.kind == "text"
        segment = max(segments, key=len) if is_text else segments[0]
        ids = segment.tokens.tolist()
        if is_text:
            cut = _opening_length(ids, tokenizer)
        else:
            cut = (
                _length_through(after, ids, tokenizer) if learns_prompts else int(np.argmax(segment.labels != NO_LOSS))
            )
        if not 0 < cut <= min(LONGEST_PROMPT, len(ids) - 1):
            continue
        text = tokenizer.tokenizer.decode(ids[:cut], skip_special_tokens=is_text)
        if not is_text and text.startswith(before) and text.endswith(after):
            text = text.removeprefix(before).removesuffix(after)
        prompts.setdefault(text, SamplePrompt(ids[:cut], text, _as_answer(ids[cut:], tokenizer)))
        if sum(len(prompt.ids) <= _SHORT_ENOUGH for prompt in prompts.values()) == _PROMPTS:
            break
    return sorted(prompts.values(), key=lambda prompt: max(len(prompt.ids), _SHORT_ENOUGH))[:_PROMPTS]


def answer(prompts: list[SamplePrompt], scorer: Scorer, tokenizer: RunTokenizer) -> list[Answer]:
    """The model's greedy answers to the prompts. The model is left exactly as it was."""
    # A model that failed the probe for padding would fail it here too.
    batches = [[prompt] for prompt in prompts] if scorer.path.layout == "alone" else [prompts]
    with _generating(scorer):
        return [_as_answer(ids, tokenizer) for batch in batches for ids in _greedy(batch, scorer, tokenizer)]


def _opening_length(ids: list[int], tokenizer: RunTokenizer) -> int:
    """How many tokens of a text make its prompt, which must not end inside a character."""
    cuts = range(min(_OPENING_OF_A_TEXT, len(ids) // 2), 0, -1)
    return next((cut for cut in cuts if not tokenizer.tokenizer.decode(ids[:cut]).endswith("\ufffd")), 0)


def _length_through(header: str, ids: list[int], tokenizer: RunTokenizer) -> int:
    """How many tokens it takes to spell the first answer's header."""
    counts = range(min(len(ids), LONGEST_PROMPT) + 1)
    return bisect_left(counts, True, key=lambda count: header in tokenizer.tokenizer.decode(ids[:count]))


@contextmanager
def _generating(scorer: Scorer) -> Iterator[None]:
    path, was_training = scorer.path, scorer.training
    try:
        # Packed attention keeps no cache, and there are no targets.
        scorer.take(replace(path, attention=scorer.own_attention, trims_last_layer=False))
        scorer.eval()
        with quiet_transformers(), torch.autocast(scorer.device.type, scorer.autocast, scorer.autocast is not None):
            yield
    finally:
        scorer.train(was_training)
        scorer.take(path)


def _greedy(prompts: list[SamplePrompt], scorer: Scorer, tokenizer: RunTokenizer) -> list[list[int]]:
    model, pad, device = unwrapped(scorer.model), tokenizer.tokenizer.pad_token_id, scorer.device
    lengths = [len(prompt.ids) for prompt in prompts]
    width, context = max(lengths), context_length(model.config)
    output = model.generate(
        input_ids=torch.tensor([[pad] * (width - len(prompt.ids)) + prompt.ids for prompt in prompts], device=device),
        attention_mask=torch.tensor([[0] * (width - length) + [1] * length for length in lengths], device=device),
        max_new_tokens=min(_NEW_TOKENS, context - width) if context else _NEW_TOKENS,
        eos_token_id=tokenizer.stop_ids,
        pad_token_id=pad,
        # The base's generation config may say otherwise.
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,
        use_cache=True,
        disable_compile=True,
    )
    return output[:, width:].tolist()


def _as_answer(ids: list[int], tokenizer: RunTokenizer) -> Answer:
    ids, stops = ids[:_NEW_TOKENS], tokenizer.stop_ids
    end = next((index for index, id_ in enumerate(ids) if id_ in stops), None)
    text = tokenizer.tokenizer.decode(ids[:end], skip_special_tokens=True)
    return Answer(text=text.rstrip("\ufffd") if end is None else text, is_cut=end is None)
