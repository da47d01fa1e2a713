"""Adds tokens to a model's vocabulary, and writes the extended model to a folder."""

import shutil
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from glotta.adapting.measuring.english import ENGLISH
from glotta.console import counted, log
from glotta.errors import UserError
from glotta.exporting import load_standalone, require_plain_weights
from glotta.hardware import DTYPES, best_precision, describe, memory_of, use_every_core
from glotta.model import StoredModel, complete_from_source, context_length, is_stored_quantized, load_model, stored_type
from glotta.portable import make_config_portable
from glotta.records import Texts
from glotta.reporting import ModelCard
from glotta.tokenizer import (
    Encoder,
    Extension,
    Sample,
    Spelling,
    learn_extension,
    mark_new,
    marked_new,
    pipeline_of,
    quiet_transformers,
    respell,
    save_tokenizer,
    start_id_of,
    with_pipeline,
    with_whole_words,
)
from glotta.vocabulary import calibrate_rows, carry_embeddings

_PASSAGES_COUNTED = 5000  # that are tokenized for the new tokens' frequencies and saving
_CALIBRATION_TOKENS = 4096  # about how many the model reads to calibrate the new rows
_CALIBRATION_LENGTH = 256  # the most tokens in one of those texts


def candidates(source: StoredModel, sample: Sample, count: int) -> Extension:
    """Learn candidate tokens from `sample`: enough to take the first `count` from, if the text has that many."""
    base = with_whole_words(source.tokenizer, source.config, sample, trust_remote_code=source.trust.remote_code)
    return learn_extension(pipeline_of(base), Spelling(base), sample, count)


def write_extended(
    source: StoredModel, sample: Sample, count: int, folder: Path, *, device: torch.device, calibrate: bool = True
) -> torch.device:
    """Write `source` with up to `count` new tokens, learned from `sample`, to `folder`.

    Returns the device that has room for the model: `device`, or else the CPU.
    """
    require_plain_weights(source)
    extension = _learn_tokens(source, sample, count)
    old, trusted = source.tokenizer, source.trust.remote_code
    new = with_pipeline(old, extension.pipeline(), source.config, trust_remote_code=trusted)
    respelling = respell(old, new)
    mark_new(new, marked_new(old) | respelling.new_ids)

    texts = [passage.decode() for passage in sample.passages[:_PASSAGES_COUNTED]]
    ids, lengths = Encoder(new).encode_texts(texts)
    saved = 1 - len(ids) / len(source.encoder.encode_texts(texts)[0])
    log.info("With %s, the text takes %.1f%% fewer tokens.", counted(len(extension.tokens), "new token"), 100 * saved)
    _report_english(source.encoder, Encoder(new))

    model, dtype = _load(source)
    carry_embeddings(model, respelling, new)
    if calibrate and source.task == "causal":
        device = _with_room_for(model, device)
        _calibrate(model, new, sorted(respelling.new_ids), np.split(ids, np.cumsum(lengths)[:-1]), device)
    elif calibrate:
        log.info("The new rows are not calibrated, which takes a model that generates.")
    save_plain(model, dtype, new, source, folder)
    note = "Its vocabulary was then extended, and the new tokens have not been trained."
    ModelCard("A model with new tokens", source.files, is_masked=source.task == "masked", changes=note).write(folder)
    return device


def _learn_tokens(source: StoredModel, sample: Sample, count: int) -> Extension:
    """Learn `count` tokens. Warns if the text gives fewer, and raises if it gives none."""
    extension = candidates(source, sample, count).first(count)
    if not (added := len(extension.tokens)):
        raise UserError("The text has no pair of tokens that comes twice, so it gives no new token.", "Give more text.")
    if added < count:
        log.warning("The text is too small for %s, so it gives %s.", counted(count, "new token"), f"{added:,}")
    return extension


def _load(source: StoredModel) -> tuple[PreTrainedModel, torch.dtype]:
    """Load the model on the CPU, and return it with the dtype that saves its old weights unchanged."""
    if source.is_adapter:
        return load_standalone(source).model, torch.float32
    if is_stored_quantized(source.config):
        return load_standalone(source).model, source.config.dtype or torch.float32
    dtype, cpu = stored_type(source), torch.device("cpu")
    return load_model(source, vocabulary=source.encoder.size, dtype=dtype, device=cpu), dtype


def save_plain(
    model: PreTrainedModel, dtype: torch.dtype, tokenizer: PreTrainedTokenizerBase, source: StoredModel, folder: Path
) -> None:
    """Write a model that was made from `source` as a transformers folder."""
    with quiet_transformers():
        model.to("cpu", dtype).save_pretrained(folder, max_shard_size="5GB")
    make_config_portable(folder, model.config, dtype)
    save_tokenizer(tokenizer, folder)
    for weights in folder.glob("*.safetensors"):  # they are written for their owner only
        shutil.copymode(folder / "config.json", weights)
    complete_from_source(folder, model.config, source)


def _with_room_for(model: PreTrainedModel, device: torch.device) -> torch.device:
    if device.type == "cpu" or 1.5 * model.get_memory_footprint() <= memory_of(device):
        return device
    log.info("The model is too large for the %s, so it runs on the CPU.", describe(device))
    return torch.device("cpu")


def _calibrate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    new_ids: list[int],
    passages: list[np.ndarray],
    device: torch.device,
) -> None:
    use_every_core()
    is_fast = device.type != "cpu" or model.dtype == DTYPES[best_precision(device)]
    (model if is_fast else model.float()).to(device).eval()

    start = [] if (start_id := start_id_of(tokenizer)) is None else [start_id]
    length = min(_CALIBRATION_LENGTH, context_length(model.config) or _CALIBRATION_LENGTH)
    texts, total = [], 0
    for passage in passages:
        if total < _CALIBRATION_TOKENS:
            texts.append((start + passage.tolist())[:length])
            total += len(texts[-1])
    log.info("Calibrating the new rows on %s.", counted(total, "token"))
    calibrate_rows(model, new_ids, np.concatenate(passages).astype(np.int64), texts)


def _report_english(old: Encoder, new: Encoder) -> None:
    """Log the share of tokens in the English sample that the new tokenizer changes."""
    changed = total = 0
    for document in Texts.of(ENGLISH, skip_bad_records=False).documents("Reading"):
        before, after = (encoder.encode_text("".join(document.pieces)) for encoder in (old, new))
        kept = sum(block.size for block in SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks())
        changed, total = changed + len(before) - kept, total + len(before)
    log.info("Of the tokens in a sample of English, %.2f%% change.", 100 * changed / total)
