"""A few short prompts from a run's own data, as the very tokens that training sees."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glotta.data import NO_LOSS, Examples, Segment
from glotta.planning import Plan

LONGEST_PROMPT = 256

_PROMPTS = 3
_CANDIDATES = 48
_SHORT_ENOUGH = 96
_OPENING_OF_A_TEXT = 24
_MARK = "GlottaQuestionMark"


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    sequel: list[int]  # what follows in the data
    text: str  # without the template's markup, if that is the usual one


def choose_prompts(plan: Plan, sources: Sequence[Examples]) -> list[Prompt]:
    """The first short ones, from each source in turn. The choice depends on the data alone."""
    tokenizer, chat = plan.tokenizer.tokenizer, plan.tokenizer.chat
    specimen = chat.render([{"role": "user", "content": _MARK}], prompt=True) if chat else ""
    before, _, after = specimen.partition(_MARK)
    places = [(source, index) for index in range(_CANDIDATES) for source in sources if index < len(source)]
    prompts: dict[str, Prompt] = {}
    for source, index in places[:_CANDIDATES]:
        segments, is_text = source[index].segments, source.store.manifest.kind == "text"
        segment = max(segments, key=len) if is_text else segments[0]
        ids = segment.tokens.tolist()
        cut = _opening_length(plan, ids) if is_text else _question_length(plan, segment, after)
        if not 0 < cut <= min(LONGEST_PROMPT, len(ids) - 1):
            continue
        text = tokenizer.decode(ids[:cut], skip_special_tokens=is_text)
        if not is_text and text.startswith(before) and text.endswith(after):
            text = text.removeprefix(before).removesuffix(after)
        prompts.setdefault(text, Prompt(ids[:cut], ids[cut:], text))
        if sum(len(prompt.ids) <= _SHORT_ENOUGH for prompt in prompts.values()) == _PROMPTS:
            break
    return sorted(prompts.values(), key=lambda prompt: max(len(prompt.ids), _SHORT_ENOUGH))[:_PROMPTS]


def _opening_length(plan: Plan, ids: list[int]) -> int:
    """A token may hold part of a character, and a prompt should not end there."""
    cuts = range(min(_OPENING_OF_A_TEXT, len(ids) // 2), 0, -1)
    return next((cut for cut in cuts if not plan.tokenizer.tokenizer.decode(ids[:cut]).endswith("\ufffd")), 0)


def _question_length(plan: Plan, segment: Segment, answer_header: str) -> int:
    if plan.recipe.data.loss_on != "all":
        return int(np.argmax(segment.labels != NO_LOSS))
    # The labels do not show where the answer begins, so the template's own header has to.
    ids, decode = segment.tokens[:LONGEST_PROMPT].tolist(), plan.tokenizer.tokenizer.decode
    return bisect_left(range(len(ids) + 1), True, key=lambda count: answer_header in decode(ids[:count]))
