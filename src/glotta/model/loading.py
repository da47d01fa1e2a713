"""Weights from disk into a transformers model, with its adapter if it has one."""

from dataclasses import dataclass
from typing import TypeAlias

import torch
from peft import PeftConfig, PeftModel
from safetensors import SafetensorError, safe_open
from transformers import GenerationConfig, PreTrainedModel

from glotta import recipe
from glotta.console import log
from glotta.errors import UserError, first_line
from glotta.model.config import Task, auto_class, is_stored_quantized, load_config
from glotta.model.quantization import import_bitsandbytes, keep_trainable
from glotta.runs import ModelFiles, opening
from glotta.tokenizer import load_tokenizer, quiet_transformers, replaces_base_vocabulary
from glotta.vocabulary import adopt_vocabulary, grow_embeddings

Model: TypeAlias = PreTrainedModel | PeftModel


@dataclass(frozen=True)
class Trust:
    """What a model's files are allowed to execute."""

    remote_code: bool = False
    pickle: bool = False

    @classmethod
    def of(cls, model: recipe.Model) -> "Trust":
        return cls(model.trust_remote_code, model.allow_pickle)


def load_model(
    files: ModelFiles,
    task: Task,
    *,
    vocabulary: int,
    dtype: torch.dtype,
    device: torch.device,
    trust: Trust,
) -> PreTrainedModel:
    """The model without its adapter. `vocabulary` is the size of the tokenizer, for which the embeddings may grow."""
    name = files.full_model.name
    is_safe = all(path.suffix == ".safetensors" for path in files.full_model.weights(allow_pickle=trust.pickle))
    config = load_config(files, trust_remote_code=trust.remote_code)
    if is_quantized := is_stored_quantized(config):
        import_bitsandbytes()
    try:
        # Some quantized formats cannot be computed without a kernel from the hub.
        opened = opening(name, trust_remote_code=trust.remote_code, needs_kernels=is_quantized)
        with opened as location, quiet_transformers():
            model, report = auto_class(task).from_pretrained(
                **location,
                config=config,
                dtype=dtype,
                device_map={"": device},
                trust_remote_code=trust.remote_code,
                use_safetensors=is_safe,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are reported below, by name
                use_kernels=False,  # they would be fetched from the hub, and again at each train() and eval()
            )
    except (OSError, SafetensorError) as error:
        raise UserError(f"{name}: its weights cannot be read: {first_line(error)}", "Fetch them again.") from None
    except ImportError as error:  # of the library that quantized it, or of one that its own code uses
        raise UserError(f"{name} needs a package that is missing: {first_line(error)}", "Install it.") from None
    if report["mismatched_keys"]:
        key = min(report["mismatched_keys"])[0]
        raise UserError(f"{name}: {key} does not have the shape that config.json implies.", "Restore the right config.")
    if missing := sorted(report["missing_keys"]):
        log.warning("%s lacks %d tensors, which start from random values: %s", name, len(missing), _some(missing))

    keep_trainable(model)
    recompute_buffers_in_fp32(model)
    if files.base and replaces_base_vocabulary(files.folder):  # the adapter holds every row that differs
        tokenizer = load_tokenizer(files.name, trust_remote_code=trust.remote_code)
        adopt_vocabulary(model, tokenizer, max(tokenizer.get_vocab().values()) + 1)
    grow_embeddings(model, vocabulary)
    return model


def stored_type(files: ModelFiles, trust: Trust) -> torch.dtype:
    """The type in which the weights load without loss. In their files' own type, they are only memory maps."""
    found: set[str] = set()
    for path in files.full_model.weights(allow_pickle=trust.pickle):
        try:
            with safe_open(path, "pt") as file:
                found |= {file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118 (it is no mapping)
        except SafetensorError:
            return torch.float32  # a pickle, or damage that loading will report
    floats = found & {"F64", "F32", "F16", "BF16"}
    return torch.bfloat16 if floats == {"BF16"} else torch.float16 if floats == {"F16"} else torch.float32


def load_adapter(model: PreTrainedModel, files: ModelFiles, trust: Trust, lora: recipe.Lora | None = None) -> PeftModel:
    """With `lora`, the adapter is ready to train on, at that dropout."""
    files.weights(allow_pickle=trust.pickle)
    if (files.folder / "generation_config.json").exists():  # peft would leave the base's stop tokens in force
        model.generation_config = GenerationConfig.from_pretrained(files.folder)
    config = PeftConfig.from_pretrained(files.folder)
    if lora:
        config.lora_dropout = lora.dropout
    import_bitsandbytes()
    try:
        with quiet_transformers():
            return PeftModel.from_pretrained(
                model, files.folder, config=config, is_trainable=lora is not None, torch_device=str(model.device)
            )
    except (RuntimeError, ValueError, SafetensorError) as error:
        raise UserError(f"{files.name} cannot be put on {files.full_model.name}: {first_line(error)}") from None


def unwrapped(model: Model) -> PreTrainedModel:
    return model.get_base_model() if isinstance(model, PeftModel) else model


def recompute_buffers_in_fp32(model: PreTrainedModel) -> None:
    """A constant such as Gemma's embedding scale is made in the type of loading, which may not be that of training."""
    if model.is_custom_code():  # its initialization may overwrite loaded weights
        return
    for tensor in (*model.parameters(), *model.buffers()):
        tensor._is_hf_initialized = True
    for module in model.modules():
        for name in module._non_persistent_buffers_set:
            if (buffer := getattr(module, name)) is not None and buffer.is_floating_point() and buffer.itemsize < 4:
                setattr(module, name, buffer.float())
                module._is_hf_initialized = False
    model.initialize_weights()


def _some(names: list[str]) -> str:
    return ", ".join(names[:4]) + (", ..." if len(names) > 4 else "")
