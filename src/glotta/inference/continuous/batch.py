"""A batch of sequences that enter and leave one by one, on a model whose attention is packed."""

from functools import partial
from itertools import count, takewhile
from operator import eq

import numpy as np
import torch
from torch import Tensor

from glotta.hardware import to_device
from glotta.inference.continuous.slots import Cache, Entry, Pass
from glotta.model import Model

_TOKENS_IN_A_PASS = {"cpu": 1024, "other": 8192}  # after which no more prompts enter


class ContinuousBatch:
    """Each pass takes every sequence on by a token, and reads the prompts that have entered since the last.

    Whatever a prompt begins with that some slot already holds is not computed again.
    """

    def __init__(self, network: Model, cache: Cache, autocast: torch.dtype | None) -> None:
        self.cache, self._network, self._autocast, self.device = cache, network, autocast, network.device
        self._send = partial(to_device, device=self.device, dtype=torch.int64)
        self._held: list[list[int]] = [[] for _ in range(cache.slots)]  # an idle slot keeps those of its last sequence
        self._running: dict[int, int] = {}  # the token that each slot reads next
        self._entries: list[Entry] = []

    @property
    def has_room(self) -> bool:
        tokens = sum(entry.length - entry.shared for entry in self._entries)
        budget = _TOKENS_IN_A_PASS["cpu" if self.device.type == "cpu" else "other"]
        return len(self._running) + len(self._entries) < self.cache.slots and tokens < budget

    def enter(self, prompt: list[int]) -> int:
        """Returns the slot that the prompt takes."""
        taken = {*self._running, *(entry.slot for entry in self._entries)}
        slot = next(number for number in count() if number not in taken)
        common = [sum(takewhile(bool, map(eq, held, prompt))) for held in self._held]
        donor = int(np.argmax(common))
        self._entries.append(Entry(slot, len(prompt), donor, min(common[donor], len(prompt) - 1)))
        self._held[slot] = list(prompt)
        return slot

    def feed(self, slot: int, token: int) -> None:
        """Goes on with a sequence. One that is not fed after a pass has left its slot."""
        self._running[slot] = token

    @torch.no_grad()
    def forward(self) -> tuple[list[int], Tensor]:
        """The slots in use, and the logits of each one's next token, in fp32."""
        running, entries, send = dict(sorted(self._running.items())), self._entries, self._send
        self._running, self._entries = {}, []
        for slot, token in running.items():
            self._held[slot].append(token)
        step = Pass(self.cache, {slot: len(self._held[slot]) for slot in running}, entries, send)
        own = (token for entry in entries for token in self._held[entry.slot][entry.shared :])
        ids, head = send(np.array([[*running.values(), *own]])), self._network.get_output_embeddings()
        with (
            head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, step.last_places.to(inputs[0].device)]),
            torch.autocast(self.device.type, self._autocast, self._autocast is not None),
        ):
            inputs = {"input_ids": ids, "position_ids": step.positions[None], "attention_mask": torch.ones_like(ids)}
            logits = self._network(**inputs, packing=step, use_cache=False).logits
        return [*running, *(entry.slot for entry in entries)], logits[0].float()
