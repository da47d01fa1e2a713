"""Reading a stored model's weights into a transformers model."""

import copy
from pathlib import Path
from typing import Any, TypeAlias

import torch
from peft import PeftModel
from safetensors import SafetensorError, safe_open
from torch import nn
from transformers import PreTrainedModel

from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.hardware import DTYPES
from glotta.internals import huggingface, pytorch
from glotta.model.adapters.config import adapter_config, rewrites_base
from glotta.model.adapters.loading import adapter_weights, freeze_all_but_adapter, keep_readable, load_adapter
from glotta.model.adapters.rows import stored_size
from glotta.model.config import auto_class, is_stored_quantized
from glotta.model.layers import layers_of, outside_layers
from glotta.model.quantization import import_bitsandbytes, keep_trainable, quantizable, quantize
from glotta.model.stored import StoredModel
from glotta.model.wrappers import drop_encoders
from glotta.runs import opening
from glotta.tokenizer import quiet_transformers, replaces_base_vocabulary
from glotta.vocabulary import adopt_vocabulary, grow_embeddings, resize_embeddings

Model: TypeAlias = PreTrainedModel | PeftModel


def load_model(stored: StoredModel, *, vocabulary: int, dtype: torch.dtype, device: torch.device) -> PreTrainedModel:
    """Load the model without its adapter. `vocabulary` is the tokenizer's size, to which the embeddings may grow."""
    stored.check_base()
    model, missing = read_weights(stored, dtype, {"": device})
    if missing:
        name, some = stored.files.full_model.name, ", ".join(missing[:4]) + (", ..." if len(missing) > 4 else "")
        log.warning("%s lacks %d tensors, which start from random values: %s", name, len(missing), some)
    keep_trainable(model)
    recompute_buffers_in_fp32(model)
    fit_vocabulary(model, stored, vocabulary)
    return model


def read_weights(
    stored: StoredModel, dtype: torch.dtype, device_map: dict[str, Any], offload_folder: Path | None = None
) -> tuple[PreTrainedModel, list[str]]:
    """The full model as plain transformers opens it, and the names of the tensors that its files lack."""
    files, trust = stored.files.full_model, stored.trust
    is_safe = all(path.suffix == ".safetensors" for path in files.weights(allow_pickle=trust.pickle))
    if is_quantized := is_stored_quantized(stored.config):
        import_bitsandbytes()
    try:
        # Some quantized formats cannot be computed without a kernel from the hub.
        opened = opening(files.location, trust_remote_code=trust.remote_code, needs_kernels=is_quantized)
        with opened as location, quiet_transformers():
            model, report = auto_class(stored.config, stored.task).from_pretrained(
                **location,
                config=copy.deepcopy(stored.config),
                dtype=dtype,
                device_map=device_map,
                offload_folder=offload_folder,
                trust_remote_code=trust.remote_code,
                use_safetensors=is_safe,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are reported below, by name
                use_kernels=False,  # they would be fetched from the hub, and again at each train() and eval()
            )
    except (OSError, SafetensorError) as error:
        raise UserError(f"{files.name}: its weights cannot be read: {first_line(error)}", "Fetch them again.") from None
    except ImportError as error:  # of the library that quantized it, or of one that its own code uses
        raise UserError(f"{files.name} needs a package that is missing: {first_line(error)}", "Install it.") from None
    if report["mismatched_keys"]:
        problem = f"{files.name}: {min(report['mismatched_keys'])[0]} does not have the shape that config.json implies."
        raise UserError(problem, "Restore the right config.")
    return model, sorted(report["missing_keys"])


def fit_vocabulary(base: PreTrainedModel, stored: StoredModel, size: int) -> None:
    """Resizes the embeddings of `stored`'s base to at least `size` rows, and to an adapter's own vocabulary."""
    if stored.is_adapter and replaces_base_vocabulary(stored.files.folder):  # the adapter holds every row that differs
        adopt_vocabulary(base, stored.tokenizer, stored.encoder.size)
    elif stored.is_adapter and (made_for := stored_size(base, adapter_weights(stored))):
        resize_embeddings(base, made_for)
    grow_embeddings(base, size)


def stored_type(stored: StoredModel) -> torch.dtype:
    """The dtype in which the base's weights load without loss.

    In their files' own dtype, they are only memory-mapped.
    """
    found: set[str] = set()
    for path in stored.files.full_model.weights(allow_pickle=stored.trust.pickle):
        try:
            with safe_open(path, "pt") as file:
                found |= {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118 (it is no mapping)
        except SafetensorError:
            return torch.float32  # a pickle, or damage that loading will report
    floats = found & {"F64", "F32", "F16", "BF16"}
    return torch.bfloat16 if floats == {"BF16"} else torch.float16 if floats == {"F16"} else torch.float32


def loading_type(stored: StoredModel) -> torch.dtype:
    """The narrowest dtype of the base in which neither its weights nor putting its adapter on it loses anything."""
    return torch.float32 if stored.is_adapter and rewrites_base(adapter_config(stored.files)) else stored_type(stored)


def load_quantized(
    stored: StoredModel, kind: str, *, vocabulary: int, dtype: torch.dtype, device: torch.device
) -> Model:
    """A model and its adapter for inference, quantized from memory maps a layer at a time, as training does it.

    `dtype` is the type of the weights that are not quantized.
    """
    cpu, trained = torch.device("cpu"), stored.files.trained_quantized
    model: Model = load_model(stored, vocabulary=vocabulary, dtype=loading_type(stored), device=cpu)
    model = load_adapter(model, stored) if stored.is_adapter else model
    freeze_all_but_adapter(model)
    drop_encoders(model)
    if isinstance(model, PeftModel):
        keep_readable(model)
    for layer in layers_of(model):
        convert(model, list(quantizable(layer).values()), DTYPES[trained.precision] if trained else dtype, cpu)
        convert(model, list(layer.modules()), dtype, device)
        quantize(layer, kind, dtype, device)
    convert(model, outside_layers(model), dtype, device)
    return model.requires_grad_(False)


def convert(model: Model, modules: list[nn.Module], frozen_type: torch.dtype, device: torch.device) -> None:
    """Moves `modules` to the device: frozen weights in `frozen_type`, trained ones in fp32 to keep small updates."""
    # A layer norm in half precision cannot take fp32 input, and some models name parts that need fp32 to be stable.
    delicate = huggingface.parts_kept_in_fp32(unwrapped(model))
    paths = {module: path for path, module in model.named_modules()}
    for module in modules:
        for name, weight in module.named_parameters(paths[module], recurse=False):
            is_exact = (
                weight.requires_grad or isinstance(module, nn.LayerNorm) or any(part in name for part in delicate)
            )
            if weight.is_floating_point() and weight.element_size() > 1:
                weight.data = weight.data.to(device, torch.float32 if is_exact else frozen_type)
        for name, buffer in module.named_buffers(recurse=False):
            setattr(module, name, buffer.to(device))


def unwrapped(model: Model) -> PreTrainedModel:
    """The transformers model, without its peft wrapper if it has one."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def recompute_buffers_in_fp32(model: PreTrainedModel) -> None:
    """Recomputes constants, such as Gemma's embedding scale, that loading in half precision has rounded."""
    if model.is_custom_code():  # its initialization may overwrite loaded weights
        return
    widened: dict[torch.Tensor, nn.Module] = {}
    for module in model.modules():
        for name in pytorch.non_persistent_buffers(module):
            if (buffer := getattr(module, name)) is not None and buffer.is_floating_point() and buffer.itemsize < 4:
                setattr(module, name, buffer := buffer.float())
                widened[buffer] = module
    huggingface.initialize_only(model, widened, set(widened.values()))
