"""The source as one plain model in fp32: no adapter, no quantized layers, and every stop token listed."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.exporting.comparison import PROBE_TEXT, PROBE_TOKENS, logits_of, require_same_logits
from glotta.exporting.dequantizing import dequantized, round_as_trained
from glotta.exporting.merging import merged
from glotta.exporting.offloading import load_offloaded
from glotta.exporting.streaming import NotStreamable, Streamed
from glotta.extras import require_extra
from glotta.hardware import DTYPES, use_every_core
from glotta.model import (
    AdapterMismatch,
    StoredModel,
    dequantizing_obstacle,
    fit_vocabulary,
    is_stored_quantized,
    is_wrapper,
    language_model_of,
    load_adapter,
    load_model,
    merging,
    require_separable,
    towers_of,
)
from glotta.tokenizer import find_stop_ids
from glotta.vocabulary import placeholders_of

_CPU = torch.device("cpu")


@dataclass(frozen=True)
class Standalone:
    """A model that is ready to export, with the ids and logits to verify the export against."""

    streamed: Streamed
    stop_ids: list[int]  # the tokenizer's EOS first
    probe_ids: list[int]
    probe_logits: Tensor  # from before the merge

    @property
    def model(self) -> PreTrainedModel:
        return self.streamed.model


def load_standalone(source: StoredModel) -> Standalone:
    """The standalone model, held whole in memory."""
    return _standalone(source, scratch=None)


def stream_standalone(source: StoredModel, scratch: Path, *, text_only: bool = False) -> Standalone:
    """The standalone model with its layers on disk, if that is possible. They are readable while `scratch` exists.

    With `text_only`, a multimodal wrapper gives its language model alone.
    """
    if not (text_only and is_wrapper(source.config)):
        return _streamed_if_possible(source, scratch)
    require_separable(source.config, source.files.name)
    whole = _streamed_if_possible(source, scratch)
    log.info("Taking the language model alone, without %s.", ", ".join(towers_of(whole.model)))
    return replace(whole, streamed=Streamed(language_model_of(whole.model), whole.streamed.readers))


def _streamed_if_possible(source: StoredModel, scratch: Path) -> Standalone:
    try:
        return _standalone(source, scratch)
    except NotStreamable as reason:
        log.warning("%s is held in memory whole, at 4 bytes a weight, since %s.", source.files.name, reason)
    gc.collect()  # makes room
    return load_standalone(source)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder on the output's disk, since the system's own may be in memory."""
    with TemporaryDirectory(prefix="scratch-", dir=folder) as scratch:
        yield Path(scratch)


def require_plain_weights(source: StoredModel) -> None:
    """Refuses a model whose weights are quantized for good. Others are dequantized when they load."""
    if obstacle := dequantizing_obstacle(source.config):
        raise UserError(
            f"{source.files.full_model.name}: {obstacle}, and this needs ordinary ones.",
            "Use the model that it was made from: for an adapter, as base_model_name_or_path in adapter_config.json.",
        )
    source.dequantize_on_loading()
    if is_stored_quantized(source.config):
        require_extra("quant", f"Dequantizing {source.files.full_model.name}")


def _standalone(source: StoredModel, scratch: Path | None) -> Standalone:
    use_every_core()
    files, trained = source.files, _load_base(source, scratch)
    if source.is_adapter:
        _put_adapter_on(trained, source)
        _round_as_trained(trained, source, scratch)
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
    plain = _merged(trained, source, ids, logits) if source.is_adapter else trained
    return Standalone(plain, _stop_ids(plain.model, source), ids, logits)


def _load_base(source: StoredModel, scratch: Path | None) -> Streamed:
    require_plain_weights(source)
    source.check_base()
    size, quantized = source.encoder.size, source.files.trained_quantized if source.is_adapter else None
    if quantized:
        require_extra("quant", f"Merging an adapter that was trained on {quantized.kind} weights")
    if is_stored_quantized(source.config):
        log.info("%s is stored quantized, so its weights are dequantized.", source.files.full_model.name)
        base = dequantized(
            load_model(source, vocabulary=size, dtype=torch.float32, device=_CPU), deferring=bool(scratch)
        )
    elif scratch:
        base = load_offloaded(source.without_adapter(), scratch)
        fit_vocabulary(base.model, source, size)
    else:
        base = Streamed(load_model(source, vocabulary=size, dtype=torch.float32, device=_CPU))
    return base


def _stop_ids(model: PreTrainedModel, source: StoredModel) -> list[int]:
    if source.task == "masked":
        return []
    ids = find_stop_ids(source.tokenizer, source.chat, model.generation_config, among=range(source.encoder.size))
    return sorted(ids, key=lambda id_: id_ != source.tokenizer.eos_token_id)


def _put_adapter_on(base: Streamed, source: StoredModel) -> None:
    """Loads the adapter. One that rewrites its base as it loads, as PiSSA and OLoRA do, rules out streaming."""
    try:
        base.model = load_adapter(base.model, source)
    except UserError as error:
        if base.readers and not isinstance(error, AdapterMismatch):
            raise NotStreamable(f"the adapter does not load without the base's weights: {error.problem}") from None
        raise
    if base.readers and not base.is_intact():
        raise NotStreamable("the adapter uses the base's weights as it loads")


def _round_as_trained(adapted: Streamed, source: StoredModel, scratch: Path | None) -> None:
    """As in training, this follows the loading of the adapter, which may have changed the base."""
    if (quantized := source.files.trained_quantized) and not is_stored_quantized(source.config):
        log.info("The adapter was trained on %s weights, so it is merged into those, dequantized.", quantized.kind)
        round_as_trained(adapted, quantized.kind, DTYPES[quantized.precision], scratch)


def _merged(adapted: Streamed, source: StoredModel, ids: list[int], logits: Tensor) -> Streamed:
    with merging(adapted.model, source.files):
        found = logits_of(plain := merged(adapted), ids)  # weights that are on disk are merged as they are read
    require_same_logits(found, logits, "fp32", "The merged model")
    log.info("Merged the adapter into %s.", source.files.full_model.name)
    return plain


def _probe_ids(source: StoredModel) -> list[int]:
    """The ids on which logits are compared. They begin with the newest special tokens, the likeliest to be lost."""
    newest = sorted(set(source.encoder.added).difference(placeholders_of(source.config).values()))[-8:]
    ids = newest + source.encoder.encode_text(PROBE_TEXT)
    positions = source.context or 2 * PROBE_TOKENS
    return ids[: min(PROBE_TOKENS, positions // 2)]  # some models reserve positions
