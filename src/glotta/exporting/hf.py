"""A folder that transformers and vLLM open with neither glotta nor peft."""

import shutil
from pathlib import Path

import torch
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel

from glotta.console import log
from glotta.exporting.comparison import PROBE_TEXT, NotTheSame, logits_of, require_same_ids, require_same_logits
from glotta.exporting.source import Source
from glotta.exporting.standalone import load_standalone
from glotta.model.config import auto_class
from glotta.tokenizer.loading import load_tokenizer, quiet_transformers


def export_hf(source: Source, folder: Path) -> float:
    """Returns the largest logit error of the model as it reloads from `folder`."""
    standalone = load_standalone(source)
    if standalone.stop_ids:
        _set_stop_tokens(standalone.model, standalone.stop_ids, source.tokenizer.pad_token_id)
    with quiet_transformers():
        standalone.model.save_pretrained(folder, max_shard_size="5GB")
        source.tokenizer.save_pretrained(folder)
    for weights in folder.glob("*.safetensors"):  # they are written for their owner only, and a server may be another
        shutil.copymode(folder / "config.json", weights)

    ids, logits = standalone.probe_ids, standalone.probe_logits
    del standalone  # makes room for the reloaded model
    _check_tokenizer(source, folder)
    error = _check_model(source, folder, ids, logits)
    log.info("Reloaded it: the token ids are the same, and the logits are within %.2g.", error)
    return error


def _set_stop_tokens(model: PreTrainedModel, stop_ids: list[int], pad_id: int | None) -> None:
    generation = model.generation_config
    try:
        generation.validate(strict=True)
    except ValueError:
        log.warning("transformers refuses to save the model's generation settings, so only its token ids are kept.")
        generation = model.generation_config = GenerationConfig(bos_token_id=generation.bos_token_id)
    generation.eos_token_id = stop_ids if len(stop_ids) > 1 else stop_ids[0]
    generation.pad_token_id = pad_id
    generation._from_model_config = False  # or transformers rebuilds it from config.json
    model.config.eos_token_id = stop_ids[0]


def _check_tokenizer(source: Source, folder: Path) -> None:
    reloaded = load_tokenizer(str(folder), trust_remote_code=source.trust.remote_code)
    if reloaded.chat_template != source.tokenizer.chat_template:
        raise NotTheSame("The reloaded tokenizer has another chat template than the source.")
    text = source.prompt(PROBE_TEXT) + "".join(source.tokenizer.get_added_vocab())
    with quiet_transformers():  # the text may be longer than the model's context
        require_same_ids(reloaded(text).input_ids, source.tokenizer(text).input_ids, "The reloaded tokenizer")


def _check_model(source: Source, folder: Path, ids: list[int], expected: Tensor) -> float:
    with quiet_transformers():
        model, report = auto_class(source.task).from_pretrained(
            folder, dtype=torch.float32, trust_remote_code=source.trust.remote_code, output_loading_info=True
        )
    if report["missing_keys"]:
        raise NotTheSame(f"The reloaded model lacks {min(report['missing_keys'])}.")
    return require_same_logits(logits_of(model, ids), expected, "fp32", "The reloaded model")
