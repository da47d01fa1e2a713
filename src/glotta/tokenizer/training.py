"""A new tokenizer, from text to its folder."""

from pathlib import Path

from glotta.console import log
from glotta.errors import UserError, did_you_mean
from glotta.runs.durable import explaining_full_disk, new_folder
from glotta.tokenizer import bpe, wordpiece
from glotta.tokenizer.sampling import draw_sample
from glotta.tokenizer.texts import Texts

_KINDS = {"bpe": bpe, "wordpiece": wordpiece}


def train_into(output: Path, texts: Texts, kind: str, vocab_size: int) -> None:
    if kind not in _KINDS:
        raise UserError(f'--kind "{kind}" is unknown.{did_you_mean(kind.lower(), _KINDS)}\nGive {" or ".join(_KINDS)}.')
    if vocab_size < (smallest := _KINDS[kind].SMALLEST_VOCABULARY):
        raise UserError(
            f"--vocab-size is {vocab_size}, but the alphabet and the special tokens alone take at least {smallest}.\n"
            "Raise it: 8,000 to 64,000 is usual."
        )
    try:
        _require_empty(output)
        # The draft is made first, so that a folder which cannot be written is found before the work.
        with explaining_full_disk(output, "Free space, or give another --output."), new_folder(output) as draft:
            tokenizer = _KINDS[kind].learn(draw_sample(texts.documents("Reading")), vocab_size)
            tokenizer.save_pretrained(draft)
            _require_empty(output)  # publishing would replace whatever was put there meanwhile
    except OSError as error:
        raise UserError(f"{output} cannot be written: {error.strerror}.\nGive another --output.") from None
    if len(tokenizer) < vocab_size:
        log.warning(
            "The text is too small for %s tokens, so the vocabulary has %s. Give more text, or ask for fewer.",
            f"{vocab_size:,}",
            f"{len(tokenizer):,}",
        )
    log.info("Wrote a tokenizer of %s tokens to %s. Name it as model.tokenizer.", f"{len(tokenizer):,}", output)


def _require_empty(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} exists and is not an empty folder.\nGive another --output, or remove it.")
