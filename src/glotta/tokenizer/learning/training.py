"""Training a new tokenizer and saving it to a folder."""

from pathlib import Path

from glotta.console import log
from glotta.errors import UserError, did_you_mean
from glotta.records import Texts
from glotta.storage import output_folder
from glotta.tokenizer.learning import bpe, wordpiece
from glotta.tokenizer.learning.text_sample import draw_sample
from glotta.tokenizer.saving import save_tokenizer

_KINDS = {"bpe": bpe, "wordpiece": wordpiece}


def train_into(output: Path, texts: Texts, kind: str, vocab_size: int) -> None:
    """Train a tokenizer of `kind`, "bpe" or "wordpiece", on `texts`, and save it to `output`."""
    if kind not in _KINDS:
        raise UserError(
            f'--kind "{kind}" is unknown.{did_you_mean(kind.lower(), _KINDS)}', f"Give {' or '.join(_KINDS)}."
        )
    if vocab_size < (smallest := _KINDS[kind].SMALLEST_VOCABULARY):
        raise UserError(
            f"--vocab-size is {vocab_size}, but the alphabet and the special tokens alone take at least {smallest}.",
            "Raise it: 8,000 to 64,000 is usual.",
        )
    with output_folder(output) as draft:  # first, so that a folder which cannot be written is found before the work
        tokenizer = _KINDS[kind].learn(draw_sample(texts.documents("Reading")), vocab_size)
        save_tokenizer(tokenizer, draft)
    if len(tokenizer) < vocab_size:
        log.warning(
            "The text is too small for %s tokens, so the vocabulary has %s. Give more text, or ask for fewer.",
            f"{vocab_size:,}",
            f"{len(tokenizer):,}",
        )
    log.info("Wrote a tokenizer of %s tokens to %s. Name it as model.tokenizer.", f"{len(tokenizer):,}", output)
