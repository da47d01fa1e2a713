"""The model's own replay: chats, or for a base model text, that it writes by sampling before it is trained.

Training on the KL divergence from the original there forgets less than training on outside text does (Marek et al.,
2026, arXiv:2605.26097). A chat model writes the user's turn too, as in Magpie (Xu et al., 2024).
"""

import json
import random
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from glotta.console import Progress, counted, log
from glotta.errors import UserError
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.storage import atomic

# Left to itself, a model asks much the same. Some turns get no opener, so that its other languages come up too.
_OPENERS = (
    *("What", "How", "Why", "Who", "Which", "When", "Where", "Is", "Can you", "Do you", "Should I", "I", "My", "Hi"),
    *("Write", "Explain", "Give me", "List", "Describe", "Rewrite", "Summarize", "Name", "Suggest", "Create", "Find"),
    *("In one sentence,", "Briefly,", "Tell me", "The", "A", "Please", "Here is", *[""] * 12),
)
_TEXT_OPENERS = ("The", "A", "In", "I", "We", "It", "On", "When", "For", "This", "How", "If", "She", "def", *[""] * 10)
_QUESTION_SHARE = 1 / 4  # of an example's tokens, at most
_SPARE_TOKENS = 8  # for the end of a turn, and for text that is tokenized otherwise than it was written
_LONGEST = 512  # tokens. Short ones show more of where answers end
_MOST_EMPTY_ROUNDS = 3
_LARGEST_ROUND = 128  # examples


@dataclass(frozen=True)
class _Writer:
    generator: Generator
    length: int  # the most tokens in an example

    def round(self, size: int, seed: int) -> list[dict[str, Any]]:
        lots = random.Random(seed)
        if not self.generator.chat:
            openers = lots.choices(_TEXT_OPENERS, k=size)
            start, encode = self.generator.model.require_start_id(), self.generator.model.encoder.encode_text
            texts = self._after([[start, *encode(each)] for each in openers], self.length, seed)
            return [{"text": text} for text in map(str.__add__, openers, texts) if text.strip()]
        asked = [[{"role": "user", "content": text}] for text in self._questions(lots.choices(_OPENERS, k=size), seed)]
        prompts = [
            (messages, ids)
            for messages in asked
            if len(ids := self.generator.encode_chat(messages)) < self.length * 3 / 4
        ]
        answers = self._after([ids for _, ids in prompts], self.length, seed + 1) if prompts else []
        chats = zip((messages for messages, _ in prompts), map(str.strip, answers), strict=True)
        return [
            {"messages": [*messages, {"role": "assistant", "content": answer}]} for messages, answer in chats if answer
        ]

    def tokens_of(self, record: dict[str, Any]) -> int:
        encode = self.generator.model.encoder.encode_text
        if "text" in record:
            return len(encode(record["text"]))
        return len(self.generator.encode_chat(record["messages"][:1])) + len(encode(record["messages"][1]["content"]))

    def _questions(self, openers: list[str], seed: int) -> list[str]:
        generator = self.generator
        assert generator.chat
        before, _ = generator.chat.around_question()
        prompts = [generator.model.encoder.encode_rendered(before + each, [])[0].tolist() for each in openers]
        limit = max(map(len, prompts)) + round(_QUESTION_SHARE * self.length)
        texts = map(str.__add__, openers, self._after(prompts, limit, seed, until_markup=True))
        return [text.strip() for text in texts if text.strip()]

    def _after(self, prompts: list[list[int]], limit: int, seed: int, *, until_markup: bool = False) -> list[str]:
        """What the model writes after each prompt, for at most `limit` tokens with that."""
        model, room = self.generator.model, limit - _SPARE_TOKENS
        sampling = Sampling(max(1, room - min(map(len, prompts))), temperature=1.0, seed=seed * _LARGEST_ROUND)
        ends = {id_ for id_, token in model.encoder.added.items() if token.special and until_markup}
        results = self.generator.decoder.continue_all(prompts, sampling, None, lambda ids: ids[-1] in ends)
        written = (each.ids[: max(1, room - len(prompt))] for prompt, each in zip(prompts, results, strict=True))
        texts = (self.generator.decode(list(takewhile(lambda id_: id_ not in ends, ids))) for ids in written)
        return [text.replace("\0", "").replace("\N{REPLACEMENT CHARACTER}", "") for text in texts]


def write_replay(model: LanguageModel, folder: Path, tokens: int, length: int) -> None:
    """Fills `folder` with about `tokens` tokens, in examples of at most `length`. It goes on where it was stopped."""
    writer, empty = _Writer(Generator(model), min(length, _LONGEST)), 0
    done = sum(_tokens_in(file) for file in folder.glob("part-*.jsonl"))
    if done >= tokens:
        return
    log.info("\n%s writes %s of its own, to hold it to what it knows.", model.name, counted(tokens, "token"))
    folder.mkdir(exist_ok=True)
    with model.in_use(), Progress("Writing the replay", tokens, done) as progress:
        for number in count(len(list(folder.glob("part-*.jsonl")))):
            size = min(_LARGEST_ROUND, 2 + 3 * (tokens - done) // (2 * writer.length))
            drawn = writer.round(size, seed=2 * (number + 1000 * empty))
            if records := [each for each in drawn if writer.tokens_of(each) <= writer.length - _SPARE_TOKENS // 2]:
                written = sum(map(writer.tokens_of, records))
                lines = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
                atomic.write_text(folder / f"part-{number:05d}-{written}.jsonl", lines)
                done += written
                progress.update(min(done, tokens), f"{done:,}/{tokens:,} tokens")
            elif (empty := empty + 1) == _MOST_EMPTY_ROUNDS:
                raise UserError(
                    f"{model.name} writes nothing when it is left to itself.", "Give --replay, or --no-replay."
                )
            if done >= tokens:
                return


def _tokens_in(part: Path) -> int:
    return int(part.stem.rpartition("-")[2])
