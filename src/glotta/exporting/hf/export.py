"""Writes and verifies a model folder that transformers and vLLM open with neither glotta nor peft."""

from pathlib import Path

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from glotta.console import log
from glotta.exporting.comparison import PROBE_TEXT, NotTheSame, logits_of, require_same_ids, require_same_logits
from glotta.exporting.hf.rounding import DTYPES, round_weights, warn_of_costly_rounding
from glotta.exporting.hf.shards import save_streamed
from glotta.exporting.offloading import load_offloaded
from glotta.exporting.standalone import Standalone, scratch_in, stream_standalone
from glotta.exporting.streaming import Streamed
from glotta.model import StoredModel, complete_from_source, read_weights, set_stop_tokens
from glotta.portable import make_config_portable
from glotta.tokenizer import as_reloaded, quiet_transformers, save_tokenizer


def export_hf(source: StoredModel, folder: Path, type: str = "fp32", *, text_only: bool = False) -> float:
    """Writes the model to `folder` with weights of `type`, reloads it, and returns its largest logit error.

    With `text_only`, a multimodal wrapper gives its language model alone.
    """
    with scratch_in(folder) as scratch:
        standalone = stream_standalone(source, scratch, text_only=text_only)
        written = _write(standalone, source, type, folder, scratch)
    complete_from_source(folder, standalone.model.config, source)

    ids, logits, is_streamed = standalone.probe_ids, standalone.probe_logits, bool(standalone.streamed.readers)
    del standalone  # makes room for the reloaded model
    exported = StoredModel(folder, source.trust)
    _check_tokenizer(source, exported.tokenizer)
    with scratch_in(folder) as scratch:
        found = logits_of(_reloaded(exported, scratch if is_streamed else None), ids)
    require_same_logits(found, written, "fp32", "The reloaded model")
    error = (found - logits).abs().max().item()
    log.info("Reloaded it: the token ids are the same, and the logits are within %.2g.", error)
    warn_of_costly_rounding(error, logits, type)
    return error


def _write(standalone: Standalone, source: StoredModel, type: str, folder: Path, scratch: Path) -> Tensor:
    """Write the weights, the configs and the tokenizer. Returns the probe's logits under the weights as written."""
    model = standalone.model
    types, logits = dict[Tensor, torch.dtype](), standalone.probe_logits
    if type != "fp32":
        types, logits = round_weights(standalone.streamed, type, standalone.probe_ids, source.files.name)
    if standalone.stop_ids:
        set_stop_tokens(model, standalone.stop_ids, source.tokenizer.pad_token_id)
        model.config.eos_token_id = standalone.stop_ids[0]
    save_streamed(standalone.streamed, types, folder, scratch)
    make_config_portable(folder, model.config, DTYPES[type])
    save_tokenizer(source.tokenizer, folder)
    return logits


def _check_tokenizer(source: StoredModel, reloaded: PreTrainedTokenizerBase) -> None:
    if reloaded.chat_template != source.tokenizer.chat_template:
        raise NotTheSame("The reloaded tokenizer has another chat template than the source.")
    text = source.prompt(PROBE_TEXT) + "".join(source.tokenizer.get_added_vocab())
    expected = source.tokenizer
    if source.is_adapter:  # its tokenizer may never have lain beside the model's config
        expected = as_reloaded(expected, source.config, trust_remote_code=source.trust.remote_code)
    with quiet_transformers():  # the text may be longer than the model's context
        require_same_ids(reloaded(text).input_ids, expected(text).input_ids, "The reloaded tokenizer")


def _reloaded(exported: StoredModel, scratch: Path | None) -> Streamed:
    """The export as transformers opens it. With `scratch`, its layers stay on disk."""
    # On the meta device, transformers matches every name and shape and reads nothing.
    model, missing = read_weights(exported, torch.float32, {"": "meta" if scratch else "cpu"})
    if missing:
        raise NotTheSame(f"The reloaded model lacks {min(missing)}.")
    return load_offloaded(exported, scratch) if scratch else Streamed(model)
