"""Putting a stored adapter on its base, with every one of its tensors accounted for."""

import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from peft import MODEL_TYPE_TO_PEFT_MODEL_MAPPING, PeftConfig, PeftModel, set_peft_model_state_dict
from peft.mapping import PEFT_TYPE_TO_PREFIX_MAPPING
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import GenerationConfig, PreTrainedModel

from glotta.console import counted, log
from glotta.errors import UserError, first_line
from glotta.hardware import is_out_of_memory
from glotta.model.adapters import rows
from glotta.model.adapters.config import adapter_config, rewrites_base
from glotta.model.adapters.dropout import dropout_beside_experts
from glotta.model.quantization import import_bitsandbytes
from glotta.model.stored import StoredModel
from glotta.recipe import Lora
from glotta.tokenizer import quiet_transformers, replaces_base_vocabulary

_KEYS_LISTED = 3
_ONLY_CALL_THE_BASE = ("LORA", "IA3")  # other methods may read its weights, which quantizing packs


class AdapterMismatch(UserError):
    """An adapter's tensors do not fit its base and its config."""

    def __init__(self, stored: StoredModel, fault: str, remedy: str = "") -> None:
        super().__init__(
            f"{stored.files.name} does not fit {stored.files.full_model.name}: {fault}.",
            remedy
            or "Check the base and the targets in its adapter_config.json. If it was made for another class of model, "
            "merge it with the program that trained it.",
        )


def adapter_weights(stored: StoredModel) -> dict[str, Tensor]:
    """The tensors in the adapter's file. Those in safetensors form are only memory-mapped."""
    own = [path for path in stored.weight_files() if path.stem == "adapter_model"]
    try:
        return _read(own[-1])
    except Exception as error:  # a pickle fails in any way
        cause = first_line(error) if own else "there is no adapter_model.safetensors"
        raise UserError(f"{stored.files.name}: its weights cannot be read: {cause}", "Fetch them again.") from None


def load_adapter(
    base: PreTrainedModel, stored: StoredModel, lora: Lora | None = None, token_rows: Collection[int] = ()
) -> PeftModel:
    """Load the stored adapter onto its base. With `lora`, it is trainable, with that dropout, and so are `token_rows`.

    A base on the meta device gets the adapter's shapes alone.
    """
    config = adapter_config(stored.files)
    config.inference_mode = lora is None
    if lora:
        config.lora_dropout = lora.dropout
    added = rows.add_token_rows(config, base, token_rows) if token_rows else {}
    if base.device.type == "meta":
        if lora and rewrites_base(config):
            config.init_lora_weights = True
        return _wrapped(base, stored, config)

    weights = adapter_weights(stored)
    made_for, size = rows.stored_size(base, weights) or 0, len(base.get_input_embeddings().weight)
    weights = rows.grown(base, weights)
    if (stored.files.folder / "generation_config.json").exists():  # peft would leave the base's stop tokens in force
        base.generation_config = GenerationConfig.from_pretrained(stored.files.folder)
    model = _wrapped(base, stored, config)
    loaded = _fill(model, stored, rows.with_room_for(added, model, weights))
    rows.start_rows(added, model)
    if not config.is_prompt_learning and not replaces_base_vocabulary(stored.files.folder):
        in_base = stored.config.get_text_config().vocab_size
        if lacking := rows.tables_without(range(in_base, made_for), model, loaded):
            fault = f"it was trained with {made_for:,} tokens for the base's {in_base:,}, and lacks {_some(lacking)}"
            raise AdapterMismatch(stored, fault, "Save it again with peft's save_embedding_layers=True.")
        # A table that has grown here has to be saved, if the adapter's tensors for it have grown too.
        loaded |= set(rows.tables_without(range(in_base, size), model, loaded)) if made_for else set()
    model.stored_names = frozenset(loaded)
    return model if lora else model.eval()


def stored_names(model: PeftModel) -> frozenset[str]:
    """The tensors that came from an adapter's file. Some may be the base's, such as biases or a resized embedding."""
    return vars(model).get("stored_names", frozenset())


def freeze_all_but_adapter(model: nn.Module) -> None:
    """Marks what has trained as trainable, which keeps it from being rounded or quantized."""
    for name, weight in model.named_parameters():
        is_own = isinstance(model, PeftModel) and (model.active_adapter in name.split(".") or "prompt_encoder" in name)
        weight.requires_grad_(is_own)


def keep_readable(model: PeftModel) -> None:
    """Marks as trainable, so that they are not quantized, the layers whose weights the adapter may compute with."""
    layers = [module for module in model.modules() if isinstance(module, BaseTunerLayer)]
    if layers and (method := model.active_peft_config.peft_type.value) not in _ONLY_CALL_THE_BASE:
        log.info("The %s under the %s adapter stay unquantized.", counted(len(layers), "layer"), method)
        for layer in layers:
            layer.requires_grad_()


def _read(path: Path) -> dict[str, Tensor]:
    return load_file(path) if path.suffix == ".safetensors" else dict(torch.load(path, "cpu", weights_only=True))


def _wrapped(base: PreTrainedModel, stored: StoredModel, config: PeftConfig) -> PeftModel:
    import_bitsandbytes()
    with _explaining_failure(stored), dropout_beside_experts(config, base):
        model = MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(config.task_type, PeftModel)(base, config)
    # peft makes these separate weights in shared memory, which would drift apart once they are moved or sharded.
    if not config.inference_mode and getattr(config, "target_modules_to_tie", None):
        problem = f"{stored.files.name} shares its LoRA between the embedding and the head, which glotta cannot train."
        raise UserError(problem, "Remove lora to merge it.")
    return model


def _fill(model: PeftModel, stored: StoredModel, weights: dict[str, Tensor]) -> set[str]:
    """Loads `weights`, and returns their names in the model. peft alone would pass over those that do not match."""
    own, loaded = dict[str, Tensor](), dict[str, Tensor]()

    def on_renamed(_: nn.Module, renamed: dict[str, Tensor], *__: object) -> None:
        own.update(model.state_dict(keep_vars=True))  # not before: AdaLoRA takes its ranks as it loads
        loaded.update({name: tensor for name, tensor in renamed.items() if name in own})
        _require_fitting(stored, loaded, own)
        for name, tensor in loaded.items():
            # On a CPU, a base is in the type of its files, which must not round what the adapter brings.
            if own[name].is_cpu and own[name].is_floating_point() and own[name].dtype != tensor.dtype:
                own[name].data = own[name].data.float()

    with _explaining_failure(stored), model.register_load_state_dict_pre_hook(on_renamed):
        try:
            result = set_peft_model_state_dict(model, weights)
        except KeyError as error:  # a module to save, or token rows
            raise AdapterMismatch(stored, f"its file has nothing for {_some([str(error.args[0])])}") from None
    if not model.active_peft_config.is_prompt_learning:  # which has a single tensor, and peft insists on that
        unused = [key for key in result.unexpected_keys if not _is_second_copy(key, weights, loaded)]
        _require_complete(model, stored, unused, {own[name] for name in loaded})
    return set(loaded)


def _is_second_copy(key: str, weights: Mapping[str, Tensor], loaded: Mapping[str, Tensor]) -> bool:
    """With a resized embedding, peft stores saved modules and tied rows again, under names that it never reads."""
    if key not in weights or not (".modules_to_save." in key or key.endswith(rows.TOKEN_ROWS)):
        return False
    copy = weights[key].float()
    # Rows that were added to the adapter follow those of the copy.
    return any(
        each.ndim and torch.equal(each[: len(copy)].float(), copy)
        for each in loaded.values()
        if each.shape[1:] == copy.shape[1:]
    )


def _require_fitting(stored: StoredModel, loaded: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> None:
    first_names: dict[Tensor, str] = {}
    for name, tensor in loaded.items():
        if tensor.shape != own[name].shape:
            shapes = f"{list(tensor.shape)} in its file, and {list(own[name].shape)} in the model"
            raise AdapterMismatch(stored, f"{_some([name])} has the shape {shapes}")
        if (first := first_names.setdefault(own[name], name)) != name and not torch.equal(loaded[first], tensor):
            fault = f"the base ties {_some([first, name])}, and the adapter has other values for each"
            raise AdapterMismatch(stored, fault, "Give it a copy of the base that was saved untied.")


def _require_complete(model: PeftModel, stored: StoredModel, unused: list[str], filled: set[Tensor]) -> None:
    own = model.state_dict(keep_vars=True)
    prefix = PEFT_TYPE_TO_PREFIX_MAPPING.get(model.active_peft_config.peft_type, "")  # of what the method saves
    empty = [
        name for name in own if prefix in name and model.active_adapter in name.split(".") and own[name] not in filled
    ]
    faults = [f"{counted(len(unused), 'tensor')} in its file cannot be placed ({_some(unused)})"] if unused else []
    faults += [f"its file lacks {counted(len(empty), 'tensor')} ({_some(empty)})"] if empty else []
    if faults:
        raise AdapterMismatch(stored, ", and ".join(faults))
    biases = [tensor for name, tensor in own.items() if name.endswith(".bias") and tensor.requires_grad]
    if getattr(model.active_peft_config, "bias", "none") != "none" and not filled.issuperset(biases):
        log.warning("%s says that it trained biases, and lacks some. Those of the base are used.", stored.files.name)


@contextmanager
def _explaining_failure(stored: StoredModel) -> Iterator[None]:
    try:
        with quiet_transformers(), warnings.catch_warnings(action="ignore"):  # advice for whoever makes an adapter
            yield
    except Exception as error:  # each of peft's methods objects in its own way
        if isinstance(error, UserError) or is_out_of_memory(error):
            raise
        raise UserError(
            f"{stored.files.name} cannot be put on {stored.files.full_model.name}: {first_line(error)}",
            "Check the base and the targets in its adapter_config.json, and that peft itself opens it.",
        ) from None


def _some(keys: list[str]) -> str:
    names = [key.removeprefix(rows.PREFIX).replace(".default", "") for key in keys[:_KEYS_LISTED]]
    return ", ".join(names) + (", ..." if len(keys) > _KEYS_LISTED else "")
