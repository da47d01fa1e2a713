"""Building the model that a job trains: its weights, its adapter, and which parts learn."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

import torch
from peft import PeftModel
from torch import nn
from transformers import PreTrainedModel

from glotta.console import log, muted
from glotta.errors import UserError
from glotta.model.adapters.config import adapter_config
from glotta.model.adapters.loading import adapter_weights, load_adapter, stored_names
from glotta.model.adapters.lora import add_lora
from glotta.model.adapters.merging import merge_adapter
from glotta.model.adapters.rows import PREFIX, TOKEN_ROWS, add_token_rows
from glotta.model.config import is_stored_quantized
from glotta.model.freezing import freeze, trained_parts
from glotta.model.layers import NotInitializable, initialize, layers_of, outside_layers
from glotta.model.loading import Model, convert, load_model, loading_type, unwrapped
from glotta.model.quantization import import_bitsandbytes, quantizable, quantize
from glotta.model.spec import ModelSpec
from glotta.model.stored import StoredModel
from glotta.model.wrappers import drop_encoders, towers_of
from glotta.recipe import Lora
from glotta.tokenizer import RunTokenizer, quiet_transformers
from glotta.vocabulary import carry_embeddings, never_trained, train_rows_apart

_TOKENS_LISTED = 12


@dataclass(frozen=True)
class Placement:
    """Where the weights go. A strategy that shards them takes each layer as soon as it is ready."""

    device: torch.device
    on_layer_ready: Callable[[nn.Module], None] = lambda layer: None
    is_sharded: bool = False


def build_model(spec: ModelSpec, tokenizer: RunTokenizer, placement: Placement) -> Model:
    """The model, ready to train. Weights take memory a layer at a time: until then they are memory maps, or absent."""
    torch.manual_seed(spec.seed)
    if spec.base is None:
        return _from_scratch(spec, placement).train()
    spec.base.as_base()  # now, since the files may be replaced while the job runs
    stored = spec.base.as_trained(spec.resumed_shapes) if spec.resumed_shapes else spec.base
    base = _load_base(stored, spec, tokenizer, placement.device)
    unlearned = never_trained(base, tokenizer.markup_ids) if spec.lora or spec.rows_apart else set()
    model = _place(_add_trained_parts(base, spec, tokenizer, unlearned), spec, placement)
    _say_what_trains(model, spec)
    return model.train()


def build_skeleton(spec: ModelSpec, tokenizer: RunTokenizer) -> Model:
    """Build the same model, unquantized, on the meta device. It shows sizes and errors before any weights load."""
    if spec.lora:
        import_bitsandbytes()  # it makes tensors, which must not be on the meta device
    with torch.device("meta"), quiet_transformers(), muted(True):
        base = spec.new_model()
        if tokenizer.encoder.size > len(base.get_input_embeddings().weight):
            base.resize_token_embeddings(tokenizer.encoder.size, mean_resizing=False)
        model = _add_trained_parts(base, spec, tokenizer, unlearned=set())
    return _place(model, replace(spec, quantize=None), Placement(torch.device("meta")))


def enable_checkpointing(model: Model) -> None:
    base = unwrapped(model)  # transformers renamed the method within the releases that are supported
    getattr(base, "activation_checkpointing_enable", base.gradient_checkpointing_enable)({"use_reentrant": False})


def _say_what_trains(model: Model, spec: ModelSpec) -> None:
    if towers := towers_of(unwrapped(model)):
        log.info("Only the language model trains, and not %s.", ", ".join(towers))
    if spec.lora or spec.freeze:
        parts = ", ".join(f"{name} {count:,}" for name, count in trained_parts(model).items())
        log.info("Weights that train%s, by module: %s.", " in the adapter" if spec.lora else "", parts)


def _from_scratch(spec: ModelSpec, placement: Placement) -> Model:
    with torch.device("meta"):
        model = spec.new_model()
    try:
        return _place(model, spec, placement, lambda modules, part: initialize(model, modules, spec.seed, part))
    except NotInitializable:
        if placement.is_sharded:
            raise UserError(
                f"A {spec.config.model_type} cannot be initialized a layer at a time, as sharding needs.",
                "Set train.strategy=ddp.",
            ) from None
        torch.manual_seed(spec.seed)
        return _place(spec.new_model(), spec, placement)


def _load_base(stored: StoredModel, spec: ModelSpec, tokenizer: RunTokenizer, device: torch.device) -> PreTrainedModel:
    """Load the base with rows for the job's tokenizer. Its adapter is merged in, unless LoRA continues it."""
    is_quantized = is_stored_quantized(spec.config)
    if is_quantized and spec.quantize:
        log.info("%s is stored quantized, and stays as it is whatever model.quantize says.", stored.files.name)
    needs_fp32 = stored.is_adapter and not spec.lora  # a merge would be rounded in a narrower base
    respelling = None if stored.is_adapter and spec.lora else spec.vocabulary.respelling  # that adapter's rows are set
    model = load_model(
        stored,
        vocabulary=respelling.old_size if respelling else tokenizer.encoder.size,
        dtype=spec.frozen_type if is_quantized else torch.float32 if needs_fp32 else loading_type(stored),
        device=device if is_quantized else torch.device("cpu"),
    )
    if stored.is_adapter and not spec.lora:
        model = merge_adapter(load_adapter(model, stored), stored.files).requires_grad_()
    if respelling and (respelling.pieces or respelling.replaces):
        carry_embeddings(model, respelling, tokenizer.tokenizer)
        log.info(
            "The embeddings are carried over to model.tokenizer: of its tokens, %s keep their rows, and %s start from "
            "the old tokens that spell them.",
            f"{respelling.size - len(respelling.new_ids):,}",
            f"{len(respelling.new_ids):,}",
        )
    return model


def _add_trained_parts(base: PreTrainedModel, spec: ModelSpec, tokenizer: RunTokenizer, unlearned: set[int]) -> Model:
    """Adds LoRA, or separate rows for new tokens. `unlearned` are tokens that only the weights show to be new."""
    if spec.lora:
        model = _with_adapter(base, spec.lora, spec, tokenizer, spec.vocabulary.changed_ids | unlearned)
        drop_encoders(model)
        return model
    _freeze_towers(base, spec.resumed_shapes or {})
    if spec.rows_apart:
        rows = spec.vocabulary.new_ids | unlearned
        log.info("The rows of these tokens train %s: %s", spec.rows_apart, _spelled(rows, tokenizer))
        train_rows_apart(base, rows, alone=spec.rows_apart == "alone", resumed=spec.resumed_shapes or ())
    return base


def _freeze_towers(base: PreTrainedModel, resumed: Collection[str]) -> None:
    """Freezes what text gives no gradient, unless an older checkpoint has it among its trained weights."""
    for path, tower in towers_of(base).items():
        if not any(f"{path}." in name for name in resumed):
            tower.requires_grad_(False)


def _with_adapter(
    base: PreTrainedModel, lora: Lora, spec: ModelSpec, tokenizer: RunTokenizer, rows: frozenset[int]
) -> PeftModel:
    if spec.vocabulary.replaces:
        _require_adaptable(base, lora, spec.adapter)
    if spec.adapter is None:
        if rows:
            listed = _spelled(rows, tokenizer)
            log.info("The base has not learned these tokens, so their rows train beside the adapter: %s", listed)
        return add_lora(base, lora, rows, causal=spec.task == "causal", resumed=spec.resumed_shapes or {})
    if rows and spec.resumed_shapes is not None and not _has_more_rows(spec.resumed_shapes, spec.adapter):
        if add_token_rows(adapter_config(spec.adapter.files), base, rows):
            log.warning(
                "This run began without rows for %s, so it may not learn to write them.", _spelled(rows, tokenizer)
            )
        rows = frozenset()
    if added := {id_ for ids in add_token_rows(adapter_config(spec.adapter.files), base, rows).values() for id_ in ids}:
        log.info("The adapter has no rows for these tokens, so they are added to it: %s", _spelled(added, tokenizer))
    model = load_adapter(base, spec.adapter, lora, rows)
    if spec.quantize:
        _require_quantizable(model, spec.adapter)
    return model


def _require_quantizable(model: PeftModel, adapter: StoredModel) -> None:
    """Refuses to quantize a weight of the base that the adapter replaces, since it could not be saved again."""
    packed = {module.weight for layer in layers_of(model) for module in quantizable(layer).values()}
    for name, weight in model.named_parameters():
        if weight in packed and name in stored_names(model):
            problem = f"{adapter.files.name} has its own {name.removeprefix(PREFIX)}, which quantizing would lose."
            raise UserError(problem, "Remove model.quantize.")


def _has_more_rows(checkpoint: Mapping[str, torch.Size], adapter: StoredModel) -> bool:
    """Whether a run has added token rows to the adapter that it began from. The first release never did."""
    now = sum(shape[0] for name, shape in checkpoint.items() if TOKEN_ROWS in name)
    return now > sum(len(tensor) for name, tensor in adapter_weights(adapter).items() if TOKEN_ROWS in name)


def _require_adaptable(base: PreTrainedModel, lora: Lora, adapter: StoredModel | None) -> None:
    """Refuses a replaced vocabulary that an adapter cannot hold: it has room for other rows, but not for a bias."""
    head = base.get_output_embeddings()
    name = next(name for name, module in base.named_modules() if module is head).rpartition(".")[2]
    if adapter:
        raise UserError(
            f"{adapter.files.name} was trained for another vocabulary than model.tokenizer's.",
            "Merge it with `glotta export --format hf`, and give the result as model.base.",
        )
    if getattr(head, "bias", None) is not None and name not in lora.modules_to_save:
        raise UserError(
            "model.tokenizer replaces the vocabulary, and an adapter has no place for the head's new bias.",
            f"Add {name} to lora.modules_to_save, or remove lora.",
        )


def _place(
    model: Model, spec: ModelSpec, placement: Placement, fill: Callable[[list[nn.Module], int], None] | None = None
) -> Model:
    """Freezes, converts, quantizes and places the model a layer at a time. `fill` gives a part its first weights."""
    freeze(model, spec.freeze)
    if not spec.keeps_dropout:
        _remove_dropout(model)
    # Without LoRA, a wrapper's towers are saved again, and so must not be rounded.
    is_rounded = spec.base and not spec.lora and spec.config.dtype != spec.frozen_type
    exact = {module for tower in towers_of(model).values() for module in tower.modules() if is_rounded}
    convert(model, list(exact), torch.float32, placement.device)
    rest = [module for module in outside_layers(model) if module not in exact]
    parts = [(layer, list(layer.modules())) for layer in layers_of(model)] + [(None, rest)]
    for number, (layer, modules) in enumerate(parts):
        if fill:
            fill(modules, number)
        convert(model, modules, spec.frozen_type, placement.device)
        if layer is not None:
            if spec.quantize:
                quantize(layer, spec.quantize, spec.frozen_type, placement.device)
            placement.on_layer_ready(layer)
        modules.clear()  # or the unquantized modules would live on
    return model


def _remove_dropout(model: nn.Module) -> None:
    """Sets the model's own dropout to zero."""
    for name, module in model.named_modules():
        if isinstance(module, nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        for attribute, value in list(vars(module).items()):
            if attribute.endswith("dropout") and isinstance(value, float):
                setattr(module, attribute, 0.0)


def _spelled(ids: Collection[int], tokenizer: RunTokenizer) -> str:
    """The first few of these tokens as text, for a message."""
    first = [tokenizer.tokenizer.decode(id_).strip() for id_ in sorted(ids)[:_TOKENS_LISTED]]
    return " ".join(first) + (f" and {len(ids) - len(first):,} more" if len(ids) > len(first) else "")
