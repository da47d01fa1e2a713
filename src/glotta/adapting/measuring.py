"""Measures one model for the adaptation's summary, in the same way before and after."""

import time
from collections.abc import Sequence
from pathlib import Path

from glotta.adapting.english import ENGLISH
from glotta.adapting.splitting import Split
from glotta.console import log
from glotta.evaluation import Dataset, Tally, collect, read_scorable
from glotta.evaluation.tasks.likelihood import measure_likelihood
from glotta.hardware import release_memory
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.recipe import Source
from glotta.records import Conversation, Document
from glotta.runs import Figures, Sample, Scores
from glotta.tokenizer import Spelling

# The model's own distribution. Any sharper one favours short, common tokens, and would understate a large vocabulary.
_CONTINUING = Sampling(max_new_tokens=64, temperature=1.0)
_ANSWERING = Sampling(max_new_tokens=96, repetition_penalty=1.1)
_NO_CHARACTER = "\N{REPLACEMENT CHARACTER}"
_OPENINGS = 4  # held-out passages whose start the model continues
_OPENING_CHARACTERS = 60


def score(model: LanguageModel, text: Split, replay: Split | None) -> Scores:
    """The model's tokenizer statistics, and its bits per byte on held-out text, replay text and English."""
    tally = Tally()
    for passage in _passages(text):
        tally.add_text(passage, before="")
        tally.counts["tokens"] += len(model.encoder.encode_text(passage))
    stats = tally.stats()
    return Scores(
        tokens_per_word=stats.tokens_per_word,
        bytes_per_token=stats.bytes_per_token,
        spaces_separate_words=stats.spaces_separate_words,
        bits_per_byte=_bits_per_byte(model, text.held_out),
        replay_bits_per_byte=_bits_per_byte(model, replay.held_out) if replay else None,
        english_bits_per_byte=english_bits_per_byte(model),
    )


def english_bits_per_byte(model: LanguageModel) -> float:
    return _bits_per_byte(model, ENGLISH)


def with_writing(scores: Scores, model: LanguageModel, text: Split, questions: Sequence[str]) -> Figures:
    """`scores` with generation speed and samples added.

    The model is timed as it continues held-out text, one prompt at a time, and then answers the `questions`.
    """
    log.info("Generating with %s.", model.name)
    release_memory()
    generator, spelling = Generator(model), Spelling(model.tokenizer)

    def write(prompt: str, ids: list[int], sampling: Sampling, *, is_question: bool) -> Sample:
        ids = ids[-(model.context - 1) :] if model.context else ids
        (result,) = generator.decoder.continue_all([ids], sampling)
        # Through bytes, since decoders drop a leading space, or spoil a whole run of bytes for one that is wrong.
        tokens = model.tokenizer.convert_ids_to_tokens([id_ for id_ in result.ids if id_ not in model.encoder.added])
        spelled = b"".join(spelling.of(token) for token in tokens if token)
        written = spelled.decode(errors="replace").removesuffix(_NO_CHARACTER)
        return Sample(prompt=prompt, text=written, is_question=is_question, is_cut=not result.has_stopped)

    passages = sorted(_passages(text), key=len, reverse=True)[:_OPENINGS]
    openings = [(opening, generator.encode_text(opening)) for opening in map(_opening, passages)]
    write(*openings[0], Sampling(max_new_tokens=2), is_question=False)  # loads the weights and warms up
    started = time.perf_counter()
    samples = [write(*each, _CONTINUING.reseeded(number), is_question=False) for number, each in enumerate(openings)]
    seconds = time.perf_counter() - started
    speed = sum(len(sample.text.replace(_NO_CHARACTER, "")) for sample in samples) / seconds

    for question in questions:
        message = {"role": "user", "content": question}
        ids = generator.encode_chat([message]) if generator.chat else generator.encode_text(question)
        samples.append(write(question, ids, _ANSWERING, is_question=True))
    return Figures(**scores.model_dump(), characters_per_second=speed, samples=samples)


def _bits_per_byte(model: LanguageModel, path: Path) -> float:
    release_memory()  # modules refer to each other, so the last model's weights outlive their use
    return measure_likelihood(model, _read(path)).scores["bits_per_byte"].value


def _opening(passage: str) -> str:
    """A prompt from the start of a passage: a few whole words, where the script has words."""
    words = passage[:_OPENING_CHARACTERS].split()
    return " ".join(words[1:-1] or words) or passage.strip()[:_OPENING_CHARACTERS]


def _passages(split: Split) -> list[str]:
    return ["".join(record.pieces) for record in _read(split.held_out).records if isinstance(record, Document)]


def _read(path: Path) -> Dataset[Document | Conversation]:
    return collect(str(path), read_scorable(Source(path=str(path))), None, skip_bad_records=False)
