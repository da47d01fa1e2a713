"""Measures the models before and after an adaptation, each in the same way, on text that no stage trained on."""

from dataclasses import dataclass
from typing import Any

from glotta.adapting.measuring.chats import Answered, Questions, divergence
from glotta.adapting.measuring.english import ENGLISH
from glotta.adapting.measuring.texts import bits_per_byte, tokenizer_stats
from glotta.adapting.measuring.writing import writing_of
from glotta.adapting.splitting import Split, passages_in
from glotta.evaluation import Score, difference
from glotta.inference import Sampling
from glotta.inference.language_model import LanguageModel
from glotta.language import Wanted
from glotta.runs import Figures, Sample

_THOROUGH_FROM = 50_000  # tokens of training. A shorter run is measured on less, so that measuring is not most of it


@dataclass(frozen=True)
class Comparison:
    original: LanguageModel  # the first model, which forgetting is measured against
    base: LanguageModel  # the same, unless this adaptation goes on from another
    result: LanguageModel
    text: Split
    replay: Split
    wanted: Wanted | None
    trained_tokens: int

    def figures(self, questions: list[str]) -> dict[str, Any]:
        """The fields of a `Summary`. `questions` are the user's own, for both models to answer."""
        english, own = self._on_prompts() if self.result.chat else ([], [])
        scores = self._on_texts() | _rates(english, "english_") | _rates(own, "")
        before, after = (
            self._figures(
                model,
                {key: pair[side].value for key, pair in scores.items()},
                questions,
                [sample for pair in (english, own) if pair for sample in pair[side].samples()],
            )
            for side, model in enumerate((self.base, self.result))
        )
        moved = divergence(self.original, self.result, english[0]) if english and self.original.chat else None
        return {
            "before": before,
            "after": after,
            "differences": {key: difference(later, earlier) for key, (earlier, later) in scores.items()},
            "chat_divergence": moved and [moved.value, *moved.interval()],
            "caveats": self._caveats(),
        }

    @property
    def _is_brief(self) -> bool:
        return self.trained_tokens < _THOROUGH_FROM

    def _on_texts(self) -> dict[str, list[Score]]:
        files = {
            "bits_per_byte": (self.base, self.text.held_out),
            "other_source_bits_per_byte": (self.base, self.text.other_source),
            "replay_bits_per_byte": (self.original, self.replay.held_out),
            "english_bits_per_byte": (self.original, ENGLISH),
        }
        return {
            key: [
                bits_per_byte(model, file, self._passages if file != ENGLISH else None)
                for model in (earlier, self.result)
            ]
            for key, (earlier, file) in files.items()
            if file.exists()
        }

    @property
    def _passages(self) -> int | None:
        """How many to score, if not all: those of a small text are short."""
        return 6 if self._is_brief and self.text.held_out.stat().st_size > 16_000 else None

    def _on_prompts(self) -> tuple[list[Answered], list[Answered]]:
        """The answers before and after: in English, and in the new language."""
        sampling, passages = Sampling(128 if self._is_brief else 256), passages_in(self.text.held_out)
        wanted = self.wanted or Wanted.like(passages)
        english = Questions.in_english(16 if self._is_brief else 48, sampling)
        own = Questions.from_passages(passages[: 8 if self._is_brief else 32], wanted, sampling)
        return [english.ask(self.original), english.ask(self.result)], [own.ask(self.base), own.ask(self.result)]

    def _figures(
        self, model: LanguageModel, scores: dict[str, float], questions: list[str], answers: list[Sample]
    ) -> Figures:
        stats = tokenizer_stats(model, self.text)
        speed, samples = writing_of(model, passages_in(self.text.held_out), questions, is_brief=self._is_brief)
        return Figures(
            tokens_per_word=stats.tokens_per_word,
            bytes_per_token=stats.bytes_per_token,
            spaces_separate_words=stats.spaces_separate_words,
            characters_per_second=speed,
            samples=samples + answers,
            **scores,
        )

    def _caveats(self) -> list[str]:
        facts, caveats = self.text.facts, []
        if not facts.other_source:
            place = "other documents of the same sources" if facts.are_whole_documents else "the same documents"
            caveats.append(
                f"The gain is known only for text like yours: the held-out passages come from {place} as the training "
                "text. To test on other text, run the same command with --eval loss=FILE."
            )
        if self.original is not self.base:
            caveats.append("English and the replay text are compared with the first model, before any adaptation.")
        return caveats


def _rates(answers: list[Answered], prefix: str) -> dict[str, list[Score]]:
    rates = {
        "stop_rate": [each.stop_rate for each in answers],
        "language_rate": [each.language_rate for each in answers],
    }
    return {prefix + key: pair for key, pair in rates.items() if pair}
