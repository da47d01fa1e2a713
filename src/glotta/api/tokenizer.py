"""`glotta tokenizer train` and `glotta tokenizer stats`."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from glotta.errors import UserError, first_line
from glotta.runs.models import locate_folder, locate_model
from glotta.tokenizer.stats import Tally, TokenizerStats
from glotta.tokenizer.texts import Files, Texts

if TYPE_CHECKING:
    from glotta.data.documents import Piece
    from glotta.tokenizer.encoder import Encoder

_BATCH_CHARACTERS = 1 << 20


def train_tokenizer(
    files: Files,
    *,
    vocab_size: int,
    kind: Literal["bpe", "wordpiece"] = "bpe",
    output: str | os.PathLike[str],
    skip_bad_records: bool = False,
) -> Path:
    """Learn a tokenizer of at most `vocab_size` tokens, special ones included, and return its folder.

    `files` is one path or several: files, folders, globs or hub data sets. `output` must be new or empty.
    """
    from glotta.tokenizer.training import train_into

    folder = Path(output).expanduser().resolve()
    train_into(folder, Texts.of(files, skip_bad_records=skip_bad_records), kind, vocab_size)
    return folder


def tokenizer_stats(
    model: str | os.PathLike[str], files: Files, *, skip_bad_records: bool = False, trust_remote_code: bool = False
) -> TokenizerStats:
    """How many tokens `model` spends on the text of `files`, special tokens aside.

    `model` is a hub id, or the folder of a tokenizer, a model, an adapter or a run.
    """
    texts = Texts.of(files, skip_bad_records=skip_bad_records)
    encoder = _open_encoder(model, trust_remote_code=trust_remote_code)
    from glotta.data.documents import DocumentEncoder

    documents, tally = DocumentEncoder(encoder, opening=[], closing=[]), Tally()
    for batch in _batches(piece for document in texts.documents("Counting") for piece in documents.pieces(document)):
        ids, _, oddities = documents.encode(batch)
        tally.add_tokens(len(ids), oddities)
        for piece in batch:
            tally.add_text(piece.text, before=piece.context)
    stats = tally.stats()
    stats.report_caveats()
    return stats


def _open_encoder(model: str | os.PathLike[str], *, trust_remote_code: bool) -> "Encoder":
    name, folder = locate_folder(model)
    if (folder / "adapter_config.json").exists():
        name = locate_model(name).tokenizer_name
    from glotta.tokenizer.encoder import Encoder
    from glotta.tokenizer.loading import load_tokenizer

    try:
        return Encoder(load_tokenizer(name, trust_remote_code=trust_remote_code))
    except UserError as error:  # its remedy is for a recipe
        raise UserError(f"{first_line(error)}\nGive a folder or hub id that has a tokenizer.json.") from None


def _batches(pieces: Iterable["Piece"]) -> Iterator[list["Piece"]]:
    batch, size = [], 0
    for piece in pieces:
        batch.append(piece)
        size += len(piece.text) + 64  # each text costs the tokenizer some memory, however short it is
        if size >= _BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
