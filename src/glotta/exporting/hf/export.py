"""A folder that transformers and vLLM open with neither glotta nor peft."""

from pathlib import Path

import torch
from transformers import GenerationConfig, PreTrainedModel

from glotta.console import log
from glotta.exporting.comparison import PROBE_TEXT, NotTheSame, logits_of, require_same_ids, require_same_logits
from glotta.exporting.hf.shards import save_streamed
from glotta.exporting.offloading import load_offloaded, load_stored
from glotta.exporting.source import Source
from glotta.exporting.standalone import scratch_in, stream_standalone
from glotta.exporting.streaming import Streamed
from glotta.runs import locate_model
from glotta.tokenizer import load_tokenizer, quiet_transformers


def export_hf(source: Source, folder: Path) -> float:
    """Returns the largest logit error of the model as it reloads from `folder`."""
    with scratch_in(folder) as scratch:
        standalone = stream_standalone(source, scratch)
        if standalone.stop_ids:
            _set_stop_tokens(standalone.model, standalone.stop_ids, source.tokenizer.pad_token_id)
        save_streamed(standalone.streamed, folder, scratch)
    with quiet_transformers():
        source.tokenizer.save_pretrained(folder)

    ids, logits, is_streamed = standalone.probe_ids, standalone.probe_logits, bool(standalone.streamed.readers)
    del standalone  # makes room for the reloaded model
    _check_tokenizer(source, folder)
    with scratch_in(folder) as scratch:
        found = logits_of(_reloaded(source, folder, scratch if is_streamed else None), ids)
    error = require_same_logits(found, logits, "fp32", "The reloaded model")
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


def _reloaded(source: Source, folder: Path, scratch: Path | None) -> Streamed:
    """With `scratch`, its layers stay on disk."""
    files = locate_model(folder)
    # On the meta device, transformers matches every name and shape and reads nothing.
    model, missing = load_stored(files, source.task, source.trust, torch.float32, {"": "meta" if scratch else "cpu"})
    if missing:
        raise NotTheSame(f"The reloaded model lacks {min(missing)}.")
    return load_offloaded(files, source.task, source.trust, scratch) if scratch else Streamed(model)
