"""Answers to any number of prompts, from a continuous batch."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from transformers import (
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from glotta.inference.continuous.batch import ContinuousBatch
from glotta.inference.sampling import Sampling

IsComplete = Callable[[list[int], list[int]], bool]  # given a prompt and its answer so far


@dataclass
class _Answer:
    number: int
    prompt: list[int]
    generator: torch.Generator
    ids: list[int] = field(default_factory=list)


def answers_to(
    prompts: Sequence[list[int]], batch: ContinuousBatch, sampling: Sampling, is_complete: IsComplete
) -> Iterator[list[int]]:
    """Yields them in order. Each has a seed of its own, so that none depends on what it shares a batch with."""
    running: dict[int, _Answer] = {}
    done: dict[int, list[int]] = {}
    # Neighbours of similar length attend with little padding.
    waiting = deque(sorted(range(len(prompts)), key=lambda number: (number // batch.cache.slots, len(prompts[number]))))
    for due in range(len(prompts)):
        while due not in done:
            while waiting and batch.has_room:
                number = waiting.popleft()
                generator = torch.Generator(batch.device).manual_seed(sampling.reseeded(number).seed % 2**64)
                running[batch.enter(prompts[number])] = _Answer(number, prompts[number], generator)
            slots, logits = batch.forward()
            answers = [running[slot] for slot in slots]
            for slot, answer, token in zip(slots, answers, _next_tokens(logits, answers, sampling), strict=True):
                answer.ids.append(token)
                if is_complete(answer.prompt, answer.ids):
                    done[answer.number] = answer.ids
                else:
                    batch.feed(slot, token)
        yield done.pop(due)


def _next_tokens(logits_SV: Tensor, answers: list[_Answer], sampling: Sampling) -> list[int]:
    """As transformers' `generate` would choose them."""
    if sampling.repetition_penalty != 1:
        texts = [answer.prompt + answer.ids for answer in answers]
        longest = max(map(len, texts))
        seen = torch.tensor([text + text[:1] * (longest - len(text)) for text in texts], device=logits_SV.device)
        logits_SV = RepetitionPenaltyLogitsProcessor(float(sampling.repetition_penalty))(seen, logits_SV)
    if not sampling.temperature:
        return logits_SV.argmax(dim=-1).tolist()
    logits_SV = TemperatureLogitsWarper(float(sampling.temperature))(None, logits_SV)
    if sampling.top_k:
        logits_SV = TopKLogitsWarper(sampling.top_k)(None, logits_SV)
    if sampling.top_p < 1:
        logits_SV = TopPLogitsWarper(sampling.top_p)(None, logits_SV)
    rows = zip(logits_SV.softmax(dim=-1), answers, strict=True)
    return torch.cat([torch.multinomial(row, 1, generator=answer.generator) for row, answer in rows]).tolist()
