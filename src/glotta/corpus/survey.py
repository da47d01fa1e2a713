"""What a sample of the extracted corpus tells: its main language, and what is usual in it."""

import heapq
import random
from dataclasses import dataclass, replace
from pathlib import Path

from xxhash import xxh32_intdigest

from glotta.console import listed
from glotta.corpus.cleaning.quality import limits_for
from glotta.corpus.running.shards import read_shard
from glotta.language import Wanted, main_languages, twins_of

_SHARDS = 16
_DOCUMENTS = 500
_CHARACTERS = 20_000  # of each document
_CHARACTERS_TO_LEARN = 1500
_PASSAGES = 300
_PASSAGE_CHARACTERS = 300


@dataclass(frozen=True)
class Survey:
    language: str | None
    about_language: str
    limits: dict[str, float]
    wanted: Wanted | None = None

    @classmethod
    def of(cls, shards: list[Path], wanted: Wanted | None) -> "Survey":
        texts = (each.text for shard in shards[:: len(shards) // _SHARDS + 1] for each in read_shard(shard))
        drawn = ((xxh32_intdigest(text[:200].encode()), len(text), _middle(text)) for text in texts)
        sample = sorted(set(heapq.nsmallest(_DOCUMENTS, drawn)))  # a text that is often copied counts once
        limits = limits_for([text for _, _, text in sample])
        if wanted:
            if wanted.sample:
                starts = [text[:_CHARACTERS_TO_LEARN] for _, _, text in sample]
                wanted = replace(wanted, sample=wanted.sample.adapted_to(starts))
            about = f"The language is {wanted.language or 'that of the sample'}."
            if twins := twins_of(wanted.language):
                about += f" It is hard to tell from {listed(map(str, twins))}, so some text in that stays."
            return cls(wanted.language.code if wanted.language else None, about, limits, wanted)
        if not (found := main_languages(_passages(sample))):
            return cls(None, "No main language was found, and none is filtered out.", limits)
        others = f", with much in {listed(map(str, found[1:]))}" if found[1:] else ""
        advice = f"Other languages stay in, unless you give --language {found[0].code}."
        return cls(found[0].code, f"The main language is {found[0]}{others}. {advice}", limits)


def _middle(text: str) -> str:
    return text[max(len(text) - _CHARACTERS, 0) // 2 :][:_CHARACTERS]


def _passages(sample: list[tuple[int, int, str]]) -> list[str]:
    """Passages from the documents, in proportion to their whole lengths."""
    lots = random.Random(0)
    texts = lots.choices([each[2] for each in sample], [each[1] for each in sample], k=_PASSAGES) if sample else []
    return [text[lots.randrange(max(len(text) - _PASSAGE_CHARACTERS, 1)) :][:_PASSAGE_CHARACTERS] for text in texts]
