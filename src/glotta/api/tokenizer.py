"""`glotta tokenizer train`, `extend` and `stats`."""

import os
from pathlib import Path
from typing import Literal

from glotta.api.command.interim import with_model_files
from glotta.api.command.scope import command_scope
from glotta.console import log
from glotta.errors import UserError
from glotta.evaluation import TokenizerStats, measure_fertility
from glotta.records import Files, Texts
from glotta.runs import locate_folder, locate_model
from glotta.storage import output_folder, real_path
from glotta.tokenizer import Encoder, draw_sample, load_tokenizer, require_extensible, train_into


@command_scope()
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
    folder = real_path(output)
    train_into(folder, Texts.of(files, skip_bad_records=skip_bad_records), kind, vocab_size)
    return folder


@command_scope()
def extend_tokenizer(
    model: str | os.PathLike[str],
    files: Files,
    *,
    new_tokens: int,
    output: str | os.PathLike[str],
    calibrate: bool = True,
    device: str = "auto",
    skip_bad_records: bool = False,
    trust_remote_code: bool = False,
    allow_pickle: bool = False,
) -> Path:
    """Write `model` with up to `new_tokens` more tokens, learned from `files`, and return its folder.

    Each new row starts from the tokens that it replaces. With `calibrate`, it is then shifted so that the model writes
    the token as often as the text has it, which runs the model on `device`. `output` must be new or empty.
    """
    if new_tokens < 1:
        raise UserError(f"--new-tokens is {new_tokens}.", "Give how many to add: 1,000 to 16,000 is usual.")
    folder, texts = real_path(output), Texts.of(files, skip_bad_records=skip_bad_records)
    with output_folder(folder) as draft:
        opened = with_model_files(model, trust_remote_code=trust_remote_code, allow_pickle=allow_pickle)
        located = locate_model(opened)  # before torch is imported, so that a wrong path is reported at once
        from glotta.adapting.extending import write_extended
        from glotta.adapting.measuring.texts import english_bits_per_byte
        from glotta.hardware import choose_device
        from glotta.inference.language_model import LanguageModel
        from glotta.model import StoredModel, Trust

        chosen = choose_device(device)
        source = StoredModel(located, Trust(trust_remote_code, allow_pickle))
        require_extensible(source.tokenizer, os.fspath(model))
        sample = draw_sample(texts.documents("Reading"))
        used = write_extended(source, sample, new_tokens, draft, device=chosen, calibrate=calibrate)
        if calibrate and source.task == "causal":  # the model runs anyway
            both = (LanguageModel(each, source.trust, device=used.type) for each in (opened, draft))
            before, after = map(english_bits_per_byte, both)
            log.info(
                "Bits per byte on English go from %.3f to %.3f (%+.1f%%).", before, after, 100 * (after / before - 1)
            )
    log.info("Wrote %s. Its new tokens still need training: name it as model.base.", folder)
    return folder


@command_scope()
def tokenizer_stats(
    model: str | os.PathLike[str], files: Files, *, skip_bad_records: bool = False, trust_remote_code: bool = False
) -> TokenizerStats:
    """How many tokens `model` spends on the text of `files`, special tokens aside.

    `model` is a hub id, or the folder of a tokenizer, a model, an adapter, a run or a checkpoint.
    """
    texts = Texts.of(files, skip_bad_records=skip_bad_records)
    stats = measure_fertility(_open_encoder(model, trust_remote_code=trust_remote_code), texts)
    stats.report_caveats()
    return stats


def _open_encoder(model: str | os.PathLike[str], *, trust_remote_code: bool) -> Encoder:
    name, folder = locate_folder(with_model_files(model, trust_remote_code=trust_remote_code))
    if (folder / "adapter_config.json").exists():
        name = locate_model(name).tokenizer_name

    try:
        return Encoder(load_tokenizer(name, trust_remote_code=trust_remote_code))
    except UserError as error:  # its remedy is for a recipe
        raise UserError(error.problem, "Give a folder or hub id that has a tokenizer.json.") from None
