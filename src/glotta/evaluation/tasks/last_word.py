"""Last-word accuracy: how often a model, given a sentence without its last word, writes that word first."""

from glotta.console import Progress, log, say_once
from glotta.errors import UserError
from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import share
from glotta.inference import Sampling
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.inference.streaming import UNFINISHED
from glotta.records import ANSWER_KEY, LastWord, plain_words
from glotta.tokenizer import leading_ids

_WORD_TOKENS = 32  # enough for a long word that is spelled byte by byte


def measure_last_word(model: LanguageModel, data: Dataset[LastWord]) -> Outcome:
    generator, records = Generator(model, raw=True), data.records
    sampling = Sampling(min(_WORD_TOKENS, model.context // 2) if model.context else _WORD_TOKENS)
    if spaced := sum(record.sentence[-1].isspace() for record in records):
        say_once(f"{data.path}: sentences whose last space is removed, since it belongs to the next token: {spaced:,}.")
    prompts, truncated = _prompts(model, records, model.context and model.context - sampling.max_new_tokens)

    def has_a_whole_word(ids: list[int]) -> bool:
        return len(plain_words(generator.decode(ids).rstrip(UNFINISHED) + "x")) > 1  # a letter more starts another

    results, written = generator.decoder.continue_all(prompts, sampling, None, has_a_whole_word), []
    with Progress(f"Scoring {model.name}", len(records)) as progress:
        for done, result in enumerate(results, start=1):
            written.append(generator.decode(result.ids))
            progress.update(done, f"{done:,}/{len(records):,} sentences")
    details = [
        record.record | {ANSWER_KEY: text, "correct": plain_words(text)[:1] == [record.word]}
        for record, text in zip(records, written, strict=True)
    ]
    counts = {"examples": len(records), "truncated": truncated, "dropped": data.skips.count}
    return Outcome({"accuracy": share(bool(each["correct"]) for each in details)}, counts, details=details)


def _prompts(model: LanguageModel, records: list[LastWord], room: int | None) -> tuple[list[list[int]], int]:
    """The ids of each sentence, and how many lost their start in order to fit."""
    opening, prompts, truncated = leading_ids(model.tokenizer), [], 0
    for record in records:
        if not (ids := model.encoder.encode_text(record.sentence.rstrip())):
            raise UserError(f"{record.place}: {model.name} has no tokens for this sentence.", "Remove the record.")
        excess = max(len(opening) + len(ids) - room, 0) if room else 0
        prompts.append(opening + ids[excess:])
        truncated += excess > 0
    if truncated:
        log.warning("%s: sentences that lose their start to fit the context: %s.", model.name, f"{truncated:,}")
    return prompts, truncated
