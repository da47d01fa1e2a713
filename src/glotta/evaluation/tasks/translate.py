"""How well a model translates, by chrF++. A chat model is asked to, and any other is shown examples."""

from collections.abc import Iterator
from dataclasses import dataclass

from glotta.console import counted, log
from glotta.evaluation.dataset import Dataset
from glotta.evaluation.result import Outcome
from glotta.evaluation.scores import Score, rows
from glotta.inference import Sampling
from glotta.inference.answering import reply_to
from glotta.inference.generation import Generator
from glotta.inference.language_model import LanguageModel
from glotta.internals import chrf
from glotta.records import ANSWER_KEY, Translation

_SHOTS = 3
_SPARE_TOKENS = 16
_LONGEST = 1.5  # an answer may have this many times the tokens of the longest reference


@dataclass(frozen=True)
class Direction:
    """The names of the two languages, in English."""

    source: str
    target: str

    def request(self, text: str) -> str:
        return f"Translate this {self.source} text into {self.target}. Answer with the translation alone.\n\n{text}"

    def after(self, shots: list[Translation], text: str) -> str:
        solved = (f"{self._opening(shot.source)} {_one_line(shot.reference)}\n\n" for shot in shots)
        return "".join(solved) + self._opening(text)

    def _opening(self, text: str) -> str:
        return f"{self.source}: {_one_line(text)}\n{self.target}:"


def measure_translation(
    model: LanguageModel, data: Dataset[Translation], direction: Direction, max_new_tokens: int | None
) -> Outcome:
    generator, records = Generator(model), data.records
    needed = [len(model.encoder.encode_text(record.reference)) + 1 for record in records]
    prompts = list(_prompts(generator, records, direction, needed))
    counts = data.counts([ids is not None for ids in prompts], model.name, model.context)
    longest = max(length for length, ids in zip(needed, prompts, strict=True) if ids)
    sampling = Sampling(max_new_tokens or round(_LONGEST * longest) + _SPARE_TOKENS)
    replies = reply_to(generator, prompts, sampling, one_line=not generator.chat)
    if cut := sum(not reply.has_stopped for reply in replies if reply):
        log.info(
            "%s: translations that did not end within %s: %d.",
            model.name,
            counted(sampling.max_new_tokens, "token"),
            cut,
        )

    hypotheses = [reply.conclusion if reply else "" for reply in replies]
    counted_ngrams = chrf.statistics(hypotheses, [record.reference for record in records])
    scored = [row if reply else None for row, reply in zip(counted_ngrams, replies, strict=True)]
    score = Score(rows(scored, len(counted_ngrams[0])), lambda sums: chrf.score(sums.tolist()), bounds=(0, 100))
    details = [
        record.record | ({} if row is None else {ANSWER_KEY: hypothesis, "chrf": chrf.score(row)})
        for record, hypothesis, row in zip(records, hypotheses, scored, strict=True)
    ]
    return Outcome({"chrf": score}, counts, details=details)


def _prompts(
    generator: Generator, records: list[Translation], direction: Direction, needed: list[int]
) -> Iterator[list[int] | None]:
    """Each record's prompt, or None if that would leave no room for its reference."""
    context, pool, fewer = generator.model.context, _examples(records), 0
    if not generator.chat:
        shown = counted(min(_SHOTS, len(pool) - 1), "other record")
        log.info("%s is not tuned to chat, so each text comes after %s as examples.", generator.model.name, shown)
    for record, room in zip(records, needed, strict=True):
        if generator.chat:
            forms = [generator.encode_chat([{"role": "user", "content": direction.request(record.source)}])]
        else:
            shots = [shot for shot in pool if shot.source != record.source][:_SHOTS]
            counts = range(len(shots), -1, -1)
            forms = [generator.encode_text(direction.after(shots[:count], record.source)) for count in counts]
        fitting = [ids for ids in forms if not context or len(ids) + room <= context]
        fewer += 0 < len(fitting) < len(forms)
        yield fitting[0] if fitting else None
    if fewer:
        log.warning("%s: texts that get fewer examples, to fit the context: %d.", generator.model.name, fewer)


def _examples(records: list[Translation]) -> list[Translation]:
    """Records that are short, but not the shortest, which are often headings. One more stands in for any's own turn."""
    distinct = sorted({record.source: record for record in records}.values(), key=lambda record: len(record.source))
    return distinct[max(0, min(len(distinct) // 4, len(distinct) - _SHOTS - 1)) :][: _SHOTS + 1]


def _one_line(text: str) -> str:
    return " ".join(text.split())
