"""Generates new tokens from prompts, singly or in batches."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import count, takewhile
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from glotta.console import log
from glotta.inference.cache import LeanBatch
from glotta.inference.continuous.answers import answers_to
from glotta.inference.continuous.slots import Cache
from glotta.inference.continuous.trial import ContinuousPath
from glotta.inference.sampling import Sampling
from glotta.model import Model, unwrapped, without_outliers
from glotta.tokenizer import quiet_transformers

Watcher = Callable[[list[int]], bool]  # sees an answer's tokens after each new one, and returns whether that is enough

_USUAL_ANSWER = 512  # tokens, beyond which the cache has to grow
_BATCHES_SORTED_TOGETHER = 8
_LARGEST_FIXED_BATCH, _TOKENS_IN_A_FIXED_BATCH = 64, 16_384
# As shares of the spread of the logits. Padding that is attended to moves them by tens of percent.
_EXACT = 1e-3  # the tolerance in fp32
_ROUNDED = 0.1  # and under autocast


@dataclass(frozen=True)
class Continuation:
    ids: list[int]  # without the stop token
    has_stopped: bool  # by itself


class Decoder:
    """Generates until one of `stops`, the limit on new tokens or the end of the context."""

    def __init__(
        self, network: Model, context: int | None, stops: Collection[int], autocast: torch.dtype | None = None
    ) -> None:
        self._network, self._context, self._stops, self._autocast = network, context, stops, autocast
        # A model may ship a penalty or a beam search of its own, under which greedy would not be greedy.
        unwrapped(network).generation_config = GenerationConfig()
        self._path = ContinuousPath(network, autocast)

    def continue_all(
        self,
        prompts: Sequence[list[int]],
        sampling: Sampling,
        batch_size: int | None = 1,
        watcher: Watcher | None = None,
    ) -> Iterator[Continuation]:
        """Yield each prompt's continuation, in order. With no `batch_size`, it is as large as suits the memory.

        A beam search calls no `watcher`, since no token is final until it ends.
        """
        if not prompts:
            return
        longest = max(len(prompt) + self._room(len(prompt), sampling) for prompt in prompts)
        if sampling.beams > 1 or self._path.changes_rotation_within(longest) or not self._can_batch_continuously:
            self._path.leave()
            size = batch_size or max(
                1, min(_LARGEST_FIXED_BATCH, _TOKENS_IN_A_FIXED_BATCH // (longest * sampling.beams))
            )
            yield from self._in_fixed_batches(prompts, sampling, size, watcher)
            return

        def is_complete(prompt: list[int], ids: list[int]) -> bool:
            is_enough = ids[-1] in self._stops or (watcher and watcher(list(ids)))
            return bool(is_enough) or len(ids) >= self._room(len(prompt), sampling)

        slots = min(len(prompts), batch_size or self._path.slots_for(longest))
        batch = self._path.batch(Cache(slots, min(longest, max(map(len, prompts)) + _USUAL_ANSWER), longest))
        for ids in answers_to(prompts, batch, sampling, is_complete):
            has_stopped = ids[-1] in self._stops
            yield Continuation(ids[:-1] if has_stopped else ids, has_stopped)

    @cached_property
    def _can_batch_continuously(self) -> bool:
        if fault := self._path.fault(self._agree):
            log.info("Not using continuous batching: %s.", fault.rstrip("."))
        return not fault

    def _in_fixed_batches(
        self, prompts: Sequence[list[int]], sampling: Sampling, batch_size: int, watcher: Watcher | None
    ) -> Iterator[Continuation]:
        """By transformers' `generate`. Nearby prompts of similar length share a batch, to save padding."""
        if min(batch_size, len(prompts)) > 1 and not self._ignores_padding:
            batch_size = 1
        stretch, draws = batch_size * _BATCHES_SORTED_TOGETHER if batch_size > 1 else 1, count()
        for start in range(0, len(prompts), stretch):
            nearby, done = prompts[start : start + stretch], dict[int, Continuation]()
            for batch in self._batches(nearby, sampling, batch_size):
                chosen = [nearby[index] for index in batch]
                if sampling.beams > 1:
                    results = self._search(chosen, sampling)
                else:
                    results = self._continue(chosen, sampling.reseeded(next(draws)), watcher)
                done.update(zip(batch, results, strict=True))
            yield from (done[index] for index in range(len(nearby)))

    def _batches(self, prompts: Sequence[list[int]], sampling: Sampling, size: int) -> list[list[int]]:
        """Group the prompts' indices into batches by length.

        A prompt near the end of the context goes alone, or it would cut the others' answers short.
        """
        order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
        roomy = [index for index in order if self._room(len(prompts[index]), sampling) == sampling.max_new_tokens]
        together = [roomy[start : start + size] for start in range(0, len(roomy), size)]
        return together + [[index] for index in order[len(roomy) :]]

    def _room(self, length: int, sampling: Sampling) -> int:
        return min(sampling.max_new_tokens, self._context - length) if self._context else sampling.max_new_tokens

    def _continue(self, prompts: list[list[int]], sampling: Sampling, watcher: Watcher | None) -> list[Continuation]:
        width = max(map(len, prompts))
        results: list[Continuation | None] = [None] * len(prompts)
        batch = LeanBatch(len(prompts))

        def are_done(ids: Tensor, scores: Tensor | None, **_: Any) -> Tensor:
            for row, new in enumerate(ids[:, width:].tolist()):
                if results[row] is None and new[-1] in self._stops:
                    results[row] = Continuation(new[:-1], has_stopped=True)
                elif results[row] is None and watcher and watcher(new):
                    results[row] = Continuation(new, has_stopped=False)
            batch.wanted = [row for row, result in enumerate(results) if result is None] or batch.wanted
            return torch.tensor([result is not None for result in results], device=ids.device)

        device = self._network.device
        with (
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
            batch.attached(unwrapped(self._network)),
        ):
            torch.manual_seed(sampling.seed % 2**64)
            room = self._room(width, sampling)
            output = self._generate(prompts, max_new_tokens=room, stopping_criteria=[are_done], **sampling.options())
        rows = output[:, width:].tolist()
        return [result or Continuation(new, has_stopped=False) for result, new in zip(results, rows, strict=True)]

    def _search(self, prompts: list[list[int]], sampling: Sampling) -> list[Continuation]:
        """Beam search. transformers has to know the stop tokens, since it sets aside the beams that have ended."""
        width, stops = max(map(len, prompts)), list(self._stops)
        ends = {"eos_token_id": stops, "pad_token_id": stops[0]} if stops else {}
        options = {"num_beams": sampling.beams, "max_new_tokens": self._room(width, sampling), **sampling.options()}
        rows = self._generate(prompts, **options, **ends, use_cache=self._cache_follows_beams)[:, width:].tolist()
        answers = [list(takewhile(lambda id_: id_ not in stops, row)) for row in rows]
        return [Continuation(ids, has_stopped=len(ids) < len(row)) for ids, row in zip(answers, rows, strict=True)]

    def _generate(self, prompts: list[list[int]], **options: Any) -> Any:
        width = max(map(len, prompts))
        # Padding repeats a token of the prompt: a repetition penalty counts even masked tokens.
        ids = [[prompt[0]] * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        ids_BT, mask_BT = (torch.tensor(rows, device=self._network.device) for rows in (ids, mask))
        with quiet_transformers(), torch.autocast(ids_BT.device.type, self._autocast, self._autocast is not None):
            return self._network.generate(input_ids=ids_BT, attention_mask=mask_BT, **options)

    @cached_property
    def _ignores_padding(self) -> bool:
        """Whether padding leaves the logits unchanged. Some recurrent models read it whatever the mask says."""
        short, long = list(range(40, 43)), list(range(50, 62))
        with without_outliers(self._network):
            alone, padded = (
                self._generate(prompts, max_new_tokens=1, output_logits=True, return_dict_in_generate=True).logits[0][0]
                for prompts in ([short], [short, long])
            )
        if self._agree(padded, alone):
            return True
        log.info("Not using batches: padding changes this model's answers.")
        return False

    @cached_property
    def _cache_follows_beams(self) -> bool:
        """Whether the cache is reordered with the beams. Some recurrent models cannot, or keep their state apart."""
        last = {"output_logits": True, "return_dict_in_generate": True}
        with without_outliers(self._network), suppress(ValueError):  # which transformers raises for the former
            found = self._generate([list(range(40, 43))], max_new_tokens=5, num_beams=4, num_return_sequences=4, **last)
            uncached = self._generate(found.sequences[:, :-1].tolist(), max_new_tokens=1, use_cache=False, **last)
            if self._agree(found.logits[-1][found.beam_indices[:, -1]], uncached.logits[0]):
                return True
        log.info("Not using a cache, which is slow: this model's does not follow the beams.")
        return False

    def _agree(self, logits: Tensor, expected: Tensor) -> bool:
        tolerance = _ROUNDED if self._autocast else _EXACT
        return bool((logits - expected).norm() <= tolerance * (expected - expected.mean()).norm())
