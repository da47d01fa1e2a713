"""The source as one plain model in fp32: no adapter, no quantized layers, and every stop token listed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.exporting.comparison import PROBE_TEXT, PROBE_TOKENS, logits_of, require_same_logits
from glotta.exporting.dequantizing import round_as_trained
from glotta.exporting.merging import merged
from glotta.exporting.offloading import load_offloaded
from glotta.exporting.source import Source
from glotta.exporting.streaming import NotStreamable, Streamed
from glotta.extras import require_extra
from glotta.hardware import DTYPES, use_every_core
from glotta.model import context_length, load_adapter, load_model
from glotta.tokenizer import replaces_base_vocabulary
from glotta.vocabulary import adopt_vocabulary, grow_embeddings


@dataclass(frozen=True)
class Standalone:
    streamed: Streamed
    stop_ids: list[int]  # the tokenizer's EOS first
    probe_ids: list[int]
    probe_logits: Tensor  # from before the merge

    @property
    def model(self) -> PreTrainedModel:
        return self.streamed.model


def load_standalone(source: Source) -> Standalone:
    """Whole, in memory."""
    return _standalone(source, scratch=None)


def stream_standalone(source: Source, scratch: Path) -> Standalone:
    """With its layers on disk, if it can be. They can be read for as long as `scratch` exists."""
    try:
        return _standalone(source, scratch)
    except NotStreamable as reason:
        log.warning("%s is held in memory whole, at 4 bytes a weight, since %s.", source.files.name, reason)
    gc.collect()  # makes room
    return load_standalone(source)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """On the output's disk, since the system's temporary folder may be in memory."""
    with TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
        yield Path(scratch)


def require_plain_weights(source: Source) -> None:
    if getattr(source.config, "quantization_config", None):
        raise UserError(
            f"{source.files.full_model.name} is stored quantized, and this needs ordinary weights.",
            "Use the model that it was made from: for an adapter, as base_model_name_or_path in adapter_config.json.",
        )


def _standalone(source: Source, scratch: Path | None) -> Standalone:
    use_every_core()
    files, trained = source.files, _load_base(source, scratch)
    if files.base:
        _put_adapter_on(trained, source)
    ids = _probe_ids(source)
    try:
        logits = logits_of(trained, ids)
    except RuntimeError as error:
        if trained.readers:  # it may write to its weights, as RWKV does
            raise NotStreamable(f"it does not run when it is read a layer at a time: {first_line(error)}") from None
        raise
    if not logits.isfinite().all():
        if trained.readers:  # it may use a layer's weights without calling the layer
            raise NotStreamable("its logits are not finite when it is read a layer at a time")
        raise UserError(f"{files.name} gives logits that are not finite, so its weights are broken.", "Train it again.")
    plain = _merged(trained, source) if files.base else trained
    if files.base:
        require_same_logits(logits_of(plain, ids), logits, "fp32", "The merged model")
    return Standalone(plain, _stop_ids(plain.model, source), ids, logits)


def _load_base(source: Source, scratch: Path | None) -> Streamed:
    require_plain_weights(source)
    files, recipe, size = source.files, source.recipe, source.encoder.size
    kind = recipe.model.quantize if recipe and files.base else None
    if kind:
        require_extra("quant", f"Merging an adapter that was trained on {kind} weights")
    if scratch:
        base = load_offloaded(files.full_model, source.task, source.trust, scratch)
        if files.base and replaces_base_vocabulary(files.folder):
            adopt_vocabulary(base.model, source.tokenizer, size)
        grow_embeddings(base.model, size)
    else:
        cpu = torch.device("cpu")
        base = Streamed(
            load_model(files, source.task, vocabulary=size, dtype=torch.float32, device=cpu, trust=source.trust)
        )
    if recipe and kind:
        log.info("The adapter was trained on %s weights, so it is merged into those, dequantized.", kind)
        round_as_trained(base, kind, DTYPES[recipe.train.precision], scratch)
    return base


def _put_adapter_on(base: Streamed, source: Source) -> None:
    """Some adapters rewrite their base as they load, as PiSSA and OLoRA do."""
    try:
        base.model = load_adapter(base.model, source.files, source.trust)
    except UserError as error:
        if base.readers:
            raise NotStreamable(f"the adapter does not load without the base's weights: {first_line(error)}") from None
        raise
    if base.readers and not base.is_intact():
        raise NotStreamable("the adapter uses the base's weights as it loads")


def _merged(adapted: Streamed, source: Source) -> Streamed:
    if adapted.model.active_peft_config.is_prompt_learning:
        raise UserError(f"{source.files.name} is a learned prompt, which no weights can hold.", "Use it through peft.")
    was_tied = getattr(adapted.model.config, "tie_word_embeddings", False)
    plain = merged(adapted)
    log.info("Merged the adapter into %s.", source.files.full_model.name)
    if was_tied and not plain.model.config.tie_word_embeddings:
        log.info("The adapter has a head apart from the embedding, so the two are no longer tied.")
    return plain


def _probe_ids(source: Source) -> list[int]:
    """The newest special tokens come first, since their rows are the likeliest to be lost."""
    ids = sorted(source.encoder.added)[-8:] + source.encoder.encode_text(PROBE_TEXT)
    positions = context_length(source.config) or 2 * PROBE_TOKENS
    return ids[: min(PROBE_TOKENS, positions // 2)]  # some models reserve positions


def _stop_ids(model: PreTrainedModel, source: Source) -> list[int]:
    if source.task == "masked":
        return []
    listed = model.generation_config.eos_token_id
    end_of_turn = source.tokenizer.get_added_vocab().get(source.chat.end_of_turn) if source.chat else None
    ids = [source.tokenizer.eos_token_id, end_of_turn, *(listed if isinstance(listed, list) else [listed])]
    return [id_ for id_ in dict.fromkeys(ids) if id_ is not None and 0 <= id_ < source.encoder.size]
