"""How well a model predicts each held-out text, and how many tokens it spends on the new language."""

import lzma
from pathlib import Path

from glotta.adapting.measuring.english import ENGLISH
from glotta.adapting.splitting import Split, passages_in
from glotta.console import log
from glotta.evaluation import Score, Tally, TokenizerStats, collect, read_scorable
from glotta.evaluation.tasks.likelihood import measure_likelihood
from glotta.hardware import release_memory
from glotta.inference.language_model import LanguageModel
from glotta.language import main_languages
from glotta.recipe import Source

_FIRST_LOOK = 4  # passages
_FLUENT = 0.36  # of what xz takes. Small models take about 0.3 in English, and 0.5 or more in a language that they lack


def bits_per_byte(model: LanguageModel, path: Path, limit: int | None = None) -> Score:
    release_memory()  # modules refer to each other, so the last model's weights outlive their use
    data = collect(str(path), read_scorable(Source(path=str(path))), limit, skip_bad_records=False)
    return measure_likelihood(model, data).scores["bits_per_byte"]


def english_bits_per_byte(model: LanguageModel) -> float:
    return bits_per_byte(model, ENGLISH).value


def tokenizer_stats(model: LanguageModel, text: Split) -> TokenizerStats:
    tally = Tally()
    for passage in passages_in(text.held_out):
        tally.add_text(passage, before="")
        tally.counts["tokens"] += len(model.encoder.encode_text(passage))
    return tally.stats()


def warn_if_known(model: LanguageModel, text: Split) -> None:
    """Says if the text is in a language that the model already writes well.

    Bits per byte depend on the script, so they are set against what a compressor takes.
    """
    passages = passages_in(text.held_out)
    languages, whole = main_languages(passages), "".join(passages).encode()
    is_english = [each.code for each in languages[:1]] == ["en"]
    packed = 8 * len(lzma.compress(whole)) / len(whole)
    if is_english or (
        len(passages) >= _FIRST_LOOK and bits_per_byte(model, text.held_out, _FIRST_LOOK).value < _FLUENT * packed
    ):
        log.warning(
            "--text is mostly in %s, which %s already writes well. It will learn this text's subjects and style, and "
            "no new language.",
            *(languages[0].name if languages else "a language", model.name),
        )
